"""POSTs: ``python -m benchmarks.posts``. With large ones the service must stay under 300 MB."""

import gzip
import http.client
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.serving import Service
from tests.streams import stream

BODY_BYTES = 15_000_000


def bodies():
    events = stream(700_000)[["label", "score"]]
    lines = events.to_json(orient="records", lines=True).encode()
    lines = lines[: lines.rindex(b"\n", 0, BODY_BYTES) + 1]
    array = b"[%b]" % lines.strip().replace(b"\n", b",")
    packed = {"Content-Encoding": "gzip"}
    return {
        "CSV, which is bad": (1, (events.to_csv(index=False).encode() * 3)[:BODY_BYTES], {}),
        "empty objects": (1, b"[%b{}]" % (b"{}," * (BODY_BYTES // 3)), {}),
        "1 GB of spaces, as gzip": (1, gzip.compress(b" " * 10**7) * 100, packed),
        "16 of JSON Lines at once": (16, lines, {}),
        "16 arrays at once": (16, array, {}),
        "16 of gzip at once": (16, gzip.compress(lines, 1), packed),
    }


def measure(count, body, headers):
    with tempfile.TemporaryDirectory() as home, Service(Path(home), "serve") as service:
        service.wait_for()
        start = time.monotonic()
        with ThreadPoolExecutor(count) as pool:
            asked = [pool.submit(service.request, "/events", body, headers) for _ in range(count)]
        seconds = time.monotonic() - start
        service.metrics_when(lambda found: not found.value("input_queue_events"))
        status = Path(f"/proc/{service.process.pid}/status").read_text()
        peak_mb = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
        return dict(Counter(reply.result()[0] for reply in asked)), seconds, peak_mb


def one_event_posts_a_second(count=5000):
    """From one client that keeps its connection. Each is on disk before its reply."""
    with tempfile.TemporaryDirectory() as home, Service(Path(home), "serve") as service:
        client = http.client.HTTPConnection("127.0.0.1", service.wait_for().port)
        start = time.perf_counter()
        for row in range(count):
            client.request("POST", "/events", b'{"label":%d,"score":%f}' % (row % 2, row / count))
            client.getresponse().read()
        seconds = time.perf_counter() - start
        service.metrics_after(count)
        return count / seconds


if __name__ == "__main__":
    print(f"{one_event_posts_a_second():,.0f} posts of one event a second\n")
    print("| Bodies of 15 MB | Statuses | Seconds | Peak MB |\n| --- | --- | --- | --- |")
    for name, case in bodies().items():
        print("| {} | {} | {:.1f} | {:.0f} |".format(name, *measure(*case)), flush=True)
