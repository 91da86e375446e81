"""Calibrated scores for the tests of the pictures."""

from dataclasses import replace

import numpy as np

from rocstream import ScoreHistogram
from rocstream.drift.results import Cause, Incident

START = 1_700_000_000


def sample(size, prevalence=0.3, gap=1.5, seed=0):
    rng = np.random.default_rng(seed)
    y_true = rng.random(size) < prevalence
    logit = gap * (rng.normal(size=size) + gap * (y_true - 0.5))
    return y_true, 1 / (1 + np.exp(-logit) * (1 - prevalence) / prevalence)


def histogram(y_true, y_score):
    scores = ScoreHistogram(max_bins=None)
    scores.update_many(y_true, y_score)
    return scores


def incident(model="fraud", **fields):
    """An open incident in one country, from an hour after `START`, with any field replaced."""
    made = Incident(
        model=model,
        kinds=("roc_auc", "score"),
        began_time=START + 3600,
        alarm_time=START + 4500,
        end_time=None,
        ended=None,
        causes=(Cause("country", "de", 0.91, 0.58),),
        size=-0.33,
        summary="Ranking got worse in country de.",
        began_event=3600,
        alarm_event=4500,
        end_event=None,
    )
    return replace(made, **fields)


def with_fields(snapshot):
    """Reads each segment named like ``country=de`` as one of a field that segments by itself."""

    def split(series):
        field, _, segment = (series.key.segment or "").rpartition("=")
        key = series.key._replace(field=field, segment=segment) if field else series.key
        return replace(series, key=key)

    return replace(snapshot, series=tuple(map(split, snapshot.series)))
