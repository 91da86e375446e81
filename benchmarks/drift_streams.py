"""Seeded streams of labels and scores, with known changes."""

from statistics import NormalDist

import numpy as np


def gap_for(auc):
    """How far apart two unit normals lie when their ROC AUC is this."""
    return 2**0.5 * NormalDist().inv_cdf(auc)


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


# Each turns calibrated logits into scores of one shape.
SHAPES = {
    "probabilities": sigmoid,
    "logits": lambda logit: logit,
    "ties": lambda logit: np.round(sigmoid(logit - np.median(logit[:1000])), 1),
    "skewed": lambda logit: np.exp(2 * logit),
    "saturated": lambda logit: sigmoid(6 * logit),
}


def stream(seed, size, prevalence, auc=0.85, *, later_auc=None, at=0, over=1, how="sink", **more):
    """Labels and scores. From event `at`, AUC moves to `later_auc` within `over` events.

    It does so as positives' scores "sink", or as labels come "loose" from unchanged scores.
    `more` may hold a `shape` and a `later_prevalence`.
    """
    rng = np.random.default_rng(seed)
    progress = np.clip((np.arange(size) - at + 1) / over, 0, 1)
    rate = prevalence + progress * (more.get("later_prevalence", prevalence) - prevalence)
    y_true = rng.random(size) < rate
    gap = gap_for(auc)
    lift = gap
    if later_auc is not None and how == "sink":
        lift = gap + progress * (gap_for(later_auc) - gap)
    logit = gap * (rng.normal(size=size) + lift * y_true - gap / 2)
    logit += np.log(prevalence / (1 - prevalence))
    if later_auc is not None and how == "loose":
        loose = rng.random(size) < progress * (auc - later_auc) / (auc - 0.5)
        y_true = np.where(loose, rng.random(size) < rate, y_true)
    return y_true, SHAPES[more.get("shape", "probabilities")](logit)


def dependent_stream(seed, size, auc=0.85, spell=50):
    """An unchanged stream in which prevalence, scores and ranking wander, a spell at a time."""
    rng = np.random.default_rng(seed)
    rate, offset, lift = np.repeat(rng.normal(size=(3, size // spell + 1)), spell, axis=1)[:, :size]
    y_true = rng.random(size) < sigmoid(0.4 * rate)
    gap = gap_for(auc)
    logit = rng.normal(size=size) + (gap + 0.3 * lift) * (y_true - 0.5) + 0.2 * offset
    return y_true, sigmoid(gap * logit)


DAY, HOUR = 86_400.0, 3600.0
MONDAY = 1_767_571_200.0


def cycling(seed, days, daily, prevalence=0.2, swing=0.3, wander=0.04, start=MONDAY):
    """Times, labels and calibrated logits of a healthy stream with a daily and a weekly cycle.

    Nights and weekends have less traffic, more positives, higher scores and worse ranking. The gap
    between the classes is 1.8, less `swing` at night, and wanders by `wander` from day to day.
    """
    rng = np.random.default_rng(seed)
    time = np.sort(rng.uniform(0, days * DAY, int(days * daily * 1.6))) + start
    night = (1 + np.cos(2 * np.pi * (time / DAY - 0.1))) / 2
    kept = rng.random(len(time)) < 1 - 0.75 * night
    time, night = time[kept], night[kept]
    off = night + 0.5 * ((time - MONDAY) // DAY % 7 >= 5)
    knots = np.arange(days + 2) * DAY + start
    slow = [np.interp(time, knots, rng.normal(0, wander, len(knots))) for _ in range(2)]
    rate = sigmoid(np.log(prevalence / (1 - prevalence)) + 2 * swing * off + 2 * slow[0])
    y_true = rng.random(len(time)) < rate
    gap = 1.8 - swing * off + slow[1]
    logit = gap * (rng.normal(size=len(time)) + gap * (y_true - 0.5)) + np.log(rate / (1 - rate))
    return time, y_true, logit
