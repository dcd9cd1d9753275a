"""Reading the records that a pipeline has set aside, as they were in the input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Literal

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model import headers
from firstseen.model.records import Headers, Records
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.journal.reading import read_ranges
from firstseen.stream.ports import Partition, Topic

Outcome = Literal[
    "published", "published_before", "duplicate", "conflict", "superseded", "keyless", "refused", "too_old"
]

_CONTENT = msgspec.msgpack.Decoder(tuple[bytes | None, Headers | None])


@dataclass(slots=True)
class Aside:
    """One such record. Its value and headers wait in the spool."""

    partition: Partition
    offset: int
    timestamp: int
    kafka_key: bytes | None
    key: bytes | None
    time: int
    fingerprint: int
    reading: bytes | None
    spooled_at: int
    size: int
    outcome: Outcome | None = None
    detail: str = ""

    @property
    def place(self) -> str:
        return f"{self.partition[0]}:{self.partition[1]}:{self.offset}"


class Spool:
    """Holds contents on disk, since they are published in the input's order, which two side topics do not share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: bytes | None, own: Headers | None) -> tuple[int, int]:
        try:
            return self._file.tell(), self._file.write(msgspec.msgpack.encode((value, own)))
        except OSError as error:
            raise FirstseenError(
                f"Cannot write a temporary file ({error.strerror}). Set TMPDIR to a folder with room for the records "
                "that were set aside."
            ) from None

    def records(self, aside: Sequence[Aside]) -> Records:
        records = Records()
        for each in aside:
            self._file.seek(each.spooled_at)
            value, own = _CONTENT.decode(self._file.read(each.size))
            _append(records, value, each.kafka_key, own, each.timestamp, (*each.partition, each.offset))
        return records


def set_aside_topics(pipeline: StoredPipeline) -> list[Topic]:
    settings = pipeline.settings
    named = [settings.conflicts, settings.duplicates, settings.dead_letters]
    found = pipeline.cluster.topics({*filter(None, named), *filter(None, [settings.conflicts_topic])})
    if missing := [name for name in named if name and name not in found]:
        raise FirstseenError(f"The topic {missing[0]} does not exist. Check its name.")
    return sorted(found.values())


def read_set_aside(
    pipeline: StoredPipeline,
    topics: Sequence[Topic],
    spool: Spool,
    refusals: Callable[[Records], dict[int, str]],
    advance: Callable[[int], None],
) -> list[Aside]:
    """Return each conflict and dead letter once, in the input's order, with the outcomes that need no comparing."""
    cluster, settings, recovered = pipeline.cluster, pipeline.settings, pipeline.ledger.recovered()
    found: dict[tuple[str, int, int, int], Aside] = {}
    ends = cluster.ends([(topic.name, number) for topic in topics for number in range(topic.partitions)])
    for stored in read_ranges(cluster, {side: (0, end) for side, end in ends.items()}):
        advance(len(stored))
        records = _as_in_input(stored, pipeline)
        identities, refused = pipeline.identity.identify(records), refusals(records) if records else {}
        keyless = set(identities.keyless(records))
        for i, name in enumerate(zip(records.topics, records.partitions, records.offsets, records.timestamps)):
            reading = identities.readings[i] if identities.readings else None
            identity = identities.keys[i], identities.times[i], identities.fingerprints[i], reading
            spooled = spool.put(records.values[i], records.headers[i])
            each = found[name] = Aside(name[:2], name[2], name[3], records.keys[i], *identity, *spooled)
            if name in recovered:
                each.outcome = "published_before"
            elif i in refused:
                each.outcome, each.detail = "refused", refused[i]
            elif i in keyless and settings.on_missing_key != "pass":
                each.outcome = "keyless"
    return [found[name] for name in sorted(found)]


def _as_in_input(stored: Records, pipeline: StoredPipeline) -> Records:
    """Leave out true duplicates, and what others wrote. Take off the headers that the worker added."""
    records = Records()
    for value, key, own, timestamp in zip(stored.values, stored.keys, stored.headers, stored.timestamps):
        own = own or []
        firsts = [index for index, (name, _) in enumerate(own) if name in (headers.DUPLICATE, headers.REASON)]
        if not firsts or own[firsts[-1]] == (headers.DUPLICATE, b"true"):
            continue
        own, added = own[: firsts[-1]], own[firsts[-1] :]
        place = headers.named_place(added)
        if place and place[0] in pipeline.catalog.inputs:
            if (given := dict(added).get(headers.TIMESTAMP) or b"").removeprefix(b"-").isdigit():
                timestamp = int(given[:18])
            _append(records, value, key, own or None, timestamp, place)
    return records


def _append(
    records: Records,
    value: bytes | None,
    key: bytes | None,
    own: Headers | None,
    timestamp: int,
    place: tuple[str, int, int],
) -> None:
    records.values.append(value)
    records.keys.append(key)
    records.headers.append(own)
    records.timestamps.append(timestamp)
    records.topics.append(place[0])
    records.partitions.append(place[1])
    records.offsets.append(place[2])
