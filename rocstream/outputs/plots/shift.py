"""The recent scores against the usual ones. It needs no labels."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rocstream.outputs.plots.style import (
    BLUE,
    GREY,
    NothingToDrawError,
    Spec,
    axis,
    faded,
    figure,
    hover,
    rounded,
)


def shift_figure(deciles: Sequence[tuple[float, float, float]]) -> Spec:
    """Each of the `deciles` is a score, with the usual and the recent share from there up."""
    # Where many scores are equal, several deciles are one.
    shares = {cut: (usual, recent) for cut, usual, recent in deciles if not math.isnan(recent)}
    if not shares:
        raise NothingToDrawError("The usual scores are still being learned.")
    cuts = [f"{cut:.3g}" for cut in shares]
    bands = [f"under {cuts[0]}", *map(" to ".join, itertools.pairwise(cuts)), f"from {cuts[-1]}"]
    usual, recent = -np.diff([(1, 1), *shares.values(), (0, 0)], axis=0).T
    data = [
        {
            "type": "bar",
            "uid": name,
            "name": name,
            "x": [*range(len(bands))],
            "y": rounded(values),
            "text": bands,
            "textposition": "none",
            "marker": {"color": colour},
            "hovertemplate": hover("score %{text}", f"%{{y:.1%}} of {name} scores"),
            "meta": {"score": "text", "share": "y"},
        }
        for name, values, colour in (("usual", usual, faded(GREY, 0.6)), ("recent", recent, BLUE))
    ]
    ticks = {"tickvals": [place + 0.5 for place in range(len(cuts))][::2], "ticktext": cuts[::2]}
    return figure(data, axis("Score", **ticks), axis("Share of the scores", tickformat="~%"))
