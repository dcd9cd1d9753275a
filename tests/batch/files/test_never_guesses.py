"""Files that can be read in two ways are read rightly, or stop the run with the flag that settles it."""

import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstseen.batch.files import FileReader
from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from testbed.command import firstseen


@pytest.mark.usefixtures("any_blocks")
def test_quotes_that_are_plain_text_swallow_no_rows(pipe):
    head, rest = "id\ttext\n1\tHi\n", '2\tHello\n3\t36"\n4\tBye\n'
    with pytest.raises(FirstseenError, match=r"line 3 .*--quoting none"):
        pipe(head + '1\t"Go now\n' + rest, suffix=".tsv", key="id")
    assert pipe(head + '1\t"Go now\n' + rest, suffix=".tsv", key="id", quoting="none").output.decode() == head + rest
    assert pipe(head + '1\t"Go now\n' + rest, suffix=".tsv", key="id", quoting="standard").summary.read == 3


@pytest.mark.parametrize("cell", [r'"a 5\" nail"', r'"a 5\", long"', r'"5\""'])
def test_backslash_quoting(pipe, cell):
    table = f'id,item\n1,{cell}\n2,"b"\n'
    with pytest.raises(FirstseenError, match="--quoting backslash"):
        pipe(table, suffix=".csv", key="item")
    assert pipe(f"{table}3,{cell}\n", suffix=".csv", key="item", quoting="backslash").output.decode() == table


def test_a_backslash_that_escapes_nothing_counts(pipe):
    table = "item\nN\n\\N\nC:\\dir\nC:dir\n\\\\N\n"
    assert pipe(table, key="item", quoting="backslash").summary.duplicates == 0


@pytest.mark.parametrize("table", ['id,note\n1,"a\nsame\nb"\n2,"c\nsame\nd"\n', 'note\n"a\nsame\nb"\n"c\nsame\nd"\n'])
def test_a_piped_table_has_no_cell_cut(table):
    result = firstseen("pipe", stdin=table)
    assert (result.returncode, result.stdout) == (1, "")
    assert "--format csv" in result.stderr
    assert firstseen("pipe", "--format", "csv", stdin=table).stdout == table


@pytest.mark.parametrize("lines", ['GET "/a\nGET "/b\n', '{"a":1,"b\n{"a":2}\n', "[1] a,\n[2] b\n", '"a\nb\n'])
def test_lines_with_stray_quotes_and_brackets_are_lines(pipe, lines):
    assert pipe(lines * 2 if lines[0] != '"' else lines + "b\n").output.decode() == lines


def test_a_document_or_a_database_is_not_cut_up_as_lines(pipe, tmp_path):
    items = [{"a": 1, "b": 2}, {"a": 1, "b": 3}]
    assert json.loads(pipe(json.dumps(items, indent=1)).output) == items
    result = firstseen("pipe", stdin=json.dumps(items, indent=1))
    assert (result.returncode, result.stdout, "--format json" in result.stderr) == (1, "", True)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("CREATE TABLE t (a)")
    with pytest.raises(FirstseenError, match="SQLite"):
        pipe((tmp_path / "db").read_bytes())


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_indented_objects_are_records(pipe, options):
    objects = [{"id": number, "same": ["}", {"a": 1.5}]} for number in range(3)]
    texts = [json.dumps(each, indent=2) for each in objects]
    for files in (texts, ["\n".join(texts * 2)]):
        assert list(map(json.loads, pipe(*files, **options).output.splitlines())) == objects


@pytest.mark.parametrize("options", [{}, {"key": "id"}])
def test_rows_above_a_later_header_are_not_dropped(pipe, options):
    with pytest.raises(FirstseenError, match=r"--skip-lines 2|other columns"):
        pipe("id,v\n1,a\n", "2,b\n3,c\nid,v\n4,d\n", suffix=".csv", **options)
    output, summary = pipe("id,v\n1,a\n", "March\n\nid,v\n4,d\n", suffix=".csv", **options)
    assert (output, summary.skipped) == (b"id,v\n1,a\n4,d\n", 2)


@pytest.mark.usefixtures("any_blocks")
def test_joined_exports_are_each_read_by_their_own_header(pipe):
    joined = 'id,email\n1,a@x\n\ufeff"Email","ID"\na@x,1\nb@x,2\nid,email\n3,c@x\n'
    assert pipe(joined, suffix=".csv", key="id").output == b"id,email\n1,a@x\n2,b@x\n3,c@x\n"
    with pytest.raises(FirstseenError, match="line 3 repeats the first line in another order"):
        pipe("id,email\n1,a@x\nemail,id\na@x,1\n", suffix=".csv")


