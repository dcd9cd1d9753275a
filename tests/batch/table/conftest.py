import sqlite3
from contextlib import closing

import pytest

from firstseen.batch.table.moving import deduplicate
from firstseen.batch.table.ranking import Rules
from testbed.postgres import Postgres


class Database:
    def __init__(self, url, connection, mark):
        self.url, self.connection, self._mark = url, connection, mark

    def run(self, *statements):
        for statement in statements:
            self.connection.execute(statement)

    def rows(self, query):
        return self.connection.execute(query).fetchall()

    def column(self, table, name="id"):
        return [row[0] for row in self.rows(f"SELECT {name} FROM {table} ORDER BY 1")]

    def fill(self, columns, rows, table="people"):
        self.run(f"CREATE TABLE {table} ({columns})", "BEGIN")
        self.connection.cursor().executemany(
            f"INSERT INTO {table} VALUES ({', '.join([self._mark] * len(rows[0]))})", rows
        )
        self.run("COMMIT")

    def clean(self, *key, table="people", into=None, repoint=False, really=True, **rules):
        return deduplicate(self.url, table, Rules(key, **rules), into=into, repoint=repoint, really=really)


@pytest.fixture(scope="session")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(server, name):
    server.call(f"CREATE DATABASE {name}")
    with server.connect(name) as connection:
        yield Database(server.url_of(name), connection, "%s")
    server.call(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        yield Database(f"sqlite:///{tmp_path}/shop.db", connection, "?")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)
