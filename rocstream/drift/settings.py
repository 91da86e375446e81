"""What a user decides about drift: how rare false alarms are, and how small a change matters."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Literal, get_args

from rocstream.errors import UserError

Method = Literal["histogram", "adwin", "page_hinkley", "kswin"]
METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True)
class DriftSettings:
    """An alarm needs a change that chance does not explain and that is at least this large."""

    false_alarm_chance: float = 0.05
    """The chance that an unchanged series ever alarms, over its whole life and all kinds."""
    min_auc_drop: float = 0.01
    """The smallest fall in ROC AUC that matters."""
    min_score_shift: float = 0.05
    """The smallest KS distance between score distributions that matters."""
    min_prevalence_change: float = 0.1
    """The smallest change in the positive rate that matters, relative to the rarer class's rate."""
    min_brier_rise: float = 0.1
    """The smallest relative rise in the Brier score that matters."""
    method: Method = "histogram"
    """The built-in test, or one of river's detectors."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"method must be one of {', '.join(METHODS)}, not {self.method!r:.60}")
        for name in (field.name for field in fields(self) if field.name != "method"):
            value = getattr(self, name)
            limit = 100 if name in ("min_prevalence_change", "min_brier_rise") else 1
            if not (isinstance(value, Real) and 1e-12 <= float(value) < limit):
                raise UserError(f"{name} must be above 0 and below {limit}, not {value!r:.60}")
            object.__setattr__(self, name, float(value))

    def require_histogram(self, feature: str) -> None:
        """Refuse a feature that river's detectors, which take plain events, cannot honour."""
        if self.method != "histogram":
            raise UserError(
                f"the drift method {self.method} cannot take {feature}: use the method histogram"
            )
