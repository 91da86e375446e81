"""False alarms, delays and cost of drift detection, beside river's detectors.

    python -m benchmarks.drift [--quick] [--seed N] [TABLE ...]

The tables are false-alarms, delays, kinds, elec2 and cost.
"""

import argparse
import csv
import gzip
import math
from functools import partial
from pathlib import Path

import numpy as np
from river import drift

from benchmarks.drift_streams import SHAPES, dependent_stream, stream
from benchmarks.harness import print_header, print_row, race
from rocstream.drift.detector import DriftDetector
from rocstream.drift.feed import DriftFeed
from rocstream.drift.results import KINDS
from rocstream.drift.settings import DriftSettings
from rocstream.scores.bins import Budget
from rocstream.scores.inputs import Events

ELEC2 = Path(__file__).parent.parent.parent / "shared" / "data" / "elec2_events.csv.gz"
ELEC2_BLOCK = 1344
MILLION = 1_000_000

# Each family's settings, from the most eager to the most patient.
RIVER = {
    "ADWIN": [
        (f"delta {delta:g}", partial(drift.ADWIN, delta))
        for delta in (0.002, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6, 1e-9)
    ],
    **{
        f"Page-Hinkley, delta {delta}": [
            (f"threshold {bar}", partial(drift.PageHinkley, delta=delta, threshold=bar, mode="up"))
            for bar in (25, 35, 50, 70, 100, 140, 200, 280, 400)
        ]
        for delta in (0.002, 0.01)
    },
}


def alarms(y_true, y_score):
    return [change for change in DriftDetector().update_many(y_true, y_score) if change.drifting]


def inputs_for_river(y_true, y_score):
    return {
        "log loss": lambda: (-np.log(np.where(y_true, y_score, 1 - y_score))).tolist(),
        "errors": lambda: ((y_score >= 0.5) != y_true).astype(float).tolist(),
    }


def first_signal(make, values, start=0):
    """How many values after `start` river's detector first signals."""
    detector = make()
    update = detector.update
    for row, value in enumerate(values, 1):
        update(value)
        if detector.drift_detected and row > start:
            return row - start
    return math.inf


def events(number):
    return f"{number:,.0f}" if number < math.inf else "never"


def false_alarms(seeds):
    print_header("unchanged, 1M events", "AUC 0.7", "AUC 0.85", "AUC 0.97")
    rows = [
        (f"{rate:.0%} positives", partial(stream, prevalence=rate), 1) for rate in (0.5, 0.05, 0.01)
    ]
    rows += [
        (f"20% positives, {shape}", partial(stream, prevalence=0.2, shape=shape), 4)
        for shape in list(SHAPES)[1:]
    ]
    rows += [
        (f"wandering in spells of {spell:,}", partial(dependent_stream, spell=spell), 4)
        for spell in (50, 200, 1000)
    ]
    for row, (name, make, fewer) in enumerate(rows):
        cells = []
        for column, auc in enumerate((0.7, 0.85, 0.97)):
            found = [
                bool(alarms(*make((seed, row, column), MILLION, auc=auc)))
                for seed in seeds[::fewer]
            ]
            cells.append(f"{sum(found)} of {len(found)}")
        print_row(name, *cells)


def tune_river(rate, seeds):
    """Of each family and input, the most eager setting that is quiet on a few unchanged streams.

    That favours river: being quiet on so few leaves it more false alarms than rocstream has.
    """
    unchanged = [inputs_for_river(*stream((seed, 99), MILLION, rate)) for seed in seeds]
    for signal, families in (("log loss", list(RIVER)), ("errors", list(RIVER)[:2])):
        places = dict.fromkeys(families, 0)
        for inputs in unchanged:
            values = inputs[signal]()
            for family in families:
                settings = RIVER[family]
                while places[family] < len(settings):
                    if first_signal(settings[places[family]][1], values) == math.inf:
                        break
                    places[family] += 1
        for family, place in places.items():
            if place < len(RIVER[family]):
                setting, make = RIVER[family][place]
                yield f"{family}, {setting}, on {signal}", signal, make


