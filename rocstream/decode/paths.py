"""Following dotted names into events, by the same rules in every format.

A key picks a member of an object, a number an entry of a list, and ``*`` makes an event of each
entry. Text that holds JSON is entered like any other value.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rocstream.arrays import Ints
from rocstream.batch import Rejection
from rocstream.decode.columns import Column, Node, RawEvents, RepeatedColumn
from rocstream.decode.errors import MAX_ROWS, InputError
from rocstream.decode.fields import Fields
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.tensors import shaped_column

EACH = "*"
_SHAPE, _ENCODING, _PAYLOAD = "shape", "encoding", "data"


def has_rows(name: str) -> bool:
    return EACH in name.split(".")


@lru_cache(maxsize=1 << 12)
def splits(name: str) -> list[tuple[str, str]]:
    """Each way to take a name as one key and the rest, since a key may itself hold dots.

    >>> splits("a.b.*.c")
    [('a.b', '*.c'), ('a', 'b.*.c')]
    """
    keys = name.split(".")
    longest = keys.index(EACH, 1) if EACH in keys[1:] else len(keys)
    return [(".".join(keys[:n]), ".".join(keys[n:])) for n in range(longest, 0, -1)]


def siblings(key: str, rest: str) -> list[str]:
    """The keys beside a key that say how to read its value, if the `rest` of a name needs them."""
    return [_SHAPE] * rest.startswith(EACH) + [_ENCODING] * (key == _PAYLOAD)


def keys_read(names: Iterable[str]) -> dict[str, list[str]]:
    """The keys that following these names reads in an object, each with the names below it.

    An empty name below a key stands for its whole value.
    """
    below: dict[str, list[str]] = {}
    for key, rest in (split for name in names for split in splits(name)):
        below.setdefault(key, []).append(rest)
        for sibling in siblings(key, rest):
            below.setdefault(sibling, []).append("")
    return below


class Reached(NamedTuple):
    """What a name reaches in each of some messages."""

    values: Any
    """A column, with the values of one message after those of another."""
    counts: Ints | None = None
    """With ``*``, how many values each message has. A message that lacks the list has -1."""


def follow(node: Node, name: str) -> Reached | None:
    """None if no message has anything under that name. The longest key is taken first."""
    keys = name.split(".")
    if EACH not in keys:
        column = _descend(node, name, as_rows=False)
        return None if column is None else Reached(column)
    at = keys.index(EACH)
    lists: Any = _descend(node, ".".join(keys[:at]), as_rows=True) if at else node
    if lists is None:
        return None
    counts, entries = lists.entries()
    if at == len(keys) - 1:
        return Reached(entries.unwrapped(), counts)
    below = follow(entries, ".".join(keys[at + 1 :])) or Reached(ListColumn([None] * len(entries)))
    if below.counts is None:
        return Reached(below.values, counts)
    totals = np.append(0, below.counts.clip(0).cumsum())[np.append(0, counts.clip(0).cumsum())]
    return Reached(below.values, np.where(counts < 0, -1, np.diff(totals)))


def _descend(node: Node, name: str, as_rows: bool) -> Any:
    found = None
    for key, rest in splits(name):
        if ("." in key and key not in node.known_keys()) or (column := node.child(key)) is None:
            continue
        if key == _PAYLOAD and (encodings := node.child(_ENCODING)) is not None:
            column = column.with_values([*map(unencoded, column.objects(), encodings.objects())])
        if rest:
            column = _descend(column, rest, as_rows)
        elif as_rows and (shapes := node.child(_SHAPE)) is not None:
            column = shaped_column(column.objects(), shapes.objects(), key)
        if column is not None:
            found = column if found is None else ListColumn.first_present(found, column)
    return found


def unencoded(data: Any, encoding: Any) -> Any:
    """SageMaker writes a payload in Base64, and says so beside it."""
    if not (isinstance(data, str) and isinstance(encoding, str) and encoding.upper() == "BASE64"):
        return data
    try:
        return base64.b64decode(data, validate=True).decode(errors="replace")
    except ValueError:
        return data


def check_stars(fields: Fields) -> None:
    """Lists at different depths could be of one length by chance, and pair the wrong values."""
    stars = {name.split(".").count(EACH): name for name in fields.names if has_rows(name)}
    if len(stars) > 1:
        first, second, *_ = stars.values()
        raise InputError(f"{first!r} and {second!r} must have the same number of *")


def gather(
    node: Node,
    fields: Fields,
    unreadable: Sequence[Rejection] = (),
    source: Callable[[int], Any] | None = None,
    outside: Mapping[str, Column] | None = None,
    passed_over: Sequence[int] = (),
) -> RawEvents:
    """The events of some messages, but for those that are `passed_over`.

    `outside` has the fields that are not in the messages, such as headers.
    """
    columns, lengths = {}, {}
    for name in fields.names:
        spelled = fields.spellings.get(name, name)
        if not outside and "." not in spelled and spelled not in (EACH, _PAYLOAD):
            # The usual name is one key, and a message of one event should not pay for more.
            if (column := node.child(spelled)) is not None:
                columns[name] = column
        elif found := (outside and _follow_outside(outside, spelled)) or follow(node, spelled):
            columns[name] = found.values
            if found.counts is not None:
                lengths[name] = found.counts
    raw = RawEvents(len(node), columns, unreadable, source)
    return _expanded(raw, lengths, passed_over) if lengths or passed_over else raw


def _follow_outside(outside: Mapping[str, Any], name: str) -> Reached | None:
    for head, rest in splits(name):
        if head in outside:
            return follow(outside[head], rest) if rest else Reached(outside[head])
    return None


def _expanded(
    messages: RawEvents, lengths: dict[str, Ints], passed_over: Sequence[int]
) -> RawEvents:
    """An event for each entry of the lists. A message that is refused stays one event."""
    counts = np.max([np.full(messages.size, -1), *lengths.values()], axis=0)
    refused = _misfits(lengths, counts) | {each.row: each for each in messages.unreadable}
    counts[counts < 0] = 1
    counts[[*passed_over]] = 0
    counts[[*refused]] = 1
    starts = counts.cumsum() - counts
    origins = np.arange(messages.size).repeat(counts)
    positions = np.arange(len(origins)) - starts[origins]
    columns: dict[str, Column] = {}
    for name, column in messages.columns.items():
        if (length := lengths.get(name)) is None:
            columns[name] = RepeatedColumn(column, origins)
        elif (length == counts).all():
            columns[name] = column
        else:
            firsts = length.clip(0).cumsum() - length.clip(0)
            places = np.where((length == counts)[origins], firsts[origins] + positions, -1)
            columns[name] = column.take(places)
    unreadable = [refused[row]._replace(row=int(starts[row])) for row in sorted(refused)]
    whole = messages.source
    source = None if whole is None else lambda row: whole(int(origins[row]))
    return RawEvents(len(origins), columns, unreadable, source, origins, positions)


def _misfits(lengths: dict[str, Ints], longest: Ints) -> dict[int, Rejection]:
    """Why the lists of some messages cannot be made into events."""
    found = {}
    unequal = np.zeros(len(longest), dtype=bool)
    for length in lengths.values():
        unequal |= (length >= 0) & (length < longest)
    for row in unequal.nonzero()[0].tolist():
        sizes = (f"{name!r} has {each[row]}" for name, each in lengths.items() if each[row] >= 0)
        found[row] = Rejection(row, "malformed", "the lists differ in length: " + ", ".join(sizes))
    for row in (longest > MAX_ROWS).nonzero()[0].tolist():
        found[row] = Rejection(row, "too_large", f"the message has over {MAX_ROWS:,} rows")
    return found
