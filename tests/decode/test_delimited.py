import pytest

from rocstream.decode import files
from rocstream.decode.errors import InputError
from tests.decode.decoding import column, read

CLEAN = "label,score,shop\n1,0.75,a b\n0,1234.5,c\n"


@pytest.fixture(params=[5, 1 << 20], ids=["small chunks", "one chunk"])
def path(tmp_path, monkeypatch, request):
    monkeypatch.setattr(files, "_CHUNK_BYTES", request.param)
    return tmp_path / "events.csv"


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Score\nMade by me, today, in haste, at home\n\n" + CLEAN,
        "[Report]\n" + CLEAN,
        "label,score,shop\n1,0.75,a b,\n0,1234.5,c,\n",
        '"LABEL", " Score ", "shop"\n"TRUE", "0.75", "a b"\n"No", "1,234.5", "c"\n',
        'label,score,shop\n1.0,"0,75",a b\n0.0,"1.234,5",c\n',
        "label;score;shop\n1;7,5E-01;a b\n0;1\u00a0234,5;c\n",
        'label,score,shop,x\n1,.75,a b,5" disk\n0,+1234.5,c,"two\n""lines"""\n',
        b"label,score,shop,x\n1,0.75,a b,\xe9\n0,1234.5,c,\xff\n",
    ],
)
def test_files_as_people_save_them(path, content):
    assert read(path, content, by=("shop",)) == read(path, CLEAN, by=("shop",))


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"1,0.5", "malformed"),
        (b"1,0,5,c", "malformed"),
        (b'1,0.5,"c', "malformed"),
        (b'1,5" x,"c', "malformed"),
        (b"\xff", "malformed"),
        (b"1,#DIV/0!,c", "bad_score"),
        (b'1,"0,5",c', "bad_score"),
        (b"1,,c", "bad_score"),
        (b"NA,0.5,c", "missing_label"),
    ],
)
def test_a_bad_row_costs_no_other(path, bad, reason):
    found = read(path, CLEAN.encode() + bad + b'\n1,2,d\n0,3,"e"\n', by=("shop",))
    assert (column(found, "row"), found[1]) == ([0, 1, 3, 4], [(2, reason)])


def test_no_type_is_guessed_from_the_first_rows(tmp_path):
    content = "label,score,shop\n" + "1,1,7\n" * 300_000 + "no,0.5,007\n"
    events, rejections = read(tmp_path / "events.csv", content, by=("shop",))
    assert events[-1] == {"row": 300_000, "scores": [0.5], "label": 0, "segment": "007"}
    assert not rejections


@pytest.mark.parametrize(
    ("number", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_a_doubtful_number_needs_the_decimal_mark(tmp_path, number, point, comma):
    path, content = tmp_path / "events.csv", f"label;score\n1;{number}\n"
    with pytest.raises(InputError, match=f"'{number}'.*--decimal"):
        read(path, content)
    assert column(read(path, decimal="."), "scores") == [[point]]
    assert column(read(path, decimal=","), "scores") == [[comma]]
    assert column(read(path, content + "0;0,5\n"), "scores") == [[comma], [0.5]]


def test_a_header_alone_is_no_events(path):
    assert read(path, "label,score") == read(path, "") == ([], [])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_quoted_cells_are_read_as_written(path, end):
    names = ['Shop, "North"', "a\r\nb", "a\n\n,\nb", 'x\n, "y"', "c"]
    rows = [f'1,0.5, "{name.replace(chr(34), chr(34) * 2)}"' for name in names[:1] + names[4:]]
    rows[1:1] = [f'1,0.5,"{name.replace(chr(34), chr(34) * 2)}"' for name in names[1:4]]
    found = read(path, end.join(["label,score,shop", *rows, ",,", ""]), by=("shop",))
    assert (column(found, "segment"), found[1]) == (names, [])


@pytest.mark.parametrize("cells", [("70%", "12.3 %"), ('"70,0%"', '"12,3\u00a0%"')])
def test_percentages(path, cells):
    content = "label,score\n" + "".join(f"1,{cell}\n" for cell in cells)
    assert column(read(path, content), "scores") == [[0.7], [0.123]]


@pytest.mark.parametrize(
    "second",
    [
        "score,label\n1,0\n",
        '\ufeff"Score", LABEL\r\n1,0\r\n',
        "note,score,shop,label\nscore,1,c,0",
    ],
)
def test_files_put_end_to_end_may_order_their_columns_differently(path, second):
    found = read(path, 'label,score,shop\n1,0.75,"a\nscore,label\n"\n' + second)
    assert (column(found, "scores"), column(found, "label")) == ([[0.75], [1]], [1, 0])
    assert not found[1]


def test_a_later_header_that_lacks_a_field_stops_the_reading(path):
    with pytest.raises(InputError, match="no field 'score'"):
        read(path, CLEAN + "label,shop,amount\n1,c,12\n")


def test_a_row_that_holds_the_names_of_columns_is_no_header(path):
    found = read(path, "label,score,a,b\n1,0.5,score,label\n0,1,b,score\n")
    assert (column(found, "scores"), found[1]) == ([[0.5], [1]], [])
