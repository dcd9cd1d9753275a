"""`firstseen table` beside the statements that one would write by hand. Both start a program and move the same rows."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from statistics import median

from benchmarks import report
from testbed.install import install
from testbed.postgres import Postgres
from testbed.process import scratch_directory

# One row in ten repeats an earlier address, in capitals.
_FILL = """
DROP TABLE IF EXISTS people; DROP TABLE IF EXISTS people_duplicates;
CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, name TEXT, score INTEGER);
INSERT INTO people
WITH RECURSIVE numbers (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
SELECT n, CASE WHEN n % 10 = 0 THEN 'USER' || ((n / 2 + 1) * 48271 % 2147483647) || '@EXAMPLE.COM'
    ELSE 'user' || (n * 48271 % 2147483647) || '@example.com' END, 'Name ' || n, n % 100 FROM numbers;
ANALYZE people;
"""
_BY_HAND = """
BEGIN;
CREATE TABLE people_duplicates AS SELECT * FROM people WHERE id IN (
    SELECT id FROM (
        SELECT id, row_number() OVER (PARTITION BY lower(trim(email)) ORDER BY id) AS place FROM people
    ) ranked WHERE place > 1
);
DELETE FROM people WHERE id IN (SELECT id FROM people_duplicates);
COMMIT;
"""
_CLIENTS = {
    "SQLite": "import sqlite3, sys; sqlite3.connect(sys.argv[1].removeprefix('sqlite:///')).executescript(sys.argv[2])",
    "PostgreSQL": "import psycopg, sys; psycopg.connect(sys.argv[1], autocommit=True).execute(sys.argv[2])",
}
_MOVED = "SELECT count(*), sum(id), (SELECT count(*) FROM people) FROM people_duplicates"


def _seconds(*argv):
    began = time.monotonic()
    subprocess.run([sys.executable, *argv], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def _compare(title, url, query, rows, runs):
    contenders = [
        ("-m", "firstseen", "table", url, "people", "--key=email", "--fold-case", "--yes"),
        ("-c", _CLIENTS[title], url, _BY_HAND),
    ]
    times, results = [[], []], set()
    for _ in range(runs):
        for argv, found in zip(contenders, times):
            _seconds("-c", _CLIENTS[title], url, _FILL.format(rows=rows))
            found.append(_seconds(*argv))
            results.add(query(_MOVED)[0])
    assert len(results) == 1, f"they moved different rows: {results}"
    ours, by_hand = map(median, times)
    return report.target(
        f"{title}, {rows:,} rows: {ours:.1f} s against {by_hand:.1f} s", ours / by_hand, 2, at_most=True
    )


def table(rows, runs):
    install(["postgres"])
    with scratch_directory("table") as folder, closing(sqlite3.connect(folder / "shop.db")) as file:
        found = [
            _compare("SQLite", f"sqlite:///{folder}/shop.db", lambda sql: file.execute(sql).fetchall(), rows, runs)
        ]
    with Postgres({"fsync": "on"}) as server:
        found.append(_compare("PostgreSQL", server.url, server.call, rows, runs))
    report.targets(found)
