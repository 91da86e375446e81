"""How well scores serve as probabilities."""

import numpy as np

from rocstream.outputs.plots.curves import Overlay, diagonal, with_events
from rocstream.outputs.plots.style import (
    UNIT_RANGE,
    NothingToDrawError,
    Spec,
    axis,
    figure,
    rounded,
)
from rocstream.scores.calibration import are_probabilities


def reliability_figure(overlay: Overlay) -> Spec:
    data = []
    for pen, window in with_events(overlay).items():
        if are_probabilities(window.bins()):
            mean_score, positive_rate, weight, _ = window.reliability_curve()
            sizes = 5 + 9 * np.sqrt(weight / weight.max())
            trace = pen.trace(
                "reliability",
                x=rounded(mean_score),
                y=rounded(positive_rate),
                customdata=weight.tolist(),
                mode="lines+markers",
                line=pen.line,
                cliponaxis=False,
                marker={"size": rounded(sizes), "opacity": 1, "line": {"width": 0}},
                showlegend=bool(pen.name),
                meta={"mean score": "x", "positive rate": "y", "weight": "customdata"},
                hovertemplate=pen.hover(
                    "mean score %{x:.3f}", "positive rate %{y:.3f}", "weight %{customdata:,.6~r}"
                ),
            )
            data.append(trace)
    if not data:
        raise NothingToDrawError(
            "Some scores lie outside 0 to 1, so they are not probabilities and have no calibration."
        )
    return figure(
        [diagonal("calibrated"), *data],
        axis("Mean score", range=UNIT_RANGE),
        axis("Share that is positive", range=UNIT_RANGE),
    )
