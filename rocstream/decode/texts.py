"""From the bytes of a text file to UTF-8, in the encoding that the user has named."""

import codecs
from collections.abc import Iterable, Iterator, Sequence

from rocstream.batch import Rejection
from rocstream.decode.errors import InputError
from rocstream.decode.values import REPLACEMENT

_ADVICE = "name its encoding with --encoding, such as cp1252 for a file from Windows"


class Utf8Text:
    """Bytes that are not UTF-8 pass where UTF-8 is expected, since their field may be unused."""

    def __init__(self, encoding: str) -> None:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise InputError(f"--encoding: there is no encoding {encoding!r:.60}") from None
        self._encoding = encoding
        self._is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        self.damaged = False
        """Whether any byte so far was not UTF-8."""

    def convert(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        for chunk in chunks:
            try:
                if not self._is_utf8:
                    chunk = decoder.decode(chunk).encode(errors="replace")
                elif not (self.damaged or chunk.isascii()):
                    decoder.decode(chunk)
            except UnicodeError as error:
                if not self._is_utf8:
                    raise InputError(
                        f"the text is not {self._encoding} ({error}): {_ADVICE}"
                    ) from None
                self.damaged = True
            if chunk:
                yield chunk

    def check(self, rejections: Sequence[Rejection]) -> None:
        """Raise InputError if such a byte has spoiled a value: what is left is no fair sample."""
        for _, reason, message in rejections if self.damaged else ():
            if REPLACEMENT in message and reason != "malformed":
                raise self.explained(message.partition(";")[0])

    def explained(self, problem: object) -> InputError:
        return InputError(f"{problem}; the text is not UTF-8: {_ADVICE}")
