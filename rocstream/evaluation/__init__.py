"""``rocstream report`` as a function, and what it has in common with Spark's `evaluate`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rocstream.evaluation.local import LocalEvaluation, evaluate

__all__ = ["LocalEvaluation", "evaluate"]


def __getattr__(name: str) -> Any:
    """Spark's workers import this package, and have no use for the pipeline."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rocstream.evaluation import local

    return getattr(local, name)
