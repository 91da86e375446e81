"""Each feature through `report`, `serve FILE` and `evaluate`, on a small input and a tenfold one.

Run ``python -m benchmarks.features [EVENTS]``. Each command is timed once, as a whole process.
`evaluate` is given a data frame, or the path where the feature is one of files. Protobuf comes only
from Kafka, so its decoding is timed alone. No growth should be much over 10.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from benchmarks import files, registry
from benchmarks.harness import print_header, print_row
from rocstream import evaluate
from rocstream.decode.fields import Fields
from rocstream.decode.messages import MessageDecoder
from rocstream.sources.kafka.reader import no_collections
from rocstream.sources.kafka.registry import Registry
from rocstream.sources.kafka.settings import ClientOptions
from tests.kafka.registry import MockRegistry

FIVE_FIELDS = {"country": 20, "channel": 4, "device": 3, "plan": 5, "shop": 18}
EVENTS_IN_A_PART, ROWS_IN_A_TENSOR = 1000, 8


class Case(NamedTuple):
    data: Any
    """A data frame, or the path of files that have been written."""
    options: dict[str, Any]
    labels: pl.DataFrame | None = None


def plain(rows, _):
    return Case(rows, {"by": "segment"})


def by_each(rows, _):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(count, size=len(rows)) for name, count in FIVE_FIELDS.items()}
    return Case(rows.with_columns(**columns), {"by_each": [*FIVE_FIELDS]})


def incident(rows, _):
    """For the last third of the time, a tenth of the segments rank backwards."""
    segment = pl.Series(np.random.default_rng(0).integers(1000, size=len(rows)))
    broken = (pl.col("id") > 2 / 3 * len(rows)) & (segment % 10 == 0)
    score = pl.when(broken).then(1 - pl.col("score")).otherwise("score")
    return Case(rows.with_columns(segment=segment, score=score), {"by": "segment"})


def versions(rows, _):
    version = "v" + (pl.col("id") * 10 // len(rows)).cast(str)
    return Case(rows.with_columns(model_version=version), {"by": "segment"})


def corrections(rows, _):
    delays_ms = np.random.default_rng(0).integers(60_000, 600_000, len(rows))
    labels = rows.select("id", "label", pl.col("timestamp") + delays_ms)
    mistaken = labels.sample(fraction=0.05, seed=1).with_columns(
        label=1 - pl.col("label"), timestamp=pl.col("timestamp") - 30_000
    )
    labels = pl.concat([labels, mistaken]).sort("timestamp")
    return Case(rows.drop("label"), {"by": "segment", "id": "id"}, labels)


def periods(rows, _):
    return Case(rows, {"by": "segment", "period": "hour"})


def part_files(rows, folder):
    (lake := folder / "lake").mkdir()
    for number, part in enumerate(rows.iter_slices(EVENTS_IN_A_PART)):
        files.write(part, lake / f"part-{number:05}.parquet")
    return Case(lake, {"by": "segment"})


def tensors(rows, folder):
    messages = rows.group_by(pl.col("id") // ROWS_IN_A_TENSOR, maintain_order=True).agg(
        pl.col("timestamp", "segment").first(),
        "label",
        data=pl.concat_list(1 - pl.col("score"), "score").explode(),
    )
    output = pl.struct("data", shape=pl.concat_list(pl.col("label").list.len(), 2))
    messages = messages.with_columns(outputs=pl.concat_list(output)).drop("data")
    options = {"by": "segment", "score": "outputs.0.data.*.1", "label": "label.*"}
    return Case(files.write(messages, folder / "tensors.jsonl"), options)


FEATURES = {
    "8 segments": plain,
    "`--by-each` on five fields, 50 segments": by_each,
    "1,000 segments, with an incident": incident,
    "10 versions": versions,
    "a join with 5% corrections": corrections,
    "`--period hour`": periods,
    f"a part file for each {EVENTS_IN_A_PART:,}": part_files,
    f"tensors of {ROWS_IN_A_TENSOR} rows, in JSON": tensors,
}


def seconds(feature, size):
    """Of `report`, `serve` and `evaluate`. `serve` has no periods."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), files.events(size, per_second=10)
        data, options, labels = feature(rows.drop("model", "amount", "currency"), folder)
        path = data if isinstance(data, Path) else files.write(data, folder / "events.parquet")
        flags = [
            f"--{option.replace('_', '-')}={value}"
            for option, values in options.items()
            for value in (values if isinstance(values, list) else [values])
        ]
        if labels is not None:
            flags.append(f"--labels={files.write(labels, folder / 'labels.parquet')}")
        read = size + (0 if labels is None else len(labels))
        report_s = files.report(path, *flags).seconds
        serve_s = None if "period" in options else files.serve_file(path, read, *flags).seconds
        start = time.perf_counter()
        assert evaluate(data, labels=labels, **options).histogram().bins().events == size
        return report_s, serve_s, time.perf_counter() - start


def protobuf_seconds(sizes):
    with MockRegistry() as server:
        values, _ = registry.formats(server)["Protobuf"]
        reader = Registry(server.url, ClientOptions(), registry.TYPES)
        decoder = MessageDecoder(Fields(by=("segment",)))
        for size in sizes:
            start = time.perf_counter()
            for _ in range(-(-size // len(values))):
                with no_collections():
                    decoder.unpack(reader.read("t-value", values, [None] * len(values)))
            yield time.perf_counter() - start


def cell(small_s, large_s):
    return f"{small_s:.2f}, {large_s:.2f} ({large_s / small_s:.1f}x)" if small_s else ""


def main(size=100_000):
    sizes = size, 10 * size
    evaluate(files.events(1000))  # so that no timing includes the imports
    print_header(f"seconds for {size:,} and {10 * size:,} events", "report", "serve", "evaluate")
    for title, feature in FEATURES.items():
        print_row(title, *map(cell, *(seconds(feature, each) for each in sizes)))
    print_row("Protobuf, decoding alone", "", cell(*protobuf_seconds(sizes)), "")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
