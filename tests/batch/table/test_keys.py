"""Which rows are the same, and which of them stays."""

import csv
import io
import random
import sys

import pytest

from firstseen.errors import FirstseenError
from firstseen.settings.values import NIL_UUID
from testbed.command import firstseen

PEOPLE = "id int PRIMARY KEY, email text"
TEXTS = [
    *("ann", "Ann", " ANN\t", "\u00a0ann\u2003", "ann\x1f", "a nn", "Straße", "STRASSE", "İ", "i", "I", "\u0131"),
    *("ΟΔΟΣ", "οδος", "é", "É", "e\u0301", "", " ", "N/A", "n/a", " N/A ", "NULL", "\\N", "-", "Unknown", NIL_UUID),
]


def numbered(*values):
    return [(number, *(each if type(each) is tuple else [each])) for number, each in enumerate(values, 1)]


@pytest.mark.parametrize("fold_case", [False, True])
@pytest.mark.parametrize("key", [["a"], ["a", "b"]], ids=["one part", "two parts"])
def test_the_same_rows_stay_as_with_pipe(db, tmp_path, key, fold_case):
    pick = random.Random(1).choice
    rows = [(number, pick(TEXTS), pick(["x", "X", "", "-"]), pick("pPq")) for number in range(1500)]
    db.fill("id int PRIMARY KEY, a text, b text, c text", rows)
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("id", "a", "b", "c"), *rows])
    flags = [*(f"--key={name}" for name in key), "--ignore=id", *["--fold-case"] * fold_case]
    piped = firstseen("pipe", tmp_path / "rows.csv", *flags)
    assert piped.returncode == 0, piped.stderr

    db.clean(*key, ignore=["id"], fold_case=fold_case)
    assert db.column("people") == [int(row["id"]) for row in csv.DictReader(io.StringIO(piped.stdout))]
    assert sorted(db.rows("SELECT * FROM people UNION ALL SELECT * FROM people_duplicates")) == rows


def test_every_letter_folds_as_it_does_elsewhere(db):
    letters = [each for each in map(chr, range(1, sys.maxunicode)) if each.casefold() != each or each.isspace()]
    texts = sorted({f"{form}x" for each in letters for form in (each, each.casefold(), each.lower(), each.upper())})
    db.fill(PEOPLE, list(enumerate(texts)))
    db.clean("email", fold_case=True)
    firsts = {text.strip().casefold(): number for number, text in reversed(list(enumerate(texts)))}
    assert db.column("people") == sorted(firsts.values())


def test_null_keys_and_placeholders_merge_no_different_rows(db):
    rows = [(None, "Ann"), (None, "Ann"), ("", "Bo"), ("", "Bo"), ("N/A", "Cy"), ("N/A", "Di"), ("N/A", "Di")]
    db.fill("email text, name text", rows)
    report = db.clean("email")
    assert (report.no_key, report.placeholder_key) == (4, 3)
    assert db.rows("SELECT * FROM people_duplicates") == [("N/A", "Di")]
    assert db.clean("email", placeholders=[]).duplicates == 1
    assert db.column("people_duplicates", "name") == ["Di", "Di"]


def test_placeholders_can_be_numbers_or_any_text(db):
    db.fill("id int PRIMARY KEY, n int, t text", numbered((0, "NÉANT"), (0, "NÉANT"), (7, "it's \\"), (7, "it's \\")))
    assert db.clean("n", placeholders=["0"], really=False).duplicates == 1
    assert db.clean("t", placeholders=["néant"], really=False).duplicates == 1
    assert db.clean("t", placeholders=["néant", "IT'S \\"], really=False).duplicates == 0


def test_a_collation_of_sqlite_merges_nothing(sqlite):
    sqlite.fill("id INTEGER PRIMARY KEY, email COLLATE NOCASE", numbered("a", "A", 1, "1", 1.0, bytes(16), bytes(16)))
    sqlite.clean("email")
    assert sqlite.column("people_duplicates") == [5]


@pytest.mark.parametrize(
    ("declared", "values", "duplicates"),
    [
        ("citext", ["a", "A", "a"], [3]),
        ("text COLLATE blind", ["e", "É", "e"], [3]),
        ("uuid", [NIL_UUID, NIL_UUID, "1" * 32, "1" * 32], [4]),
        ("numeric", ["1.0", "1.00", "NaN", "NaN"], [2]),
        ("float8", ["0.3", "0.30000000000000004", "0.3", "NaN", "NaN"], [3]),
        ("interval", ["1 mon", "30 days", "1 mon"], [3]),
        ("json", ['{"a":1}', '{"a":1}', "null", "null", '"N/A"', '"N/A"', '""', '""'], [2]),
        ("bytea", [b"\xff", b"\xff", b"", b"", bytes(16), bytes(16), b"\\N", b"\\N"], [2]),
        ("box", ["(0,0),(1,4)", "(0,0),(2,2)", "(0,0),(2,2)"], [3]),
        ("timestamptz", ["2026-01-01 12:00Z", "2026-01-01 13:00+01"], [2]),
    ],
)
def test_no_type_of_postgres_merges_what_differs(postgres, declared, values, duplicates):
    postgres.run(
        "CREATE EXTENSION citext",
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    )
    postgres.fill(f"id int PRIMARY KEY, k {declared}", numbered(*values))
    postgres.clean("k")
    assert postgres.column("people_duplicates") == duplicates


