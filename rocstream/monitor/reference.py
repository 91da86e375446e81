"""Labelled histograms that stand for healthy behaviour, by series."""

import zlib
from collections.abc import Mapping
from typing import Any

from rocstream.monitor.settings import ANY_MODEL
from rocstream.packing import kind_of, pack, unpack
from rocstream.scores.bins import Bins
from rocstream.scores.histogram import ScoreHistogram
from rocstream.scores.multiclass import ClassReads
from rocstream.scores.reads import ScoreReads
from rocstream.snapshot import SeriesKey


class Reference:
    """What drift is measured against, and what estimates are calibrated on.

    A series that it does not cover learns its drift reference from its own first stretch.
    """

    def __init__(self, histograms: Mapping[SeriesKey, Bins]) -> None:
        self.histograms = {key: bins for key, bins in histograms.items() if bins.events}

    @classmethod
    def of(cls, scores: "ReferenceLike") -> "Reference":
        """From one histogram for every model, or from a mapping of model names to histograms."""
        if isinstance(scores, Reference):
            return scores
        histograms = {}
        for model, reads in (
            scores if isinstance(scores, Mapping) else {ANY_MODEL: scores}
        ).items():
            if isinstance(reads, ClassReads):
                for name in reads.classes:
                    histograms[SeriesKey(model, None, str(name))] = reads[name].bins()
            else:
                histograms[SeriesKey(model)] = reads.bins()
        return cls(histograms)

    def find(self, key: SeriesKey) -> Bins | None:
        """A reference with no model field serves any model, or each score field of any model."""
        models = key.model, key.model.rpartition("/")[2], ANY_MODEL
        found = (self.histograms.get(key._replace(model=model)) for model in models)
        return next(filter(None, found), None)

    def digest(self) -> int:
        """Another number for other content."""
        return zlib.crc32(self.to_bytes())

    def to_bytes(self) -> bytes:
        """A versioned record, which ``--reference`` reads from a file."""
        return pack(
            "reference",
            [
                (*(key if key.field else key[:3]), bins.state())
                for key, bins in self.histograms.items()
            ],
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Reference":
        """Read what `to_bytes` wrote, or the bytes of one `ScoreHistogram`."""
        if kind_of(data) == "histogram":
            return cls.of(ScoreHistogram.from_bytes(data))

        def build(rows: list[Any]) -> Reference:
            return cls({SeriesKey(*key): Bins.from_state(state) for *key, state in rows})

        return unpack("reference", data, build)


ReferenceLike = Reference | ScoreReads | ClassReads | Mapping[str, ScoreReads | ClassReads]
