import json
import re
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from firstseen.errors import FirstseenError
from testbed.command import Command, firstseen
from testbed.waiting import wait_until

PEOPLE = "id int PRIMARY KEY, email text"
ROWS = [(1, "ann@example.com"), (2, " Ann@Example.com"), (3, "bo@example.com"), (4, "ann@example.com")]
ORDERS = "id int PRIMARY KEY, person int REFERENCES people ON DELETE CASCADE"


def test_a_preview_changes_nothing_and_yes_moves_the_rows(db):
    db.fill(PEOPLE, ROWS)
    argv = ("table", db.url, "people", "--key", "email", "--fold-case")
    preview = firstseen(*argv).stdout
    assert all(part in preview for part in ("2 to keep and 2 duplicates", "Ann@Example.com", "PARTITION BY", "--yes"))
    assert db.column("people") == [1, 2, 3, 4]
    with pytest.raises((sqlite3.Error, psycopg.Error)):
        db.column("people_duplicates")

    report = json.loads(firstseen(*argv, "--keep", "max:id", "--yes", "--json").stdout)
    assert (report["rows"], report["duplicates"], report["moved"]) == (4, 2, True)
    assert (db.column("people"), db.column("people_duplicates")) == ([3, 4], [1, 2])


def test_the_sql_that_is_shown_does_the_job(postgres):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 2)], table="orders")
    postgres.run(*postgres.clean("email", fold_case=True, repoint=True, really=False).sql)
    assert (postgres.column("people_duplicates"), postgres.column("orders", "person")) == ([2, 4], [1])


def test_odd_names_stay_names(db):
    table, column = 'a "b".c; DROP %s :x\n\'', 'e"mail\n %(x)s ?'
    quoted_table, quoted_column = ('"' + name.replace('"', '""') + '"' for name in (table, column))
    db.run(
        f'CREATE TABLE {quoted_table} (rowid int, {quoted_column} text, duplicate int UNIQUE, row1 int, "select" int)',
        f"INSERT INTO {quoted_table} VALUES (7, 'a', 1, 1, 1), (7, 'a', 2, 1, 1), (7, 'b', 3, 1, 1)",
        f'CREATE TABLE "c ?" ("%" int REFERENCES {quoted_table} (duplicate))',
        'INSERT INTO "c ?" VALUES (2)',
    )
    db.clean(column, table=table, repoint=True)
    assert (db.column(quoted_table, "duplicate"), db.column('"c ?"', '"%"')) == ([1, 3], [1])


def test_mistakes_are_named(db):
    db.fill(PEOPLE, ROWS)
    db.run("CREATE VIEW seen AS SELECT * FROM people", "CREATE TABLE people_duplicates (id int, email int)")
    for arguments, message in [
        ({"table": "People"}, "Did you mean 'people'"),
        ({"table": "seen"}, "view"),
        ({"time": "emial", "into": "new"}, "--time: people has no column 'emial'. Did you mean 'email'"),
        ({"into": "people"}, "the table itself"),
        ({}, "other columns"),
    ]:
        with pytest.raises(FirstseenError, match=message):
            db.clean("email", **arguments)
    assert db.column("people") == [1, 2, 3, 4]


def test_a_bad_url_shows_no_password_and_makes_no_file(server, tmp_path):
    address = f"{server.host}:{server.port}"
    for url in (
        f"postgresql://postgres:hunter2@{address}/postgres",
        f"postgresql://postgres:a@hunter2@{address}/postgres",
        f"mysql://root:hunter2@{address}/shop",
        "hunter2",
        "sqlite:///typo.db",
    ):
        ran = firstseen("table", url, "people", cwd=tmp_path)
        assert ran.stderr.startswith("Error: ")
        assert "hunter2" not in ran.output
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['sqlalchemy'] = None; from firstseen.cli.main import main; main()"
    ran = subprocess.run([sys.executable, "-c", program, "table", "sqlite:///a", "b"], capture_output=True, text=True)
    assert "pip install 'firstseen[table]'" in ran.stderr


