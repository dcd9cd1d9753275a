"""`firstseen normalize`, and `expand` for its folder."""

import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstseen.batch.files.source import Source, no_advance
from firstseen.batch.normalize.manifest import load
from firstseen.batch.normalize.repeats import find_repeats
from firstseen.batch.normalize.tables import expand, normalize, open_table
from firstseen.errors import FirstseenError
from testbed.command import firstseen

TABLE = 'n,town,note,country\n1,Oslo,"a\nb",Norway\n2,"Bath, Spa",,UK\n3,Oslo,"",Norway\n'


def split(tmp_path, data, columns=("country", "town"), **options):
    (tmp_path / "t.csv").write_bytes(data)
    normalize(Source(tmp_path / "t.csv", options.get("encoding")), columns, tmp_path / "out", options, no_advance)
    return tmp_path / "out"


def joined(folder):
    expand(folder, load(folder), output := io.BytesIO())
    return output.getvalue()


def test_the_commands(tmp_path):
    args = ["normalize", "-", "--column", "Town", "--column", "country", "--into", "out", "--json"]
    result = json.loads(firstseen(*args, stdin=TABLE, cwd=tmp_path).stdout)
    assert (result["rows"], result["distinct"]) == (3, 2)
    assert (tmp_path / "out/rows.csv").read_text() == 'n,town_country_id,note\n1,1,"a\nb"\n2,2,\n3,1,""\n'
    lookup = 'town_country_id,town,country\n1,Oslo,Norway\n2,"Bath, Spa",UK\n'
    assert (tmp_path / "out/lookup.csv").read_text() == lookup
    back = firstseen("expand", "out", "--json", cwd=tmp_path)
    assert (back.stdout, json.loads(back.stderr)["expanded"]) == (TABLE, 3)
    assert "not empty" in firstseen(*args, stdin=TABLE, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (("\ufeffTowns\n\n" + TABLE.replace(",", ";")).replace("\n", "\r\n").encode(), {}),
        (TABLE.replace(",", "\t").encode("utf-16"), {}),
        (TABLE.replace("Oslo", "Tromsø").encode("cp1252"), {"encoding": "cp1252"}),
        (TABLE.replace("Oslo", "Tromsø").encode("cp1252"), {}),
        (TABLE.replace("Oslo", '"5\\""').encode(), {"quoting": "backslash"}),
        (TABLE.encode(), {"header": False, "columns": ["1", "4"]}),
        (b"town,country", {}),
    ],
)
def test_a_table_returns_byte_for_byte(tmp_path, data, options):
    assert joined(split(tmp_path, data, **options)) == data


CELLS = st.sampled_from(["", '""', "a", " a", '"a"', '"a,\n""b"', "1", 'x"y', "\\"])


@settings(max_examples=60)
@given(st.lists(st.lists(CELLS, max_size=3), max_size=6), st.sets(st.sampled_from("abc"), min_size=1))
def test_any_rows_return(rows, columns):
    data = "\n".join(map(",".join, [list("abc"), *rows])).encode()
    with tempfile.TemporaryDirectory() as folder:
        assert joined(split(Path(folder), data, sorted(columns), quoting="standard")) == data


@pytest.mark.parametrize(
    ("name", "old", "new", "says"),
    [
        ("lookup.csv", "2,", "3,", "lacks the id 2, which row 2 has"),
        ("lookup.csv", "2,", "1,", "the id 1 twice"),
        ("rows.csv", "2,2,\n", "", "has 2 rows, and had 3"),
        ("manifest.json", '"version": 1', '"version": 2', "has version 2"),
        ("manifest.json", "places", "spaces", "is damaged"),
    ],
)
def test_a_damaged_folder(tmp_path, name, old, new, says):
    path = split(tmp_path, TABLE.encode()) / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FirstseenError, match=says):
        joined(path.parent)


def test_a_row_whose_cells_have_shifted_leaves_nothing_behind(tmp_path):
    with pytest.raises(FirstseenError, match="line 6 has more cells"):
        split(tmp_path, (TABLE + "4,Bath, Spa,,UK\n").encode())
    assert not (tmp_path / "out").exists()


def test_the_report_finds_columns_that_go_together_and_what_they_save(tmp_path):
    rows = "".join(f"{n},Town {n % 20},Country {n % 20 // 5},{'delivered' if n % 3 else 'sent'}\n" for n in range(300))
    (tmp_path / "t.csv").write_text("n,town,country,status\n" + rows)
    first, second = json.loads(firstseen("normalize", tmp_path / "t.csv", "--json").stdout)["groups"]
    assert (first["columns"], first["distinct"], second["columns"]) == (["town", "country"], 20, ["status"])
    done = normalize(Source(tmp_path / "t.csv"), first["columns"], tmp_path / "out", {}, no_advance)
    headers = len("n,town_country_id,status\ntown_country_id,town,country\n") - len("n,town,country,status\n")
    assert done.bytes_before - done.bytes_after + headers == first["bytes_saved"]
    report = find_repeats(*open_table(Source(tmp_path / "t.csv"), (), {}, no_advance))
    for title in ("# Exported: 2026-03-01, 09:00\n", "Deliveries\n", "Order,,,Progress\n"):
        (tmp_path / "titled.csv").write_text(title + (tmp_path / "t.csv").read_text())
        assert find_repeats(*open_table(Source(tmp_path / "titled.csv"), (), {}, no_advance)) == report
    assert "town, country" in firstseen("normalize", tmp_path / "t.csv").stdout
