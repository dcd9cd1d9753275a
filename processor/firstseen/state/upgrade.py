"""Taking over a pipeline of release 0.1.0, which made some keys in another way.

Its claims stay, and each kept record whose key may differ now gets a second claim. The journal says where in the input
those records are, so this needs no right that a worker lacks.
"""

import logging
from collections.abc import Iterator
from itertools import compress

from firstseen.identity import Identity
from firstseen.identity.keys import DIGEST, LITERAL, SEPARATOR
from firstseen.identity.placeholders import Placeholders
from firstseen.model.claims import time_of
from firstseen.ports import Cluster
from firstseen.settings import Settings
from firstseen.state.agreement import Agreement, options_of
from firstseen.state.catalog import Catalog
from firstseen.state.claiming import Claimer
from firstseen.state.formats import Entry
from firstseen.state.horizon import needed_since
from firstseen.state.kept import kept_offsets
from firstseen.state.ledger import Ledger
from firstseen.state.reading import read_remaining, runs
from firstseen.state.rebuild import Rebuild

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
    if identity.differs_from_version_1:
        rebuild.add(_Upgrade(settings, identity, cluster, ledger, catalog).entries(since))
    rebuild.commit(Agreement.of(settings, identity.key_settings), since, adds=True)


class _Upgrade:
    def __init__(
        self, settings: Settings, identity: Identity, cluster: Cluster, ledger: Ledger, catalog: Catalog
    ) -> None:
        self._settings, self._cluster, self._ledger, self._catalog = settings, cluster, ledger, catalog
        self._identity, self._earlier = identity, Identity(settings, key_version=1)
        self._placeholders = Placeholders(settings.placeholder)
        self._claimer = Claimer(settings, cluster, catalog)
        # A changelog needs its tombstones remembered too, and the journal has none of those.
        compacted = any(limits.compacted for limits in cluster.limits(catalog.inputs).values())
        self._reads_all = bool(settings.preset or settings.time_format or (compacted and settings.mode.claims_keys))

    def entries(self, since: int) -> Iterator[Entry]:
        found, cluster = kept_offsets(self._ledger, since, self._suspects), self._cluster
        recent = cluster.offsets_at(self._catalog.sources, max(since, 0)) if self._reads_all else {}
        missing = 0
        for partition, source in self._catalog.sources.items():
            if (mark := self._ledger.marks.get(source)) is None:
                continue
            kept, began = found.kept[source], self._ledger.began_at(source)
            ranges = runs(sorted(kept))
            if self._reads_all:
                ranges = [(min(max(recent[partition], began), min(kept, default=mark.offset)), mark.offset)]
            missing += len(kept)
            for records in (batch for each in ranges for batch in read_remaining(cluster, partition, *each)):
                published = [offset in kept for offset in records.offsets]
                missing -= sum(published)
                if self._reads_all:
                    passes = self._settings.on_missing_key == "pass"
                    for index, key in enumerate(self._earlier.identify(records).keys):
                        if records.values[index] is None or (key is None and passes):
                            published[index] |= not any(a <= records.offsets[index] < b for a, b in mark.skipped)
                yield from self._claimer.entries(records, self._identity.identify(records), published)
        if missing:
            log.warning(
                "%s records of the last window are no longer in the input, so their keys could not be checked. Where "
                "the upgrade changes such a key, one more copy may come out. `firstseen rekey` reads the output too.",
                f"{missing:,}",
            )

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
