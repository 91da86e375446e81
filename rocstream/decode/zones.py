"""Time zones: that of times which name none, and the names that times carry."""

import logging
import math
import re
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from rocstream.arrays import Bools, Floats
from rocstream.decode.errors import InputError
from rocstream.decode.values import show
from rocstream.eventtime.times import FIRST_S, LAST_S

log = logging.getLogger("rocstream")

_NAME = r"[A-Za-z]+/[\w/+-]+|(?![AP]M\b)[A-Z]{3,5}"
_NAMED = re.compile(rf"(.*\d:\d\d[^\[]*?)(?:\[!?([\w/:+-]+)\]| ({_NAME})( \d{{4}})?)")
# Clocks change on a quarter of an hour.
_STEP_S = 900
# A time this little before the one read last is out of order. No clock was put back for it.
_DISORDER_S = 300


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{show(name)} is not a time zone such as Europe/Berlin") from None


def split_zone(text: str) -> tuple[str, str | None]:
    """A time without the name of its zone, and that name.

    >>> split_zone("2024-05-01T12:00+02:00[Europe/Berlin]")
    ('2024-05-01T12:00+02:00', 'Europe/Berlin')
    >>> split_zone("Wed May 01 12:00:00 CEST 2024")
    ('Wed May 01 2024 12:00:00', 'CEST')
    """
    if not (parts := _NAMED.fullmatch(text)):
        return text, None
    rest, bracketed, name, year = parts.groups()
    if year:
        day, _, clock = rest.rpartition(" ")
        rest = f"{day}{year} {clock}"
    return rest, bracketed or name


class LocalZone:
    """The zone of ``--time-zone``.

    When clocks are put back, an hour's times occur twice. For an input that is read `in_order`,
    the order tells the two apart. Otherwise the first is taken, so that no call affects another.
    """

    def __init__(self, name: str = "UTC", in_order: bool = False) -> None:
        try:
            self._zone = UTC if name.upper() == "UTC" else find_zone(name)
        except ValueError as error:
            raise InputError(f"--time-zone: {error}") from None
        self.is_utc = self._zone is UTC
        self._in_order = in_order
        self._last_repeated_s = math.nan
        self._named_day = ""
        self._offsets_s = lru_cache(maxsize=1 << 16)(self._find_offsets_s)

    def named(self, moment: datetime, name: str) -> datetime:
        """A time in the zone that it names. A short name such as CST stands for several."""
        if name in ("UTC", "GMT"):
            return moment.replace(tzinfo=UTC)
        if "/" in name:
            return moment.replace(tzinfo=find_zone(name))
        for fold in (0, 1):
            if (local := moment.replace(tzinfo=self._zone, fold=fold)).tzname() == name:
                return moment.replace(tzinfo=timezone(local.utcoffset() or timedelta()))
        raise ValueError(f"{show(name)} does not say where: name its zone with --time-zone")

    def to_utc(self, seconds: Floats, local: Bools | bool) -> Floats:
        """Correct, in place, the `local` times, which were counted as if they were UTC."""
        if self.is_utc:
            return seconds
        rows = (local & np.isfinite(seconds)).nonzero()[0]
        steps, codes = np.unique(seconds[rows] // _STEP_S, return_inverse=True)
        first, second = np.array([*map(self._offsets_s, steps.tolist())]).reshape(-1, 2).T
        seconds[rows] -= first[codes]
        if (repeated := (first > second)[codes]).any():
            self._say_repeated(seconds[rows[repeated.argmax()]])
            if self._in_order:
                shifts_s = (first - second)[codes[repeated]].tolist()
                rows = rows[repeated]
                seconds[rows] = [*map(self._by_order, seconds[rows].tolist(), shifts_s)]
        return seconds

    def _find_offsets_s(self, step: float) -> list[float]:
        """How far local time is ahead of UTC, at its first and at its second occurrence."""
        clock = datetime(1970, 1, 1) + timedelta(seconds=min(max(step * _STEP_S, FIRST_S), LAST_S))
        offsets = (self._zone.utcoffset(clock.replace(fold=fold)) for fold in (0, 1))
        return [(offset or timedelta()).total_seconds() for offset in offsets]

    def _by_order(self, first_s: float, shift_s: float) -> float:
        """The second occurrence, if the first would be a step back in time."""
        put_back = _DISORDER_S < self._last_repeated_s - first_s < 2 * shift_s
        self._last_repeated_s = first_s + shift_s * put_back
        return self._last_repeated_s

    def _say_repeated(self, seconds: float) -> None:
        local = datetime.fromtimestamp(seconds, self._zone)
        if self._named_day != (day := f"{local:%Y-%m-%d}"):
            self._named_day = day
            log.warning(
                "the hour of %s occurs twice in %s, as clocks are put back; %s",
                f"{local:%Y-%m-%d %H:%M}",
                self._zone,
                "the order of events tells which is meant"
                if self._in_order
                else "the first is taken",
            )
