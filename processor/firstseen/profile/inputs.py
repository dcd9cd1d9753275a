"""What a profile reads: the same batches, from files or from topics."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from firstseen.batch.files import FileReader
from firstseen.batch.files.batch import Cells
from firstseen.identity import Identity
from firstseen.model.records import Identities, Records
from firstseen.settings import FOREVER, Settings

Advance = Callable[[int], None]


@dataclass(slots=True)
class Scope:
    """Which records the figures are about."""

    kind: Literal["topics", "files"]
    names: list[str]
    partitions: int
    timed: bool = True
    """False for files that are read without --time."""
    records: int = 0
    bytes: int = 0
    cut: Literal["time", "share", "first"] | None = None
    """Where only a part was read: the newest span of time, the newest share of each partition, or the first rows."""
    since: int | None = None
    """With the cut `time`, when that span starts."""
    unread: int = 0
    """Offsets left out in topics, or an estimate of the rows left out in files."""


@dataclass(slots=True)
class Chunk:
    records: Records
    identities: Identities
    sizes: list[int]
    untimed: list[int] = field(default_factory=list)
    """Rows of a file that pass because their time is unreadable."""
    cells: Cells | None = None


class Input(Protocol):
    settings: Settings
    identity: Identity
    scope: Scope
    total: int | None
    """What `advance` will add up to: bytes of files, or offsets of topics."""

    def chunks(self, advance: Advance) -> Iterator[Chunk]:
        """Yield each partition's records in order, and count them in `scope`. Partitions interleave in any way."""

    def documents(self, chunk: Chunk) -> list[Any]:
        """The parsed payloads."""

    def narrow(self, limit: int) -> bool:
        """Make `chunks` start again with a lower limit. False where what has been read is already a fair part."""


class FileInput:
    """The first `limit` rows of some files, by the rules of `firstseen pipe`."""

    def __init__(self, reader: FileReader, limit: int | None) -> None:
        self._reader, self._limit = reader, limit
        self.settings, self.identity, self.total = reader.settings, reader.identity, reader.size
        timed = bool(self.settings.time)
        if not timed or "window" not in self.settings.model_fields_set:
            self.settings = self.settings.model_copy(update={"window": FOREVER})
        self.scope = Scope("files", [source.name for source in reader.sources], len(reader.sources), timed)

    def chunks(self, advance: Advance) -> Iterator[Chunk]:
        scope = self.scope
        for batch in self._reader.batches(advance):
            count = len(batch.raw) if self._limit is None else min(len(batch.raw), self._limit - scope.records)
            found = batch.identities
            times = found.times[:count] if scope.timed else [0] * count
            records = batch.records if count == len(batch.raw) else batch.records.take(range(count))
            records.timestamps = times
            found = Identities(
                found.keys[:count], times, found.fingerprints[:count], found.readings[:count], found.oddities
            )
            sizes = list(map(len, batch.raw[:count]))
            scope.records += count
            scope.bytes += sum(sizes)
            if count:
                yield Chunk(records, found, sizes, [at for at in batch.untimed if at < count], batch.cells)
            if count < len(batch.raw):
                scope.cut = "first"
                scope.unread = round(scope.records * (self.total / scope.bytes - 1)) if self.total else 0
                return

    def documents(self, chunk: Chunk) -> list[Any]:
        table = self._reader.table
        if not (table and chunk.cells):
            return self.identity.documents(chunk.records)
        names = [name.strip() for name in table.columns]
        named = [(at, name) for at, name in enumerate(names) if name and names.count(name) == 1]
        columns = {name: chunk.cells.column(at) for at, name in named}
        return [{name: cells[index] for name, cells in columns.items()} for index in range(len(chunk.records))]

    def narrow(self, limit: int) -> bool:
        return False
