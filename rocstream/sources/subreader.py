"""Decoding a large JSON file in a second process, since parsing JSON holds the GIL throughout."""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from rocstream.batch import Decoded
from rocstream.decode.errors import InputError
from rocstream.decode.fields import Fields
from rocstream.decode.files import JSON_NAME, Constants, Stored, read_file

# A smaller file is read in less time than a process takes to start.
_LEAST_BYTES = 32 << 20


def worth_a_process(stored: Stored) -> bool:
    large = stored.size >= _LEAST_BYTES
    return bool(large and JSON_NAME.search(stored.name) and (os.cpu_count() or 1) > 1)


def read_in_process(
    stored: Stored,
    fields: Fields,
    *,
    skip: int,
    progress: Callable[[float], None],
    constants: Constants,
) -> Iterator[Decoded]:
    """As `read_file`. The process gets no signal meant for us, and ends when its pipe breaks."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((stored, fields, skip, constants), child.stdin)
            child.stdin.flush()
            while message := pickle.load(child.stdout):
                if isinstance(message, InputError):
                    raise message
                decoded, fraction, negative = message
                with fields.negative.lock:
                    fields.negative.label = fields.negative.label or negative
                progress(fraction)
                yield decoded
        except (EOFError, pickle.UnpicklingError):
            raise InputError(f"{stored.name}: the process that was reading it has died") from None
        finally:
            child.kill()


def _serve_parent() -> None:
    def send(message: object) -> None:
        pickle.dump(message, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()

    logging.basicConfig(format="rocstream: %(message)s")
    stored, fields, skip, constants = pickle.load(sys.stdin.buffer)
    fractions = [0.0]
    try:
        for decoded in read_file(
            stored, fields, skip=skip, progress=fractions.append, constants=constants
        ):
            send((decoded, fractions[-1], fields.negative.label))
            del fractions[:-1]
    except InputError as error:
        send(error)
    send(None)


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):
        _serve_parent()
    os._exit(0)  # with no attempt to flush a broken pipe
