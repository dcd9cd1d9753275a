"""The three internal topics, which hold a pipeline's truth: the journal, the marks and the epochs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from firstseen.errors import FirstseenError
from firstseen.model.claims import source_of
from firstseen.model.records import Records
from firstseen.ports import Cluster, Writer, topic_checksum
from firstseen.state import formats
from firstseen.state.formats import START_OVER, Creation, Entry, Epoch, Mark, Trim

PREFIX = "firstseen."

Waiting = Callable[[], None]
"""Called between the batches of a long read, and while an open transaction is in its way."""


def idle() -> None:
    """The `Waiting` of a caller that has nothing to keep up meanwhile."""


class InternalTopics(NamedTuple):
    journal: str
    marks: str
    epochs: str

    @classmethod
    def of(cls, pipeline: str) -> "InternalTopics":
        return cls(*(f"{PREFIX}{pipeline}.{kind}" for kind in cls._fields))


def mark_source(mark: Mark) -> int:
    return source_of(topic_checksum(mark.topic_id), mark.partition)


class Ledger:
    """Reads and writes the internal topics of one pipeline."""

    def __init__(self, cluster: Cluster, pipeline: str) -> None:
        self.names = InternalTopics.of(pipeline)
        self.marks: dict[int, Mark] = {}
        """By source, as of the last `read_marks`. Retired topics keep theirs, which give old claims a topic name."""
        self.trimmed = 0
        self._cluster = cluster
        self._marks_read_to = 0
        self._creation: Creation | None = None

    def newest_epoch(self) -> int:
        """The current epoch's number, or -1 for a pipeline that has never started."""
        return self._end(self.names.epochs) - 1

    def epochs(self, first: int, last: int) -> list[Epoch]:
        """The epochs with these numbers and those between."""
        first = max(first, 0)
        if self._start(self.names.epochs) > 0:
            raise FirstseenError(f"Records of {self.names.epochs} were deleted, and all are needed. {START_OVER}")
        found = self._values(self.names.epochs, first, last + 1)
        return [formats.decode(formats.EPOCHS, value, self.names.epochs, offset) for offset, value in found]

    def creation(self) -> Creation:
        if self._creation is None:
            self._creation = next((epoch.creation for epoch in self.epochs(0, 0)), None)
        if self._creation is None:
            raise FirstseenError(f"{self.names.epochs} has lost the record of the pipeline's start. {START_OVER}")
        return self._creation

    def append_epoch(self, epoch: Epoch) -> int:
        return self._cluster.append(self.names.epochs, formats.encode(epoch), epoch.at)

    def append_entry(self, entry: Entry) -> None:
        """Write to the journal outside any transaction."""
        for value in entry.encode_split():
            self._cluster.append(self.names.journal, value, entry.at)

    def write_entry(self, writer: Writer, entry: Entry) -> None:
        values = list(entry.encode_split())
        writer.write(_internal(self.names.journal, [None] * len(values), values, entry.at))

    def write_marks(self, writer: Writer, marks: Sequence[Mark | Trim], now_ms: int) -> None:
        keys = [b"trim" if isinstance(mark, Trim) else f"{mark.topic_id}:{mark.partition}".encode() for mark in marks]
        writer.write(_internal(self.names.marks, keys, list(map(formats.encode, marks)), now_ms))

    def read_marks(self, waiting: Waiting = idle) -> dict[int, Mark]:
        """Catch up with the marks topic, waiting for every transaction that is open in it now."""
        if not self.marks:
            self.marks = {mark_source(mark): mark for mark in self.creation().starts}
        topic = self.names.marks
        end = self._end(topic)
        for offset, value in self._values(topic, max(self._marks_read_to, self._start(topic)), end, waiting):
            record = formats.decode(formats.MARKS, value, topic, offset)
            if isinstance(record, Trim):
                self.trimmed = max(self.trimmed, record.offset)
            else:
                self.marks[mark_source(record)] = record
        self._marks_read_to = end
        return self.marks

    def trim(self, committed: Trim) -> None:
        self.trimmed = committed.offset
        self._cluster.trim(self.names.journal, committed.offset)

    def journal_start(self) -> int:
        return self._start(self.names.journal)

    def journal_offset(self, time_ms: int) -> int:
        """The offset of the first entry made at or after this time."""
        return self._cluster.offsets_at([(self.names.journal, 0)], max(time_ms, 0))[self.names.journal, 0]

    def entries(self, since_ms: int, waiting: Waiting = idle) -> Iterator[Entry]:
        """Yield the committed entries made since then, up to the journal's present end."""
        topic = self.names.journal
        # Rule *wait-for-open*: this end is past the open transactions, and reading gets there only when they are
        # decided. Any transaction that passed its confirmation in an older epoch is among them.
        end, start, first = self._end(topic), self._start(topic), self.journal_offset(since_ms)
        if first <= start and start > self.trimmed:
            self.read_marks(waiting)
            if start > self.trimmed:
                raise FirstseenError(
                    f"{topic} now starts at offset {start}, and firstseen trimmed it only to {self.trimmed}. Without "
                    f"the missing claims, duplicates would pass. Nothing else may delete from that topic. {START_OVER}"
                )
        attempt = self.creation().attempt
        for offset, value in self._values(topic, max(first, start), end, waiting):
            entry = formats.decode(formats.ENTRIES, value, topic, offset)
            # Clocks differ, so a later entry may seem older. One that overrides those before it must not be left out.
            recent = entry.at >= since_ms or entry.kind in ("states", "forget")
            if recent and (entry.kind != "warm-up" or entry.attempt == attempt):
                yield entry

    def _start(self, topic: str) -> int:
        return self._cluster.starts([(topic, 0)])[topic, 0]

    def _end(self, topic: str) -> int:
        return self._cluster.ends([(topic, 0)])[topic, 0]

    def _values(self, topic: str, start: int, end: int, waiting: Waiting = idle) -> Iterator[tuple[int, bytes | None]]:
        for records in self._cluster.read((topic, 0), start, end):
            yield from zip(records.offsets, records.values)
            waiting()


def _internal(topic: str, keys: Sequence[bytes | None], values: Sequence[bytes], timestamp: int) -> Records:
    count = len(values)
    return Records(list(values), list(keys), [None] * count, [timestamp] * count, [topic] * count, [0] * count, [])
