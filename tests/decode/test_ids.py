import pyarrow as pa
import pytest
import xxhash

from rocstream.decode.arrow_columns import ArrowColumn
from rocstream.decode.ids import id_digests
from rocstream.decode.list_columns import ListColumn


def digest(value):
    """The digest of one id, or None. A long column, in either form, must give the same."""
    found = set()
    columns = [ListColumn([value]), ListColumn([value] * 99), ListColumn([value, "x", None] * 33)]
    if not isinstance(value, int) or -(2**63) <= value < 2**63:
        columns.append(ArrowColumn(pa.array([value] * 99)))
    for column in columns:
        keys, errors = id_digests(column)
        found.add(None if 0 in errors else int(keys[0]))
    [only] = found
    return only


SAME = [
    [7, 7.0, "7", " 7 ", "7.0", "7.00", b"7"],
    [0, "0", 0.0, "0.0"],
    [1, 1.0, "1"],
    [-7, "-7", "-7.0", -7.0],
    ["007", " 007"],
    [7.5, "7.5"],
    [2**53 + 1, str(2**53 + 1)],
    [2**53, str(2**53)],
    [2**63 - 1, str(2**63 - 1)],
    [2**63, str(2**63), f"{2**63}.0"],
    [-(2**63), str(-(2**63))],
    [2**64 + 7, str(2**64 + 7)],
    [True, "true", "TRUE"],
    ["req-1", "req-1\t", b"req-1"],
    ["REQ-1"],
    ["12-34", " 12-34"],
    ["é1", "é1\u00a0"],
    ["x" * 300],
    [b"\xff\x01"],
    [b"\xfe\x01"],
]


def test_spellings_of_one_id_agree_and_other_ids_differ():
    digests = [{digest(value) for value in spellings} for spellings in SAME]
    assert [len(each) for each in digests] == [1] * len(SAME)
    assert len(set.union(*digests) - {None}) == len(SAME)


@pytest.mark.parametrize("value", [None, "", " ", "NA", "null", float("nan"), 1e17, [7], "\ufffd1"])
def test_what_is_no_id(value):
    assert digest(value) is None


def test_digests_never_change():
    def splitmix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert digest(7) == splitmix(7) == 1346066267577507604
    assert digest("req-1") == splitmix(xxhash.xxh3_64_intdigest(b"req-1"))


@pytest.mark.parametrize("value", ["1.23457E+17", "1,23457E+11", "1E+12", "-1.5e+20", "1.2345E17"])
def test_an_id_that_has_lost_digits(value):
    assert digest(value) is None


@pytest.mark.parametrize("value", ["1e10", "12e45678", "1.2345678E7", "1.2.3", "1+1=2"])
def test_an_id_that_only_looks_so(value):
    assert digest(value) is not None


@pytest.mark.parametrize("repeats", [1, 99])
def test_a_float32_id_has_lost_digits_from_2_to_the_24(repeats):
    ids = pa.array([2.0**24 - 1, 2.0**24, 3e8] * repeats, pa.float32())
    keys, errors = id_digests(ArrowColumn(ids))
    assert sorted(errors) == [row for row in range(len(ids)) if row % 3]
    assert keys[0] == digest(2**24 - 1)
