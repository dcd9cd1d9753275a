"""Real Debezium, PostgreSQL and MySQL, killed and restarted. Its name keeps it out of `make test`: run `make debezium`.

Each table tries one thing: `items` has plain changes, `flips` has transactions that make one change twice, `batches`
is truncated, and `log` has no primary key, identical rows and truncates.
"""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from testbed.command import Command, firstseen
from testbed.debezium import Debezium
from testbed.mysql import MySQL
from testbed.postgres import Postgres
from testbed.waiting import wait_until

ROWS = 30
PARTITIONS = {"items": 3, "flips": 1, "batches": 1, "log": 1}  # a truncate is in order only with one partition
DATABASES = {
    "postgres": lambda: Postgres({"wal_level": "logical"}),
    "mysql": MySQL,
    "mysql-compressed": lambda: MySQL({"binlog_transaction_compression": "ON"}),
}


def event(record):
    return record.value and record.json["payload"]


def folded(records):
    """The table's rows as a reader would have them. With no primary key, each insert is one more row."""
    rows = {}
    for record in records:
        change = event(record)
        if change and change["op"] == "t":
            rows = {}
        else:
            rows[record.key or record.offset] = change and change["after"]
    return sorted((row["id"], row["v"]) for row in rows.values() if row)


def copies(records):
    """How many events are there a second time. A snapshot's rows share a position."""
    events = ((each.key, event(each)) for each in records if each.value)
    changes = Counter((key, each["op"], each["source"].get("lsn") or each["source"]["gtid"]) for key, each in events)
    return changes.total() - len(changes)


class Application:
    def __init__(self, database):
        self.database, self._rng, self._live, self._marker = database, random.Random(0), set(), 0
        tables = [f"CREATE TABLE {name} (id int {'PRIMARY KEY' * (name != 'log')}, v int)" for name in PARTITIONS]
        self.run([*tables, "INSERT INTO flips VALUES (1, 0), (2, 0)", "INSERT INTO log VALUES (0, 0), (0, 0)"])

    def run(self, statements):
        with self.database.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def write(self, count):
        """Change every table, and `items` so many times. Return a new row of `items` that marks the end."""
        self._marker -= 1
        statements = [*self._hard_cases(), *(self._change_an_item() for _ in range(count))] if count else []
        self.run([*statements, f"INSERT INTO items VALUES ({self._marker}, 0)"])
        return self._marker, 0

    def _hard_cases(self):
        flips = [f"UPDATE flips SET v = v {sign} 1" for sign in "+-+"]
        twins = [f"INSERT INTO log VALUES ({self._marker}, 1)"] * 2
        batches = [f"INSERT INTO batches VALUES ({row}, 1)" for row in (-self._marker, self._marker)]
        return [
            *("BEGIN", *flips, "COMMIT"),
            *(batches[0], "TRUNCATE batches", batches[1]),
            *("INSERT INTO log VALUES (0, 2)", "TRUNCATE log", "BEGIN", *twins, "COMMIT"),
        ]

    def _change_an_item(self):
        row = self._rng.randrange(ROWS)
        if row not in self._live:
            self._live.add(row)
            return f"INSERT INTO items VALUES ({row}, {self._rng.randrange(3)})"
        if self._rng.random() < 0.3:
            self._live.remove(row)
            return f"DELETE FROM items WHERE id = {row}"
        return f"UPDATE items SET v = mod(v + 1, 3) WHERE id = {row}"

    def table(self, name):
        return sorted(self.database.call(f"SELECT id, v FROM {name}"))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", DATABASES)
def test_the_output_folds_to_the_table(kafka, topics, redis, name, kind):
    inputs = {table: f"{name}.public.{table}" for table in PARTITIONS}
    items = inputs["items"]
    flags = ["--name", name, "--brokers", kafka.brokers, "--redis", redis.url, "--preset", "debezium"]
    flags += [*(f"--input={topic}" for topic in inputs.values()), "--output", "{topic}.unique"]

    def wait_for(marker, topic):
        wait_until(
            lambda: topic in topics.names() and marker in folded(topics.read(topic)), 180, f"{topic} to catch up"
        )

    def require_same_tables():
        worker.stop()
        assert firstseen("run", *flags, "--until-caught-up").returncode == 0
        for table, topic in inputs.items():
            assert folded(topics.read(f"{topic}.unique")) == application.table(table), table

    with ExitStack() as stack:
        stack.callback(lambda: topics.delete(*(topic for topic in topics.names() if name in topic)))
        application = Application(database := stack.enter_context(DATABASES[kind]()))
        application.write(100)
        for table, partitions in PARTITIONS.items():
            topics.create(inputs[table], partitions)
        connector = stack.enter_context(Debezium(kafka.brokers, database, name))
        stack.callback(lambda: print(connector.log[-4000:]))
        worker = stack.enter_context(Command("run", *flags))
        application.write(100)
        if kind == "postgres":  # COPY gives many rows one position
            with database.connect() as connection, connection.cursor().copy("COPY log FROM STDIN") as copy:
                copy.write("7\t7\n" * 5)
        wait_for(application.write(0), f"{items}.unique")
        connector.stop()
        require_same_tables()
        if kind != "postgres":
            positions = {event(record)["source"]["pos"] for record in topics.read(inputs["flips"])[-6:]}
            assert len(positions) == (1 if kind == "mysql-compressed" else 3)
        connector.start()

        for flushed in (False, True):
            worker = stack.enter_context(Command("run", *flags))
            wait_for(application.write(200), items)
            connector.kill()
            worker.kill()
            application.write(100)
            if flushed:
                redis.call("FLUSHALL")
            connector.start()
        worker = stack.enter_context(Command("run", *flags))
        wait_for(application.write(100), items)
        # With no new change after this replay, nothing could mend a row that it left wrong.
        connector.kill()
        if kind != "postgres":
            application.database = stack.enter_context(DATABASES[kind]())
            application.database.replicate(database)
            database.kill()
            connector.follow(application.database)
        connector.start()
        wait_for(application.write(0), items)
        connector.stop()
        require_same_tables()

        sent, published = topics.read(items), topics.read(f"{items}.unique")
        print(f"{len(sent)} records with {copies(sent)} repeated events became {len(published)}")
        assert copies(sent) > 200
        assert copies(published) == 0
        tombstones = sum(record.value is None for record in published)
        assert tombstones == sum(event(record)["op"] == "d" for record in published if record.value) > 0
        verified = firstseen("verify", *flags)
        assert (verified.returncode, "Not judged" in verified.stdout) == (0, False), verified.output
