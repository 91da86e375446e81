"""Print a simulated fraud model's log as CSV, for docs/start.md.

    python examples/event_log.py > events.csv             # two healthy weeks, up to a day ago
    python examples/event_log.py --broken >> events.csv   # the last day

On the last day the scores of one country no longer say anything about its labels.
"""

import argparse
import math
import random
from datetime import UTC, datetime, timedelta

EVENTS_A_DAY, FRAUD_RATE = 4_000, 0.1
COUNTRIES = ["de", "fr", "uk", "us"]


def rows(first_day, last_day, broken_country=None):
    """Days count from now, so the past is negative."""
    rng, now = random.Random(first_day), datetime.now(UTC)
    for event in range(first_day * EVENTS_A_DAY, last_day * EVENTS_A_DAY):
        time = now + timedelta(days=event / EVENTS_A_DAY)
        country, fraud = rng.choice(COUNTRIES), rng.random() < FRAUD_RATE
        suspect = rng.random() < FRAUD_RATE if country == broken_country else fraud
        log_odds = 2 * rng.gauss(2 * suspect - 1, 1) + math.log(FRAUD_RATE / (1 - FRAUD_RATE))
        score = 1 / (1 + math.exp(-log_odds))
        yield f"{time:%Y-%m-%dT%H:%M:%SZ},fraud,{country},{fraud:d},{score:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broken", action="store_true", help="print the last day, with no header")
    if parser.parse_args().broken:
        print(*rows(-1, 0, broken_country="de"), sep="\n")
    else:
        print("timestamp,model,country,label,score", *rows(-15, -1), sep="\n")


if __name__ == "__main__":
    main()
