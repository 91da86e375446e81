"""``rocstream report``: the pipeline over whole files, and then one snapshot."""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

from tqdm import tqdm

from rocstream.commands.assembly import assemble, file_sources
from rocstream.commands.options import Settings
from rocstream.commands.references import load_reference
from rocstream.decode.errors import InputError
from rocstream.decode.headers import listing
from rocstream.monitor.settings import ANY_MODEL, WHOLE_STREAM
from rocstream.outputs.report import Report
from rocstream.outputs.tables import report_text
from rocstream.pipeline.store import Store, explained
from rocstream.sources.files import FileSource

_MAX_BINS = 65_536


def report(settings: Settings) -> None:
    # The report lists the episodes itself.
    logging.getLogger("rocstream.drift").setLevel(logging.ERROR)
    result = _read(settings, by_time=False) or _read(settings, by_time=True)
    assert result is not None
    models = {series.key.model for series in result.snapshot.series}
    for name in {settings.champion, *dict(settings.threshold)} - models - {None, ANY_MODEL}:
        raise InputError(f"there is no model {name!r}; models found: {listing(sorted(models))}")
    if settings.html:
        from rocstream.outputs.page import offline_page

        settings.html.write_text(offline_page(result), encoding="utf-8")
    print(result.json() if settings.json else report_text(result))


def _read(settings: Settings, by_time: bool) -> Report | None:
    """None if a file turns out not to be in order of time, unless it is being read `by_time`."""
    monitoring = replace(
        settings.monitor(),
        windows=(WHOLE_STREAM, *(own for own in settings.window if own != WHOLE_STREAM)),
        max_bins=settings.max_bins or _MAX_BINS,
        history=settings.html is not None,
    )
    with ExitStack() as stack:
        readers = file_sources(settings, live=False, by_time=by_time)
        for reader in readers:
            stack.callback(reader.close)
        files = [reader for reader in readers if isinstance(reader, FileSource)]
        store = stack.enter_context(closing(Store(None)))
        stack.enter_context(explained(None))
        pipeline = assemble(
            settings, monitoring, readers, load_reference(settings), store.db, live=False
        )
        total_bytes = sum(file.size for file in files)
        bar = stack.enter_context(closing(_progress_bar(total_bytes)))
        while not all(reader.finished for reader in readers):
            pipeline.step(timeout_s=0.1)
            read_bytes = int(sum(file.size * file.fraction_read for file in files))
            bar.update((read_bytes if total_bytes else pipeline.events) - bar.n)
            # A pipe cannot be read again.
            if files == readers and not by_time and any(file.out_of_order for file in files):
                return None
        pipeline.finish()
        if not pipeline.events:
            raise InputError(f"{readers[-1].title} has no events")
        return Report(readers[-1].title, pipeline.snapshot(), pipeline.join_stats(), by_time)


def _progress_bar(total_bytes: int) -> tqdm:
    """It shows on a terminal, once a second has passed. A pipe has no size, so it counts events."""
    unit = "B" if total_bytes else " events"
    return tqdm(total=total_bytes, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)
