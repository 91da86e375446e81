"""Columns of times, in ISO 8601, as epoch numbers, or spelled as people and spreadsheets do."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from rocstream.arrays import Bools, Floats, Ints, run_starts
from rocstream.decode.columns import FEW, Bytes, Column, RowErrors, each_distinct, fill_in
from rocstream.decode.errors import InputError
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.values import as_number, as_text, is_missing, show
from rocstream.decode.zones import LocalZone, split_zone
from rocstream.eventtime.times import epoch_seconds, time_s

EPOCH_FORMAT = "%s"
"""The `time_format` that insists on epoch numbers."""
EXCEL_FORMAT = "excel"
"""The `time_format` for a spreadsheet's day numbers."""

DAY_AND_MONTH = re.compile(r"\s*(\d\d?)([/-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_CLOCK = r"(?<![\d:+-])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?![\d:])"
_SPELLED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?P<date>.+?)"
    rf"(?:(?:,? +|t)(?:at +)?{_CLOCK}"
    r" *(?P<half>[ap]m)? *(?P<utc>z|utc|gmt)?(?P<zone>[+-][\d:]{2,5})?)?"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])([0-5]\d){0,3}")
_EXCEL_DATE = re.compile(r"(3[6-9]|4\d|5[0-4])\d{3}([.,]\d+)?")  # 1998 to 2050
_EXCEL_1970 = 25_569
_PLAIN_CLOCK = re.compile(r"[^:]*[ T]%[HI]:%M(:%S([.,]%f)?)?(Z|%[zp]| [^:]*)?")
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_LONGEST = 64
# A column written in more layouts than this for one length is read value by value.
_MOST_LAYOUTS = 6
# Fewer times than this are not worth loading Arrow for.
_LEAST_CAST = 500
_ISO = re.compile(rb"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(\.\d{1,9})?)?(Z|[+-][\d:]{2,5})?)?")
_NO_TIME = (math.nan, False)


