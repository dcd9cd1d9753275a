"""Files as people save them."""

import bz2
import gzip
import json
import lzma

import pytest
import zstandard

from firstseen.errors import FirstseenError

pytestmark = pytest.mark.usefixtures("any_blocks")

HEADER, ANN, BO, ANN_AGAIN = "id,email,note\n", "1,ann@x,\n", '2,bo@x,"a\n""b"""\n', '3,"ann@x",c\n'
SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "sep line": lambda text: "sep=|\n" + text.replace(",", "|"),
    "title": lambda text: "Customers, all of them\nMarch,,\n\n" + text,
    "capitals": lambda text: text.replace("email", " EMail\u00a0"),
    "short rows": lambda text: text.replace("@x,\n", "@x\n"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "long cell": lambda text: text.replace("1,", "1" * 140_000 + ","),
    "latin-1": lambda text: text.replace("nn", "ññ").encode("latin-1"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_keeps_its_header_and_rows_as_they_came(pipe, way):
    output, summary = pipe(SAVED[way](HEADER + ANN + BO + ANN_AGAIN), suffix=".CSV", key="email")
    expected = SAVED[way](HEADER + ANN + BO)
    assert output == (expected if isinstance(expected, bytes) else expected.encode())
    assert (summary.read, summary.duplicates, summary.keyless) == (3, 1, 0)


@pytest.mark.parametrize("head", ["a,b\n", ",b\n", "Report\n\na,b\n", "Report,\na,b\n"])
def test_whole_rows(pipe, head):
    assert pipe(head + '1,2\n"1",2\n01,2\n1,2,3\n1,2,3\n', format="csv").output.decode() == head + "1,2\n01,2\n1,2,3\n"


def test_empty_rows_and_repeated_headers_are_not_rows(pipe):
    output, summary = pipe(
        HEADER + ANN + ",,\n\n" + HEADER + BO[:-1],
        HEADER.upper() + ANN_AGAIN + "4,cy@x,",
        "",
        suffix=".csv",
        key="email",
    )
    assert (output.decode(), summary.read, summary.skipped) == (HEADER + ANN + BO + "4,cy@x,", 4, 3)
    assert pipe(HEADER, suffix=".csv", key="email").output.decode() == HEADER
    assert pipe('{"id":1}\r\n\r\n \n{"id":1}\r{"id":2}', key="id").output == b'{"id":1}\r\n{"id":2}'


def test_a_row_whose_cells_have_shifted_passes(pipe, caplog):
    table = "name,email\nLee, Ann,ann@x\nRay, Ann,ray@x\nBo,bo@x\n"
    assert pipe(table, suffix=".csv", key="email").output.decode() == table
    assert "more cells than the header" in caplog.text


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (["2026-03-01 09:00", "2026/3/1 9:59", "Mar 1, 2026 10:00 AM"], None),
        (["01.03.2026 09:00:00", "01.03.2026 09:59:59", "1-Mar-2026 10:00"], None),
        (["1/3/26 09:00", "1/3/26 09:59", "1/3/26 10:00"], "%d/%m/%y %H:%M"),
        (["46082.375", "46082.4", "46082.41666667"], "days"),
        (["46082", "49681", "49682"], "epoch"),
    ],
)
def test_spellings_of_time(pipe, times, time_format):
    rows = [f"a\t{time}\n" for time in times]
    output, _ = pipe(
        "id\tat\n" + "".join(rows), suffix=".tsv", key="id", time="at", window="1h", time_format=time_format
    )
    assert output.decode() == "id\tat\n" + rows[0] + rows[2]


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress), (".zst", zstandard.compress)],
)
def test_a_compressed_table(pipe, suffix, pack):
    packed = pack((HEADER + ANN + BO).encode()) + pack(ANN_AGAIN.encode())
    output, summary = pipe(packed, suffix=".csv" + suffix, key="email")
    assert (output.decode(), summary.read) == (HEADER + ANN + BO, 3)


def test_columns_in_another_order_come_out_in_the_first_files(pipe):
    other = 'Note,ID,email\r\nc,3,"ann@x"\r\n"a,\n""b""", 4,cy@x\r\nshort,5\r\n'
    output, _ = pipe(HEADER + ANN, other, suffix=".csv", key="email")
    assert output.decode() == HEADER + ANN + ' 4,cy@x,"a,\n""b"""\r\n5,,short\r\n'


def test_stated_delimiter_and_skipped_lines(pipe):
    head = 'Account:"7\nFrom:March\nid:v\n'
    assert pipe(head + "a:1\na:1\n", delimiter=":", skip_lines=2, key="id").output.decode() == head + "a:1\n"


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_an_array_comes_out_as_an_array(pipe, tmp_path, indent, options):
    items, side = [{"id": 1, "b": [1, 1]}, {"id": 2, "b": [1, 1]}], tmp_path / "duplicates"
    output, _ = pipe(json.dumps(items * 2, indent=indent), side_files={"duplicates": side}, **options)
    assert json.loads(output) == json.loads(side.read_text()) == items


