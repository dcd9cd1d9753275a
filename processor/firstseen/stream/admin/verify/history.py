"""What a pipeline's internal topics, or else its consumer group, tell of the part that it has played."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.model.stores import STORES
from firstseen.settings import Settings, format_duration
from firstseen.stream.admin.eras import Era, Place, eras_of
from firstseen.stream.entries import Forget
from firstseen.stream.journal.agreement import Agreement
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import ENTRIES, MARKS, Epoch, Mark, decode
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.outputs import UsedOutput, used_outputs
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.creation import require_inputs
from firstseen.stream.setup.starting import start_group

_MARKS_BEFORE_COMPACTION = 10_000  # fewer than fill the first segment of the marks topic
_SEGMENT_MS = 7 * 86_400_000  # after which Kafka closes a segment that is not full


class Commit(NamedTuple):
    offset: int
    at: int
    caught_up: int
    """No record from this offset on had arrived by then."""


@dataclass
class History:
    narrowest_ms: int
    """Two records this near each other were never both to be published."""

    widest_ms: int
    """A record may have been dropped for one this near."""

    now_ms: int
    outputs: dict[str, UsedOutput]
    eras: list[Era] = field(default_factory=lambda: [Era()])
    firsts: dict[Place, int] = field(default_factory=dict)
    """Where it began to read each input partition, unless that was at zero."""

    commits: dict[Place, list[Commit]] | None = None
    """Under --hold: each partition's commits, as far back as the marks show them all."""

    decided: dict[Place, int] = field(default_factory=dict)
    skipped: dict[Place, list[tuple[int, int]]] = field(default_factory=dict)
    last_read_ms: dict[tuple[str, str], int] = field(default_factory=dict)
    """By the name and id of every topic that it has read from, gone ones too: when it last did."""

    recovered: set[tuple[str, int, int, int]] = field(default_factory=set)
    """The topic, partition, offset and timestamp of the input records that `recover` published, out of their order."""

    ever_slid: bool = False
    always_slid: bool = False
    """Whether it has had --sliding all along, and nothing has happened that starts a chain afresh."""

    always_held: bool = False
    """Whether it has had the present --keep and --hold all along."""

    copies_differed: bool = False
    """Whether it has ever had a setting under which no copy is a conflict."""

    rekeyed: bool = False
    warmed_up: bool = False
    young: bool = False
    """Whether it began less than a window ago, so that no claim can have expired."""

    forgotten: Callable[[], Iterable[bytes]] = tuple
    notes: list[str] = field(default_factory=list)