def delays(seeds):
    print_header(
        "AUC 0.85 to 0.80: median events to alarm",
        *("rocstream", "default ADWIN on log loss", "best tuned river", "which"),
    )
    for rate, at, after in (
        (0.5, 50_000, 10_000),
        (0.05, 100_000, 50_000),
        (0.01, 300_000, 200_000),
    ):
        tuned = [] if rate == 0.5 else list(tune_river(rate, seeds[: max(len(seeds) // 10, 1)]))
        for how in ("sink", "loose"):
            make = partial(stream, size=at + after, prevalence=rate, later_auc=0.8, at=at, how=how)
            ours, theirs = [], {}
            for index, seed in enumerate(seeds):
                y_true, y_score = make(seed)
                found = [it.at for it in alarms(y_true, y_score) if it.kind == "roc_auc"]
                ours.append(min((end - at for end in found if end > at), default=math.inf))
                values = {name: get() for name, get in inputs_for_river(y_true, y_score).items()}
                # river's slower detectors see a part of the streams.
                rivals = tuned if index % 4 == 0 else []
                for name, signal, detector in [("default", "log loss", drift.ADWIN), *rivals]:
                    theirs.setdefault(name, []).append(first_signal(detector, values[signal], at))
            medians = {name: np.median(found) for name, found in theirs.items()}
            default, best = medians.pop("default"), min(medians, key=medians.get, default=None)
            rival = ("", "") if best is None else (events(medians[best]), best)
            if best is not None and medians[best] == math.inf:
                rival = ("never", f"none within {after:,} events")
            print_row(
                f"{rate:.0%} positives, {how}", events(np.median(ours)), events(default), *rival
            )


def kinds(seeds):
    def rescaled(seed):
        y_true, y_score = stream(seed, 200_000, 0.05)
        y_score[100_000:] **= 0.8
        return y_true, y_score

    change = partial(stream, size=200_000, prevalence=0.05, at=100_000)
    decay = partial(stream, size=600_000, later_auc=0.8, at=100_000, over=500_000)
    cases = {
        "prevalence doubles from 5%": partial(change, later_prevalence=0.1),
        "scores rescaled in order": rescaled,
        "AUC rises 0.85 to 0.90": partial(change, later_auc=0.9),
        "AUC falls 0.005, balanced": partial(change, prevalence=0.5, later_auc=0.845, how="loose"),
        "AUC falls 0.02, balanced": partial(change, prevalence=0.5, later_auc=0.83, how="loose"),
        **{
            f"AUC sinks 0.05 over 500,000 events, {rate:.0%} positives": partial(
                decay, prevalence=rate
            )
            for rate in (0.5, 0.05, 0.01)
        },
    }
    print_header(f"streams of {len(seeds)} that alarm", *KINDS, "roc_auc more than once")
    for name, make in cases.items():
        runs = [[change.kind for change in alarms(*make(seed))] for seed in seeds]
        counts = [sum(kind in run for run in runs) for kind in KINDS]
        print_row(name, *counts, sum(run.count("roc_auc") > 1 for run in runs))


def elec2(seeds):
    if not ELEC2.exists():
        print("\nElec2 needs ../shared/data/elec2_events.csv.gz")
        return
    with gzip.open(ELEC2, "rt") as file:
        rows = [(row["label"] == "1", float(row["score_gbm"])) for row in csv.DictReader(file)]
    y_true, y_score = map(np.array, zip(*rows, strict=True))
    drifting = np.zeros(len(rows), dtype=bool)
    for change in DriftDetector().update_many(y_true, y_score):
        if change.kind == "roc_auc":
            drifting[change.at :] = change.drifting
    print_header("Elec2, score_gbm", "result")
    for first, last in ((0, 2), (11, 13), (17, 20), (24, 26)):
        share = drifting[first * ELEC2_BLOCK : (last + 1) * ELEC2_BLOCK].mean()
        print_row(f"roc_auc drifting in blocks {first}-{last}", f"{share:.0%}")
    orders = [np.random.default_rng(seed).permutation(len(rows)) for seed in seeds]
    found = sum(bool(alarms(y_true[order], y_score[order])) for order in orders)
    print_row("shuffles with any alarm", f"{found} of {len(orders)}")


def cost(seeds):
    def feed_all(y_true, y_score, per_second, batch):
        feed = DriftFeed(DriftSettings(), Budget(2048))
        for start in range(0, len(y_true), batch):
            rows = slice(start, start + batch)
            stamps = np.arange(start, start + len(y_true[rows])) / per_second
            feed.add(Events(y_true[rows], y_score[rows]), stamps)
            feed.advance((start + batch) / per_second)

    def one_by_one(y_true, y_score):
        update = DriftDetector().update
        for label, score in zip(y_true.tolist(), y_score.tolist(), strict=True):
            update(label, score)

    def three_adwins(y_true, y_score):
        on_loss, on_score, on_label = (drift.ADWIN().update for _ in range(3))
        for label, score in zip(y_true.tolist(), y_score.tolist(), strict=True):
            on_loss(-math.log(score if label else 1 - score))
            on_score(score)
            on_label(label)

    print_header("nanoseconds an event", "50% positives", "1% positives")
    cases = {
        "`update_many`": lambda *columns: DriftDetector().update_many(*columns),
        "`update`": one_by_one,
        "three ADWINs, on loss, score and label": three_adwins,
        **{
            f"a series at {rate:,} a second, tested every {batch:,} events": partial(
                feed_all, per_second=rate, batch=batch
            )
            for rate, batch in ((1, 200_000), (300, 300), (3000, 200_000), (100_000, 200_000))
        },
        "river's ADWIN on log loss": lambda *columns: first_signal(
            drift.ADWIN, inputs_for_river(*columns)["log loss"](), math.inf
        ),
    }
    streams = [stream(seeds[0], MILLION, rate) for rate in (0.5, 0.01)]
    for name, run in cases.items():
        seconds = race({index: partial(run, *it) for index, it in enumerate(streams)}, rounds=2)
        print_row(name, *(f"{value / MILLION * 1e9:,.0f}" for value in seconds.values()))


def main():
    tables = {
        it.__name__.replace("_", "-"): it for it in (false_alarms, delays, kinds, elec2, cost)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--quick", action="store_true", help="4 streams a case, not 40")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(tables):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    for name in options.tables or tables:
        tables[name](range(options.seed, options.seed + (4 if options.quick else 40)))


if __name__ == "__main__":
    main()
