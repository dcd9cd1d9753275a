"""`-o FILE`, side files and Parquet."""

import csv
import gzip
import io
import json
import os
import stat
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from firstseen.errors import FirstseenError
from testbed.command import firstseen

TABLE, KEPT = "id,v\na,1\na,1\na,2\n", "id,v\na,1\n"


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ([], {"t.csv": KEPT, "t.conflicts.csv": "id,v\na,2\n"}),
        (["--keep", "last"], {"t.csv": "id,v\na,2\n", "t.conflicts.csv": "id,v\na,1\na,1\n"}),
        (["--on-conflict", "drop"], {"t.csv": KEPT}),
        (["--conflicts", "c"], {"t.csv": KEPT, "c": "id,v\na,2\n"}),
        (["--ignore", "v"], {"t.csv": KEPT}),
    ],
)
def test_replacing_the_input_discards_no_conflict_unasked(tmp_path, flags, files):
    (tmp_path / "t.csv").write_text(TABLE)
    result = firstseen("pipe", "t.csv", "--key", "id", "-o", "./t.csv", *flags, cwd=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
    said = "set aside in ./t.conflicts.csv" in result.stderr
    assert (result.returncode, said, result.stdout) == (0, "t.conflicts.csv" in files, "")


def test_conflicts_beside_the_output_replace_no_earlier_ones_and_are_as_private_as_it_is(pipe, tmp_path):
    (output := tmp_path / "clean.csv").touch(0o600)
    for phone in (777, 777, 888):
        pipe(f"email,phone\nann@x,\nann@x,{phone}\n", suffix=".csv", key="email", output=output)
    assert {path.name: path.read_text().removeprefix("email,phone\n") for path in tmp_path.iterdir()} == {
        "clean.csv": "ann@x,\n",
        "clean.conflicts.csv": "ann@x,777\n",
        "clean.conflicts-2.csv": "ann@x,888\n",
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_a_replaced_file_keeps_its_mode_its_link_and_its_compression(tmp_path):
    real, link = tmp_path / "real", tmp_path / "t.csv.gz"
    real.write_bytes(gzip.compress(TABLE.encode()))
    real.chmod(0o640)
    link.symlink_to(real)
    assert firstseen("pipe", link, "-o", link).returncode == 0
    assert gzip.decompress(real.read_bytes()) == b"id,v\na,1\na,2\n"
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)


@pytest.mark.usefixtures("any_blocks")
def test_a_run_that_fails_late_leaves_every_file_as_it_was(pipe, tmp_path):
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(FirstseenError, match="quote"):
        pipe(TABLE * 50 + '"', suffix=".csv", output=tmp_path / "out", side_files={"duplicates": tmp_path / "d"})
    assert (os.listdir(tmp_path), (tmp_path / "out").read_text()) == (["out"], "earlier")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--each", "a", "-o", "f"], "cannot replace f"),
        (["-o", "g", "--duplicates", "g"], "a file of their own"),
        (["-o", "g.parquet"], "would not be Parquet"),
        (["-o", "absent/g"], "Cannot write to absent/g: No such file"),
    ],
)
def test_outputs_that_are_refused(tmp_path, flags, says):
    (tmp_path / "f").write_text('{"a": [1], "b": 2}')
    assert says in firstseen("pipe", "f", *flags, cwd=tmp_path).stderr
    assert (os.listdir(tmp_path), (tmp_path / "f").read_text()) == (["f"], '{"a": [1], "b": 2}')


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def read(data):
    return pq.read_table(io.BytesIO(data))


TYPED = pq.read_table(
    io.BytesIO(
        parquet(
            pa.table(
                {
                    "Order ID": [1, 1, 1, 1, 1, 2],
                    "at": pa.array([10**18, 10**18, 10**18 + 1, 10**18, 10**18, None], pa.timestamp("ns", "UTC")),
                    "ratio": [float("inf"), float("inf"), float("inf"), float("-inf"), None, 0.5],
                    "price": [Decimal("1.10")] * 6,
                    "town": pa.array(["Oslo"] * 6).dictionary_encode(),
                    "more": [{"days": [date(2026, 1, 1)], "blob": b"\xff"}] * 6,
                }
            )
        )
    )
)


def test_parquet_comes_out_as_parquet_with_its_types(pipe, tmp_path):
    output, _ = pipe(parquet(TYPED), side_files={"duplicates": tmp_path / "d"})
    assert read(output) == TYPED.take([0, 2, 3, 4, 5])
    assert pq.read_table(tmp_path / "d") == TYPED.take([1])


