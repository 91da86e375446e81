"""What each test that can open an incident has to say about it."""

from typing import NamedTuple

from rocstream.batch import VERSION_FIELD
from rocstream.drift import measures as m
from rocstream.drift.readings import StretchReading
from rocstream.drift.results import Cause
from rocstream.monitor import causes
from rocstream.monitor.causes import CLEAR, Readings, Stretch
from rocstream.snapshot import SeriesKey

PRECEDENCE = "vanished", "roc_auc", "calibration", "outlook"
"""An incident is told in terms of the first of these rules that it has set off."""


class Account(NamedTuple):
    """An incident's causes, and the words for it."""

    keys: list[SeriesKey]
    """The series that hold it: its causes, or else the whole."""
    causes: tuple[Cause, ...]
    reading: StretchReading
    """That of the first of those series."""
    share: float
    """That series' part of the model's events."""
    what: str
    why: str
    measure: str
    moved: bool
    """Whether the scores moved."""
    from_deploy: bool
    """Whether it began with its first cause, a version."""


def account(rule: str, alarmed: list[SeriesKey], stretch: Stretch) -> Account | None:
    """`alarmed` are the series in which the rule was set off. None if nothing can be read."""
    first, whole, labelled = alarmed[0], causes.whole_of(alarmed[0]), rule != "outlook"
    measure = {"vanished": m.PREVALENCE, "roc_auc": m.AUC, "calibration": m.BRIER}.get(rule)
    if measure is None:
        both = {it: stretch.read(first, it, labelled=False) for it in (m.FLAGGED, m.ESTIMATE)}
        measure = max(both, key=lambda it: abs(found.z) if (found := both[it]) else 0.0)
    if (trigger := stretch.read(first, measure, labelled)) is None:
        return None
    overall = stretch.read(whole, measure, labelled) or trigger
    parts = stretch.read_all(stretch.parts(first), measure, labelled)
    deploys = stretch.deploys(first, measure, labelled)
    keys = _where(alarmed, parts, 1.0 if trigger.fall > 0 else -1.0, deploys, stretch)
    if rule == "vanished" and _is_nearly_gone(overall):
        keys = [key for key in keys if key in deploys]
    if not labelled and not any(key.field == VERSION_FIELD for key in keys):
        keys = keys or deploys[:1]
    found = [parts.get(key, overall) for key in keys]
    reading = found[0] if found else overall
    named = tuple(
        Cause(key.field, key.segment or "", it.usual, it.current)
        for key, it in zip(keys, found, strict=True)
    )
    keys = keys or [whole]
    moved = not labelled or any(causes.scores_moved(stretch, it) for it in (keys[0], whole))
    if rule == "vanished":
        lost = "Positive" if reading.fall > 0 else "Negative"
        words = f"{lost} labels vanished", "", "the positive rate"
    elif rule == "outlook":
        name = "the share of events flagged" if measure == m.FLAGGED else "the estimated ROC AUC"
        words = "The scores moved", "and labels have not confirmed a fault", name
    elif rule == "calibration":
        words = "Probabilities fit worse", "as the scores moved", "the Brier score"
    else:
        why = "the scores moved" if moved else "the same scores now mean something else"
        if not named and causes.is_mix(overall, parts):
            why = "the mix of traffic changed"
        words = "Ranking got worse", f"as {why}", "ROC AUC"
    share = min(reading.events / max(overall.events, 1.0), 1.0)
    return Account(keys, named, reading, share, *words, moved, keys[0] in deploys)


def _is_nearly_gone(rate: StretchReading) -> bool:
    """Whether a class has lost three quarters of its share, which no few segments explain."""
    return rate.current < rate.usual / 4 or 1 - rate.current < (1 - rate.usual) / 4


def _where(
    alarmed: list[SeriesKey],
    parts: Readings,
    sign: float,
    deploys: list[SeriesKey],
    stretch: Stretch,
) -> list[SeriesKey]:
    """The versions and segments to blame. None if the fault is everywhere."""
    found = causes.culprits(parts, sign)
    # A version that has been bad from its start is to blame even if it has all the traffic.
    new = [key for key in deploys if key in parts and -sign * parts[key].z_sampling > CLEAR]
    if found and found[0].field != VERSION_FIELD:
        # A version that merely has its share of a broken segment is not to blame.
        new = [key for key in new if sign * parts[key].fall > sign * parts[found[0]].fall / 2]
    if new and not any(key.field == VERSION_FIELD for key in found):
        version = min(new, key=lambda key: sign * parts[key].z_sampling)
        # Segments are named beside it only if they hold most of its fall.
        harm = [sign * parts[key].fall * parts[key].events for key in (version, *found)]
        return [version, *found] if sum(harm[1:]) > 2 / 3 * harm[0] else [version]
    if found or any(key.segment is None for key in alarmed):
        return found
    # Only segments have alarmed, and none stands apart yet. The rest may be as bad, or unknown.
    first = alarmed[0]
    whole = stretch.read(causes.whole_of(first), m.AUC)
    alone = len({key.segment for key in parts if key.field == first.field}) < 2
    everywhere = whole is not None and first in parts and whole.fall > parts[first].fall / 2
    return [] if everywhere or (alone and first.field == VERSION_FIELD) else [first]
