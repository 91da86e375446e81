"""Watching the feed of labels as event time passes, and saying when it is broken."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from rocstream.arrays import Floats, Ints
from rocstream.batch import UNKNOWN_LABEL
from rocstream.drift.results import FeedTrouble
from rocstream.join.feed import sentences
from rocstream.join.feed.delays import BUCKET_BITS, Delays, buckets
from rocstream.join.feed.demand import Demand
from rocstream.join.feed.late import LateLabels
from rocstream.join.feed.minutes import DAY, MINUTE_S, Entries, MinuteCounts, sum_runs
from rocstream.join.feed.pulse import Pulse, Resumption, Stop
from rocstream.join.store.side import WAITING, Side

# A code that is counted is one of these, then for a pair its label, and then its delay's bucket.
_KIND_SHIFT = 24
_PREDICTION, _LABEL, _PAIR, _CORRECTION = range(4)
_PAIRS_PER_BEAT = 1, 32, 1024, 32_768
_LEAST_PAIRS = 50
_LEAST_UNMATCHED = 100


@dataclass
class _Course:
    """Where the watch stands. Times are in minutes, and None until there has been such a time."""

    first_event: int | None = None
    first_prediction: int | None = None
    first_pair: int | None = None
    last_event: int = 0
    passed: int = 0
    reviewed: int = 0
    next_review: int = 0
    labels: int = 0
    labels_after_a_wait: int = 0
    """Those that came over a wait after the first prediction. Earlier ones may be for older."""
    pairs: int = 0
    pairs_reviewed: int = 0
    never_matched: bool = False
    limits: list[int] | None = None
    """The longest usual pause of each pulse. None while too little is known to judge a pause."""


class LabelFeed:
    """Pauses are judged minute by minute. What is usual is reviewed more rarely, at most daily."""

    def __init__(self, wait_s: float, saved: dict[str, Any]) -> None:
        self._wait_s = wait_s
        self.delays = Delays(**saved.get("delays", {}))
        self.late = LateLabels(wait_s, saved.get("late", {}))
        self._counts = MinuteCounts(*saved.get("counts", ()))
        self._demand = Demand(**saved.get("demand", {}))
        self._course = _Course(**saved.get("course", {}))
        self._pulses = [Pulse(*pulse) for pulse in saved.get("pulses", ())]
        self._trouble = FeedTrouble(*saved["trouble"]) if saved.get("trouble") else None

    def state(self) -> dict[str, Any]:
        return {
            "delays": vars(self.delays),
            "late": self.late.state(),
            "counts": self._counts.state(),
            "demand": vars(self._demand),
            "course": vars(self._course),
            "pulses": [astuple(pulse) for pulse in self._pulses],
            "trouble": self._trouble and astuple(self._trouble),
        }

    def note_predictions(self, stamps: Floats) -> None:
        self._counts.note(stamps, _PREDICTION << _KIND_SHIFT)

    def note_labels(self, stamps: Floats) -> None:
        self._counts.note(stamps, _LABEL << _KIND_SHIFT)

    def note_pairs(self, predicted: Floats, labelled: Floats, labels: Ints, first: bool) -> None:
        """From the stamps of predictions, and of their first labels or of corrections."""
        if np.isnan(completed := np.maximum(predicted, labelled)).all():
            return
        codes = (labels.astype(np.int64) - UNKNOWN_LABEL) << BUCKET_BITS
        codes |= buckets(labelled - predicted) | (_PAIR if first else _CORRECTION) << _KIND_SHIFT
        self._counts.note(completed, codes)

    def start_over(self, time_s: float) -> None:
        """Event time has gone back. What is known of delays stays, and so does an open incident."""
        self._counts, self._demand = MinuteCounts(), Demand()
        self._course, self._pulses = _Course(), []
        self.delays.matured_before = min(self.delays.matured_before, time_s)

    @property
    def reviewed_s(self) -> float:
        return self._course.reviewed * MINUTE_S

    def next_review_s(self, watermark_s: float) -> float:
        course = self._course
        if course.first_event is None:
            if not (first := self._counts.first_minute) * MINUTE_S + MINUTE_S <= watermark_s:
                return math.inf
            course.first_event = course.last_event = course.passed = course.reviewed = int(first)
            course.next_review = course.first_event + 1
        # There is nothing to review until there has been an event.
        news = course.passed if course.last_event >= course.reviewed else self._counts.first_minute
        return max(course.next_review, news + 1, course.passed + 1) * MINUTE_S

    def advance(self, time_s: float, labels: Side) -> Iterator[FeedTrouble]:
        """Event time has reached this, which is no later than the next review."""
        course = self._course
        if course.first_event is not None and (minute := int(time_s // MINUTE_S)) > course.passed:
            yield from self._pass(minute)
            if minute >= course.next_review and course.last_event >= course.reviewed:
                yield from self._review(labels, waited=False)

    def conclude(self, time_s: float, labels: Side) -> Iterator[FeedTrouble]:
        """The input has ended with the watermark at this time, just short of its last events."""
        course = self._course
        if (
            course.first_event is not None
            and (minute := int(time_s // MINUTE_S) + 2) > course.passed
        ):
            yield from self._pass(minute)
            yield from self._review(labels, waited=self._wait_s == math.inf)

    def _pass(self, minute: int) -> Iterator[FeedTrouble]:
        course, entries = self._course, self._counts.take_before(minute)
        span, course.passed = range(course.passed, minute), minute
        entries = entries._replace(minutes=np.maximum(entries.minutes, span.start))
        predictions, labels, pairs, corrections = (
            entries.only(entries.codes >> _KIND_SHIFT == kind) for kind in range(4)
        )
        if len(entries.minutes):
            if entries.minutes[0] - course.last_event > 7 * DAY and course.pairs < _LEAST_PAIRS:
                # What came before was no beginning, but a few stray times.
                course.first_event, course.first_prediction = int(entries.minutes[0]), None
            course.last_event = int(entries.minutes[-1])
        if len(predictions.minutes):
            self._demand.add(predictions.minutes, predictions.counts)
            if course.first_prediction is None:
                course.first_prediction = int(predictions.minutes[0])
        if course.first_prediction is not None:
            waited = labels.minutes > course.first_prediction + self._wait_s / MINUTE_S
            course.labels_after_a_wait += int(labels.counts[waited].sum())
        for some in pairs, corrections:
            if len(some.codes):
                classes, bucket = np.divmod(some.codes % 2**_KIND_SHIFT, 2**BUCKET_BITS)
                self.delays.add(bucket, classes + UNKNOWN_LABEL, some.counts, some is pairs)
        yield from self._feel_pulses(span, labels, pairs)
        course.labels += int(labels.counts.sum())
        course.pairs += int(pairs.counts.sum())

    def _feel_pulses(self, span: range, labels: Entries, pairs: Entries) -> Iterator[FeedTrouble]:
        course = self._course
        minutes, counts = sum_runs(pairs.minutes, pairs.counts)
        if len(minutes) and course.first_pair is None:
            course.first_pair = int(minutes[0])
            self._pulses = [Pulse(size, course.first_pair - 1) for size in _PAIRS_PER_BEAT]
        pairs_so_far = course.pairs + np.append(0, counts.cumsum())
        labels_so_far = course.labels + np.append(0, labels.counts.cumsum())

        def unmatched_before(at: Any) -> Any:
            came = labels_so_far[labels.minutes.searchsorted(at)]
            return came - pairs_so_far[minutes.searchsorted(at)]

        stopped = sum(pulse.stopped for pulse in self._pulses)
        changes: list[Stop | Resumption] = []
        demand = self._demand if course.limits else None
        unmatched = unmatched_before(minutes + 1)
        for pulse, limit in zip(self._pulses, course.limits or [0] * 4, strict=False):
            beats = np.diff(pairs_so_far // pulse.pairs)
            columns = (column[beats > 0].tolist() for column in (minutes, beats, unmatched))
            changes += pulse.follow([*zip(*columns, strict=True)], span, limit, demand)
        for change in sorted(changes, key=lambda it: (it.minute, isinstance(it, Resumption))):
            stopped += 1 if isinstance(change, Stop) else -1
            if isinstance(change, Stop) and self._trouble is None:
                strays = int(unmatched_before(change.minute)) - change.unmatched_before
                delay_s = float(np.median(self._demand.delays)) * MINUTE_S
                kind, summary = sentences.of_a_stop(change, strays, delay_s)
                began_s, alarm_s = float(change.since * MINUTE_S), float(change.minute * MINUTE_S)
                self._trouble = FeedTrouble(kind, began_s, alarm_s, None, 1.0, summary)
                yield self._trouble
            elif not (stopped or self.late.broken or course.never_matched):
                yield from self._end_trouble(change.minute)

    def _review(self, labels: Side, waited: bool) -> Iterator[FeedTrouble]:
        """With `waited`, no prediction is still to come for any label."""
        course, late = self._course, self.late
        assert course.first_event is not None
        now, since_last_s = course.passed, (course.passed - course.reviewed) * MINUTE_S
        self.delays.review((now - course.first_event) * MINUTE_S, since_last_s)
        self._demand.review(now, self.delays.first, course.pairs)
        self._review_limits()
        if self._wait_s < math.inf:
            if late.any_expired:
                for states, records in labels.between(self.reviewed_s, now * MINUTE_S):
                    late.note_unmatched(records, states == WAITING)
            late.review(since_last_s, course.pairs - course.pairs_reviewed, course.pairs)
            late.thin(now * MINUTE_S, self._demand.minutes * MINUTE_S, self._demand.counts)
        strays = course.labels if waited else course.labels_after_a_wait
        course.never_matched = course.pairs < min(_LEAST_PAIRS, strays // _LEAST_UNMATCHED)
        yield from self._review_trouble()
        course.reviewed, course.pairs_reviewed = now, course.pairs
        course.next_review = now + min(max((now - course.first_event) // 16, 1), DAY)

    def _review_limits(self) -> None:
        course, delays = self._course, self._demand.delays
        course.limits = None
        if course.pairs < _LEAST_PAIRS // 2:
            for pulse in self._pulses:
                pulse.longest = 0  # the first few labels come more slowly than the rest will
        # Labels that bear their prediction's time do not say when they came.
        if course.first_pair is None or course.pairs < _LEAST_PAIRS or not np.median(delays):
            return
        # Delays that vary by more than the time in which they came are those of a first batch.
        if (history := self._pulses[0].last - course.first_pair) >= delays[-1] - delays[0]:
            limits = [pulse.limit(history) for pulse in self._pulses]
            course.limits = np.maximum.accumulate(limits).tolist()

    def _review_trouble(self) -> Iterator[FeedTrouble]:
        course, late, trouble = self._course, self.late, self._trouble
        if late.broken and late.wait_needed_s:
            size = late.share
            summary = sentences.of_late_labels(size, self._wait_s, late.wait_needed_s)
        elif course.never_matched:
            size, summary = 1.0, sentences.of_no_match(course.labels, course.pairs)
        else:
            if not any(pulse.stopped for pulse in self._pulses):
                yield from self._end_trouble(course.passed)
            return
        if trouble is None:
            began_s, now_s = float(self.reviewed_s), float(course.passed * MINUTE_S)
            trouble = FeedTrouble(sentences.UNMATCHED, began_s, now_s, None, size, summary)
        if self._trouble is None or summary != trouble.summary:
            self._trouble = replace(trouble, size=size, summary=summary)
            yield self._trouble

    def _end_trouble(self, minute: int) -> Iterator[FeedTrouble]:
        if self._trouble is not None:
            trouble, self._trouble = self._trouble, None
            yield replace(trouble, end_time=float(minute * MINUTE_S))
