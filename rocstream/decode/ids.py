"""The 64-bit digest of an id. Digests are stored, so these rules must never change.

An id that is spelled as an integer of under 2**63 in size is scrambled, so two such ids never
collide. Any other is hashed as text, with XXH3.
"""

import re
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from rocstream.arrays import Bools, Ints, Keys, scramble
from rocstream.decode.columns import FEW, Bytes, Column, RowErrors, fill_in
from rocstream.decode.values import MissingValueError, as_text, is_missing, show

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_SCIENTIFIC = re.compile(r"-?[1-9](?:[.,]([0-9]+))?[eE](\+?)([0-9]{1,3})")
_POSITION_STEP = np.uint64(0x9E3779B97F4A7C15)
_LONGEST_QUICK = 256
_EXACT_FLOATS = 2**53


def id_digests(column: Column, positions: Ints | None = None) -> tuple[Keys, RowErrors]:
    """The digest of each id, and the error of each row that has none.

    Rows that share their message's id are told apart by their `positions`. The first keeps the
    id's own digest, so that a message of one row joins a plain label.
    """
    # Texts are hashed before the scramble, so that one array operation finishes both kinds.
    keys = np.zeros(len(column), np.uint64)
    done = np.zeros(len(column), dtype=bool)
    if len(column) < FEW:
        pass
    elif (integers := column.integers()) is not None:
        keys, done = integers.astype(np.uint64), integers != -(2**63)
    elif (texts := column.texts()) is not None:
        for rows, cells in texts.by_length(_LONGEST_QUICK):
            _read_plain(cells, rows, keys, done)
    else:
        numbers = column.numbers()
        # 0 and 1 may have been booleans.
        done = (numbers > 1) & (numbers < _EXACT_FLOATS) & (np.floor(numbers) == numbers)
        keys[done] = numbers[done]
    errors = fill_in(keys, (~done).nonzero()[0], column, _key, 0)
    if column.whole_below < _EXACT_FLOATS:
        rounded = ValueError("the id has lost digits as a float32: write ids as integers or text")
        rows = (np.abs(column.numbers()) >= column.whole_below).nonzero()[0]
        errors |= dict.fromkeys(rows.tolist(), rounded)
    digests = scramble(keys)
    if positions is not None:
        later = scramble(digests + positions.astype(np.uint64) * _POSITION_STEP)
        digests = np.where(positions > 0, later, digests)
    return digests, errors


def _key(value: Any) -> int:
    if isinstance(value, bytes) and "\ufffd" in value.decode(errors="replace"):
        return xxh3_64_intdigest(value)
    if is_missing(value):
        raise MissingValueError("the id is missing")
    if isinstance(value, float) and abs(value) >= _EXACT_FLOATS:
        raise ValueError(f"{show(value)} has lost digits as a float: write ids as integers or text")
    text = as_text(value)
    if _is_rounded(text):
        raise ValueError(f"{show(text)} has lost digits, as in a spreadsheet: keep ids as text")
    if _INTEGER.fullmatch(text) and abs(number := int(text)) < 2**63:
        return number % 2**64
    return xxh3_64_intdigest(text.encode())


def _is_rounded(text: str) -> bool:
    """Whether a number such as 1.23457E+17 spells fewer digits than it has, or is a large float."""
    parts = _SCIENTIFIC.fullmatch(text)
    if not parts or not (parts[1] or parts[2]):  # 1e10 may well be hexadecimal
        return False
    cut_short = bool(parts[2]) and int(parts[3]) > len(parts[1] or "")
    return cut_short or abs(float(text.replace(",", "."))) >= _EXACT_FLOATS


def _read_plain(cells: Bytes, rows: Ints, keys: Keys, done: Bools) -> None:
    """Do what `_key` would for the ids, all of one length, that need no tidying."""
    length = cells.shape[1]
    places = np.ascontiguousarray(cells.T)
    digit = places - np.uint8(ord("0")) < 10
    numeric = (digit | (places == ord(".")) | (places == ord("-"))).all(axis=0)
    if numeric.any():
        # pandas writes 7.0 for 7 once a column has a gap.
        for digits in (length, length - 2):
            if 0 < digits <= 19:
                whole = digit[:digits].all(axis=0) & ((places[0] != ord("0")) | (digits == 1))
                if digits < length:
                    whole &= (places[-2] == ord(".")) & (places[-1] == ord("0"))
                if whole.any():
                    numbers = _numbers(places[:digits])
                    whole &= numbers < 2**63
                    keys[rows[whole]], done[rows[whole]] = numbers[whole], True
        padded = digit.all(axis=0) & ((places[0] == ord("0")) | (length > 19)) & (length > 1)
        numeric &= ~(padded | (places[1:] == ord("-")).any(axis=0))
    plain = ~numeric & (places[0] > ord(" ")) & (places[-1] > ord(" ")) & (places.max(axis=0) < 127)
    if length > 3:  # Numbers with an exponent may have lost digits.
        marks = (places[1:4] == ord(".")) | (places[1:4] == ord(",")) | (places[1:4] == ord("+"))
        plain &= ~(marks.any(axis=0) & (digit[0] | (places[0] == ord("-"))))
    if length <= len("false"):
        plain &= digit.any(axis=0)  # Words for true, false and missing have no digit.
    texts = (cells if plain.all() else cells[plain]).view(f"V{length}").ravel().tolist()
    keys[rows[plain]] = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))
    done[rows[plain]] = True


def _numbers(places: Bytes) -> Keys:
    numbers = np.zeros(places.shape[1], np.uint64)
    for place in places:
        numbers *= np.uint64(10)
        numbers += place - np.uint8(ord("0"))
    return numbers
