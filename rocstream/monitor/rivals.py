"""Which models that score separate events are at the same task, and so can be compared.

Nothing in an event says so. Their names may, as ``fraud`` and ``fraud-v2`` do. Failing that, models
at one task see the same share of positives, and a fraud model and a churn model do not.
"""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from rocstream.scores import intervals
from rocstream.snapshot import SeriesResult

# Words that tell a model's place in a contest, and not its task.
_ROLES = frozenset(
    {"baseline", "candidate", "canary", "challenger", "champion", "control", "current", "live"}
    | {"model", "new", "next", "old", "prod", "production", "shadow", "stable", "staging"}
    | {"treatment", "version"}
)
# Shares of positives differ if they lie this many standard errors apart, and this far on the scale
# of log-odds. A model that blocks more of them may itself move the share a little.
_Z, _LOG_ODDS = 4.0, 0.2


def champions(models: Mapping[str, SeriesResult], chosen: str | None) -> dict[str, str]:
    """The champion of each challenger. `models` are in the order first seen."""
    rates = {name: _log_odds(series) for name, series in models.items()}

    def likeness(a: str, b: str) -> int:
        (rate_a, variance_a), (rate_b, variance_b) = rates[a], rates[b]
        gap = max(_Z * math.sqrt(variance_a + variance_b), _LOG_ODDS)
        task_a, task_b = _task(a), _task(b)
        return (task_a == task_b) + (not task_a or not task_b) + (abs(rate_a - rate_b) <= gap)

    if chosen is not None:
        others = [name for name in models if name != chosen and chosen in models]
        # Whoever names a champion means it to have challengers.
        return dict.fromkeys([name for name in others if likeness(name, chosen)] or others, chosen)
    found: dict[str, str] = {}
    leaders: list[str] = []
    for name in models:
        likenesses = [likeness(name, leader) for leader in leaders]
        if any(likenesses):
            found[name] = leaders[likenesses.index(max(likenesses))]
        else:
            leaders.append(name)
    return found


@lru_cache(maxsize=4096)
def _task(name: str) -> frozenset[str]:
    """The words of a name, without its versions and roles.

    >>> _task("Fraud-v2.1_canary"), _task("challenger")
    (frozenset({'fraud'}), frozenset())
    """
    return frozenset(re.findall(r"[^\W\d_]{2,}", name.casefold())) - _ROLES


def _log_odds(series: SeriesResult) -> tuple[float, float]:
    """Of a positive in the fullest window, with the variance of that estimate."""
    bins = max((window.bins() for window in series.windows.values()), key=lambda bins: bins.events)
    if not bins.has_both_classes:
        positives, negatives = bins.positives + 0.5, bins.events - bins.positives + 0.5
        return math.log(positives / negatives), 1 / positives + 1 / negatives
    variance = sum(1 / size for size in intervals.effective_sizes(bins))
    return math.log(bins.positive_weight / bins.negative_weight), variance
