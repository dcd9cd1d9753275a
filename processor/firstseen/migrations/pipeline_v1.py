"""Taking over a pipeline of release 0.1.0, which made some keys in another way.

Its claims stay, and each kept record whose key may differ now gets a second claim. The journal says where in the input
those records are, so this needs no right that a worker lacks. That release remembered no tombstones, so the input's
last window is read for those.
"""

import logging
from collections.abc import Iterator
from itertools import compress

from firstseen.identity import Identity
from firstseen.identity.keys import DIGEST, LITERAL, SEPARATOR
from firstseen.identity.placeholders import Placeholders
from firstseen.migrations.key_versions import identity_at
from firstseen.model.claims import source_and_offset, time_of
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings
from firstseen.stream.journal.agreement import Agreement, options_of
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.journal.kept import kept_offsets
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.rebuild import Rebuild

log = logging.getLogger("firstseen")

_MISREAD_DATES_MS = 10**11  # numbers such as 20260101 were read as seconds, and so lie before 1974
_UNSET = {LITERAL + b"0", LITERAL + b"false"}


def upgrade(settings: Settings, identity: Identity, cluster: Cluster, ledger: Ledger, now_ms: int) -> None:
    """Make one attempt. It fails if a worker began an epoch meanwhile, or if another instance was quicker."""
    log.info("Upgrading pipeline %s. Workers of release 0.1.0 stop now, and cannot run it again.", settings.pipeline)
    # Every restore reads the marks first. With a record there that it cannot read, no old worker gets going again.
    ledger.write_options(options_of(settings), ledger.generation().attempts[0], now_ms)
    ledger.read_marks()
    rebuild = Rebuild(ledger, now_ms)
    ledger.read_marks()
    catalog = Catalog.fetch(settings, cluster)
    since = needed_since(settings, ledger.horizon(catalog.partitions))
    claimer = Claimer(settings, cluster, catalog, now_ms)
    rebuild.add(_Upgrade(settings, identity, cluster, ledger, catalog, claimer).entries(since))
    rebuild.commit(Agreement.of(settings, identity.key_settings), since, claimer.lookbacks, adds=True)


class _Upgrade:
    def __init__(
        self,
        settings: Settings,
        identity: Identity,
        cluster: Cluster,
        ledger: Ledger,
        catalog: Catalog,
        claimer: Claimer,
    ) -> None:
        self._settings, self._cluster, self._ledger, self._catalog = settings, cluster, ledger, catalog
        self._identity, self._earlier = identity, identity_at(1, settings, None)
        self._placeholders = Placeholders(settings.placeholder)
        self._claimer = claimer
        self._entities: set[bytes] = set()
        # On a changelog, any kept record may be a barrier.
        compacted = any(limits.compacted for limits in cluster.limits(catalog.inputs).values())
        self._reads_all = bool(settings.preset or settings.time_format or (compacted and settings.mode.claims_keys))

    def entries(self, since: int) -> Iterator[Entry]:
        firsts: dict[int, int] = {}

        def choose(entry: Entry) -> list[bytes]:
            for source, offset in map(source_and_offset, filter(None, entry.rows)):
                firsts.setdefault(source, offset)
            return self._suspects(entry)

        found, cluster = kept_offsets(self._ledger, since, choose), self._cluster
        recent = cluster.offsets_at(self._catalog.sources, max(since, 0))
        missing = 0
        for partition, source in self._catalog.sources.items():
            if (mark := self._ledger.marks.get(source)) is None:
                continue
            kept, began = found.kept[source], self._ledger.began_at(source)
            first = min(max(recent[partition], began), firsts.get(source, mark.offset), min(kept, default=mark.offset))
            missing += len(kept)
            for records in read_remaining(cluster, partition, first, mark.offset):
                published = [offset in kept for offset in records.offsets]
                missing -= sum(published)
                for index in self._unjudged(records):
                    published[index] |= not any(a <= records.offsets[index] < b for a, b in mark.skipped)
                if self._reads_all or any(published):
                    identities = self._identity.identify(records)
                    if self._settings.mode.compares_readings:
                        self._spare_other_states(identities, published)
                    yield from self._claimer.entries(records, identities, published)
        if missing:
            log.warning(
                "%s records of the last window are no longer in the input, so their keys could not be checked. Where "
                "the upgrade changes such a key, one more copy may come out. `firstseen rekey` reads the output too.",
                f"{missing:,}",
            )

    def _spare_other_states(self, found: Identities, published: list[bool]) -> None:
        """A tombstone must clear a state that is journalled again here, and no later one that the journal has."""
        for index, (key, reading) in enumerate(zip(found.keys, found.readings)):
            if key and reading and published[index]:
                self._entities.add(key)
            elif key not in self._entities:
                found.keys[index] = None

    def _unjudged(self, records: Records) -> list[int]:
        """The indexes of the records that the release published with no claim."""
        passed = [value is None for value in records.values]
        if self._reads_all and self._settings.on_missing_key == "pass":
            passed = [null or key is None for null, key in zip(passed, self._earlier.identify(records).keys)]
        return list(compress(range(len(records)), passed))

    def _suspects(self, entry: Entry) -> list[bytes]:
        """The rows whose record may have another key or time now. Nearly always the old ones show that it has not."""
        settings, keys = self._settings, entry.keys
        if self._reads_all or (settings.format == "avro" and settings.mode.compares_readings):
            return entry.rows
        parts = set(SEPARATOR.join(keys).split(SEPARATOR))
        odd = set(filter(self._is_odd, parts)) if self._may_be_odd(keys) else set()
        listed: list[bytes | None] = list(parts)
        odd.update(listed[index] or b"" for index in self._placeholders.find(listed))
        chosen = [not odd.isdisjoint(key.split(SEPARATOR)) for key in keys] if odd else [False] * len(keys)
        if settings.time:
            chosen = [was or bool(row and time_of(row) < _MISREAD_DATES_MS) for was, row in zip(chosen, entry.rows)]
        return list(compress(entry.rows, chosen))

    def _may_be_odd(self, keys: list[bytes]) -> bool:
        return self._settings.format in ("avro", "protobuf") or DIGEST in b"".join(keys)

    def _is_odd(self, part: bytes) -> bool:
        settings = self._settings
        if part.startswith(DIGEST):  # it may hide a placeholder
            return settings.key != ("record:value",)
        return part in _UNSET if settings.format == "protobuf" else settings.format == "avro" and part[:1] == LITERAL
