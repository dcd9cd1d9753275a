"""The conflicts that were set aside, by their places in the input."""

import sqlite3
from collections.abc import Callable, Iterable

from firstseen.model import headers
from firstseen.stream.admin.verify.digests import digests, named_place
from firstseen.stream.journal.reading import scan
from firstseen.stream.ports import Cluster, Topic

_SCHEMA = """CREATE TABLE set_aside (topic, partition, offset, body, PRIMARY KEY (topic, partition, offset, body))
    WITHOUT ROWID"""


class SetAside:
    def __init__(self, tables: sqlite3.Connection) -> None:
        self._tables = tables
        self._cut: dict[tuple[Topic, int], dict[tuple[str, int], int]] = {}
        """The partitions that Kafka has deleted from, with the first offset left there of each input partition."""
        tables.execute(_SCHEMA)

    def copy(self, cluster: Cluster, topics: Iterable[Topic], advance: Callable[[int], None]) -> None:
        partitions = {(topic.name, number): topic for topic in topics for number in range(topic.partitions)}
        for partition, records in scan(cluster, {at: (0, end) for at, end in cluster.ends(partitions).items()}):
            side = partitions[partition], partition[1]
            if records is None:
                self._cut[side] = {}
                continue
            advance(len(records))
            rows, firsts = [], self._cut.get(side, {})
            for own, body in zip(records.headers, digests(records.values)):
                place = named_place(own or [])
                if place[0] is not None and dict(own or ()).get(headers.DUPLICATE):
                    firsts.setdefault(place[:2], place[2])
                    rows.append((*place, body))
            self._tables.executemany("INSERT OR IGNORE INTO set_aside VALUES (?, ?, ?, ?)", rows)

    def holds(self, topic: Topic, partition: int, offset: int, body: int) -> bool:
        query = "SELECT 1 FROM set_aside WHERE (topic, partition, offset, body) = (?, ?, ?, ?)"
        return bool(self._tables.execute(query, (topic.name, partition, offset, body)).fetchone())

    def may_have_expired(self, topic: Topic, partition: int, offset: int) -> bool:
        return any(
            (number == partition or side.partitions != topic.partitions)
            and offset < firsts.get((topic.name, partition), offset + 1)
            for (side, number), firsts in self._cut.items()
        )
