"""Telling a duplicate with other content from a true copy, and choosing the kind of fingerprint that claims get."""

from collections.abc import Collection, Mapping

from firstseen.identity import Identity
from firstseen.identity.comparison import fingerprints_of_bytes
from firstseen.model.claims import Claim, fingerprint_of, same_fingerprint
from firstseen.model.fingerprints import matches, may_be_of_bytes
from firstseen.model.records import Records
from firstseen.stream.journal.originals import read_originals
from firstseen.stream.ports import Clock, Cluster, Fetched
from firstseen.stream.signals import Redo
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.member import Member

_BUSY_RECORDS = 500  # in one batch
_RECORDS_FOR_A_READ = 20_000  # leaving this many unparsed saves about the time that reading one original takes
_CREDIT_MIN, _CREDIT_MAX = -1000 * _RECORDS_FOR_A_READ, 10 * _RECORDS_FOR_A_READ
_READING_S_MAX = 1  # for each of the few batches that an open transaction may yet have to wait for
_REMEMBERED_MAX = 20_000


class Contents:
    def __init__(self, identity: Identity, cluster: Cluster, member: Member, clock: Clock) -> None:
        self._identity, self._cluster, self._member, self._clock = identity, cluster, member, clock
        self._credit = _CREDIT_MAX
        """The work that raw fingerprints have saved, in records. Each duplicate that needs a read takes from it."""

        self._of_originals: dict[tuple[int, int], int] = {}  # by source and offset
        self.reads_slowly = False
        """If so, a transaction holds one batch, whose originals are read before it opens and its timeout starts."""

    def prefers_raw_fingerprints(self, assignment: Assignment, fetched: Fetched) -> bool:
        """Whether to fingerprint this batch's bytes as they are, which saves parsing the values.

        A copy whose bytes differ then has its original read from the input, to compare their values. So this pays only
        while the worker is busy, such copies are rare, and compaction will not have removed the originals.
        """
        busy = fetched.more or len(fetched.records) >= _BUSY_RECORDS
        if not busy or self._credit <= 0:
            return False
        return not any(assignment.outputs.limits[topic].compacted for topic, _ in fetched.positions)

    def conflicts(
        self, assignment: Assignment, records: Records, claims: list[bytes], dropped: Mapping[int, bytes]
    ) -> set[int]:
        """Those of the dropped records whose content is not their original's. Ask before the batch is written."""
        unmatched = {}
        if others := [
            index for index, packed in dropped.items() if packed and not same_fingerprint(packed, claims[index])
        ]:
            taken = records.take(others)
            kinds = zip(others, self._identity.identify(taken).fingerprints, fingerprints_of_bytes(taken.values))
            unmatched = {
                index: (Claim.of(dropped[index]), of_value)
                for index, of_value, of_bytes in kinds
                if not matches(fingerprint_of(dropped[index]), of_value, of_bytes)
            }
        credit = self._credit + len(records) - _RECORDS_FOR_A_READ * len(unmatched)
        self._credit = max(_CREDIT_MIN, min(credit, _CREDIT_MAX))

        self._read(assignment, [claim for claim, _ in unmatched.values() if may_be_of_bytes(claim.fingerprint)])
        known = self._of_originals
        return {at for at, (claim, own) in unmatched.items() if known.get((claim.source, claim.offset)) != own}

    def _read(self, assignment: Assignment, claims: Collection[Claim]) -> None:
        """Learn the fingerprints of these originals' values. One that is gone stays unknown, and so in conflict."""
        known, deadline = self._of_originals, self._clock.monotonic() + _READING_S_MAX
        if len(known) > _REMEMBERED_MAX:
            known.clear()
        unknown = [claim for claim in claims if (claim.source, claim.offset) not in known]
        for source, records in read_originals(self._cluster, assignment.catalog, unknown):
            found = self._identity.identify(records).fingerprints
            known.update({(source, offset): each for offset, each in zip(records.offsets, found)})
            if self._clock.monotonic() > deadline:
                if not self.reads_slowly:
                    self.reads_slowly = True
                    raise Redo("originals take too long to read inside a transaction")
                self._member.keep_alive()
        self.reads_slowly = self.reads_slowly and self._clock.monotonic() > deadline