def test_arrays_that_are_lines_stay_lines(pipe):
    assert pipe('[{"id":1}]\n[{"id":1}]\n', format="json").output == b'[{"id":1}]\n'
    assert pipe("[]", key="id").output == b"[]\n"


@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_objects_with_nothing_between_them_are_records(pipe, options):
    assert pipe('{"id":1}{"id":"}{"}{"id":1}', **options).output == b'{"id":1}\n{"id":"}{"}\n'
    assert pipe('{"id":1}\n{"id":2} {"id":1}\n', key="id").output == b'{"id":1}\n{"id":2}\n'


def test_tolerance_reads_decimal_commas(pipe):
    assert (
        pipe("id;v\na;1,0\na;1,4\na;1,6\n", format="csv", key="id", mode="changes", tolerance=0.5).output
        == b"id;v\na;1,0\na;1,6\n"
    )


def test_each_item_of_a_document(pipe):
    document = '{"a": [{"items": [\n {"id": 1.10,\n  "b": "x y"},\n {"id": 1.1}, {"id": 2}]}]}'
    assert pipe(document, each="a[0].items", key="id").output == b'{"id": 1.10,"b": "x y"}\n{"id": 2}\n'


@pytest.mark.parametrize(
    ("contents", "options", "says"),
    [
        ([HEADER + ANN], {"format": "csv", "key": "e-mail"}, "no column 'e-mail'. Did you mean 'email'"),
        ([HEADER + ANN], {"format": "csv", "ignore": "zip"}, "Line 1 names 'id', 'email', 'note'"),
        (["id,id\n1,2\n"], {"format": "csv", "key": "id"}, "2 columns called 'id'"),
        ([HEADER, "email,id,town\n"], {"format": "csv", "key": "id"}, "other columns"),
        ([HEADER + ANN + '2,"bo@x\n' + ANN], {"format": "csv", "key": "id"}, "line 3: a cell opens a quote"),
        ([HEADER + '2,"bo@x\n' + ANN_AGAIN], {"format": "csv", "key": "id"}, "line 2: a cell opens a quote"),
        (["id,t\na,01/02/2026\n"], {"format": "csv", "key": "id", "time": "t"}, "line 2: '01/02/2026'.*--time-format"),
        (["id,t\na,46082.375\n"], {"format": "csv", "key": "id", "time": "t"}, "day numbers"),
        ([HEADER + '"Weird" Al,a,b\n'], {"format": "csv"}, "line 2: .*--quoting none"),
        (["a,b;c\n1,2;3\n"], {"format": "csv"}, "split at ',' or at ';'. Give its --delimiter"),
        (["a:b\n1:2\n"], {"format": "csv", "key": "a"}, "give --delimiter"),
        ([HEADER], {"delimiter": "::"}, "one character"),
        ([HEADER], {"skip_lines": 5}, "nothing after line 5"),
        ([ANN], {"format": "csv", "key": "2"}, "--no-header"),
        ([ANN], {"header": False, "key": "4"}, "are 1 to 3, not '4'"),
        (["{}"], {"format": "json", "quoting": "none"}, "--quoting is for tables"),
        (["a"], {"encoding": "hex"}, "--encoding 'hex' is unknown"),
        ([b"a\x81\n"], {"encoding": "windows-1252"}, "is not cp1252"),
        ([HEADER.encode("utf-16-le")], {}, "--encoding"),
        ([HEADER.encode("utf-32")], {}, "--encoding"),
        ([HEADER.encode("utf-16")], {"on_duplicate": "token"}, "only in UTF-8"),
        ([gzip.compress(b"a\n" * 99, mtime=0)[:-9]], {}, "cut short"),
        (['[\n{"id":1},\n{"id":1}\n'], {"key": "id"}, "not one JSON document"),
        (['{\n"id":1\n}\n{\n"id" 1\n}'], {"key": "id"}, "line 5: this is not JSON"),
        (['{\n"id":' + "[" * 5000], {"key": "id"}, "nested too deeply"),
        (["// note\n[\n 1,\n 1,\n 1\n]\n"], {}, "line 1: this is not JSON"),
        (['{"a":1,"t":9}\n{"a":1,"t":46082}'], {"key": "a", "time": "t"}, "line 2: .*--time-format days"),
        (['{"a":1}'], {"each": "a"}, "no array at a"),
        (["[" * 100_000], {"each": "."}, "not one JSON document"),
        (["a"], {"format": "msgpack"}, "raw, json, csv or tsv"),
    ],
)
def test_what_cannot_be_read_is_named(pipe, contents, options, says):
    with pytest.raises(FirstseenError, match=says):
        pipe(*contents, **options)


def test_a_row_has_a_limit(pipe, monkeypatch):
    monkeypatch.setattr("firstseen.batch.files.source.ROW_BYTES_MAX", 100)
    with pytest.raises(FirstseenError, match="a line of over"):
        pipe("a" * 200)
