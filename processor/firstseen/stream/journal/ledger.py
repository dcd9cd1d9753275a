"""The three internal topics, which hold a pipeline's truth: the journal, the marks and the epochs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model.claims import source_of
from firstseen.model.records import Records
from firstseen.model.stored import VERSION, encode
from firstseen.stream.entries import Claims, Entry
from firstseen.stream.journal import formats
from firstseen.stream.journal.formats import (
    START_OVER,
    Blocked,
    Creation,
    Epoch,
    Mark,
    Options,
    Paused,
    Recovered,
    Shortage,
    StandingBy,
    Trim,
)
from firstseen.stream.journal.generations import EpochLog, Generation
from firstseen.stream.ports import Cluster, Writer, topic_checksum
from firstseen.stream.signals import Superseded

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
        self.last_trim = Trim(offset=0)
        self.shortage: Shortage | None = None
        self.paused: Paused | None = None
        self.blocked: dict[str, Blocked] = {}
        self.standbys: dict[str, StandingBy] = {}
        """By worker, its latest heartbeat."""
        self.first_bids: dict[int, str] = {}
        """By epoch, the first standby that meant to take over after it."""
        self.entries_read: float = 0
        """The share of its range that the latest call of `entries` has read."""
        self._cluster = cluster
        self.marks_read_to = 0
        self._options: dict[str, dict[str, Any]] = {}
        self._log = EpochLog()
        self._reached: dict[str, int] = {}  # by topic, the furthest end that was reported or written to

    @property
    def trimmed(self) -> int:
        return self.last_trim.offset

    def newest_epoch(self) -> int:
        """The current epoch's number, or -1 for a pipeline that has never started."""
        return self._end(self.names.epochs) - 1

    def epochs(self, first: int, last: int) -> list[Epoch]:
        """The epochs with these numbers and those between, each with the settings that were in force after it."""
        topic, log = self.names.epochs, self._log
        if last >= len(log.epochs):
            if self._start(topic) > 0:
                raise FirstseenError(f"Records of {topic} were deleted, and all are needed. {START_OVER}")
            for offset, value in self._values(topic, len(log.epochs), last + 1):
                if offset != len(log.epochs):
                    raise FirstseenError(f"{topic} lacks offset {len(log.epochs)}, and all are needed. {START_OVER}")
                log.add(formats.decode(formats.EPOCHS, value, topic, offset))
        return log.epochs[max(first, 0) : last + 1]

    def current(self) -> Epoch:
        return self.epochs(0, self.newest_epoch())[-1]

    def generation(self) -> Generation:
        self.current()
        return self._log.generation

    def creation(self) -> Creation:
        creation = next((epoch.creation for epoch in self.epochs(0, 0)), None)
        if creation is None:
            raise FirstseenError(f"{self.names.epochs} has lost the record of the pipeline's start. {START_OVER}")
        return creation

    def began_at(self, source: int) -> int:
        """The first offset of an input partition that the pipeline read."""
        return next((mark.offset for mark in self.creation().starts if mark_source(mark) == source), 0)

    def append_epoch(self, epoch: Epoch) -> int:
        number = self._append(self.names.epochs, encode(epoch), epoch.at)
        if not (epoch.takeover or self.epochs(number, number)[0].has_settings_of(epoch)):
            raise Superseded("The pipeline's settings have just changed. Run this again.")
        return number

    def fence(self, reason: str, now_ms: int) -> tuple[int, int]:
        """Begin an epoch that no worker works in, and return its number and time. No later transaction of an earlier
        epoch can commit, and `read_marks` waits for those under way. The time is no earlier than the marks read."""
        last = self.current()
        at = max(now_ms, last.at, self.latest_time())
        epoch = msgspec.structs.replace(
            last, v=VERSION, reason=reason, at=at, creation=None, rebuilt=None, takeover=None
        )
        return self.append_epoch(epoch), at

    def pin_marks(self, now_ms: int) -> None:
        """Rule *true-end*: a deposed leader may report an old end, but cannot acknowledge a write. So append a record
        that says nothing, and read at least that far from now on."""
        self._append(self.names.marks, encode(Trim(offset=0)), now_ms, b"end")

    def pin_journal(self, epoch: int, now_ms: int) -> None:
        """See `pin_marks`."""
        self.append_entry(Claims(epoch=epoch, at=now_ms, keys=[]))

    def append_entry(self, entry: Entry) -> None:
        """Write to the journal outside any transaction."""
        for value in entry.encode_split():
            self._append(self.names.journal, value, entry.at)

    def write_entry(self, writer: Writer, entry: Entry) -> None:
        values = list(entry.encode_split())
        writer.write_internal(_internal(self.names.journal, [None] * len(values), values, entry.at))

    def write_marks(self, writer: Writer, marks: Sequence[Mark | Trim | Recovered], now_ms: int) -> None:
        keys = list(map(_key_of, marks))
        writer.write_internal(_internal(self.names.marks, keys, list(map(encode, marks)), now_ms))

    def write_options(self, settings: dict[str, Any], attempt: str, now_ms: int) -> None:
        options = Options(attempt=attempt, settings=settings)
        self._append(self.names.marks, encode(options), now_ms, _key_of(options))

    def write_shortage(self, shortage: Shortage) -> None:
        self._append(self.names.marks, encode(shortage), shortage.at, _key_of(shortage))

    def write_note(self, note: Paused | Blocked | StandingBy) -> None:
        if not isinstance(note, StandingBy):
            key = b"paused" if isinstance(note, Paused) else f"blocked:{note.topic}".encode()
            self._append(self.names.marks, encode(note), note.at, key)
        else:
            carrier = Trim(v=1, offset=0, standing_by=note)
            self._append(self.names.marks, encode(carrier), note.at, b"standing-by")

    def read_marks(self, waiting: Waiting = idle, end: int | None = None) -> dict[int, Mark]:
        """Catch up with the marks topic, waiting for every transaction that is open in it now, or below `end`."""
        if not self.marks:
            self.marks = {mark_source(mark): mark for mark in self.creation().starts}
        end = max(self._end(self.names.marks) if end is None else end, self.marks_read_to)
        for record in self.mark_records(self.marks_read_to, end, waiting):
            if isinstance(record, Trim) and (standby := record.standing_by):
                self.standbys[standby.worker] = standby
                self.first_bids.setdefault(standby.bids_for, standby.worker)
            elif isinstance(record, Paused):
                self.paused = record if not self.paused or record.epoch >= self.paused.epoch else self.paused
            elif isinstance(record, Trim):
                self.last_trim = max(self.last_trim, record, key=lambda trim: trim.offset)
            elif isinstance(record, Blocked):
                self.blocked[record.topic] = record
            elif isinstance(record, Shortage):
                self.shortage = record
            elif isinstance(record, Mark):
                self.marks[mark_source(record)] = record
            elif isinstance(record, Options):
                self._options[record.attempt] = record.settings
        self.marks_read_to = end
        return self.marks

    def mark_records(
        self, start: int = 0, end: int | None = None, waiting: Waiting = idle
    ) -> Iterator[Mark | Trim | Shortage | Options | Recovered | Paused | Blocked]:
        topic = self.names.marks
        end = self._end(topic) if end is None else end
        for offset, value in self._values(topic, max(start, self._start(topic)), end, waiting):
            yield formats.decode(formats.MARKS, value, topic, offset)

    def options(self) -> dict[str, Any]:
        """The settings that workers need not share, as the last to start had them, by the marks as last read."""
        return self._options.get(self.generation().attempts[0], {})

    def recovered(self) -> set[tuple[str, int, int, int]]:
        """The topic, partition, offset and timestamp of each input record that `recover` has published."""
        return {
            (record.topic, record.partition, offset, timestamp)
            for record in self.mark_records()
            if isinstance(record, Recovered)
            for offset, timestamp in zip(record.offsets, record.timestamps)
        }

    def horizon(self, sources: Collection[int]) -> int:
        """The time before which all input of these sources is decided, by the marks as last read."""
        times = [mark.caught_up for source, mark in self.marks.items() if source in sources]
        return min(times, default=self.creation().horizon)

    def latest_time(self) -> int:
        return max((mark.caught_up for mark in self.marks.values()), default=self.creation().horizon)

    def marks_in_flight(self, start: int) -> tuple[list[Mark], int]:
        """The marks from this offset on, whether committed or not, and the offset after them."""
        topic = self.names.marks
        end = self._end(topic)
        found = [
            formats.decode(formats.MARKS, value, topic, offset)
            for records in self._cluster.read_uncommitted((topic, 0), start, end)
            for offset, value in zip(records.offsets, records.values)
        ]
        return [record for record in found if isinstance(record, Mark)], end

    def trim(self, committed: Trim) -> None:
        self.last_trim = committed
        self._cluster.trim(self.names.journal, committed.offset)

    def journal_start(self) -> int:
        return self._start(self.names.journal)

    def journal_end(self) -> int:
        return self._end(self.names.journal)

    def journal_offset(self, time_ms: int) -> int:
        """The offset of the first entry made at or after this time."""
        return self._cluster.offsets_at([(self.names.journal, 0)], max(time_ms, 0))[self.names.journal, 0]

    def await_open_transactions(self, waiting: Waiting) -> None:
        """Return once all that has been written to the journal is committed or aborted."""
        end = self.journal_end()
        for _ in self._values(self.names.journal, max(end - 1, self.journal_start()), end, waiting):
            pass

    def entries(self, since_ms: int, waiting: Waiting = idle, lowest: int = 0) -> Iterator[Entry]:
        """Yield the committed entries that count and were made since then, from offset `lowest` to the present end."""
        return (entry for _, entry in self.placed_entries(since_ms, waiting, lowest))

    def placed_entries(
        self, since_ms: int, waiting: Waiting, lowest: int = 0, end: int | None = None
    ) -> Iterator[tuple[int, Entry]]:
        """The same with their offsets. A snapshot stands for entries below its cut, so it comes first, if at all."""
        topic, generation = self.names.journal, self.generation()
        # Rule *wait-for-open*: this end is past the open transactions, and reading gets there only when they are
        # decided. Any transaction that passed its confirmation in an older epoch is among them.
        end = self._end(topic) if end is None else end
        first, start = max(self.journal_offset(since_ms), generation.journal_offset), self._start(topic)
        if (first <= start or since_ms <= 0) and start > max(self.trimmed, generation.journal_offset):
            self.read_marks(waiting)
            if start > self.trimmed:
                raise FirstseenError(
                    f"{topic} now starts at offset {start}, and firstseen trimmed it only to {self.trimmed}. Without "
                    f"the missing records, duplicates would pass. Nothing else may delete from that topic. {START_OVER}"
                )
        trim = self.last_trim
        for name, low, high in replay_order(trim, since_ms, lowest, max(first, start), end):
            self.entries_read = 0
            for offset, value in self._values(topic, low, high, waiting):
                self.entries_read = (offset - low) / (high - low)
                entry = formats.decode(formats.ENTRIES, value, topic, offset)
                # Clocks differ, so a later entry may seem older. One that overrides others must not be left out.
                recent = entry.at >= since_ms or entry.replaces_earlier
                if recent and entry.keys and entry.snapshot == name and generation.holds(entry):
                    yield offset, entry

    def _append(self, topic: str, value: bytes, timestamp: int, key: bytes | None = None) -> int:
        offset = self._cluster.append(topic, value, timestamp, key)
        self._reached[topic] = offset + 1
        return offset

    def _start(self, topic: str) -> int:
        return self._cluster.starts([(topic, 0)])[topic, 0]

    def _end(self, topic: str) -> int:
        """It never moves back, whatever a deposed leader says."""
        reported = self._cluster.ends([(topic, 0)])[topic, 0]
        end = self._reached[topic] = max(reported, self._reached.get(topic, 0))
        return end

    def _values(self, topic: str, start: int, end: int, waiting: Waiting = idle) -> Iterator[tuple[int, bytes | None]]:
        for records in self._cluster.read((topic, 0), start, end):
            yield from zip(records.offsets, records.values)
            waiting()


