"""`evaluate` for data that one process can read, and what can be asked of its result."""

import html
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from rocstream.batch import VERSION_FIELD
from rocstream.commands.fields import event_fields, label_fields
from rocstream.commands.options import Settings
from rocstream.commands.references import load_reference
from rocstream.commands.report import measure
from rocstream.decode.values import as_name
from rocstream.drift.results import Incident
from rocstream.evaluation.frames import FrameSource
from rocstream.evaluation.keywords import keywords_in_errors, settings_of
from rocstream.evaluation.table import Metrics, to_batch, unused_keys
from rocstream.monitor.periods import CalendarPeriod
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import ANY_MODEL
from rocstream.outputs import plots
from rocstream.outputs.plots.style import NothingToDrawError
from rocstream.outputs.report import Report, main_window
from rocstream.outputs.tables import report_text
from rocstream.scores.containers import single
from rocstream.snapshot import SeriesKey, WindowResult
from rocstream.sources.files import IteratorSource, file_source

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# What stands among the settings for an input that has no path.
_IN_MEMORY = ("the data frame",)


def evaluate(
    data: Any,
    score: str | Sequence[str] = "score",
    label: str = "label",
    *,
    model: str = "model",
    model_version: str = VERSION_FIELD,
    by: str | Sequence[str] = (),
    by_each: str | Sequence[str] = (),
    period: CalendarPeriod | None = None,
    time: str = "timestamp",
    time_format: str | None = None,
    time_zone: str = "UTC",
    weight: str | None = None,
    pos_label: object = None,
    neg_label: object = None,
    classes: Iterable[object] = (),
    threshold: float | Mapping[str, float] | None = None,
    max_bins: int | None = None,
    labels: Any = None,
    reference: Any = None,
    **options: Any,
) -> "LocalEvaluation":
    """What ``rocstream report`` finds in a pandas, Polars or Arrow frame, or at a path.

    Each argument is the command's option of that name, and so are the `options`, such as
    ``champion`` or ``best_threshold="top:100"``. `labels` and `reference` may be frames too, and
    `reference` also a histogram or an earlier result. Bad rows are skipped, counted and logged.
    Raises ValueError if no row is usable.

    >>> result = evaluate({"label": [0, 0, 1, 1], "score": [0.1, 0.4, 0.35, 0.8]})
    >>> result.table("roc_auc").to_pylist()
    [{'model': 'score', 'roc_auc': 0.75}]
    """
    naming: dict[str, Any] = {
        "score": score,
        "label": label,
        "model": model,
        "by": by,
        "by_each": by_each,
        "weight": weight,
        "pos_label": pos_label,
        "neg_label": neg_label,
        "classes": classes,
    }
    with keywords_in_errors():
        settings = settings_of(
            _paths(data) or _IN_MEMORY,
            **naming,
            model_version=model_version,
            period=period,
            time=time,
            time_format=time_format,
            time_zone=time_zone,
            threshold=threshold,
            max_bins=max_bins,
            labels=None if labels is None else _paths(labels) or _IN_MEMORY,
            reference=None if reference is None else _paths(reference) or _IN_MEMORY,
            **options,
        )
        inputs = {"labels": (labels, label_fields), "events": (data, event_fields)}

        def sources(by_time: bool) -> list[IteratorSource]:
            return [
                file_source(name, _paths(given), fields(settings, False), False, by_time)
                if _paths(given)
                else FrameSource(name, given, fields(settings, False))
                for name, (given, fields) in inputs.items()
                if given is not None or name == "events"
            ]

        if hasattr(reference, "columns"):
            reference = evaluate(reference, **naming, time="", no_drift=True)
        if isinstance(reference, LocalEvaluation):
            reference = reference.reference()
        given = reference is not None and not _paths(reference)
        known = Reference.of(reference) if given else load_reference(settings)
        return LocalEvaluation(measure(settings, sources, known, history=True), settings)


def _paths(data: Any) -> tuple[str, ...]:
    """Empty unless it is a path, or a list of them."""
    several = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(part, str | PathLike) for part in several)
    return tuple(map(fspath, several)) if are_paths else ()