def test_parquet_files_by_a_key_in_any_order_of_columns(pipe):
    files = parquet(TYPED.slice(0, 2)), parquet(TYPED.slice(2).select(TYPED.column_names[::-1]))
    assert read(pipe(*files, key="order_id", keep="last").output) == TYPED.take([4, 5])
    tags = read(pipe(*files, key="order_id", on_duplicate="tag").output)["firstseen_duplicate_of"].to_pylist()
    assert [tag and tag[-2:] for tag in tags] == [None, ":1", ":1", ":1", ":1", None]
    assert read(pipe(parquet(TYPED.slice(0, 0))).output).schema == TYPED.schema


@pytest.mark.parametrize(
    ("contents", "options", "says"),
    [
        ([parquet(TYPED)], {"key": "order"}, "no column 'order'"),
        ([parquet(TYPED)], {"delimiter": ";"}, "Leave out --delimiter"),
        ([parquet(TYPED)[:-9]], {}, "as Parquet"),
        ([parquet(TYPED), parquet(TYPED.drop(["at"]))], {}, "other columns"),
        ([parquet(TYPED)], {"side_files": {"duplicates": "absent/d.csv"}}, "comes out as Parquet"),
        (["a\n", parquet(TYPED)], {}, "is Parquet"),
    ],
    ids=range(6),
)
def test_parquet_that_cannot_be_read(pipe, contents, options, says):
    with pytest.raises(FirstseenError, match=says):
        pipe(*contents, **options)


def test_json_lines_with_any_ending_join_an_array_whole(pipe):
    output, _ = pipe('[{"id":1}]', '{"id":2}\r{"id":3}\r\n{"id":4}', key="id")
    assert json.loads(output) == [{"id": number} for number in (1, 2, 3, 4)]


@pytest.mark.parametrize("copies", [2, 20_000])
def test_a_side_file_whose_reader_has_left_fails_the_run(pipe, tmp_path, monkeypatch, copies):
    reading, writing = os.pipe()
    os.close(reading)
    monkeypatch.setattr("firstseen.batch.files.atomic._INHERITED", {"/dev/fd/3": writing})
    with pytest.raises(FirstseenError, match="reader of /dev/fd/3 left early"):
        pipe("a\n" * copies, output=tmp_path / "out", side_files={"duplicates": "/dev/fd/3"})
    os.close(writing)
    assert os.listdir(tmp_path) == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_output_leaves_no_deleted_keys_and_no_state(pipe, tmp_path):
    saving = {"state": tmp_path / "state", "deleted": str(tmp_path / "gone")}
    with pytest.raises(FirstseenError, match="No space left"):
        pipe(KEPT, suffix=".csv", key="id", output="/dev/full", **saving)
    assert os.listdir(tmp_path) == []


def test_a_tag_stands_in_its_column_where_a_row_has_more_cells(pipe):
    output, _ = pipe("id,v\n1,a,\n1,a,\n2,b,extra\n", suffix=".csv", key="id", on_duplicate="tag")
    rows = list(csv.DictReader(output.decode().splitlines()))
    assert [(row["firstseen_duplicate_of"][-2:], row[None]) for row in rows] == [
        ("", [""]),
        (":2", [""]),
        ("", ["extra"]),
    ]


def test_parquet_with_string_views(pipe):
    table = pa.table({"id": pa.array(["a", "a", "b"], pa.string_view())})
    assert read(pipe(parquet(table), parquet(table)).output).to_pydict() == {"id": ["a", "b"]}


def by_duckdb(path, columns):
    duckdb.sql(f"COPY (SELECT {columns} FROM range(2)) TO '{path}' (COMPRESSION zstd)")
    return path.read_bytes()


def test_parquet_keeps_its_types_and_its_codec(pipe, tmp_path):
    given, written = tmp_path / "a.parquet", tmp_path / "b.parquet"
    columns = "TIMETZ '10:00:00+00', '{}'::JSON, 1.5::DECIMAL(4, 1), [1], MAP {1: 2}, DATE '2026-01-01', uuid()"
    pipe(by_duckdb(given, columns), output=written)
    tables = [duckdb.sql(f"FROM '{path}'") for path in (given, written)]
    assert (tables[0].types, tables[0].fetchall()) == (tables[1].types, tables[1].fetchall())
    assert pq.read_metadata(written).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(
    ("columns", "kind"),
    [("INTERVAL 1 DAY", "Interval"), ("1::VARIANT", "Variant"), ("TIME '10:00:00', TIMETZ '10:00:00+00'", "Time")],
)
def test_parquet_whose_types_would_change_is_refused(pipe, tmp_path, columns, kind):
    with pytest.raises(FirstseenError, match=f"of type {kind}"):
        pipe(by_duckdb(tmp_path / "a.parquet", columns), output=tmp_path / "b.parquet")
    assert os.listdir(tmp_path) == ["a.parquet"]