@pytest.mark.parametrize(("encoding", "duplicates"), [("LATIN1", 2), ("SQL_ASCII", 1)])
def test_other_encodings_fold_what_they_can(server, name, encoding, duplicates):
    server.call(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    url = server.url_of(name)
    server.call("CREATE TABLE t (k text)", name)
    server.call("INSERT INTO t VALUES ('josé'), ('JOSÉ'), ('Josè'), ('JOSé ')", f"{name}?client_encoding=utf8")
    assert f"and {duplicates} duplicate" in firstseen("table", url, "t", "--key=k", "--fold-case").stdout


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({}, 1),
        ({"keep": "last"}, 5),
        ({"time": "at"}, 3),
        ({"keep": "last", "time": "at"}, 2),
        ({"keep": "max", "keep_by": "score"}, 2),
        ({"keep": "max", "keep_by": "score", "time": "at"}, 4),
        ({"keep": "min", "keep_by": "score"}, 3),
        ({"keep": "max", "keep_by": "spelled"}, 4),
    ],
)
def test_the_row_to_keep(db, rules, kept):
    rows = [
        (5, "a", "N/A", None, ""),
        (4, "a", "2026-01-01T12:00:00.061200Z", 9, "10"),
        (3, "a", "2026-01-01 13:30:00+02:00", -1, "9"),
        (1, "a", None, None, None),
        (2, "a", "2026-01-01T12:00:00.061789Z", 9, "9.5"),
    ]
    db.fill("id int PRIMARY KEY, email text, at text, score float, spelled text", rows)
    db.clean("email", **rules)
    assert db.column("people") == [kept]


def test_text_with_no_sure_order_is_refused(db):
    db.fill(f"{PEOPLE}, at text", numbered(("a", "01/02/2026"), ("a", "02/01/2026")))
    with pytest.raises(FirstseenError, match="'01/02/2026', so it has no sure order"):
        db.clean("email", time="at")


def test_without_a_key_whole_rows_are_compared(db):
    db.fill("a text, b int", [(None, None), (None, None), ("x", 1), ("x", 1), ("x", 2), ("", None)])
    assert db.clean().duplicates == 2
    db.fill(PEOPLE, numbered("a", "a"), table="keyed")
    with pytest.raises(FirstseenError, match="--ignore id"):
        db.clean(table="keyed")
    assert db.clean(table="keyed", ignore=["id"]).duplicates == 1


def test_text_in_sqlite_that_is_not_utf8_is_named_as_the_cause(sqlite):
    sqlite.run(f"CREATE TABLE people ({PEOPLE})", "INSERT INTO people VALUES (1, CAST(x'4a6f73e9' AS text))")
    with pytest.raises(FirstseenError, match="not UTF-8"):
        sqlite.clean("email")


def test_a_key_in_which_the_database_ignores_case_points_to_fold_case(db):
    is_sqlite = db.url.startswith("sqlite")
    db.run(*[] if is_sqlite else ["CREATE SCHEMA elsewhere", "CREATE EXTENSION citext SCHEMA elsewhere"])
    declared = "text COLLATE NOCASE" if is_sqlite else "elsewhere.citext"
    db.fill(f"{PEOPLE}, blind {declared}, alike {declared}", numbered(("a@x", "a@x", "b"), ("A@x", "A@x", "b")))
    assert db.clean("email", "blind", "alike", "id", really=False).case_variants == ["blind"]
    assert "Add --fold-case" in firstseen("table", db.url, "people", "--key=blind").stdout
    report = db.clean("blind", fold_case=True)
    assert (report.duplicates, report.case_variants) == (1, [])


def test_a_time_with_no_offset_is_utc_in_any_session(postgres):
    postgres.fill(f"{PEOPLE}, at text", numbered(("a", "2026-01-01 12:00:00"), ("a", "2026-01-01T13:00:00Z")))
    postgres.url += "?options=-ctimezone%3DAmerica/New_York"
    postgres.clean("email", keep="last", time="at")
    assert postgres.column("people") == [2]


@pytest.mark.parametrize("values", [("900", "1,200.00"), ("12/01/2023", "02/15/2024"), (900, b"x")])
def test_no_row_is_dropped_for_a_value_that_cannot_be_read(sqlite, values):
    sqlite.fill(f"{PEOPLE}, spend", numbered(*(("a", value) for value in values)))
    with pytest.raises(FirstseenError, match="--keep: spend"):
        sqlite.clean("email", keep="max", keep_by="spend")
    assert sqlite.column("people") == [1, 2]
