"""Incidents on streams with cycles and wander, beside a three-sigma rule on daily ROC AUC.

    python -m benchmarks.alarms [SEED ...]

It runs ../shared/alarm_course.py, which plants faults in a real year of flights and in simulated
card payments. A seed takes about two minutes.
"""

import importlib
import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import print_header, print_row

SHARED = Path(__file__).parent.parent.parent / "shared"
REFERENCE_DAYS = 21


def three_sigma(course, events, _fields):
    """A day alarms, at its end, if its AUC is three deviations under that of the first weeks."""
    days = events.groupby(events.timestamp.dt.floor("D") + course.DAY)
    auc = pd.Series(
        {end: roc_auc_score(day.label, day.score) for end, day in days if day.label.nunique() > 1}
    )
    first = auc.iloc[:REFERENCE_DAYS]
    low = auc.iloc[REFERENCE_DAYS:] < first.mean() - 3 * first.std()
    turns = [*low.index[low != low.shift(fill_value=False)], course.NEVER]
    return [
        course.Incident(alarm - course.DAY, alarm, end, None)
        for alarm, end in zip(turns[::2], turns[1::2], strict=False)
    ]


def cell(figures, detailed):
    if "open" in figures:
        return f"{figures['incidents']}, {figures['open']:.1%}"
    text = "{caught}, {delay_h:.0f} h"
    if detailed:
        text += "; {named} named; start {began_h:.0f} h, end {end_h:.0f} h"
    return text.format(**figures)


def main():
    sys.path.append(str(SHARED))
    course = importlib.import_module("alarm_course")
    for seed in map(int, sys.argv[1:] or ["0"]):
        print_header(f"seed {seed}", "rocstream", "three sigma")
        theirs = course.course(lambda *given: three_sigma(course, *given), seed)
        for (name, ours), (_, rule) in zip(course.course(seed=seed), theirs, strict=True):
            print_row(name, cell(ours, True), cell(rule, False))


if __name__ == "__main__":
    main()
