import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from rocstream.decode.arrow_columns import ArrowColumn
from rocstream.decode.errors import InputError
from rocstream.decode.list_columns import ListColumn
from rocstream.decode.timestamps import TimeReader
from rocstream.decode.zones import LocalZone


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
    assert [reader.read(ListColumn([value]))[0].item() for value in values] == expected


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


BERLIN = ZoneInfo("Europe/Berlin")


def around_the_changes(minutes=7):
    """Times in Berlin, through the hour that is left out and the hour that is repeated."""
    starts = datetime(2024, 3, 29, tzinfo=UTC), datetime(2024, 10, 25, tzinfo=UTC)
    steps = [timedelta(minutes=minutes * step) for step in range(600)]
    return [(start + step).astimezone(BERLIN) for start in starts for step in steps]


@pytest.mark.parametrize("size", [5, 100, 1200])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", None])
def test_local_times_are_told_apart_by_their_order(spelling, size, caplog):
    times = around_the_changes()
    values = pa.array([t.strftime(spelling) if spelling else t.replace(tzinfo=None) for t in times])
    reader = TimeReader(zone=LocalZone("Europe/Berlin", in_order=True))
    parts = [reader.read(ArrowColumn(values[at : at + size]))[0] for at in range(0, 1200, size)]
    assert np.concatenate(parts).tolist() == [time.timestamp() for time in times]
    assert caplog.text.count("2024-10-27 02:0") == 1


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%S%z[Europe/Berlin]",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%d %H:%M:%S %Z",
        "%a %b %d %H:%M:%S %Z %Y",
        "%Y-%m-%dT%H:%M:%S%z",
    ],
)
def test_a_time_that_names_its_zone_is_never_in_doubt(spelling):
    times = around_the_changes()[::-1]
    check(TimeReader(zone=LocalZone("Europe/Berlin")), [t.strftime(spelling) for t in times], times)


@pytest.mark.parametrize(
    ("value", "hour"),
    [
        ("2024-05-01 12:00", 3),
        ("2024-05-01", -9),
        ("2024-05-01T12:00Z", 12),
        ("2024/05/01 12:00 UTC", 12),
        ("Wed, 01 May 2024 12:00:00 GMT", 12),
        (1_714_564_800, 12),
        ("2024-05-01T12:00[Europe/Berlin]", 10),
        ("2024-05-01 12:00 America/New_York", 16),
    ],
)
def test_only_a_time_with_no_zone_is_local(value, hour):
    expected = datetime(2024, 5, 1, tzinfo=UTC) + timedelta(hours=hour)
    check(TimeReader(zone=LocalZone("Asia/Tokyo")), [value] * 600, [expected] * 600)


def test_zones_that_are_not_known():
    _, errors = TimeReader().read(ListColumn(["2024-05-01 12:00 CST", "2024-05-01T12:00[a/../b]"]))
    assert "--time-zone" in str(errors[0]) and 1 in errors
    with pytest.raises(InputError, match="--time-zone: 'Berlin'"):
        LocalZone("Berlin")


@pytest.mark.parametrize(
    "good", ["2024-02-28T23:59:59.123456789Z", "2024-02-28 23:59:59", "2024-02-28"]
)
def test_a_long_column_reads_as_its_values_do_alone(good):
    rng, reader = random.Random(0), TimeReader()
    for _ in range(150):
        at = rng.randrange(len(good))
        odd = good[:at] + rng.choice("0123456789 -:+TZ.") + good[at + 1 :]
        alone, errors = reader.read(ListColumn([odd]))
        together, same_errors = reader.read(ListColumn([good] * 600 + [odd]))
        assert np.array_equal(together[-1:], alone, equal_nan=True), odd
        assert len(errors) == len(same_errors)
