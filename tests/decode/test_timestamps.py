import random
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from rocstream.decode.arrow_columns import ArrowColumn
from rocstream.decode.columns import ListColumn
from rocstream.decode.timestamps import TimeReader


def moments(resolution):
    """Sorted times close together, then scattered ones."""
    rng = random.Random(0)
    steps = [*range(0, 5000, 37), *(rng.randrange(10**9) for _ in range(200))]
    start = datetime(1996, 12, 31, 23, 30, tzinfo=UTC)
    offsets = [timedelta(seconds=step, microseconds=rng.randrange(10**6)) for step in steps]
    return [start + offset // resolution * resolution for offset in offsets]


def check(reader, values, times):
    expected = [time.timestamp() for time in times]
    for column in (ListColumn(values), ArrowColumn(pa.array(values))):
        seconds, errors = reader.read(column)
        assert (seconds.tolist(), errors) == (expected, {})
    assert [*map(reader.one, values)] == expected


SPELLINGS = {
    timedelta(microseconds=1): ["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S,%f999"],
    timedelta(seconds=1): [
        "%Y-%m-%d %H:%M:%S UTC",
        " %Y/%m/%d %H:%M:%S ",
        "%d.%m.%Y %H:%M:%S",
        "%-d/%-m/%Y %-I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%dT%H%M%SZ",
    ],
    timedelta(minutes=1): ["%Y-%m-%dT%H:%M", "%d/%m/%y %-H:%M", "%B %-d, %Y at %I:%M%p"],
}


@pytest.mark.parametrize(
    ("resolution", "spelling"), [(step, each) for step in SPELLINGS for each in SPELLINGS[step]]
)
def test_spellings(resolution, spelling):
    times = moments(resolution)
    reader = TimeReader(day_first=lambda _: True)
    check(reader, [time.strftime(spelling) for time in times], times)


def test_zones_and_layouts_may_differ_within_a_column():
    rng = random.Random(1)
    times = moments(timedelta(seconds=0.5))
    zones = [timezone(timedelta(minutes=minutes)) for minutes in (0, 330, -480)]
    check(TimeReader(), [time.astimezone(rng.choice(zones)).isoformat() for time in times], times)


@pytest.mark.parametrize("spelling", ["%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S", "%Y-%j %S:%H:%M"])
def test_a_given_format(spelling):
    times = moments(timedelta(seconds=1))
    check(TimeReader(spelling), [time.strftime(spelling) for time in times], times)


def test_numbers():
    times = moments(timedelta(seconds=1))
    seconds = [int(time.timestamp()) for time in times]
    check(TimeReader(), [each * 1000 for each in seconds], times)
    check(TimeReader(), [*map(str, seconds)], times)
    check(TimeReader("excel"), [each / 86400 + 25569 for each in seconds], times)
    check(TimeReader("%Y%m%d%H%M%S"), [int(f"{time:%Y%m%d%H%M%S}") for time in times], times)


def test_bad_and_missing_times_among_good_ones():
    good = "2024-02-28T23:59:59"
    bad = [
        "2024-02-30T23:59:59",
        "2024-02-28T25:59:59",
        "2024-02-28T23:60:59",
        "2024-02-28T23:5x:59",
    ]
    seconds, errors = TimeReader().read(ListColumn([*bad, None, "", "NaT", *[good] * 99, *bad]))
    assert sorted(errors) == [0, 1, 2, 3, 106, 107, 108, 109]
    assert (seconds == 1709164799).nonzero()[0].tolist() == [*range(7, 106)]
