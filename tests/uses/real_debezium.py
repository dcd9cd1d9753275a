"""Real Debezium and PostgreSQL, killed and restarted. Its name keeps it out of `make test`: run `make debezium`."""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from testbed.command import Command, firstseen
from testbed.debezium import Debezium
from testbed.postgres import Postgres
from testbed.waiting import wait_until

ROWS = 30


def event(record):
    return record.value and record.json["payload"]


def folded(records):
    last = {record.key: event(record) for record in records}
    return {change["after"]["id"]: change["after"]["v"] for change in last.values() if change and change["after"]}


def copies(records):
    """How many events are there a second time. A snapshot's rows share a position."""
    changes = Counter((each.key, event(each)["op"], event(each)["source"]["lsn"]) for each in records if each.value)
    return changes.total() - len(changes)


@pytest.mark.timeout(900)
def test_the_output_folds_to_the_table(kafka, topics, redis, name):
    rng, markers = random.Random(0), iter(range(-1, -100, -1))
    rows, log = f"{name}.public.rows", f"{name}.public.log"
    flags = ["--name", name, "--brokers", kafka.brokers, "--redis", redis.url, "--preset", "debezium"]
    flags += ["--input", rows, "--input", log, "--output", "{topic}.unique"]

    def write(count):
        """Insert, update and delete a few rows over and over, and return a new row's id that marks the end."""
        with database.connect() as connection:
            for _ in range(count):
                row = rng.randrange(ROWS)
                if rng.random() < 0.3:
                    connection.execute("DELETE FROM rows WHERE id = %s", [row])
                else:
                    upsert = "INSERT INTO rows VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET v = excluded.v"
                    connection.execute(upsert, [row, rng.randrange(3)])
            connection.execute("INSERT INTO rows VALUES (%s, 0)", [marker := next(markers)])
        return marker

    def wait_for(marker, topic):
        wait_until(
            lambda: topic in topics.names() and marker in folded(topics.read(topic)), 180, f"{topic} to catch up"
        )

    def table():
        return dict(database.call("SELECT id, v FROM rows"))

    with ExitStack() as stack:
        stack.callback(lambda: topics.delete(*(topic for topic in topics.names() if name in topic)))
        database = stack.enter_context(Postgres({"wal_level": "logical"}))
        database.call("CREATE TABLE rows (id int PRIMARY KEY, v int); CREATE TABLE log (line text)")
        write(100)
        topics.create(rows, 3)
        topics.create(log)
        connector = stack.enter_context(Debezium(kafka.brokers, database, name))
        stack.callback(lambda: print(connector.log[-4000:]))
        worker = stack.enter_context(Command("run", *flags))
        with database.connect() as connection, connection.cursor().copy("COPY log FROM STDIN") as copy:
            copy.write("same\n" * 5)
        wait_for(write(200), f"{rows}.unique")
        connector.stop()
        connector.start()

        for flushed in (False, True):
            wait_for(write(200), rows)
            connector.kill()
            worker.kill()
            write(100)
            if flushed:
                redis.call("FLUSHALL")
            connector.start()
            worker = stack.enter_context(Command("run", *flags))
        wait_for(write(100), rows)
        # With no new change after this replay, nothing could mend a row that it left wrong.
        connector.restart()
        wait_for(write(0), rows)
        connector.stop()
        worker.stop()
        assert firstseen("run", *flags, "--until-caught-up").returncode == 0

        sent, published = topics.read(rows), topics.read(f"{rows}.unique")
        print(f"{len(sent)} records with {copies(sent)} repeated events became {len(published)}")
        assert folded(published) == table()
        assert copies(sent) > 200
        assert copies(published) == 0
        tombstones = sum(record.value is None for record in published)
        assert tombstones == sum(event(record)["op"] == "d" for record in published if record.value) > 0
        assert [event(record)["after"] for record in topics.read(f"{log}.unique")] == [{"line": "same"}] * 5
        verified = firstseen("verify", *flags)
        assert (verified.returncode, "Not judged" in verified.stdout) == (0, False), verified.output