def read_history(settings: Settings, identity: Identity, cluster: Cluster, now_ms: int) -> History:
    catalog = Catalog.fetch(settings, cluster)
    require_inputs(settings, cluster, catalog)
    ledger = Ledger(cluster, settings.pipeline)
    if len(catalog.internal) < len(ledger.names) or ledger.newest_epoch() < 0:
        return _from_group(settings, cluster, catalog, now_ms)
    epochs = ledger.epochs(0, ledger.newest_epoch())
    # What an earlier release published is judged by the keys of this one, which may tell more records apart.
    version = {name: value for name, value in epochs[-1].key_settings.items() if name == "key_version"}
    Agreement.of(settings, identity.key_settings | version).check(epochs[-1])
    windows = {epoch.shared_settings["window"] for epoch in epochs}
    bloom = any(STORES[epoch.shared_settings["store"]].approximate for epoch in epochs)
    creation = ledger.creation()
    history = History(
        min(windows),
        max(windows) * (2 if bloom else 1),
        now_ms,
        used_outputs(epochs, catalog.inputs),
        eras_of(epochs, settings),
        firsts={(mark.topic_id, mark.partition): mark.offset for mark in creation.starts},
        recovered=ledger.recovered(),
        rekeyed=ledger.generation().since is not None,
        warmed_up=creation.warmed_up,
        young=now_ms - creation.horizon < min(windows),
        forgotten=partial(_forgotten_keys, cluster, ledger),
    )
    slid = {bool(epoch.shared_settings.get("sliding")) for epoch in epochs}
    history.ever_slid = True in slid
    history.always_slid = False not in slid and not (history.rekeyed or history.recovered)
    history.copies_differed = history.ever_slid or any(epoch.shared_settings.get("hold") for epoch in epochs)
    held = {(epoch.shared_settings.get("keep"), epoch.shared_settings.get("hold")) for epoch in epochs}
    history.always_held = len(held) == 1 and not (history.rekeyed or history.recovered)
    if len(slid) > 1:
        history.notes.append("--sliding has changed, so losses are judged with it and repeats without.")
    for mark in ledger.read_marks().values():
        history.always_slid &= mark.void_epoch < 0
        place, topic = (mark.topic_id, mark.partition), (mark.topic, mark.topic_id)
        history.decided[place], history.skipped[place] = mark.offset, mark.skipped
        history.last_read_ms[topic] = max(mark.caught_up, history.last_read_ms.get(topic, 0))
        history.notes += [
            f"The pipeline skipped the offsets from {first} to {end} of {mark.topic}:{mark.partition}."
            for first, end in mark.skipped
        ]
    if gone := history.last_read_ms.keys() - {(topic.name, topic.id) for topic in catalog.inputs.values()}:
        commits = _commits(cluster, ledger, {})  # a topic may have been read long after it was last caught up
        for name, topic_id in gone:
            times = (own[-1].at for place, own in commits.items() if place[0] == topic_id)
            history.last_read_ms[name, topic_id] = max([history.last_read_ms[name, topic_id], *times])
    if settings.hold:
        are_whole = ledger.marks_read_to < _MARKS_BEFORE_COMPACTION and now_ms - creation.horizon < _SEGMENT_MS
        history.commits = _commits(cluster, ledger, history.firsts if are_whole else {})
    if len(history.eras) > 1:
        history.notes.append("The way to tell copies has changed. Each record is judged by the settings of its time.")
    if any(epoch.rebuilt and not (epoch.rebuilt.adds or epoch.takeover) for epoch in epochs):
        history.notes.append("An earlier release's `rekey` has run. The records before it are judged by the new key.")
    if former := [name for name, used in history.outputs.items() if used.left]:
        history.notes.append(f"The output has changed, so former ones such as {former[0]} are judged too.")
    if len(windows) > 1:
        history.notes.append(
            f"The window has changed, so repeats are judged by {format_duration(min(windows))} "
            f"and losses by {format_duration(max(windows))}."
        )
    if bloom:
        history.notes.append(
            "The store `bloom` suppresses for up to two windows, which is allowed for. "
            "The unique records that it drops by design count as lost."
        )
    return history


def _forgotten_keys(cluster: Cluster, ledger: Ledger) -> Iterator[bytes]:
    """Those from before a rebuild too, which leaves a forgotten key out without naming it again."""
    topic = ledger.names.journal
    for records in read_remaining(cluster, (topic, 0), 0, ledger.journal_end()):
        for offset, value in zip(records.offsets, records.values):
            if isinstance(entry := decode(ENTRIES, value, topic, offset), Forget):
                yield from entry.keys


def _commits(cluster: Cluster, ledger: Ledger, starts: dict[Place, int]) -> dict[Place, list[Commit]]:
    commits, topic = {place: [Commit(start, 0, 0)] for place, start in starts.items()}, ledger.names.marks
    for records in read_remaining(cluster, (topic, 0), 0, ledger.marks_read_to):
        for offset, value, at in zip(records.offsets, records.values, records.timestamps):
            if isinstance(mark := decode(MARKS, value, topic, offset), Mark):
                commits.setdefault((mark.topic_id, mark.partition), []).append(Commit(mark.offset, at, mark.caught_up))
    return commits


def _from_group(settings: Settings, cluster: Cluster, catalog: Catalog, now_ms: int) -> History:
    """Another deduplicator can be judged too, by the offsets of its group."""
    offsets = {at: offset for at, offset in cluster.group_offsets().items() if at in catalog.sources}
    if not offsets:
        raise FirstseenError(
            f"There is no pipeline named {settings.pipeline} in this Kafka, and no group of that name has read the "
            "input. Check --name."
        )
    if settings.start == "latest" or start_group(settings):
        raise SettingsError(f"Nothing records where the group {settings.pipeline} began. Give --start as a time.")
    firsts = cluster.offsets_at(offsets, settings.start) if isinstance(settings.start, int) else {}
    only_epoch = Epoch(
        reason="", at=0, server="", evicted=0, key_settings={}, shared_settings={"output": settings.output}
    )
    return History(
        settings.window,
        settings.window,
        now_ms,
        used_outputs([only_epoch], catalog.inputs),
        firsts={(catalog.inputs[name].id, number): at for (name, number), at in firsts.items()},
        decided={(catalog.inputs[name].id, number): at for (name, number), at in offsets.items()},
        warmed_up=settings.warm_up,
        ever_slid=settings.sliding,
        always_slid=settings.sliding,
        always_held=True,
        notes=[f"No firstseen pipeline is named {settings.pipeline}, so that group's offsets say how far to judge."],
    )