def test_references_stop_the_move_until_they_are_repointed(db):
    db.fill(PEOPLE, ROWS)
    db.fill(ORDERS, [(1, 1), (2, 4), (3, 4), (4, 3), (5, None)], table="orders")
    ran = firstseen("table", db.url, "people", "--key", "email", "--yes")
    assert (ran.returncode, "--repoint" in ran.stderr, "by person: 2" in ran.stdout) == (1, True, True)
    assert db.column("people") == [1, 2, 3, 4]
    db.clean("email", repoint=True)
    assert db.rows("SELECT * FROM orders ORDER BY id") == [(1, 1), (2, 1), (3, 1), (4, 3), (5, None)]
    assert db.column("people") == [1, 2, 3]


def test_a_table_that_refers_to_itself_by_two_columns(db):
    columns = "shop int, id int, email text, boss int, PRIMARY KEY (shop, id), "
    columns += "FOREIGN KEY (shop, boss) REFERENCES people ON DELETE CASCADE"
    db.fill(columns, [(1, 1, "a", None), (1, 2, "a", None), (1, 3, "b", 2), (1, 4, "b", 2), (2, 2, "c", 2)])
    assert db.clean("email").references[0].rows == 1
    db.clean("email", repoint=True)
    assert db.rows("SELECT id, boss FROM people ORDER BY shop, id") == [(1, None), (3, 1), (2, 2)]
    assert db.rows("SELECT id, boss FROM people_duplicates ORDER BY id") == [(2, None), (4, 2)]


def test_repointing_that_would_lose_something_changes_nothing(db):
    replacing = " ON CONFLICT REPLACE" * db.url.startswith("sqlite")
    db.fill(f"{PEOPLE}, code int UNIQUE", [(1, "a", None), (2, "a", 7)])
    db.fill(f"person int UNIQUE{replacing} REFERENCES people", [(1,), (2,)], table="cards")
    with pytest.raises(FirstseenError, match=r"Nothing was changed\. If --repoint"):
        db.clean("email", repoint=True)
    db.fill("code int REFERENCES people (code)", [(7,)], table="badges")
    assert "null in a kept row" in db.clean("email", repoint=True).refused
    assert db.column("people") == db.column("cards", "person") == [1, 2]


def test_a_trigger_that_deletes_more_undoes_it_all(sqlite):
    sqlite.fill(PEOPLE, ROWS)
    sqlite.run("CREATE TRIGGER tidy AFTER DELETE ON people BEGIN DELETE FROM people WHERE email = old.email; END")
    assert sqlite.clean("email", really=False).triggers == ["tidy"]
    with pytest.raises(FirstseenError, match="1 were copied and 2 rows were deleted"):
        sqlite.clean("email")
    assert sqlite.column("people") == [1, 2, 3, 4]
    assert sqlite.rows("SELECT * FROM sqlite_master WHERE name = 'people_duplicates'") == []


def test_sqlite_without_row_ids_moves_values_unchanged(sqlite):
    sqlite.run(
        "CREATE TABLE people (id TEXT PRIMARY KEY, email TEXT, note ANY, twice TEXT AS (id || id)) "
        "STRICT, WITHOUT ROWID",
        "INSERT INTO people VALUES ('1', 'a', 1), ('2', 'a', '007')",
        "CREATE TABLE orders (person REFERENCES PEOPLE ON DELETE CASCADE)",
        "INSERT INTO orders VALUES (2)",
    )
    sqlite.clean("email", repoint=True)
    assert sqlite.rows("SELECT * FROM people_duplicates") == [("2", "a", "007", "22")]
    assert sqlite.column("orders", "person") == ["1"]


def test_partitions_and_schemas(postgres):
    postgres.run(
        "CREATE SCHEMA crm",
        "CREATE TABLE crm.people (id int UNIQUE, email text) PARTITION BY RANGE (id)",
        "CREATE TABLE crm.low PARTITION OF crm.people FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE crm.high PARTITION OF crm.people DEFAULT",
        "INSERT INTO crm.people VALUES (1, 'a'), (2, 'b'), (11, 'c'), (12, 'a'), (13, 'c')",
        "CREATE TABLE orders (person int REFERENCES crm.people (id) ON DELETE CASCADE) PARTITION BY LIST (person)",
        "CREATE TABLE all_orders PARTITION OF orders DEFAULT",
        "INSERT INTO orders VALUES (12), (13)",
    )
    assert [each.rows for each in postgres.clean("email", table="crm.high").references] == [1]
    assert [each.rows for each in postgres.clean("email", table="crm.people", repoint=True).references] == [2]
    assert (postgres.column("crm.people"), postgres.column("orders", "person")) == ([1, 2, 11], [1, 11])


