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
    status = main()
    if "confluent_kafka" in sys.modules:
        # Threads of Kafka's clients may still be using OpenSSL, which an ordinary exit would free
        # under them. All that is ours has been saved and closed by now.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(start())
