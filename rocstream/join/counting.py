"""Counting new predictions, labels and pairs, for the totals and for the watch on the feed."""

from typing import NamedTuple

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.join.feed import LabelFeed
from rocstream.join.stats import JoinProgress


class JoinCounts(NamedTuple):
    """Times and stamps are NaN for rows that have none."""

    progress: JoinProgress
    feed: LabelFeed

    def predictions(self, stamps: Floats) -> None:
        """Those that are no repeats."""
        self.progress.totals["predictions"] += len(stamps)
        self.feed.note_predictions(stamps)

    def labels(self, stamps: Floats, all_times: Floats) -> None:
        """The stamps of those that are the first for their id, and the times of all that came."""
        progress = self.progress
        progress.totals["labels"] += len(stamps)
        self.feed.note_labels(stamps)
        newest = np.fmax.reduce(all_times, initial=progress.last_label_time)
        progress.last_label_time = float(newest)

    def pairs(self, delays_s: Floats, predicted: Floats, labelled: Floats, labels: Ints) -> None:
        """Predictions that have got their first label, with the stamps of both."""
        self.progress.totals["matched"] += len(labels)
        self.progress.add_delays(delays_s)
        self.feed.note_pairs(predicted, labelled, labels, first=True)

    def leads(self, leads_s: Floats) -> None:
        """How long labels came before their predictions."""
        progress = self.progress
        progress.label_lead_s = float(np.fmax.reduce(leads_s, initial=progress.label_lead_s))
