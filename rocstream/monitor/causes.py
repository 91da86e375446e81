"""Where an incident lies and what happened, from the readings of all of a model's series."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from rocstream.batch import VERSION_FIELD
from rocstream.drift import measures as m
from rocstream.drift.feed import DriftFeed
from rocstream.drift.readings import StretchReading, read
from rocstream.drift.tracks import Track
from rocstream.snapshot import SeriesKey

Readings = Mapping[SeriesKey, StretchReading]

# The standard errors at which a difference is taken as real, once something is known to be wrong.
CLEAR = 3.0
_UNUSUAL, _FALLEN = 2.0, 4.0
_MAX_CAUSES = 10


class Stretch(NamedTuple):
    """A stretch of a model's past, as it was known at one place."""

    feeds: Mapping[SeriesKey, DriftFeed]
    since: float
    until: float
    place: float
    taken: frozenset[SeriesKey] = frozenset()
    """The series that another incident accounts for."""
    alarmed: float = math.inf
    """Where the alarm came. The longer that took, the less sure the stretch's start is."""

    def read(self, key: SeriesKey, measure: int, labelled: bool = True) -> StretchReading | None:
        return self.read_all([key], measure, labelled).get(key)

    def read_all(self, keys: Iterable[SeriesKey], measure: int, labelled: bool = True) -> Readings:
        found = {}
        for key in keys:
            feed = self.feeds.get(key)
            track = feed and (feed.labels if labelled else feed.scores)
            if isinstance(track, Track) and (sums := track.stretch(measure, *self[1:4])):
                found[key] = sums
        return dict(zip(found, read([*found.values()]), strict=True))

    def parts(self, like: SeriesKey, among: Iterable[SeriesKey] | None = None) -> list[SeriesKey]:
        """The segments and versions of the same class as this series, by field."""
        keys = self.feeds if among is None else among
        keys = (it for it in keys if it.segment is not None and it not in self.taken)
        return sorted((it for it in keys if it.class_name == like.class_name), key=_by_field)

    def versions(self, like: SeriesKey) -> list[SeriesKey]:
        """Those that had begun to serve."""
        keys = self.parts(like, [key for key in self.feeds if key.field == VERSION_FIELD])
        return [key for key in keys if self.feeds[key].activity.first <= self.place]

    def new_versions(self, like: SeriesKey) -> list[SeriesKey]:
        """Those that took over at about the stretch's start, or within it."""
        found = {key: self.feeds[key].activity.first for key in self.versions(like)}
        slack = min(self.alarmed, self.place) - self.since
        earliest = min(found.values(), default=0.0)
        return [
            key
            for key, it in found.items()
            if it > earliest and self.since - slack <= it <= self.alarmed
        ]

    def deploys(self, like: SeriesKey, measure: int, labelled: bool) -> list[SeriesKey]:
        """The new versions that a change may have begun with, the newest first.

        A change can hide for a while, as at night. So the last version to begin before the stretch
        counts too, if the model has done little better since then.
        """
        firsts = {key: self.feeds[key].activity.first for key in self.versions(like)}
        newest_first = sorted(firsts, key=lambda key: -firsts[key])
        if found := self.new_versions(like):
            return [key for key in newest_first if key in found]
        earlier = [key for key in newest_first[:-1] if firsts[key] < self.since][:1]
        for key in earlier:
            early = self._replace(since=firsts[key], until=self.since)
            before, after = (it.read(whole_of(like), measure, labelled) for it in (early, self))
            if before and after and (before.current - after.current) / (after.fall or 1.0) < 0.5:
                return [key]
        return []


def _by_field(key: SeriesKey) -> tuple[str, str]:
    return key.field or "", key.segment or ""


def whole_of(key: SeriesKey) -> SeriesKey:
    return key._replace(segment=None, field=None)


def _pooled(readings: Iterable[StretchReading], sign: float = 1.0) -> tuple[float, float]:
    """The mean fall over these series, each weighted by its precision, and its standard error."""
    weighted = [(1 / max(it.error, 1e-9) ** 2, sign * it.fall) for it in readings]
    if not (total := sum(weight for weight, _ in weighted)):
        return 0.0, math.inf
    return sum(weight * fall for weight, fall in weighted) / total, total**-0.5


def _fields(readings: Readings) -> list[Readings]:
    found = groupby(readings.items(), key=lambda item: item[0].field)
    return [dict(items) for _, items in found]


def _has_moved(reading: StretchReading, sign: float) -> bool:
    return -sign * reading.z_sampling > CLEAR and -sign * reading.z > _UNUSUAL