def test_a_name_that_postgres_would_cut_short_is_refused(postgres):
    postgres.fill(PEOPLE, ROWS, table="p" * 63)
    with pytest.raises(FirstseenError, match="--into"):
        postgres.clean("email", table="p" * 63)


def test_references_that_a_policy_hides_are_not_cascaded_away(postgres, name):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 4)], table="orders")
    postgres.run(
        f"CREATE ROLE {name}",
        f"GRANT ALL ON SCHEMA public TO {name}",
        f"GRANT ALL ON people, orders TO {name}",
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY",
    )
    postgres.url += f"?options=-crole%3D{name}"
    with pytest.raises(FirstseenError, match="row-level security"):
        postgres.clean("email")
    assert postgres.column("orders") == [1]


def waiting(postgres):
    return postgres.rows(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE people SET email = 'cy@example.com' WHERE id = 4",
        "INSERT INTO orders VALUES (9, 4)",
        "DELETE FROM people WHERE id = 1",
    ],
    ids=["a duplicate becomes unique", "a new reference", "the kept row goes"],
)
def test_a_writer_that_commits_meanwhile_loses_nothing(postgres, statement):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 1)], table="orders")
    with ThreadPoolExecutor() as threads, psycopg.connect(postgres.url) as writer:
        writer.execute(statement)
        cleaning = threads.submit(postgres.clean, "email")
        wait_until(lambda: waiting(postgres))
        writer.commit()
        assert not cleaning.result().moved
    assert 4 in postgres.column("people")


def test_no_row_of_a_busy_writer_is_lost(postgres):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 1)], table="orders")
    stop, written = threading.Event(), []

    def write():
        with psycopg.connect(postgres.url) as writer:
            while not stop.is_set():
                number = 10 + len(written)
                writer.execute("INSERT INTO people VALUES (%s, %s)", (number, f"{number % 7}@example.com"))
                writer.execute("INSERT INTO orders VALUES (%s, %s)", (number, number))
                writer.commit()
                written.append(number)

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        try:
            for _ in range(5):
                wanted = len(written) + 20
                wait_until(lambda: len(written) >= wanted or writing.done())  # noqa: B023
                assert postgres.clean("email", repoint=True).moved
        finally:
            stop.set()
            writing.result()
    assert sorted(postgres.column("people") + postgres.column("people_duplicates")) == [1, 2, 3, 4, *written]
    owners = postgres.rows("SELECT o.id, email FROM orders o JOIN people p ON p.id = person WHERE o.id > 1 ORDER BY 1")
    assert owners == [(number, f"{number % 7}@example.com") for number in written]


def test_kill_9_half_way_changes_nothing(postgres):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 4)], table="orders")
    with psycopg.connect(postgres.url) as other:
        other.execute("SELECT * FROM orders FOR UPDATE")  # holds the command up once it has copied the duplicates
        with Command("table", postgres.url, "people", "--key=email", "--repoint", "--yes") as command:
            command.wait_until(lambda: waiting(postgres))
            command.kill()
    postgres.run("BEGIN", "LOCK TABLE people", "COMMIT")
    assert (postgres.column("people"), postgres.column("orders", "person")) == ([1, 2, 3, 4], [4])
    assert postgres.rows("SELECT to_regclass('people_duplicates')") == [(None,)]


def test_run_and_pipe_import_no_library_of_the_extras():
    program = "import sys, firstseen.cli.run, firstseen.cli.pipe, firstseen.stream.running.child; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "confluent_kafka" in imported
    assert not {"sqlalchemy", "psycopg", "fastcdc"} & set(imported)


