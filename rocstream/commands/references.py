"""Reading ``--reference``: a saved reference, a saved histogram, or a file of labelled events."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rocstream.commands.fields import reference_fields
from rocstream.commands.options import Settings
from rocstream.decode.errors import InputError
from rocstream.errors import UserError
from rocstream.monitor.engine import Engine
from rocstream.monitor.reference import Reference
from rocstream.monitor.settings import ANY_MODEL, WHOLE_STREAM, MonitorSettings
from rocstream.packing import MAGIC
from rocstream.pipeline.loop import Pipeline
from rocstream.scores.histogram import DEFAULT_MAX_BINS
from rocstream.sources.files import file_source


def load_reference(settings: Settings) -> Reference | None:
    if (path := settings.reference) is None:
        return None
    with path.open("rb") as file:
        saved = file.read(len(MAGIC)) == MAGIC
    try:
        return Reference.from_bytes(path.read_bytes()) if saved else _from_events(path, settings)
    except UserError as error:
        raise InputError(f"--reference: {error}") from error


def _from_events(path: Path, settings: Settings) -> Reference:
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
    engine = Engine(monitoring, replace(settings.layout(), default_model=ANY_MODEL))
    with closing(file_source("reference", path, fields, live=False, by_time=False)) as source:
        pipeline = Pipeline(engine, [source])
        while not source.finished:
            pipeline.step(timeout_s=0.1)
    pipeline.finish()
    if not (series := pipeline.snapshot().series):
        raise InputError(f"{path} has no usable event; it is empty")
    return Reference({result.key: result.windows[WHOLE_STREAM.name].bins() for result in series})
