"""The records of the marks and epochs topics, which are stored formats, and how any internal record is decoded."""

from typing import Any, ClassVar, TypeVar

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model.stored import VERSION, Stored
from firstseen.rules.lookback import Lookback
from firstseen.stream.entries import AnyEntry, Entry
from firstseen.stream.ports import Receipt

START_OVER = (
    "To go on from where the pipeline stands, stop it and run it under a new --name, with "
    "`--start group:OLD_NAME --warm-up`. Later, `firstseen recover --conflicts firstseen.OLD_NAME.conflicts` "
    "publishes what the old pipeline set aside."
)
SKIPS_REMEMBERED = 16


class Mark(Stored, tag="mark", tag_field="kind", kw_only=True):
    """How far an input partition is decided. A record of the marks topic."""

    topic: str
    topic_id: str
    partition: int
    offset: int
    """Every record below this offset is published, dropped or dead-lettered."""

    caught_up: int
    """Every record that reached the partition before this time, by Redis's clock, is below `offset`."""

    void_epoch: int = msgspec.field(default=-1, name="voids")
    """The epoch in which records were last skipped, or could not be published. Their claims must not outlive it."""

    skipped: list[tuple[int, int]] = []  # noqa: RUF012
    """The latest ranges of offsets that were skipped, ends exclusive, so that `verify` can tell them from losses."""

    receipt: Receipt | msgspec.UnsetType = msgspec.UNSET
    """The worker's calls to Redis that this mark rests on. It is set only where Redis hides its identity."""

    totals: dict[str, int] = {}  # noqa: RUF012
    """How many records were read, and were duplicates, conflicts and so on, for `status`. No verdict needs them."""

    last_keyless: int = -1
    """The offset of the last record that passed with no key, from which `status` tells the cause."""

    lookback: Lookback | None = None

    merged_to: int = 0
    """Mode `changes`: this partition's states allow for the other partitions' records up to this Kafka timestamp."""


class StandingBy(msgspec.Struct, kw_only=True):
    """The heartbeat of a worker that waits to take over with other settings."""

    worker: str
    host: str
    at: int
    changes: list[str]
    """Empty once it no longer waits."""

    bids_for: int = -1
    """The epoch after which it means to take over."""

    HEARTBEAT_MS: ClassVar[int] = 5000

    def is_current(self, now_ms: int) -> bool:
        return bool(self.changes) and now_ms - self.at < 3 * self.HEARTBEAT_MS


class Paused(Stored, tag="paused", tag_field="kind", kw_only=True):
    """The heartbeat of whoever has paused the workers with this epoch. A record of the marks topic."""

    epoch: int
    at: int
    ended: bool = False

    ABANDONED_AFTER_MS: ClassVar[int] = 10_000

    def is_current(self, newest_epoch: int, now_ms: int) -> bool:
        return self.epoch == newest_epoch and not self.ended and now_ms - self.at < self.ABANDONED_AFTER_MS


class Blocked(Stored, tag="blocked", tag_field="kind", kw_only=True):
    """Why a worker waits, for `status`. It is repeated while the wait lasts. A record of the marks topic."""

    at: int
    topic: str
    """The input that it holds while the others flow, or empty if all its partitions wait."""

    cause: str
    """Empty once the wait is over."""

    HEARTBEAT_MS: ClassVar[int] = 10_000

    def is_current(self, now_ms: int) -> bool:
        return bool(self.cause) and now_ms - self.at < 6 * self.HEARTBEAT_MS


class Trim(Stored, tag="trim", tag_field="kind", kw_only=True):
    """Where firstseen has cut the journal, which tells its own cuts from anyone else's. A record of the marks topic."""

    offset: int

    snapshot: str = ""
    """If set, this snapshot stands for all that was cut. Its entries lie between `offset` and `snapshot_end`."""

    snapshot_end: int = 0
    snapshot_at: int = 0
    """When the last entry that it stands for was made."""

    snapshot_keys: int = msgspec.field(default=0, name="snapshot_rows")

    standing_by: StandingBy | msgspec.UnsetType = msgspec.UNSET
    """This rides on a trim at offset 0, which every release reads as nothing, so an upgrade can write it."""