def test_the_schemas_that_pandas_and_spark_keep_in_the_footer_stay_true(pipe):
    spark = "org.apache.spark.sql.parquet.row.metadata"
    pandas = {"index_columns": [{"kind": "range", "name": "n", "start": 7, "stop": 10, "step": 1}], "columns": []}
    footer = {"pandas": json.dumps(pandas), spark: json.dumps({"fields": [{"name": "id"}]})}
    data = parquet(pa.table({"id": [1, 1, 2]}, metadata=footer))
    assert pipe(data).summary.duplicates == 0
    kept = read(pipe(data, key="id").output)
    assert (kept.to_pydict(), kept.schema.pandas_metadata["index_columns"]) == ({"id": [1, 2], "n": [7, 9]}, ["n"])
    tagged = json.loads(read(pipe(data, on_duplicate="tag").output).schema.metadata[spark.encode()])
    assert [field["name"] for field in tagged["fields"]] == ["id", "firstseen_duplicate_of"]


@pytest.mark.parametrize(("ignore", "conflicts"), [((), 1), ("s.b", 0)])
def test_a_key_inside_a_parquet_struct(pipe, ignore, conflicts):
    table = pa.table({"s": [{"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 2}, None]})
    output, summary = pipe(parquet(table), key="s.a", ignore=ignore)
    assert (read(output), summary.conflicts, summary.keyless) == (table.take([0, 1, 4]), conflicts, 1)


def test_only_reads_a_parquet_struct_that_holds_the_key(pipe):
    table = pa.table({"s": [{"a": a, "b": 1} for a in (1, 1, 2, 2)]})
    assert read(pipe(parquet(table), key="s.a", only="s.a != `1`").output) == table.take([0, 1, 2])
    with pytest.raises(FirstseenError, match="since it is ignored"):
        pipe(parquet(table), key="s.a", ignore="s.b", only="s.b != `1`")


def test_parquet_is_not_tagged_twice(pipe):
    tagged = pipe(parquet(pa.table({"id": [1, 1]})), on_duplicate="tag").output
    with pytest.raises(FirstseenError, match="tagged already"):
        pipe(tagged, on_duplicate="tag")


def test_the_sign_of_a_parquet_zero_or_nan_makes_no_conflict(pipe):
    table = pa.table({"id": [1, 1, 2, 2], "v": [0.0, -0.0, float("nan"), -float("nan")]})
    assert pipe(parquet(table), key="id").summary.conflicts == 0


def test_conflicts_do_not_take_the_name_of_another_output(pipe, tmp_path):
    deleted = str(tmp_path / "a.conflicts.csv")
    pipe(TABLE, suffix=".csv", key="id", output=tmp_path / "a.csv", state=str(tmp_path / "state"), deleted=deleted)
    assert (tmp_path / "a.conflicts-2.csv").read_text() == "id,v\na,2\n"


@pytest.mark.parametrize(
    "values",
    [[0, None], [1.0, 2.0], ["", None], [True, False], [Decimal(1), Decimal(2)], [[1], [2]], [date.min, date.max]],
)
def test_a_parquet_column_of_any_type_shows_a_conflict(pipe, values):
    summary = pipe(parquet(pa.table({"id": [1] * 3, "v": [*values, values[0]]})), key="id").summary
    assert (summary.duplicates, summary.conflicts) == (2, 1)


def int96(*times):
    table = pa.table({"at": pa.array(*times), "all": pa.ListArray.from_arrays([0, 1, 2], pa.array(*times))})
    pq.write_table(table, file := io.BytesIO(), use_deprecated_int96_timestamps=True, store_schema=False)
    return file.getvalue()


@pytest.mark.parametrize(
    ("unit", "times"), [("us", [datetime(9999, 12, 31), datetime(1, 1, 1)]), ("ns", [10**18 + 1, 10**18 + 2])]
)
def test_the_int96_times_of_spark_and_hive_stay_as_they_were(pipe, unit, times):
    data = int96(times, pa.timestamp(unit))
    given, written = (
        pq.ParquetFile(io.BytesIO(each), coerce_int96_timestamp_unit=unit) for each in (data, pipe(data, data).output)
    )
    assert written.read().to_string(preview_cols=2) == given.read().to_string(preview_cols=2)
    assert {column.physical_type for column in written.schema} == {"INT96"}


def test_deleted_keys_keep_every_digit_and_spell_bytes_in_hex(pipe, tmp_path):
    number = "12345678901234567890.125"
    table = pa.table({"n": [Decimal(number)], "b": [b"\xff\x01"]})
    exports = [
        ("n", f'{{"n":{number}}}', "", f'{{"n":{number}}}\n'),
        ("n", parquet(table), parquet(table.slice(0, 0)), f"n\n{number}\n"),
        ("b", parquet(table), parquet(table.slice(0, 0)), "b\nff01\n"),
    ]
    for at, (key, before, after, gone) in enumerate(exports):
        for export in (before, after):
            pipe(export, key=key, state=tmp_path / str(at), deleted=str(tmp_path / "gone"), confirmed=True)
        assert (tmp_path / "gone").read_text() == gone
