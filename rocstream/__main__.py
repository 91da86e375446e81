"""Where the ``rocstream`` command starts. It sets the process up before anything imports numpy."""

import gc
import os
import sys


def start() -> int:
    # Nothing here multiplies large matrices, and idle BLAS threads spin for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage.
    gc.disable()
    from rocstream.cli import main

    gc.freeze()
    gc.enable()
    return main()


if __name__ == "__main__":
    sys.exit(start())