class Shortage(Stored, tag="shortage", tag_field="kind", kw_only=True):
    """A worker's finding that Redis is too small, for `status` and `check`. A record of the marks topic."""

    at: int
    enough: int
    """A memory limit that would be enough for each primary, in bytes."""

    waiting: bool
    """Whether workers wait, and do not merely shed."""

    redis_memory: int | None


class Options(Stored, tag="options", tag_field="kind", kw_only=True):
    """Settings that workers need not share, as the last one to start had them. A record of the marks topic."""

    attempt: str
    """The creation or rebuild that they belong to."""

    settings: dict[str, Any]


class Recovered(Stored, tag="recovered", tag_field="kind", kw_only=True):
    """Input records that `recover` has published. A record of the marks topic."""

    topic: str
    partition: int
    offsets: list[int]
    timestamps: list[int]
    """These tell the records from others at the same offsets of a recreated topic."""


class Rebuilt(msgspec.Struct, kw_only=True):
    """The part of a takeover's epoch that says which journal entries hold the rebuilt window."""

    attempt: str
    fence: int
    """The epoch that stopped all work before the rebuild read anything."""

    journal_offset: int
    since: int
    adds: bool
    """Whether the earlier entries still count, as after an upgrade."""

    marks: dict[int, Mark] = {}
    """By source, the marks as they stood, with the lookbacks that the new entries call for."""


class Takeover(msgspec.Struct, kw_only=True):
    """Where an epoch put other settings in force."""

    fence: int
    """The epoch that stopped all work under the earlier settings."""

    marks: list[Mark]
    """How far the input was decided under the earlier settings."""

    outputs: dict[str, list[int]]
    """By topic id, where each partition of the earlier and the new outputs and side topics ended."""

    keeps_redis: bool = False
    """Whether what Redis holds is still right, so that it need not be loaded again."""


class Creation(msgspec.Struct, kw_only=True):
    """What the first epoch fixes for the life of the pipeline."""

    starts: list[Mark]
    horizon: int
    journal_id: str
    marks_id: str
    attempt: str
    warmed_up: bool = False
    outputs: dict[str, list[int]] = {}
    """By topic id, where each partition of the outputs and side topics ended. What lies below is not its work."""


class Epoch(Stored, kw_only=True):
    """A record of the epochs topic. Its offset is the epoch's number."""

    reason: str
    at: int
    server: str
    evicted: int
    """How many keys the server had evicted when the epoch began."""

    key_settings: dict[str, Any] = msgspec.field(name="meaning")
    """The settings that keys depend on. Only an epoch with `rebuilt` changes them."""

    shared_settings: dict[str, Any] = msgspec.field(name="shape")
    """The other settings that all workers must share. Only an epoch with `takeover` changes them."""

    creation: Creation | None = msgspec.field(default=None, name="origin")
    rebuilt: Rebuilt | None = None
    takeover: Takeover | None = None

    def has_settings_of(self, other: "Epoch") -> bool:
        return (self.key_settings, self.shared_settings) == (other.key_settings, other.shared_settings)


_VERSIONED = msgspec.msgpack.Decoder(Stored)
ENTRIES: msgspec.msgpack.Decoder[Entry] = msgspec.msgpack.Decoder(AnyEntry)
MARKS = msgspec.msgpack.Decoder(Mark | Trim | Shortage | Options | Recovered | Paused | Blocked)
EPOCHS = msgspec.msgpack.Decoder(Epoch)

_Record = TypeVar("_Record")


def decode(decoder: msgspec.msgpack.Decoder[_Record], value: bytes | None, topic: str, offset: int) -> _Record:
    """Read one stored record. Going on without one could lose records, so a bad one is an error."""
    try:
        version = _VERSIONED.decode(value or b"").v
        if version > VERSION:
            raise FirstseenError(
                f"The record at {topic}:0:{offset} has format version {version}, and this firstseen reads up to "
                f"{VERSION}. A newer release wrote it: upgrade this worker."
            )
        record = decoder.decode(value or b"")
        if isinstance(record, Entry) and not record.is_well_formed():
            raise ValueError("its values have the wrong number or size")
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FirstseenError(
            f"The record at {topic}:0:{offset} is damaged, or firstseen did not write it ({str(error)[:200]}). "
            f"Nothing else may write to that topic. {START_OVER}"
        ) from None
    return record