def best_of(pipe, form, values, **options):
    rows = [f'a,"{value}"\n' if form == "csv" else json.dumps({"id": "a", "v": value}) + "\n" for value in values]
    output, _ = pipe("id,v\n" * (form == "csv") + "".join(rows), format=form, key="id", keep="max:v", **options)
    return rows.index(output.decode().removeprefix("id,v\n"))


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["12/01/2023", "02/15/2024"], {}),
        (["31.12.2023", "1 Jan 2024", "N/A", ""], {}),
        (["900", "1,200.00", "1,100"], {}),
        (["900,5", "1.200,00", "1 100"], {}),
        (["31122023", "01012024"], {"time_format": "%d%m%Y"}),
        (["02/01/2024", "01/02/2024"], {"time_format": "%d/%m/%Y"}),
    ],
)
def test_keep_reads_dates_and_numbers_as_their_column_spells_them(pipe, form, values, options):
    assert best_of(pipe, form, values, **options) == 1


@pytest.mark.parametrize("form", ["csv", "json"])
@pytest.mark.parametrize(
    "values",
    [
        ["01/02/2024", "02/01/2024"],
        ["900", "1,200"],
        ["1.200", "9,5"],
        ["$9", "$10"],
        ["20240301", "2024-02-01"],
    ],
)
def test_keep_drops_no_row_by_a_value_that_it_cannot_read(pipe, form, values):
    with pytest.raises(FirstseenError, match="--keep"):
        best_of(pipe, form, values)


@pytest.mark.usefixtures("any_blocks")
def test_a_late_row_shows_whether_a_mark_groups_digits(pipe):
    filler = "".join(f"{number};5\n" for number in range(200))
    for grouped, late, best in (("1.200", "3,5", "1.200"), ("1.200", "3.5", "900"), ("1,200", "3.5", "1,200")):
        output, _ = pipe(f"id;v\na;{grouped}\na;900\n{filler}b;{late}\n", format="csv", key="id", keep="max:v")
        assert output.decode() == f"id;v\na;{best}\n{filler}b;{late}\n"
    with pytest.raises(FirstseenError, match="only one way"):
        pipe("id;v\na;1.200\na;900\n", format="csv", key="id", keep="max:v")


def test_only_names_columns_as_other_flags_do(pipe):
    table = "ID,Type\n1,beat\n1,beat\n2,order\n2,order\n"
    for only in ("type != 'beat'", "!contains(['beat'], @.type)", "[type][?length(@) > `4` || absent]"):
        assert pipe(table, format="csv", key="id", only=only).output.decode() == table.removesuffix("2,order\n")
    with pytest.raises(FirstseenError, match="no column 'kind'"):
        pipe(table, format="csv", key="id", only="kind != 'beat'")


def test_rows_that_only_leaves_out_need_no_value_for_keep(pipe, caplog):
    other, orders = '{"id":1}\n', ['{"id":1,"order":true,"v":1}\n', '{"id":1,"order":true,"v":2}\n']
    assert pipe(other, key="id", only="order", keep="max:v").output.decode() == other
    assert pipe(other, *orders, key="id", only="order", keep="max:v").output.decode() == other + orders[1]
    assert not caplog.messages


def test_a_compared_column_must_exist_whatever_its_name(pipe):
    with pytest.raises(FirstseenError, match="no column 'jmespath:v'"):
        pipe("id,v\n1,a\n", format="csv", key="id", compare="jmespath:v")


def test_keep_by_a_field_that_no_record_has_is_refused(pipe):
    with pytest.raises(FirstseenError, match="No row has a value at spent"):
        pipe('{"id":1,"spend":1}\n{"id":1,"spend":2}\n', key="id", keep="max:spent")


def test_a_table_with_no_header(pipe):
    states = "d1,on\nd1,off\nd1,on\n"
    assert pipe(states + "d1,on\n", header=False, key="1", mode="changes").output.decode() == states
    with pytest.raises(FirstseenError, match=r"line 3 repeats the first line. Add --no-header"):
        pipe(states, suffix=".csv", mode="changes")
    assert pipe(states, suffix=".csv", mode="changes", header=True).summary.skipped == 1
    for options, counts in (({"header": False}, (3, 1, 0)), ({}, (1, 0, 1))):
        output, summary = pipe("a@x\nb@x\na@x\n", suffix=".csv", **options)
        assert (output, (summary.read, summary.duplicates, summary.skipped)) == (b"a@x\nb@x\n", counts)


def test_a_cell_that_spells_the_key_is_no_header(pipe):
    with pytest.raises(FirstseenError, match="no column 'email'"):
        pipe("id,channel\n1,phone\n2,email\n3,post\n4,post\n", suffix=".csv", key="email")


def test_an_empty_cell_beside_filled_ones(pipe):
    head = "first,middle,last\nAnn,,Lee\n"
    assert pipe(head + "Ann,,Lee\n", suffix=".csv", key=["first", "middle", "last"]).output.decode() == head


