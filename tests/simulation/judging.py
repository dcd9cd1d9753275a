"""Having the checker judge what a run has published, and holding the product's own `verify` to the same result."""

import re
from itertools import filterfalse

from firstseen.stream.admin.verify import verify
from tests.simulation.checker import violations
from tests.simulation.clients import FakeCluster
from tests.simulation.excuses import skipped_input
from tests.simulation.scheduler import Process
from tests.simulation.sent import Promise
from tests.simulation.world import DEAD_LETTERS, OUTPUT

CONFLICTS = "firstseen.sim.conflicts"


def check(world, traffic):
    """The kind and the particulars of each breach of the promise."""
    note_dead_letters(world, traffic)
    logs = set(map(world.broker.log, world.partitions))
    for record in traffic.sent:
        record.deleted = not (
            record.log in logs and record.offset >= record.log.start and record.log.slots[record.offset]
        )
    shape, conflicts = world.shape, world.broker.topics.get(CONFLICTS)
    outputs = messages_in(world.broker.topics[OUTPUT])
    stand_ins = [_serial(message) for messages in outputs for message in messages if _is_stand_in(message)]
    set_aside = _serials(conflicts) if conflicts and not (shape.has("hold") or shape.has("sliding")) else None

    def has_happened(event):
        return any(re.search(event, line) for line in world.scheduler.trace)

    promise = Promise(
        shape.mode,
        world.windows,
        workers=shape.workers,
        bloom=shape.store == "bloom",
        compacted=shape.compacted,
        forgets=traffic.forgets,
        rebuilt=has_happened("Rebuilt the window"),
        input_was_cut=has_happened("FAULT (compact_input|delete_records|recreate_input)"),
        set_aside=set_aside,
        stand_ins=stand_ins if shape.has("on_duplicate") else None,
        sliding=shape.has("sliding"),
        tolerant=shape.has("tolerance"),
    )
    return list(violations(traffic.sent, [list(filterfalse(_is_stand_in, each)) for each in outputs], promise))


def _is_stand_in(message):
    return any(name in ("firstseen-duplicate", "firstseen-token") for name, _ in message.headers)


def disagreements(world, traffic, breaches):
    """`verify` must find a fault just when the checker does. It may instead say that it cannot judge some records."""
    cluster = FakeCluster(world.broker, Process(world.scheduler, "verify"), world.settings)
    settings = world.settings.model_copy(update={"redis_memory": None})  # the fake Redis is smaller than is allowed
    report = verify(settings, cluster, now_ms=world.scheduler.now_ms)
    if not breaches and _has_deleted_newer_records(world, traffic):
        return []
    if not breaches:
        return [("verify", f"it alone finds {it}") for it in report.findings if not _cannot_know(world, traffic, it)]
    return [] if report.findings or +report.unjudged else [("verify", "it finds nothing")]


def _has_deleted_newer_records(world, traffic):
    """`verify` says that it assumes this not to happen: retention took records later than the first ten it left."""
    for log in map(world.broker.log, world.partitions):
        times = [(record.offset >= log.start, record.time) for record in traffic.sent if record.log is log]
        left = [time for is_left, time in times if is_left][:10]
        if left and any(time > max(left) + world.settings.grace for is_left, time in times if not is_left):
            return True
    return False


def _cannot_know(world, traffic, finding):
    """Whether `verify` owns up to this kind of false finding, since Kafka lacks what would refute it.

    Where timestamps do not show when records arrived, a late copy looks punctual, and a deleted original looks too new
    to have been deleted. And a `forget` is trimmed from the journal after a window.
    """
    topic, partition, offset = (finding.input or finding.output).split(":")
    message, _ = world.broker.log((topic, int(partition))).slots[int(offset)]
    found = traffic.sent[_serial(message)]
    if found.change and finding.kind == "lost" and skipped_input(it for it in traffic.sent if it.log is found.log):
        return True  # no false finding: such a table may end wrong, which the checker excuses
    key = found.key
    is_misdated = any(abs(record.time - record.arrived) > 100 for record in traffic.sent if record.key == key)
    if finding.kind == "repeated":
        return is_misdated or any(forget.key == key for forget in traffic.forgets)
    if is_misdated and any(record.deleted for record in traffic.sent if record.key == key):
        return True
    if is_misdated and "its tombstone" in finding.detail:  # an old tombstone looks recent
        return len({record.log for record in traffic.sent if record.key == key}) > 1
    return (is_misdated or world.shape.scattered) and "within the hold" in finding.detail


def note_dead_letters(world, traffic):
    """Like a withdrawn record, a dead letter need not come out, and must not keep its later copies from doing so."""
    for serial in _serials(world.broker.topics[DEAD_LETTERS]):
        traffic.sent[serial].withdrawn = True


def messages_in(topic):
    return [[message for _, message in log.committed(0, log.end)] for log in topic.logs]


def _serials(topic):
    return {_serial(message) for messages in messages_in(topic) for message in messages}


def _serial(message):
    return int(dict(message.headers)["serial"])
