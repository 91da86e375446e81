"""The one byte format for everything that is stored or shipped.

A record is ``ROCS``, a version byte, a CRC-32 of the body, and the body: MessagePack holding the
record's kind and plain data. An array is an extension value: a type byte, the number of
dimensions, each dimension as 32 bits, and the elements, all little-endian.

Each kind of record has its own version. `upgrades` brings older ones up to date as they are read.
"""

import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from rocstream.errors import UserError
from rocstream.packing.upgrades import STEPS, engine

MAGIC = b"ROCS"

T = TypeVar("T")

_HEADER = struct.Struct("<4sBI")
_DTYPES = [np.dtype(name) for name in "? i1 <i2 <i4 <i8 u1 <u2 <u4 <u8 <f4 <f8".split()]  # noqa: SIM905


class FormatError(UserError):
    """Bytes that are damaged, of another kind, or from a newer release."""


class NewerFormatError(FormatError):
    """A sound record that only a later release can read."""


class Deferred(NamedTuple):
    """A record or a branch of a tree of records, to be made only if it has changed.

    So a checkpoint has one series packed at a time, and no packed copy stays in memory.
    """

    mark: object
    """Its owner gives the same object for as long as the content is the same."""
    make: Callable[[], Any]


def made(tree: Any) -> Any:
    """A tree of records with nothing left deferred."""
    if isinstance(tree, Deferred):
        return made(tree.make())
    return {key: made(node) for key, node in tree.items()} if isinstance(tree, dict) else tree


def version_of(kind: str) -> int:
    """The version in which this release writes a kind of record."""
    return 1 + len(STEPS.get(kind, ()))


def pack(kind: str, data: Any) -> bytes:
    """Encode plain data: dicts, lists, text, numbers, bytes, None and numeric arrays."""
    return _record(kind, version_of(kind), data)


def _record(kind: str, version: int, data: Any) -> bytes:
    body = _ENCODER.encode((kind, data))
    return _HEADER.pack(MAGIC, version, zlib.crc32(body)) + body


def unpack(kind: str, record: bytes, build: Callable[[Any], T]) -> T:
    """Check a record and make an object of its data. Arrays come back read-only.

    >>> unpack("example", pack("example", {"n": np.arange(3)}), dict)
    {'n': array([0, 1, 2])}
    """
    if len(record) < _HEADER.size or record[:4] != MAGIC:
        raise FormatError(f"not a rocstream {kind}")
    _, version, checksum = _HEADER.unpack_from(record)
    body = memoryview(record)[_HEADER.size :]
    if not version or zlib.crc32(body) != checksum:
        raise FormatError(f"the {kind} is damaged: its checksum does not match")
    try:
        found, data = _DECODER.decode(body)
        if found != kind:
            raise FormatError(f"expected a rocstream {kind}, found a {found!s:.40}")
        if version > version_of(kind):
            raise NewerFormatError(
                f"the {kind} has format {version}; this release reads format {version_of(kind)}"
            )
        for step in STEPS.get(kind, ())[version - 1 :]:
            data = step(data)
        return build(data)
    except FormatError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise FormatError(f"the {kind} is damaged: {error}") from error


def kind_of(record: bytes) -> str | None:
    """The kind that a record claims to be, with nothing else checked."""
    text = record[_HEADER.size + 1 : _HEADER.size + 33]  # a short string, after the array's byte
    return text[1 : 1 + text[0] % 32].decode(errors="replace") if text else None


def upgraded_tree(tree: dict[str, Any]) -> dict[str, Any]:
    """An engine's tree of records, with each where this release looks for it."""
    return engine.tree_2(
        tree,
        lambda kind, record: unpack(kind, record, lambda data: data),
        lambda kind, data: _record(kind, 1, data),
    )


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    head = struct.pack(f"<BB{value.ndim}I", _DTYPES.index(value.dtype), value.ndim, *value.shape)
    return msgspec.msgpack.Ext(0, head + value.tobytes())


def _decode_array(_code: int, data: memoryview) -> NDArray[Any]:
    shape = struct.unpack_from(f"<{data[1]}I", data, 2)
    # The copy aligns the elements and lets go of the record.
    return np.frombuffer(bytes(data[2 + 4 * len(shape) :]), _DTYPES[data[0]]).reshape(shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_DECODER = msgspec.msgpack.Decoder(ext_hook=_decode_array)
