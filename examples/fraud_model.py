"""Six weeks of a simulated card-fraud model, with weekly retrains and late labels.

    python examples/fraud_model.py
    rocstream report predictions.jsonl --labels labels.jsonl --id id --label-wait 21d

    python examples/fraud_model.py --kafka localhost:9092
    rocstream serve --kafka localhost:9092 --topic predictions --label-topic labels \\
        --id id --label-wait 21d

Each retrain shifts the scores a little and ranks as well as before, except for v5: its ROC AUC is
0.76 where the others' is 0.93. It is deployed on day 28, and rolled back to v4 on day 33.
"""

import argparse
import json
import math
import random
import sys
from datetime import UTC, datetime
from pathlib import Path
from statistics import NormalDist

DAY_S = 86_400
START_S = datetime(2025, 3, 3, tzinfo=UTC).timestamp()
DAYS, PAYMENTS_A_DAY, FRAUD_RATE = 42, 3_000, 0.04
DEPLOYS = {0: "v1", 7: "v2", 14: "v3", 21: "v4", 28: "v5", 33: "v4", 35: "v6"}
# Each version's ROC AUC, and how far it shifts the log-odds.
VERSIONS = {
    "v1": (0.93, 0.0),
    "v2": (0.93, 0.2),
    "v3": (0.93, -0.15),
    "v4": (0.93, 0.1),
    "v5": (0.76, 0.0),
    "v6": (0.93, -0.1),
}


def score(rng, version, fraud):
    roc_auc, shift = VERSIONS[version]
    gap = math.sqrt(2) * NormalDist().inv_cdf(roc_auc)
    log_odds = gap * rng.gauss(gap * (fraud - 0.5), 1) + math.log(FRAUD_RATE / (1 - FRAUD_RATE))
    return round(1 / (1 + math.exp(-log_odds - shift)), 6)


def verdicts(rng, fraud):
    """Each label that a payment gets, with its delay in days."""
    settled, charged_back = rng.uniform(0.5, 1.5), rng.gammavariate(3, 0.7)
    if rng.random() < 0.005:
        return [("unknown", 0.01)]  # another rule blocked it, so nobody will ever know
    if not fraud:
        return [(0, settled)]
    if rng.random() < 0.05:
        return [(0, settled), (1, settled + charged_back)]
    return [(1, charged_back)]


def simulate(seed=0):
    """The predictions and the labels, each in order of time."""
    rng, predictions, labels = random.Random(seed), [], []
    for day in range(DAYS):
        version = DEPLOYS[max(since for since in DEPLOYS if since <= day)]
        # Most payments are made in the afternoon.
        for hour in sorted(rng.gauss(15, 5) % 24 for _ in range(PAYMENTS_A_DAY)):
            time_s, fraud = START_S + (day + hour / 24) * DAY_S, rng.random() < FRAUD_RATE
            payment = f"pay-{len(predictions)}"
            predictions.append(
                {
                    "id": payment,
                    "timestamp": round(time_s),
                    "model": "fraud",
                    "model_version": version,
                    "score": score(rng, version, fraud),
                }
            )
            labels += (
                {"id": payment, "timestamp": round(time_s + days * DAY_S), "label": label}
                for label, days in verdicts(rng, fraud)
            )
    return predictions, sorted(labels, key=lambda label: label["timestamp"])


def during(events, first_day, last_day):
    start_s, stop_s = START_S + first_day * DAY_S, START_S + last_day * DAY_S
    return [event for event in events if start_s <= event["timestamp"] < stop_s]


def produce(brokers, events_by_topic):
    """Both topics move through time together, as they would live."""
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    records = [(topic, event) for topic, events in events_by_topic.items() for event in events]
    for topic, event in sorted(records, key=lambda record: record[1]["timestamp"]):
        while len(producer) > 50_000:
            producer.poll(0.1)
        producer.produce(topic, json.dumps(event), key=event["id"])
    if unsent := producer.flush(60):
        sys.exit(f"{unsent} events were not delivered; do both topics exist?")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kafka", help="bootstrap servers (default: write two files here)")
    parser.add_argument("--topic", default="predictions")
    parser.add_argument("--label-topic", default="labels")
    parser.add_argument("--days", type=float, nargs=2, default=(0, DAYS), metavar=("FROM", "TO"))
    options = parser.parse_args()

    predictions, labels = (during(events, *options.days) for events in simulate())
    if options.kafka:
        produce(options.kafka, {options.topic: predictions, options.label_topic: labels})
    else:
        for name, events in {"predictions.jsonl": predictions, "labels.jsonl": labels}.items():
            Path(name).write_text("".join(json.dumps(event) + "\n" for event in events))
    print(f"wrote {len(predictions):,} predictions and {len(labels):,} labels")


if __name__ == "__main__":
    main()
