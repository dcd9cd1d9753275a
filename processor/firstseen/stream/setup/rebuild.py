"""Rebuilding the window: the journal entries that the published records would have made under other settings."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from firstseen.identity import Identity
from firstseen.stream.entries import Entry
from firstseen.stream.setup.chains import Chains
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.history import PipelineHistory
from firstseen.stream.setup.published import PublishedWindow

_JOINED_KEYS = 50_000


class RebuiltWindow:
    """`history` has the new settings, except that it names the topics that were read and written so far."""

    def __init__(self, history: PipelineHistory, identity: Identity, since_ms: int, now_ms: int) -> None:
        self._history, self._identity, self.since_ms = history, identity, since_ms
        self._records = PublishedWindow(history, since_ms)
        self._claimer = Claimer(history.settings, history.cluster, history.catalog, now_ms)
        self.lookbacks = self._claimer.lookbacks
        self.is_whole = self._records.is_whole()
        """Whether Kafka is sure to hold every record of the window still."""
        self.published = 0
        """The published records read so far."""
        self.keyless = 0
        """Those of them that have no usable key under the new settings, tombstones aside."""

    def entries(self, advance: Callable[[int], None]) -> Iterator[Entry]:
        """Whoever writes the entries sets their epoch and time. `advance` gets the size of each batch that is read."""
        return _joined(self._of_each_batch(advance))

    def _of_each_batch(self, advance: Callable[[int], None]) -> Iterator[Entry]:
        settings = self._history.settings
        chains = Chains(settings.window, self._history.catalog.checksums)
        for records, published, sources in self._records.read():
            found = self._identity.identify(records)
            yield from self._claimer.entries(records, found, published, sources)
            if settings.sliding:
                chains.add(records, found, published)
            self.published += sum(published)
            self.keyless += sum(published[index] for index in found.keyless(records))
            advance(len(records))
        yield from chains.entries()


def _joined(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Join neighbours of one kind that share no key, since each entry takes a round trip to write."""
    joined: Entry | None = None
    keys: set[bytes] = set()
    for entry in entries:
        is_alike = joined and replace(joined, keys=[], values=[]) == replace(entry, keys=[], values=[])
        if joined and is_alike and len(keys) < _JOINED_KEYS and keys.isdisjoint(entry.keys):
            joined.keys += entry.keys
            joined.values += entry.values
        else:
            yield from filter(None, [joined])
            joined, keys = replace(entry, keys=list(entry.keys), values=list(entry.values)), set()
        keys.update(entry.keys)
    yield from filter(None, [joined])
