"""``rocstream report``: the pipeline over whole files, and then one snapshot."""

import io
import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from rocstream.commands.assembly import assemble, file_sources
from rocstream.commands.options import Settings
from rocstream.commands.references import load_reference
from rocstream.decode.errors import InputError
from rocstream.decode.headers import listing
from rocstream.errors import UserError
from rocstream.monitor.periods import (
    ReportCounts,
    check_period,
    period_results,
    reference_results,
    without_strays,
)
from rocstream.monitor.reference import Reference
from rocstream.monitor.requirements import Requirement, outcomes
from rocstream.monitor.settings import ANY_MODEL, WHOLE_STREAM, MonitorSettings
from rocstream.outputs.report import Report
from rocstream.outputs.tables import report_text
from rocstream.pipeline.loop import Pipeline
from rocstream.pipeline.store import Store, explained
from rocstream.sources.files import FileSource, IteratorSource
from rocstream.windows.window_set import counting_aside

UNMET_STATUS = 3
_MAX_BINS = 65_536

OpenSources = Callable[[bool], list[IteratorSource]]
"""Opens any labels and then the events. Its argument says whether to sort files by time."""


def report(settings: Settings) -> int:
    """Returns the exit status."""
    if settings.html:
        _check_page_path(settings.html, settings)
    sources, reference = partial(file_sources, settings), load_reference(settings)
    result = measure(settings, sources, reference, history=settings.html is not None)
    if settings.html:
        from rocstream.outputs.page import offline_page

        settings.html.write_text(offline_page(result), encoding="utf-8")
    unmet = [outcome for outcome in result.requirements if not outcome.met]
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a letter of some name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(result.json() if settings.json else report_text(result), flush=True)
    except BrokenPipeError:
        if not unmet:  # a reader that leaves early must not hide a failure
            raise
    for outcome in unmet:
        print(f"rocstream: {outcome.failure()}", file=sys.stderr)
    return UNMET_STATUS if unmet else 0


def _check_page_path(path: Path, settings: Settings) -> None:
    """The page replaces only another page. So it spares an input, however that is reached."""
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("rb") as file:
        is_page = file.read(1) == b"<" or path.resolve().suffix.lower() in (".html", ".htm")
    named = (*settings.file, *settings.labels, *settings.reference)
    if any(Path(name).exists() and path.samefile(name) for name in named):
        raise UserError(f"--html would overwrite the input {path}; give another path")
    if not is_page:
        raise UserError(f"--html would overwrite {path}, which is not a page; give another path")


def measure(
    settings: Settings, sources: OpenSources, reference: Reference | None, history: bool
) -> Report:
    """Read the sources to their ends. Only charts need the `history`."""
    requirements = [Requirement.parse(text, bool(settings.classes)) for text in settings.require]
    monitoring = replace(
        settings.monitor(),
        windows=(WHOLE_STREAM, *(window for window in settings.window if window != WHOLE_STREAM)),
        max_bins=settings.max_bins or _MAX_BINS,
        history=history,
    )
    read = partial(_read, settings, monitoring, sources, reference)
    with _drift_unlogged():
        result = read(by_time=False) or read(by_time=True)
    assert result is not None
    snapshot = result.snapshot
    models = {series.key.model for series in snapshot.series}
    for name in {settings.champion, *dict(settings.threshold)} - models - {None, ANY_MODEL}:
        raise InputError(f"there is no model {name!r}; models found: {listing(sorted(models))}")
    return replace(
        result,
        against_reference=reference_results(snapshot, reference, monitoring) if reference else {},
        requirements=[*outcomes(requirements, snapshot)],
    )


def _read(
    settings: Settings,
    monitoring: MonitorSettings,
    open_sources: OpenSources,
    reference: Reference | None,
    by_time: bool,
) -> Report | None:
    """None if a file turns out not to be in order of time, unless it is being read `by_time`."""
    period = check_period(settings.period)
    counts = ReportCounts(settings.layout(), period, monitoring.budget)
    with ExitStack() as stack:
        sources = [stack.enter_context(closing(source)) for source in open_sources(by_time)]
        store = stack.enter_context(closing(Store(None)))
        stack.enter_context(explained(None))
        stack.enter_context(counting_aside())
        pipeline = assemble(settings, monitoring, sources, reference, store.db, live=False)
        if period:
            pipeline.watchers.append(counts.add)
        # A count window goes by the order in which pairs complete, which foresight would change.
        foresee = len(sources) == 2 and not any(window.size for window in monitoring.windows)
        if not _run(pipeline, sources, by_time, foresee):
            return None
        title, snapshot, join = sources[-1].title, pipeline.snapshot(), pipeline.join_stats()
    if not snapshot.events:
        raise InputError(f"{title} has no events")
    histograms = counts.finish()
    labelled = any(series.windows[WHOLE_STREAM.name].events for series in snapshot.series)
    if period and labelled and not histograms:
        raise InputError(
            f"--period needs times, and {title} has none: name their field with --time"
        )
    spans = [window.name for window in settings.window if 0 < window.span_s < math.inf]
    if spans and labelled and not any(series.timed for series in snapshot.series):
        raise InputError(
            f"the window {spans[0]} needs times, and {title} has none: name their field with --time"
        )
    by_time |= any(source.sorted_by_time for source in sources)
    if period:
        histograms = without_strays(histograms, period, snapshot)
    periods = period_results(histograms, monitoring)
    return Report(title, snapshot, join, by_time, settings.model, period, periods)


def _run(pipeline: Pipeline, sources: list[IteratorSource], by_time: bool, foresee: bool) -> bool:
    """False if it has given up, for the files to be read again by time."""
    files = [source for source in sources if isinstance(source, FileSource)]
    with _progress(pipeline, files) as show_progress:
        if foresee and not by_time:
            _foresee(pipeline, sources, show_progress)
        while not all(source.finished for source in sources):
            pipeline.step(timeout_s=0.1)
            show_progress()
            # A pipe cannot be read again.
            if files == sources and not by_time and any(file.out_of_order for file in files):
                return False
    pipeline.finish()
    return True


def _foresee(
    pipeline: Pipeline, sources: list[IteratorSource], show_progress: Callable[[], object]
) -> None:
    """Labels and predictions that fit in memory are joined much faster."""
    for source in sources:
        source.hold()
    while any(source.holding for source in sources):
        for source in sources:
            source.wait_for_hold(timeout_s=0.1)
        show_progress()
    labels, predictions = (source.held for source in sources)
    if pipeline.joining and labels and predictions:
        pipeline.joining.foresee(predictions.batch, labels.batch)


@contextmanager
def _progress(pipeline: Pipeline, files: list[FileSource]) -> Iterator[Callable[[], object]]:
    """It shows on a terminal, once a second has passed. A pipe has no size, so it counts events."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    total_bytes = sum(file.size for file in files)
    unit = "B" if total_bytes else " events"

    def done() -> int:
        read_bytes = sum(file.size * file.fraction_read for file in files)
        return int(read_bytes) if total_bytes else pipeline.events

    with tqdm(total=total_bytes, unit=unit, unit_scale=True, delay=1, leave=False) as bar:
        yield lambda: bar.update(done() - bar.n)


@contextmanager
def _drift_unlogged() -> Iterator[None]:
    """A report lists the incidents itself. A monitor in another thread goes on logging."""
    log, thread = logging.getLogger("rocstream.drift"), threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_from_elsewhere)
    try:
        yield
    finally:
        log.removeFilter(is_from_elsewhere)
