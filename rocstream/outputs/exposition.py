"""Samples as the text that a scrape gets.

The Prometheus client takes several times as long to write it, and can reuse nothing from one
scrape to the next.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rocstream.metrics import METRICS, PREFIX, Sample
from rocstream.outputs.samples import SeriesCache, overall_samples, series_samples
from rocstream.snapshot import SeriesResult, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

Lines = dict[str, str]
"""The lines of each metric, by its name. The format wants those of one metric together."""


class Exposition:
    """Writes snapshots, and keeps the text of each series for as long as that does not change."""

    def __init__(self) -> None:
        self._models, self._segments = SeriesCache(_series_lines), SeriesCache(_series_lines)
        self._segments_text: tuple[list[SeriesResult], bytes] = [], b""

    def parts(self, snapshot: Snapshot) -> tuple[bytes, bytes]:
        """The text of the segments comes apart, as it is long and changes less often.

        They have metrics of their own, so each metric still has its lines together.
        """
        models = [series for series in snapshot.series if series.key.segment is None]
        segments = [series for series in snapshot.series if series.key.segment is not None]
        if segments != self._segments_text[0]:
            self._segments_text = segments, _text(self._segments.of(segments))
        rest = _text([*self._models.of(models), _lines(overall_samples(snapshot))])
        return rest, self._segments_text[1]


def _series_lines(series: SeriesResult, with_curves: bool) -> Lines:
    return _lines(series_samples(series, with_curves))


def exposition(samples: Iterable[Sample]) -> bytes:
    r"""An undefined value is left out: one NaN would spoil every average and reset alerts.

    >>> exposition([Sample("incident", True, ('a "b"',))]).splitlines()[-1]
    b'rocstream_incident{model="a \\"b\\""} 1.0'
    """
    return _text([_lines(samples)])


def _lines(samples: Iterable[Sample]) -> Lines:
    lines: defaultdict[str, str] = defaultdict(str)
    for name, value, labels in samples:
        if isinstance(value, tuple):
            lines[name] += "".join(_histogram_lines(name, labels, *value))
        elif value == value:
            selected = _selector(METRICS[name].labels, labels)
            lines[name] += f"{PREFIX}{name}{selected} {_number(value)}\n"
    return lines


def _histogram_lines(
    name: str, labels: tuple[str, ...], buckets: list[tuple[str, float]], total: float
) -> Iterator[str]:
    names = METRICS[name].labels
    for bound, count in buckets:
        selected = _selector((*names, "le"), (*labels, bound))
        yield f"{PREFIX}{name}_bucket{selected} {_number(count)}\n"
    yield f"{PREFIX}{name}_count{_selector(names, labels)} {_number(buckets[-1][1])}\n"
    yield f"{PREFIX}{name}_sum{_selector(names, labels)} {_number(total)}\n"


@lru_cache(maxsize=1 << 14)  # A series needs about eight.
def _selector(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    pairs = [
        f'{name}="{value.translate(_LABEL_ESCAPES)}"'
        for name, value in sorted(zip(names, values, strict=True))
        if value
    ]
    return "{" + ",".join(pairs) + "}" if pairs else ""


def _number(value: float) -> str:
    text = repr(float(value))
    return {"inf": "+Inf", "-inf": "-Inf"}[text] if text[-1] == "f" else text


def _text(parts: Iterable[Lines]) -> bytes:
    by_metric: defaultdict[str, list[str]] = defaultdict(list)
    for lines in parts:
        for name, text in lines.items():
            by_metric[name].append(text)
    return "".join(_header(name) + "".join(texts) for name, texts in by_metric.items()).encode()


def _header(name: str) -> str:
    metric = METRICS[name]
    return f"# HELP {PREFIX}{name} {metric.help}\n# TYPE {PREFIX}{name} {metric.type}\n"