@pytest.mark.parametrize(
    ("key", "reference", "value"),
    [
        ("elsewhere.citext", "elsewhere.citext", "Bob"),
        ("char(6)", "text", "bob  "),
        ("text COLLATE blind", "text", "BOB"),
    ],
)
def test_a_reference_is_matched_as_the_foreign_key_matches_it(postgres, key, reference, value):
    postgres.run(
        "CREATE SCHEMA elsewhere",
        "CREATE EXTENSION citext SCHEMA elsewhere",
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
    )
    postgres.fill(f"name {key} PRIMARY KEY, email text", [("ann", "a"), ("bob", "a")])
    postgres.fill(f"person {reference} REFERENCES people ON DELETE CASCADE", [(value,)], table="orders")
    assert "--repoint" in postgres.clean("email").refused
    postgres.clean("email", repoint=True)
    assert postgres.column("orders", "person::text") == ["ann"]


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_reference_that_was_overlooked_undoes_it_all(db, monkeypatch, action):
    db.fill(PEOPLE, ROWS)
    db.fill(f"person int REFERENCES people ON DELETE {action}", [(1,), (4,)], table="orders")
    monkeypatch.setattr("firstseen.batch.table.moving._Job.referring", lambda *_: 0)
    with pytest.raises(FirstseenError, match="would delete 1 of the rows of orders"):
        db.clean("email")
    assert (db.column("people"), db.column("orders", "person")) == ([1, 2, 3, 4], [1, 4])


def test_no_role_reads_the_duplicates_that_cannot_read_the_table(postgres, name):
    postgres.fill(PEOPLE, ROWS)
    postgres.fill(ORDERS, [(1, 4)], table="orders")
    postgres.run(
        f"CREATE ROLE {name}",
        f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name}",
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC",
    )
    postgres.clean("email", repoint=True)
    for table in ("people_duplicates", "people_duplicates_repointed"):
        assert postgres.rows(f"SELECT has_table_privilege('{name}', '{table}', 'SELECT')") == [(False,)]
    postgres.run(f"GRANT SELECT ON people_duplicates TO {name}")
    with pytest.raises(FirstseenError, match=f"{name}' may read people_duplicates but not people"):
        postgres.clean("email", fold_case=True)
    postgres.run(f"GRANT SELECT ON people TO {name}")
    assert postgres.clean("email", fold_case=True).moved


def test_the_preview_shows_how_rows_with_one_key_differ(db):
    rows = [(1, "a", None, "yes"), (2, "a", None, "yes"), (3, "a", "777", "no"), (4, "a", None, "no")]
    db.fill(f"{PEOPLE}, phone text, consent text", rows)
    preview = firstseen("table", db.url, "people", "--key=email").stdout
    assert "2 duplicates with other content than the kept row, in consent (2), phone (1)." in preview
    assert "777" in preview
    assert db.clean("email", ignore=["consent", "phone"], really=False).conflicts == 0


def test_the_manual_says_how_to_undo_repointing(db):
    db.fill(PEOPLE, ROWS, table="customers")
    db.fill("id int PRIMARY KEY, customer int REFERENCES customers", orders := [(1, 1), (2, 4), (3, 2)], table="orders")
    db.clean("email", table="customers", repoint=True)
    db.clean("email", table="customers", repoint=True, fold_case=True)
    assert db.column("orders", "customer") == [1, 1, 1]
    recorded = "SELECT step, row_key, old_value, new_value FROM customers_duplicates_repointed ORDER BY 1"
    assert db.rows(recorded) == [(1, "2", "4", "1"), (2, "3", "2", "1")]
    manual = (Path(__file__).parents[3] / "docs/files.md").read_text()
    restore, undo = re.search(r"```sql\n(INSERT INTO customers .*?);\n(.*?);\n```", manual, re.DOTALL).groups()
    db.run(restore, undo.replace("step = 1", "step = 2"), undo)
    assert (db.column("customers"), db.rows("SELECT * FROM orders ORDER BY id")) == ([1, 2, 3, 4], orders)


def test_repointing_leaves_a_trigger_its_own_way_with_conflicts(sqlite):
    sqlite.fill(PEOPLE, ROWS)
    sqlite.fill(ORDERS, [(1, 4), (2, 4)], table="orders")
    sqlite.run(
        "CREATE TABLE touched (person int PRIMARY KEY)",
        "CREATE TRIGGER note AFTER UPDATE ON orders BEGIN INSERT OR IGNORE INTO touched VALUES (new.person); END",
    )
    sqlite.clean("email", repoint=True)
    assert (sqlite.column("orders", "person"), sqlite.column("touched", "person")) == ([1, 1], [1])
