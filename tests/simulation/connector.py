"""The records of a Debezium connector, which now and then sends its latest changes again."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.broker import Message
from tests.simulation.sent import Change
from tests.simulation.traffic import Traffic


@dataclass
class _Table:
    rows: dict = field(default_factory=dict)
    transactions: list = field(default_factory=list)
    """Each is a list of its changes, with their messages."""


class Connector(Traffic):
    """Each partition has a table of its own, since a truncate has an order only within one.

    PostgreSQL gives each change a position. MySQL, with a compressed binlog, gives one to a whole transaction. With
    null Kafka keys the table has no primary key.
    """

    def __init__(self, world):
        super().__init__(world)
        self._tables = defaultdict(_Table)  # by log
        self._position = 0
        self._has_gtids = self._rng.random() < 0.5
        # A compacted topic refuses a truncate, which has no Kafka key.
        self._truncates = not world.shape.compacted and self._rng.random() < 0.5

    def burst(self):
        for _ in range(self._rng.randint(1, 3)):
            partition = self._rng.choice(self._world.partitions)
            self._transact(partition, self._rng.choices("ab", (3, 1), k=self._rng.choice((1, 1, 3))))
            if self._rng.random() < 0.4:
                self._replay(partition)

    def short_stream(self):
        first, *_, last = self._world.partitions * 2
        self._transact(first, "aaa")
        self._transact(first, "b")
        self._transact(first, "b", deletes=True)
        self._transact(last, "b")
        self._replay(first, 3)

    def echo(self, _):
        """A connector never sends one change alone."""

    def _steady(self, step, new_keys):
        partition = self._rng.choice(self._world.partitions)
        self._transact(partition, ["a", *(f"new{step}.{number}" for number in range(new_keys))])
        if step % 5 == 4:
            self._replay(partition, 1 if new_keys else None)

    def _replay(self, partition, count=None):
        transactions = self._tables[self._world.broker.log(partition)].transactions
        for transaction in transactions[-(count or self._rng.randint(1, 5)) :]:
            for change, message in transaction:
                # A mirror that starts again keeps the timestamps, and a connector makes new ones.
                stamped = message if self._world.shape.scattered else message._replace(timestamp=self._timestamp())
                self._emit(partition, change, stamped)

    def _transact(self, partition, rows, deletes=False):
        table, shape, transaction = self._tables[self._world.broker.log(partition)], self._world.shape, []
        if self._truncates and self._rng.random() < 0.15:
            rows = [None]
        shares_position = shape.connector == "mysql" and len(rows) > 1
        for number, row in enumerate(rows):
            self._position += not (shares_position and number)
            before, after = table.rows.pop(row, None), None
            if row is None:
                table.rows.clear()
            elif not (before and (deletes or self._rng.random() < 0.25)):
                after = table.rows[row] = {"id": row, "state": "B" if before and before["state"] == "A" else "A"}
            operation = "t" if row is None else "c" if not before else "u" if after else "d"
            event = {
                "before": before,
                "after": after,
                "op": operation,
                "source": self._source(),
                "ts_ms": self._timestamp(),
            }
            event["kind"] = "other" if row == "b" else "usual"
            kafka_key = None if row is None or shape.kafka_keys == "null" else json.dumps({"id": row}).encode()
            change = Change(
                f"{self._position}.{number}", row, after and after["state"], self._timestamp(), shares_position
            )
            transaction.append((change, Message(json.dumps(event).encode(), kafka_key, [], self._timestamp())))
            if operation == "d" and shape.tombstones and kafka_key:
                transaction.append((change, Message(None, kafka_key, [], self._timestamp())))
        table.transactions.append(transaction)
        for change, message in transaction:
            self._emit(partition, change, message)

    def _source(self):
        source = {"name": "shop", "db": "shop", "table": "orders", "ts_ms": self._timestamp()}
        if self._world.shape.connector == "postgres":
            return source | {"connector": "postgresql", "lsn": self._position}
        gtid = f"3e11fa47-71ca-11e1-9e33-c80aa9429562:{self._position}" if self._has_gtids else None
        return source | {"connector": "mysql", "gtid": gtid, "file": "binlog.000001", "pos": self._position, "row": 0}

    def _emit(self, partition, change, message):
        record = self._append(partition, change.name + " tombstone" * (message.value is None), message)
        record.change, record.excluded = change, self._world.shape.has("only") and change.row == "b"