def replay_order(trim: Trim, since_ms: int, lowest: int, first: int, end: int) -> list[tuple[str, int, int]]:
    """The ranges of the journal to read, each with the snapshot whose entries count there, if any.

    Rule *snapshot-first*: states that were committed while a snapshot was written lie in front of it, and must win.
    """
    if not trim.snapshot:
        return [("", max(first, lowest), end)]
    rest = ("", max(first, lowest, trim.offset), end)
    needed = lowest < trim.offset and since_ms <= trim.snapshot_at
    return [(trim.snapshot, trim.offset, trim.snapshot_end), rest] if needed else [rest]


def _key_of(record: Mark | Trim | Shortage | Options | Recovered) -> bytes:
    """Compaction leaves the last record with each key."""
    if isinstance(record, Mark):
        return f"{record.topic_id}:{record.partition}".encode()
    if isinstance(record, Shortage):
        return b"shortage"
    if isinstance(record, Recovered):
        return f"recovered:{record.topic}:{record.partition}:{record.offsets[0]}:{record.timestamps[0]}".encode()
    return f"options:{record.attempt}".encode() if isinstance(record, Options) else b"trim"


def _internal(topic: str, keys: Sequence[bytes | None], values: Sequence[bytes], timestamp: int) -> Records:
    count = len(values)
    return Records(list(values), list(keys), [None] * count, [timestamp] * count, [topic] * count, [0] * count, [])
