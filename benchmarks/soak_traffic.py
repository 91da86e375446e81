"""What the soak sends to Kafka, and so what its results must be."""

import json
import threading
import time

import numpy as np
import pandas as pd
from confluent_kafka import Producer

from benchmarks.harness import labelled_scores

PER_SECOND = 400
COUNTRIES = np.array(["de", "fr", "uk", "us"])
FAULT = 0.55, 0.75
"""The part of the run in which the scores of the first country are noise."""


def simulated(seconds):
    """A row for each prediction. Its times count from the start, and a label's may be NaN."""
    size, rng = seconds * PER_SECOND, np.random.default_rng(1)
    label, score = labelled_scores(size)
    second, country = np.arange(size) // PER_SECOND, rng.choice(COUNTRIES, size)
    broken = (country == COUNTRIES[0]) & (second >= FAULT[0] * seconds)
    broken &= second < FAULT[1] * seconds
    labelled_s = second + rng.choice([5, 40, np.nan], size, p=[0.8, 0.1, 0.1])
    corrected_s = labelled_s + np.where(rng.random(size) < 0.01, 20, np.nan)
    return pd.DataFrame(
        {
            "id": np.arange(size),
            "second": second,
            "score": np.where(broken, rng.permutation(score), score),
            "label": label,
            "country": country,
            # Twenty shops are open at a time, and one gives way to a new one every five seconds.
            "shop": [f"shop-{number}" for number in second // 5 + rng.integers(20, size=size)],
            # Each version serves a fifth of the traffic for a while, and then takes over.
            "model_version": [f"v{n}" for n in second * 6 // seconds + (rng.random(size) < 0.2)],
            "labelled_s": np.where(labelled_s < seconds, labelled_s, np.nan),
            "corrected_s": np.where(corrected_s < seconds, corrected_s, np.nan),
        }
    )


class Traffic(threading.Thread):
    """In real time: predictions, their labels, and for workers the two as one event."""

    def __init__(self, broker, seconds):
        super().__init__(daemon=True)
        self.predictions, self.labels, self.events = map(broker.create_topic, (4, 3, 4))
        self.rows, self._seconds = simulated(seconds), seconds
        self.start_s = None
        patient = {"message_timeout_ms": 0, "queue_buffering_max_messages": 0}
        self._producer = Producer(broker.config(enable_idempotence=True, linger_ms=100, **patient))

    def start(self):
        self.start_s = int(time.time())
        super().start()

    def run(self):
        rows = self.rows
        predictions = rows[["id", "score", "country", "shop", "model_version"]]
        # A label that is corrected later is wrong at first.
        first_labels = rows[["id"]].assign(label=rows.label ^ rows.corrected_s.notna())
        feeds = [
            (self.predictions, predictions.groupby(rows.second)),
            (self.events, predictions.assign(label=rows.label).groupby(rows.second)),
            (self.labels, first_labels.groupby(rows.labelled_s)),
            (self.labels, rows[["id", "label"]].groupby(rows.corrected_s)),
        ]
        for second in range(self._seconds):
            time.sleep(max(self.start_s + second - time.time(), 0))
            for topic, by_second in feeds:
                if second in by_second.indices:
                    self._send(topic, by_second.get_group(second), second)
        self._producer.flush()

    def _send(self, topic, rows, second):
        for event in rows.assign(timestamp=self.start_s + second).to_dict("records"):
            self._producer.produce(topic, json.dumps(event), key=str(event["id"]))
        self._producer.poll(0)
