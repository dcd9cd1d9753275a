"""The warning about a topic's first conflict, which names the fields in which it differs from its original."""

from contextlib import suppress
from itertools import islice

from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.identity.differences import Differing, differing_fields, ways_on
from firstseen.model.claims import UNKNOWN_PARTITION, Claim
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.ports import Cluster
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.notices import Warnings

_READS_MAX = 20  # each waits a tenth of a second at most, and a transaction is open meanwhile


class ConflictWarnings:
    def __init__(self, settings: Settings, identity: Identity, cluster: Cluster, warnings: Warnings) -> None:
        self._settings, self._identity, self._cluster, self._warnings = settings, identity, cluster, warnings

    def note(self, assignment: Assignment, records: Records, index: int, original: Claim) -> None:
        subject = f"conflict:{records.topics[index]}"
        if subject in self._warnings:
            return
        (topic, topic_id), fields = assignment.topic_of(original), Differing()
        still_there = topic in assignment.catalog.inputs and assignment.catalog.inputs[topic].id == topic_id
        with suppress(Unavailable):  # retention may have taken the original, and the warning can do without it
            if still_there and original.partition != UNKNOWN_PARTITION and (kept := self._read(topic, original)):
                one, other = (self._identity.documents(each)[0] for each in (kept, records.take([index])))
                fields = differing_fields(self._settings, [(one, other)])
        self._warnings.once(
            subject,
            f"The record at {records.place(index)} has the key of {topic}:{original.partition}:{original.offset} but "
            f"other content. Such conflicts are {where_conflicts_go(self._settings)} {ways_on(self._settings, fields)}",
        )

    def _read(self, topic: str, claim: Claim) -> Records | None:
        batches = self._cluster.read((topic, claim.partition), claim.offset, claim.offset + 1)
        return next(filter(None, islice(batches, _READS_MAX)), None)


def where_conflicts_go(settings: Settings) -> str:
    """What becomes of a conflict, in words that complete a sentence such as "It is ..."."""
    if settings.on_duplicate == "tag" and not settings.conflicts_topic:
        return "published with a tag."
    if not settings.conflicts_topic:
        return "dropped."
    return (
        f"set aside in {settings.conflicts_topic}. If the key is wrong, roll out a better one, and "
        "`firstseen recover` then publishes them."
    )