class TimeReader:
    """Reads columns of times as epoch seconds.

    `day_first` says how to read a date such as 01/02/2024, given the text; it may raise.
    """

    def __init__(
        self,
        time_format: str | None = None,
        day_first: Callable[[str], bool] | None = None,
        zone: LocalZone | None = None,
    ) -> None:
        self._format = time_format
        self._takes_numbers = time_format in (None, EPOCH_FORMAT, EXCEL_FORMAT)
        self._day_first = day_first or _refuse_to_guess
        self._zone = zone or LocalZone()
        self._day_start = lru_cache(maxsize=1 << 16)(self._read_day_start)
        self._date = lru_cache(maxsize=1 << 14)(self._iso_date)

    def read(self, column: Column) -> tuple[Floats, RowErrors]:
        """Seconds, with NaN for a missing time, and the error of each bad row."""
        if (instants := column.instants()) is not None:
            return self._zone.to_utc(*instants), {}
        if len(column) < FEW and isinstance(column, ListColumn):
            codes, times, errors = each_distinct(column, self._one, _NO_TIME)
            seconds = np.array([each for each, _ in times]).take(codes)
            if not self._zone.is_utc:
                self._zone.to_utc(seconds, np.array([local for _, local in times]).take(codes))
            return seconds, errors
        seconds, local = self._read_quickly(column)
        rows, errors = np.isnan(seconds).nonzero()[0], {}
        if len(rows):
            found = np.stack([seconds, local], axis=1)
            errors = fill_in(found, rows, column, self._one, _NO_TIME)
            seconds, local = found[:, 0].copy(), found[:, 1] == 1
        return self._zone.to_utc(seconds, local), errors

    def _read_quickly(self, column: Column) -> tuple[Floats, Bools]:
        """As `Instants`, for each time. NaN where a value must be looked at by itself."""
        texts, local = column.texts(), np.zeros(len(column), dtype=bool)
        if texts is None and self._takes_numbers:
            return self._read_numbers(column), local | (self._format == EXCEL_FORMAT)
        seconds = np.full(len(column), math.nan)
        for rows, cells in texts.by_length(_LONGEST) if texts and self._clock_is_plain() else ():
            if self._format is None and (cast := _cast_iso(cells)):
                at = slice(None) if len(rows) == len(column) else rows
                seconds[at], local[at] = cast
            else:
                self._read_layouts(cells, rows, seconds, local)
        rows = np.isnan(seconds).nonzero()[0]
        if len(rows) and self._takes_numbers:
            rest = column if len(rows) == len(column) else column.take(rows)
            numbers = self._read_numbers(rest)
            numbers[np.abs(numbers) < 1000] = math.nan  # They may have been percentages.
            seconds[rows], local[rows] = numbers, self._format == EXCEL_FORMAT
        return seconds, local

    def _read_numbers(self, column: Column) -> Floats:
        numbers = column.numbers()
        numbers[(numbers == 0) | (numbers == 1)] = math.nan  # They may have been booleans.
        return self._from_numbers(numbers)

    def _one(self, value: Any) -> tuple[float, bool]:
        moment = self._moment(value)
        if isinstance(moment, datetime):
            return (time_s(moment), True) if moment.tzinfo is None else (moment.timestamp(), False)
        return moment, self._format == EXCEL_FORMAT

    def _moment(self, value: Any) -> datetime | float:
        """A time as it is written, or the seconds of one that is a number, or NaN for none."""
        if type(value) is str and self._format is None and value[4:5] == "-":
            if moment := _from_iso(value):
                return moment
        elif type(value) in (int, float) and self._format is None and value == value:
            return time_s(value)
        if isinstance(value, date):
            return value if isinstance(value, datetime) else datetime.combine(value, time())
        if is_missing(value):
            return math.nan
        text = as_text(value)
        if not self._takes_numbers:
            return self._formatted(text)
        if math.isfinite(number := as_number(text)) and "%" not in text:
            if not math.isnan(seconds := self._from_numbers(np.array([number])).item()):
                return seconds
        elif self._format != EXCEL_FORMAT and (moment := self._spelled(text)):
            return moment
        raise ValueError(
            f"time {show(value)} is neither ISO 8601 nor epoch seconds, ms, us or ns; "
            "--time-format reads other forms"
        )

    def _spelled(self, text: str) -> datetime | None:
        if len(text) > _LONGEST:
            return None
        text, zone_name = split_zone(text)
        moment = _from_iso(text.upper()) or _from_iso(self._respell(text) or "")
        if moment and zone_name and not moment.tzinfo:
            return self._zone.named(moment, zone_name)
        return moment

    def _from_numbers(self, numbers: Floats) -> Floats:
        if self._format == EXCEL_FORMAT:
            days = np.where(np.abs(numbers) < 1e6, numbers, math.nan) - _EXCEL_1970
            return epoch_seconds(np.rint(days * 86_400_000) / 1000)
        return epoch_seconds(numbers)

    def _formatted(self, text: str) -> datetime:
        try:
            return datetime.strptime(text, self._format or "")
        except (ValueError, re.error):
            raise ValueError(
                f"time {show(text)} does not fit --time-format {self._format!r}"
            ) from None

    def _respell(self, text: str) -> str | None:
        """Another spelling of a time as ISO 8601."""
        parts = _SPELLED.fullmatch(text.lower())
        if not parts:
            return None
        either = DAY_AND_MONTH.fullmatch(parts["date"])
        day_first = self._day_first(text[parts.start("date") :]) if either else None
        if not (day := self._date(parts["date"], day_first)):
            return None
        hour, minute, second = (int(number or 0) for number in parts.group(2, 3, 4))
        if parts["half"] and hour <= 12:
            hour = hour % 12 + 12 * (parts["half"] == "pm")
        zone = parts["zone"] or ("Z" if parts["utc"] else "")
        return f"{day}T{hour:02}:{minute:02}:{second:02}.{parts[5] or 0}{zone}"

    def _iso_date(self, text: str, day_first: bool | None) -> str | None:
        formats: tuple[str, ...] = _DATE_FORMATS
        if day_first is not None:
            order = "%d %m" if day_first else "%m %d"
            formats = (f"{order} %Y", f"{order} %y")
        elif re.fullmatch(r"\d\d?\.\d\d?\.\d+", text):
            formats = ("%d %m %Y", "%d %m %y")
        words = " ".join(re.findall(r"[^\s/.,-]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
        for date_format in formats:
            try:
                return datetime.strptime(words, date_format).date().isoformat()
            except ValueError:
                continue
        return None

    def _clock_is_plain(self) -> bool:
        return self._format is None or bool(_PLAIN_CLOCK.fullmatch(self._format))

    def _read_layouts(self, cells: Bytes, rows: Ints, seconds: Floats, local: Bools) -> None:
        """Read texts of one length, taking together those whose clock stands at the same place.

        The clock is added to the start of its day, which `_one` reads once for many events.
        """
        for _ in range(_MOST_LAYOUTS):
            if len(rows) < FEW:
                return
            first = cells[0].tobytes().decode("latin-1")
            if clock := re.search(_CLOCK, first, re.ASCII):
                fits, *found = self._read_layout(cells, clock)
                fitting = rows[fits]
                seconds[fitting], local[fitting] = found
            else:
                fits = (cells != ord(":")).all(axis=1)
            fits[0] = True
            if fits.all():
                return
            cells, rows = cells[~fits], rows[~fits]

    def _read_layout(self, cells: Bytes, clock: re.Match[str]) -> tuple[Any, Floats, Floats]:
        places = np.ascontiguousarray(cells.T)
        digits = places - np.uint8(ord("0"))
        fits = np.ones(len(cells), dtype=bool)
        start, end = clock.span()
        for at in range(max(start - 1, 0), min(end + 1, len(places))):
            fits &= digits[at] < 10 if clock.string[at].isdigit() else places[at] == places[at, 0]

        # On a 12-hour clock the hour stays in the text.
        twelve = re.search("[ap]m", clock.string, re.IGNORECASE) or "%I" in (self._format or "")
        micros = np.zeros(len(cells), np.int64)
        for group, unit_s, limit in ((1, 3600, 24), (2, 60, 60), (3, 1, 60), (4, 1, 10**6)):
            first, last = clock.span(group)
            if first < 0 or (group == 1 and twelve):
                continue
            used = min(last - first, 6)
            number = digits[first].astype(np.int32)
            for place in digits[first + 1 : first + used]:
                number = number * 10 + place
            fits &= number < limit
            micros += number * np.int64(unit_s * 10 ** (6 - used if group == 4 else 6))
            places[first:last] = ord("0")

        changed = np.empty(len(cells), dtype=bool)
        changed[0] = True
        (places[:, 1:] != places[:, :-1]).any(axis=0, out=changed[1:])
        run = changed.cumsum()[fits] - 1
        heads = run_starts(run)
        texts = np.ascontiguousarray(places[:, fits.nonzero()[0][heads]].T).view(f"V{len(places)}")
        starts = np.array([*map(self._day_start, texts.ravel().tolist())]).reshape(-1, 2)
        sizes = np.append(heads[1:], len(run))[: len(heads)] - heads
        start_s, local = starts.T.repeat(sizes, axis=1)
        # Whole microseconds, divided once, round exactly as datetime.timestamp does.
        return fits, (start_s * 1e6 + micros[fits]) / 1e6, local

    def _read_day_start(self, text: bytes) -> tuple[float, bool]:
        """No time unless the clock can be added to it, which a zone's summer time would spoil."""
        try:
            moment = self._moment(text.decode())
        except InputError:
            raise
        except ValueError:
            return _NO_TIME
        if not isinstance(moment, datetime) or isinstance(moment.tzinfo, ZoneInfo):
            return _NO_TIME
        seconds = time_s(moment)
        whole = abs(seconds) < 9e9 and seconds.is_integer()
        return (seconds, moment.tzinfo is None) if whole else _NO_TIME


def _from_iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _cast_iso(cells: Bytes) -> tuple[Floats, bool] | None:
    """Arrow's reading of texts of one length, if all are ISO 8601, with a zone or without."""
    if len(cells) < _LEAST_CAST or not (first := _ISO.fullmatch(cells[0].tobytes())):
        return None
    # Arrow would take the year 0, and years whose nanoseconds overflow.
    centuries = cells[:, 0] * np.uint16(256) + cells[:, 1]
    if centuries.min() < int.from_bytes(b"19") or centuries.max() > int.from_bytes(b"21"):
        return None
    from rocstream.decode.arrow_columns import cast_times

    return cast_times(cells, nanoseconds=len(first[1] or "") > len(".123456"), zoned=bool(first[2]))


def refuse_numbered_dates(column: Column) -> None:
    """Raise InputError if the first times look like 20240131 or 45322: dates, or 1970?"""
    first = column.take(np.arange(min(len(column), FEW)))
    values = [] if first.instants() else first.distinct()[1]
    texts = [str(value).strip().removesuffix(".0") for value in values if not is_missing(value)]
    if texts and all(map(_COMPACT_DATE.fullmatch, texts)):
        date_format = "%Y%m%d%H%M%S"[: len(texts[0]) - 2]
    elif texts and all(map(_EXCEL_DATE.fullmatch, texts)):
        date_format = EXCEL_FORMAT
    else:
        return
    raise InputError(
        f"the time {show(texts[0])} may be a date or a count of seconds: "
        f"give --time-format {date_format} for a date, or --time-format {EPOCH_FORMAT}"
    )


def either_order_message(text: str) -> str:
    """Ask for the order of day and month in a time that `DAY_AND_MONTH` matches."""
    parts = DAY_AND_MONTH.match(text)
    assert parts
    mark, year = parts[2], "%Y" if len(parts[4]) == 4 else "%y"
    rest = mark + year + _clock_format(text[parts.end() :].rstrip()[:_LONGEST])
    return (
        f"dates such as {show(parts[0].strip())} may have the day or the month first: give "
        f"--time-format {f'%d{mark}%m{rest}'!r} or --time-format {f'%m{mark}%d{rest}'!r}"
    )


def _clock_format(text: str) -> str:
    """The format of what follows a date.

    >>> _clock_format(" 1:05 PM"), _clock_format("T13:05:00.25 +0200")
    (' %I:%M %p', 'T%H:%M:%S.%f %z')
    """
    if not (clock := re.search(_CLOCK, text)):
        return ""
    after, twelve = re.subn(r"(?i)[ap]m\b", "%p", text[clock.end() :])
    fraction = f"{text[clock.start(4) - 1]}%f" if clock[4] else ""
    codes = ("%I" if twelve else "%H") + ":%M" + ":%S" * bool(clock[3]) + fraction
    return text[: clock.start()] + codes + re.sub(r"Z$|[+-][\d:]{4,5}$", "%z", after)


def _refuse_to_guess(text: str) -> bool:
    raise ValueError(either_order_message(text))