@pytest.mark.parametrize("options", [{"suffix": ".csv", "key": "name"}, {}])
def test_letter_case_needs_the_encoding(pipe, options):
    table = "name\nJosé\nJOSÉ\n".encode("cp1252")
    with pytest.raises(FirstseenError, match=r"line 2 .*--encoding"):
        pipe(table, fold_case=True, **options)
    assert pipe(table, fold_case=True, encoding="windows-1252", **options).output == "name\nJosé\n".encode("cp1252")


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("dates", "kept"),
    [
        (["13/01/2026", "14/01/2026", "01/02/2026"], [0, 2]),
        (["01/02/2026", "03/02/2026", "13/02/2026"], [0, 2]),
        (["01/02/2026", "03/02/2026", "03/13/2026 9:00 PM"], [0, 1, 2]),
    ],
)
def test_a_column_shows_whether_its_days_come_first(pipe, dates, kept):
    rows = [f"a,{date}\n" for date in dates]
    output, _ = pipe("id,t\n" + "".join(rows), suffix=".csv", key="id", time="t", window="5d")
    assert output.decode() == "id,t\n" + "".join(rows[at] for at in kept)


@pytest.mark.parametrize("date", ["01/14/2026", "March 2026", "13/01/26", "1 Mar 2026 9:00 EST"])
def test_a_date_that_contradicts_its_column_or_is_incomplete(pipe, date):
    with pytest.raises(FirstseenError, match=r"line 3: .*--time-format"):
        pipe(f"id,t\na,13/01/2026\na,{date}\n", suffix=".csv", key="id", time="t")


@pytest.mark.parametrize(("name", "rows"), [("t.csv", "id\n1\n1\n"), ("t.jsonl", '{"id":1}\n{"id":1}\n')])
def test_a_key_that_no_row_has_fails_and_touches_no_file(tmp_path, name, rows):
    before = {name: rows, "dropped": "earlier\n", "out": "earlier\n"}
    for file, text in before.items():
        (tmp_path / file).write_text(text)
    result = firstseen("pipe", name, "--key", "di", "--duplicates", "dropped", "-o", "out", cwd=tmp_path)
    assert (result.returncode, "di" in result.stderr) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_standard_input_is_unpacked():
    command = [sys.executable, "-m", "firstseen", "pipe", "--delimiter", "tab", "--no-header", "--key", "2"]
    assert subprocess.run(command, input=gzip.compress(b"1\ta\n2\ta\n"), capture_output=True).stdout == b"1\ta\n"


@pytest.mark.parametrize(
    ("head", "before", "after", "changed"),
    [
        ("id,v", "1,", '1,""', True),
        ("id,v", "1,a", "1, a", True),
        ("id,v", "1, a", "1,  a", True),
        ("v,id", "a,1", " a,1", True),
        ('"id","v"', '"1",', '"1",""', True),
        ("id,v", "1,a", '"1","a"', False),
        ("id,v", "1, a", '1," a"', False),
        ("id,v", "1,a", " 1,a", False),
        ("id,v", "1,", "1", False),
        ("id, v", "1, a", "1,   a", False),
    ],
)
def test_how_a_cell_is_spelled(pipe, head, before, after, changed):
    summary = pipe(f"{head}\n{before}\n{after}\n", suffix=".csv", key="id", mode="changes").summary
    assert summary.kept == 1 + changed


CELLS = st.sampled_from(["", '""', " ", "a", " a", '" a"', '"a, b"', '"a""b"', 'a""', ' ""'])


@given(
    st.sampled_from(["id,a,b", '"id","a","b"', "id, a, b"]), st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4)
)
@settings(max_examples=150)
def test_a_rows_digest_does_not_depend_on_its_neighbours(tmp_path_factory, head, rows):
    path = tmp_path_factory.getbasetemp() / "neighbours.csv"

    def readings(some):
        path.write_text(head + "".join(f"\n1,{a},{b}" for a, b in some) + "\n")
        return next(FileReader([path], Settings(key="id", mode="changes")).batches()).identities.readings

    assert readings(rows) == [readings([row])[0] for row in rows]


@pytest.mark.parametrize(
    "table",
    [
        'id,Name,Note,At\n1,"Lee, Ann",,1 Mar 2026 9:00\n',
        '"id","Name","Note","At"\r\n"1","Lee, Ann","","2026-03-01T09:00:00"\r\n',
        'id, Name, Note, At\n1, "Lee, Ann", , 01.03.2026 09:00\n',
    ],
)
def test_ordinary_rows_keep_the_digests_that_version_0_1_stored(tmp_path, table):
    (tmp_path / "t.csv").write_text(table)
    (batch,) = FileReader([tmp_path / "t.csv"], Settings(key="id", mode="changes", time="At")).batches()
    assert (batch.identities.keys, batch.identities.readings[0].hex()) == ([b"1"], "2208e3b17e6dcc97cd7c760052aa2029")


@pytest.mark.parametrize("title", ["", "Orders,,\n"])
def test_a_header_whose_last_column_has_no_name_is_no_title(pipe, title):
    output, summary = pipe(title + "id,v,\n1,a,x\n2,b,y\n1,a,x\n", suffix=".csv")
    assert output.decode() == title + "id,v,\n1,a,x\n2,b,y\n"
    assert (summary.read, summary.duplicates, summary.skipped) == (3, 1, 0)