def culprits(readings: Readings, sign: float) -> list[SeriesKey]:
    """The segments of one field that hold most of a fall, or of a rise if `sign` is -1.

    They must stand clearly apart from the rest of their field, and the field whose segments do
    so most wins. So the carriers that use a broken airport are not blamed for it.
    """
    best, found = CLEAR, []
    for field in _fields(readings):
        fallen = {key: it for key, it in field.items() if _has_moved(it, sign)}
        if not fallen:
            continue
        events = sum(it.events for it in field.values())
        ranked = sorted(fallen, key=lambda key: sign * fallen[key].z_sampling)
        for size in range(1, min(len(ranked), _MAX_CAUSES) + 1):
            chosen = ranked[:size]
            fall, error = _pooled((field[key] for key in chosen), sign)
            rest, rest_error = _pooled((it for key, it in field.items() if key not in chosen), sign)
            apart = (fall - rest) / math.hypot(error, rest_error)
            # Several segments that hold nearly all the traffic explain nothing.
            most = size > 1 and sum(field[key].events for key in chosen) > 0.75 * events
            if apart > best and rest < fall / 3 and not most:
                best, found = apart, chosen
    return found


def is_mix(whole: StretchReading, readings: Readings) -> bool:
    """Whether the whole has fallen although, by some field, its segments have not."""
    for field in _fields(readings):
        fall, error = _pooled(field.values())
        covered = sum(it.events for it in field.values()) > whole.events / 2
        if len(field) > 1 and covered and fall + error < whole.fall / 2:
            return True
    return False


def is_two_scales(stretch: Stretch, key: SeriesKey) -> bool:
    """Whether pooled ranking has fallen only because versions score on different scales."""
    versions, whole = stretch.versions(key), stretch.read(whole_of(key), m.AUC)
    if len(versions) < 2 or whole is None or whole.z_sampling > -2:
        return False
    last = {key: stretch.feeds[key].activity.last_by(stretch.place) for key in versions}
    serving = (key for key in versions if last[key] >= min(stretch.since, max(last.values())))
    readings = stretch.read_all(serving, m.AUC).values()
    if not readings and not stretch.new_versions(key):
        return False
    within = sum(it.fall * it.events for it in readings)
    return within <= whole.fall / 2 * sum(it.events for it in readings)


def is_shared_wander(stretch: Stretch, key: SeriesKey) -> bool:
    """Whether a segment has fallen with the rest of the traffic, in a dip that is usual there."""
    part, whole = stretch.read(key, m.AUC), stretch.read(whole_of(key), m.AUC)
    if part is None or whole is None or key.segment is None or part.fall <= 0:
        return False
    wanders = abs(whole.z) < 0.9 * abs(whole.z_sampling) and whole.z > -_FALLEN
    share = min(part.events / whole.events, 0.9)
    shared = (whole.fall - share * part.fall) / (1 - share) / part.fall
    return wanders and shared > 0.25 and part.z * (1 - shared) > -_FALLEN


def versions_are_fine(stretch: Stretch, whole: SeriesKey) -> bool:
    """Whether the versions' own tests see most of the model's events, and little of its fall."""
    overall = stretch.read(whole, m.AUC)
    readings = stretch.read_all(stretch.versions(whole), m.AUC).values()
    if overall is None or sum(it.events for it in readings) <= overall.events / 2:
        return False
    return all(it.z_sampling > -CLEAR or it.fall < overall.fall / 2 for it in readings)


def scores_moved(stretch: Stretch, key: SeriesKey) -> bool:
    readings = (stretch.read(key, decile, labelled=False) for decile in (8, 4, 7, 1))
    # A large move is worth telling even where scores are known to wander that far.
    return any(
        abs(it.fall) > 0.05 and abs(it.z if abs(it.fall) < 0.3 else it.z_sampling) > CLEAR
        for it in readings
        if it
    )


def sentence(
    what: str,
    why: str,
    keys: list[SeriesKey],
    since_s: float | None,
    since_event: int,
    measure: str,
    reading: StretchReading,
) -> str:
    """One plain sentence on an incident. `keys` are its causes, or else its whole series."""
    places = [_name(key) for key in keys if key.segment is not None]
    if len(places) > 3:
        least = "at least " * (len(places) >= _MAX_CAUSES)
        places[2:] = [f"{least}{len(places) - 2} more segments"]
    where = f" in {' and '.join(places)}" if places else ""
    if keys[0].class_name is not None:
        where = f" for class {keys[0].class_name}{where}"
    when = f"event {since_event:,}"
    if since_s is not None:
        when = f"{datetime.fromtimestamp(since_s, UTC):%Y-%m-%d %H:%M} UTC"
    form = ".1%" if measure.startswith(("the share", "the positive")) else ".2f"
    if abs(reading.fall) < 0.03 and form == ".2f":
        form = ".3f"
    usual = f"{reading.low:{form}} to {reading.high:{form}}"
    if reading.low <= reading.current <= reading.high:
        # A sharper measure has decided, and the range would only confuse.
        usual = f"about {reading.usual:{form}}"
    numbers = f"{reading.current:{form}}, and usually {usual}"
    return f"{what}{where}, from about {when}{why and ', ' + why}: {measure} is {numbers}."


def _name(key: SeriesKey) -> str:
    field = "version" if key.field == VERSION_FIELD else key.field or "segment"
    return f"{field} {key.segment}"