class LocalEvaluation:
    """What `evaluate` returns. It prints as the report does, and shows its page in a notebook."""

    def __init__(self, report: Report, settings: Settings) -> None:
        self._report, self._settings = report, settings
        self.snapshot = report.snapshot
        """Every series, with its windows and drift, and the comparisons of models."""
        self.incidents: tuple[Incident, ...] = report.snapshot.incidents
        self.requirements = report.requirements
        """What became of each condition in ``require``, for each model."""
        self.events = report.snapshot.events
        """How many rows were read, good and bad."""
        self.rejected = dict(report.snapshot.rejected)
        """How many of them were skipped, in whole or in part, by reason."""

    def table(self, *metrics: str) -> Any:
        """An Arrow table with a row for each series, or for each period of each.

        Metrics go by their names in ``rocstream report --json``, and an undefined one is null.
        A null segment is the whole model, and a null class the mean over the classes.
        """
        chosen, report = Metrics.named(metrics, self._settings.classes), self._report
        groups: dict[tuple[SeriesKey, int | None], dict[str | None, WindowResult]] = {}
        for series in self.snapshot.series:
            key, results = series.key, {None: main_window(series.windows)}
            periods = {int(it.start) * 10**6: it.scores for it in report.periods.get(key, ())}
            for start_us, scores in (periods if report.period else results).items():
                by_class = groups.setdefault((key._replace(class_name=None), start_us), {})
                by_class[key.class_name] = cast(WindowResult, scores)
        rows = [row for group, by_class in groups.items() for row in chosen.rows(*group, by_class)]
        has_versions = any(key.field == VERSION_FIELD for key, _ in groups)
        unused = unused_keys(event_fields(self._settings), has_versions, bool(report.period))
        return pa.Table.from_batches([to_batch(rows, chosen.types)]).drop_columns(unused)

    def histogram(
        self,
        model: str | None = None,
        segment: object = None,
        class_name: object = None,
        *,
        field: str | None = None,
    ) -> WindowResult:
        """All the events of one series, for curves and thresholds. By default the first model's."""
        segment = None if segment is None else as_name(single(segment))
        class_name = None if class_name is None else str(single(class_name))
        return main_window(self.snapshot.find(model, segment, class_name, field).windows)

    def reference(self) -> Reference:
        """Every series but the versions. That of a lone model serves any model."""
        series = [it for it in self.snapshot.series if it.key.field != VERSION_FIELD]
        alone = len({it.key.model for it in series}) == 1
        keys = (it.key._replace(model=ANY_MODEL) if alone else it.key for it in series)
        return Reference(
            {key: main_window(it.windows).bins() for key, it in zip(keys, series, strict=True)}
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write `reference` to a file, for ``--reference``."""
        Path(path).write_bytes(self.reference().to_bytes())

    def figures(self) -> dict[str, "Figure"]:
        """A Plotly figure from each function of `outputs.plots` that has something to draw."""
        found = {}
        for name in plots.__all__:
            with suppress(NothingToDrawError):
                found[name] = getattr(plots, name)(self.snapshot)
        return found

    def to_dict(self) -> dict[str, Any]:
        """What ``rocstream report --json`` prints, as plain data."""
        return self._report.data()

    def to_html(self) -> str:
        """The page that ``rocstream report --html`` writes."""
        from rocstream.outputs.page import offline_page

        return offline_page(self._report)

    def _repr_html_(self) -> str:
        """The tables stay readable where a notebook runs no scripts."""
        # Without a base of its own, the page's links would lead to the notebook's address.
        page = html.escape(self.to_html().replace("<head>", '<head><base href="about:srcdoc">', 1))
        return (
            f'<iframe sandbox="allow-scripts" title="rocstream" srcdoc="{page}" '
            'style="width: 100%; height: 800px; border: 0"></iframe>'
            f"<details><summary>As text</summary><pre>{html.escape(repr(self))}</pre></details>"
        )

    def __repr__(self) -> str:
        return report_text(self._report)
