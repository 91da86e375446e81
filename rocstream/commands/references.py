"""Reading ``--reference``: a saved reference, a saved histogram, or a file of labelled events."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from rocstream.commands.fields import reference_fields
from rocstream.commands.options import Settings
from rocstream.decode.errors import InputError
from rocstream.errors import UserError
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import ANY_MODEL, WHOLE_STREAM, MonitorSettings
from rocstream.packing import MAGIC
from rocstream.pipeline.loop import Pipeline
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.sources.files import file_source, is_pipe
from rocstream.sources.parts import find_parts


def load_reference(settings: Settings) -> Reference | None:
    if not (paths := settings.reference):
        return None
    try:
        saved = _saved(paths)
        return Reference.from_bytes(saved) if saved else _from_events(paths, settings)
    except UserError as error:
        raise InputError(f"--reference: {error}") from error


def _saved(paths: Sequence[str]) -> bytes | None:
    if is_pipe(paths) or len(parts := find_parts(paths)) != 1:
        return None
    with parts[0].open() as file:
        return MAGIC + file.read() if file.read(len(MAGIC)) == MAGIC else None


def _from_events(paths: Sequence[str], settings: Settings) -> Reference:
    """With no model field it serves any model. Segments that it lacks learn their own."""
    fields = reference_fields(settings)
    monitoring = MonitorSettings(
        (WHOLE_STREAM,),
        settings.classes,
        drift=None,
        max_series=settings.max_series,
        max_bins=DEFAULT_MAX_BINS,
        history=False,
        paired=False,
    )
    layout = replace(settings.layout(), default_model=ANY_MODEL)
    with closing(file_source("reference", paths, fields, live=False, by_time=False)) as source:
        pipeline = Pipeline(monitoring, layout, sources=[source])
        while not source.finished:
            pipeline.step(timeout_s=0.1)
    pipeline.finish()
    if not (series := pipeline.snapshot().series):
        raise InputError(f"{source.title} has no usable event; it is empty")
    return Reference({result.key: result.windows[WHOLE_STREAM.name].bins() for result in series})
