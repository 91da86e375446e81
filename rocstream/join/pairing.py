"""What becomes of a batch as it arrives: new predictions, pairs and corrections."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rocstream.arrays import Bools, Floats, Ints, run_starts
from rocstream.batch import NO_LABEL, UNKNOWN_LABEL, Batch
from rocstream.join.choosing import Candidates
from rocstream.join.counting import JoinCounts
from rocstream.join.records import NO_MODEL, label_records
from rocstream.join.remembered import Remembered
from rocstream.join.repeats import sort_out_labels, strike_repeated_scores
from rocstream.join.store.pages import Records, chain
from rocstream.join.store.side import WAITING, Side, States

# The states of a remembered row, beside WAITING.
PAIRED = 2
"""A prediction that has gone out as a pair, or a label that waits for no prediction."""
HELD = 3
"""A prediction with label 0 that is released at its deadline. `HELD + 1` has label 1."""
UNSEEN = 5
"""A prediction that has not gone out, and whose outcome is unknown."""
SEALED = 6
"""A prediction that has gone out with a label that is not remembered, and so cannot change."""

_Labelled = list[tuple[Records, Ints, Records]]
"""In each part: predictions, places among them, and a label for each place."""


class Joined(NamedTuple):
    predictions: Batch
    """Those seen for the first time, without labels."""
    pairs: Batch
    """Predictions with their first label, dated at their completion and with its `Batch.row`."""
    corrected: Batch
    """Pairs that have gone out before, with the label that now stands and dated by that."""
    withdrawn: Batch
    """Pairs and corrected pairs that no longer stand, exactly as they went out."""


class Pairing:
    """The work on one batch."""

    def __init__(
        self, remembered: Remembered, counts: JoinCounts, wait_s: float, negative: bool
    ) -> None:
        self._remembered, self._counts, self._progress = remembered, counts, counts.progress
        self._wait_s, self._negative = wait_s, negative
        self._stamps: Floats | None = None
        """The batch's stamps, if its rows wait from other times than those."""
        self._pairs: _Labelled = []
        self._corrected: _Labelled = []
        self._withdrawn: _Labelled = []

    def take(self, batch: Batch, any_order: bool) -> Joined:
        remembered, progress = self._remembered, self._progress
        if any_order and batch.stamp is not None and batch.time is not None:
            self._stamps = batch.stamp
            batch = replace(batch, stamp=np.minimum(batch.stamp, batch.time))
        has_score = np.asarray(~np.isnan(batch.scores).all(axis=0))
        has_label = batch.label != NO_LABEL
        scored, labelled = has_score.nonzero()[0], has_label.nonzero()[0]

        def part(rows: Ints) -> tuple[Batch, Ints, float]:
            some = batch if len(rows) == len(batch) else batch.take(rows)
            return some, progress.rows_read + rows, progress.watermark_s

        if len(scored):
            remembered.fit(batch)
            first_seen, order, watermark_s = part(scored)
            predictions = remembered.shape.records(first_seen, order, watermark_s)
            known = self._known(remembered.predictions, predictions)
            repeats = strike_repeated_scores(predictions, known, remembered.shape, self._wait_s)
        if len(labelled):
            labels = label_records(*part(labelled))
            carried, original = has_score[labelled], np.zeros(len(labels), bool)
            if carried.any():
                carriers = has_label[scored]
                addresses = remembered.shape.addresses(predictions)
                addresses[repeats.altered] = NO_MODEL
                labels["addressee"][carried] = addresses[carriers]
                original[carried] = ~repeats.repeated[carriers]
            self._add_labels(labels, carried, original)
        if len(scored):
            progress.undated = bool(np.isnan(predictions["time"][-1]))
            progress.count("repeated_predictions", repeats.repeated)
            if repeats.repeated.any():
                fresh = ~repeats.repeated
                first_seen, predictions = first_seen.take(fresh), predictions.compress(fresh)
            first_seen = self._add_predictions(first_seen, predictions)
            first_seen = self._restamped(first_seen, predictions["order"])
        else:
            first_seen = remembered.nothing
        pairs, completed = self._out(self._pairs)
        pairs = self._restamped(pairs, completed)
        if batch.row is not None:
            pairs = replace(pairs, row=batch.row[completed - progress.rows_read])
        progress.rows_read += len(batch)
        return Joined(
            first_seen, pairs, self._out(self._corrected)[0], self._out(self._withdrawn)[0]
        )

    def _restamped(self, batch: Batch, order: Ints) -> Batch:
        """No earlier than the stamps with which these rows of the batch came."""
        if self._stamps is None or batch.stamp is None:
            return batch
        came = self._stamps[order - self._progress.rows_read]
        return replace(batch, stamp=np.fmax(batch.stamp, came))

    def _known(self, side: Side, records: Records) -> Records:
        """The remembered rows that are near any of these, each once and in the order read."""
        _, rows, found = side.near(records, self._wait_s)
        distinct = run_starts(rows)
        return found.take(distinct[found["order"][distinct].argsort()])

    def _add_labels(self, labels: Records, carried: Bools, original: Bools) -> None:
        remembered, progress = self._remembered, self._progress
        known = self._known(remembered.labels, _only(labels, ~original))
        repeated, conflicting, kept = sort_out_labels(labels, original, known, self._wait_s)
        first = ~(repeated | conflicting)
        progress.count("repeated_labels", repeated & ~carried)  # or one row would count twice
        progress.count("conflicting_labels", conflicting)
        self._counts.labels(labels["stamp"][first], np.minimum(labels["time"], labels["stamp"]))
        labels = _only(labels, kept)

        places, rows, predictions = remembered.predictions.near(labels, self._wait_s)
        label_states = (PAIRED - first[kept]).astype(np.uint8)
        label_states[places] = PAIRED
        room = remembered.room_for_labels()
        remembered.keep_labels(labels, label_states)
        if not len(rows):
            return
        starts = run_starts(rows)
        # For each match, the place of its prediction among the distinct ones.
        which = np.arange(len(rows))
        distinct = predictions
        if len(starts) < len(rows):
            which = starts.searchsorted(which, "right") - 1
            rows, distinct = rows[starts], predictions.take(starts)
        states = remembered.predictions.states[rows]
        # A prediction that is waiting has no label but these. The others need all theirs again.
        waiting = states == WAITING
        candidates = Candidates.of(which, predictions, labels.take(places), remembered.shape)
        self._settle(distinct, states, candidates.take(waiting[candidates.places]), new=False)
        if room < len(labels):
            lost = which[places >= room]
            states[lost[waiting[lost] & (states[lost] == PAIRED)]] = SEALED
        if len(again := np.flatnonzero(~waiting & (states != SEALED))):
            labelled, their_states = distinct.take(again), states[again]
            self._settle(labelled, their_states, self._labels_near(labelled), new=False)
            states[again] = their_states
        remembered.predictions.mark(rows, states)

    def _add_predictions(self, batch: Batch, predictions: Records) -> Batch:
        progress = self._progress
        self._counts.predictions(predictions["stamp"])
        states = np.full(len(batch), WAITING, np.uint8)
        self._settle(predictions, states, self._labels_near(predictions), new=True)
        allowed = np.ones(len(batch), bool)
        if self._negative and progress.lost_label_stamp is not None:
            # Its label may be one that was dropped. Positives go too, or they would be too many.
            allowed = predictions["stamp"] - self._wait_s > progress.lost_label_stamp
        self._remembered.keep_predictions(batch, predictions, states, allowed, states == PAIRED)
        no_labels = np.full(len(batch), NO_LABEL, np.int16)
        return replace(batch, scores=predictions["scores"].T.copy(), label=no_labels)

    def _labels_near(self, predictions: Records) -> Candidates:
        side = self._remembered.labels
        places, rows, labels = side.near(predictions, self._wait_s)
        if len(rows):
            side.mark(rows[run_starts(rows)], PAIRED)
        return Candidates.of(places, predictions.take(places), labels, self._remembered.shape)

    def _settle(self, predictions: Records, states: States, found: Candidates, new: bool) -> None:
        """Give predictions the labels that now stand, and change their `states` in place.

        `found` has all their labels. Those from earlier batches are news only to `new` predictions.
        """
        if not len(found.places):
            return
        progress, size = self._progress, len(predictions)
        is_news = (found.labels["order"] >= progress.rows_read) | new
        now, before = found.standing(), found.take(~is_news).standing()
        self._count(predictions, states, found, before)
        for chosen, sign in (now, 1), (before, -1):
            unknown = np.count_nonzero(chosen.labels["label"] == UNKNOWN_LABEL)
            progress.totals["unknown_outcomes"] += sign * int(unknown)

        was, values = states.copy(), now.labels["label"]
        held = (was == HELD) | (was == HELD + 1) | (self._negative & (was != PAIRED))
        opening = ~held & (was != PAIRED)
        # A pair can be withdrawn only while the label with which it went out is remembered.
        states[now.places] = np.where(was[now.places] == PAIRED, SEALED, UNSEEN)
        before = before.take(was[before.places] == PAIRED)
        holding = held[now.places] & (values != UNKNOWN_LABEL)
        states[now.places[holding]] = HELD + values[holding]
        first = found.take(opening[found.places]).known().first()
        states[first.places] = states[before.places] = PAIRED

        def give(parts: _Labelled, chosen: Candidates) -> None:
            if len(chosen.places):
                parts.append((predictions, chosen.places, chosen.labels))

        give(self._pairs, first)
        if found.contested:
            now = now.take(states[now.places] == PAIRED)
            give(self._corrected, now.known().without(first, size).without(before, size))
            give(self._withdrawn, first.without(now, size))
            give(self._withdrawn, before.known().without(now, size))

    def _count(
        self, predictions: Records, states: States, found: Candidates, before: Candidates
    ) -> None:
        """Count the first label of each prediction, and each change of label, once."""
        counts = self._counts

        def columns(chosen: Candidates) -> tuple[Floats, Floats, Ints]:
            labels = chosen.labels
            return predictions["stamp"][chosen.places], labels["stamp"], labels["label"]

        first = found.take(states[found.places] == WAITING).first()
        counts.pairs(first.labels["time"] - predictions["time"][first.places], *columns(first))
        if found.contested:
            changes = found.changes()
            if len(before.places):
                changes = changes.take(changes.labels["order"] >= self._progress.rows_read)
            counts.feed.note_pairs(*columns(changes), first=False)
        counts.leads(predictions["stamp"][found.places] - found.labels["stamp"])

    def _out(self, parts: _Labelled) -> tuple[Batch, Ints]:
        """Pairs in the order in which single rows would have completed them, and those rows."""
        if not parts:
            return self._remembered.nothing, np.empty(0, np.int64)
        predictions, places, labels = parts[0]
        if len(parts) > 1:
            predictions = chain([some.take(at) for some, at, _ in parts])
            places, labels = np.arange(len(predictions)), chain([part[2] for part in parts])
        predicted = predictions["order"][places]
        completed = np.maximum(predicted, labels["order"])
        # Sorting values is several times faster than sorting places, so a place rides in each.
        keys = np.sort((completed - completed.min()) << 32 | np.arange(len(completed)))
        order = keys & (2**32 - 1)
        if len(run_starts(keys >> 32)) < len(order):
            order = np.lexsort((predicted, completed))
        pairs = self._remembered.to_pairs(predictions.take(places[order]), labels.take(order))
        return pairs, completed[order]


def _only(records: Records, wanted: Bools) -> Records:
    return records if wanted.all() else records.compress(wanted)
