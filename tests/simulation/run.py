"""One run from one seed: incidents under traffic, then calm, in which the pipeline must catch up."""

import logging
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from greenlet import getcurrent

from firstseen.stream.admin import forget
from firstseen.stream.worker import snapshots
from firstseen.stream.worker.order import merged, watching
from tests.simulation import faults, features
from tests.simulation.connector import Connector
from tests.simulation.forgetting import CLOCK
from tests.simulation.judging import check, disagreements, messages_in, note_dead_letters
from tests.simulation.redis_link import few_shards
from tests.simulation.scheduler import Scheduler
from tests.simulation.traffic import Traffic
from tests.simulation.world import DEAD_LETTERS, INTERNAL, OUTPUT, World

_CATCH_UP_S = 40


@dataclass
class Outcome:
    breaches: list[tuple[str, str]]
    trace: list[str]
    counts: Counter
    """What the run got to do."""

    @property
    def kinds(self):
        return {kind for kind, _ in self.breaches}

    def report(self, arguments):
        found = "\n".join(f"{kind}: {particulars}" for kind, particulars in self.breaches[:3])
        return f"{found}\nReplay it with: python -m tests.simulation {arguments}"


def simulate(seed, *pinned, kinds=faults.ALL):
    """`pinned` names features that the run must have, and `kinds` the faults that the seed chooses from."""
    with after_faults(seed, pinned, kinds) as (world, traffic):
        return conclude(world, traffic, verifies=True)


@contextmanager
def after_faults(seed, pinned, kinds):
    scheduler = Scheduler(seed)
    rng, shape = scheduler.rng, draw_shape(scheduler, pinned)
    # Workers in mode `changes` soon stop reading each other's partitions, unless entities move without a sign.
    watched = watching.FIRST_RECORDS if shape.kafka_keys == "roaming" else 30
    with mock.patch.object(watching, "FIRST_RECORDS", watched), running(scheduler, shape) as (world, traffic):
        # Each run has a few kinds of fault, often, since a race needs the same two or three to meet.
        kinds = rng.sample(kinds, min(rng.randint(2, 6), len(kinds))) + ["compact_input"] * 2 * world.shape.compacted
        injector = faults.Faults(
            world, traffic, only_kafka_misleads=not {"split_brain", "failback", "forget"} & set(kinds)
        )
        scheduler.stall_rate = rng.choice((0, 0.003, 0.02))
        scheduler.run(rng.choice((0.05, 0.6, 0.6)))
        incidents = rng.randint(2, 4)
        stop_before = rng.randrange(incidents) if shape.backlog == "after a stop" else None
        for number in range(incidents):
            if number == stop_before:
                scheduler.run(max(injector.over_at - scheduler.now, 0))
                _stop_for_a_backlog(world, traffic)
            _incident(world, traffic, injector, rng.choices(kinds, k=rng.randint(1, 3)))
        scheduler.watchers.clear()
        while scheduler.now < injector.over_at:  # the steps of a rollout last too
            scheduler.run(injector.over_at - scheduler.now + 0.001)
        scheduler.stall_rate = 0
        yield world, traffic


def draw_shape(scheduler, pinned):
    names = features.draw(scheduler.rng, pinned)
    scheduler.note(" ".join(names))
    return features.shape_of(names)


@contextmanager
def running(scheduler, shape, backlog_windows=None):
    with (
        few_shards(),
        mock.patch.object(forget, "time", CLOCK),
        _logging_to(scheduler),
        mock.patch.object(snapshots, "LEAST_KEYS", 10),
        mock.patch.object(merged, "_BATCH_RECORDS", 60),  # as in a fetch; the smallest Redis is scaled down as much
    ):
        world = World(scheduler, shape)
        try:
            world.broker.one_partition_at_a_time = bool(shape.backlog) and scheduler.rng.random() < 0.6
            traffic = (Connector if shape.connector else Traffic)(world)
            world.send_more = traffic.burst
            if shape.backlog == "at the start":
                traffic.backlog(backlog_windows)
            world.open()
            yield world, traffic
        finally:
            world.close()


def _stop_for_a_backlog(world, traffic):
    world.closed_until = float("inf")
    for slot in world.slots:
        world.kill(slot, 0)
    traffic.backlog()
    world.closed_until = 0
    world.open()


def _incident(world, traffic, injector, kinds):
    """Send records, have the faults strike while they are being worked on, and send their copies meanwhile."""
    scheduler, rng = world.scheduler, world.rng
    traffic.next_keys()
    delay_s = 0
    for kind in kinds:
        scheduler.after(delay_s, _ambush, world, injector, kind)
        scheduler.after(delay_s, traffic.burst)
        delay_s += rng.choice((0, 0.05, 0.3, 1)) * rng.random()
    for _ in range(rng.randint(2, 4)):
        scheduler.run(rng.choice((0.1, 0.7, 2)) * rng.random())
        traffic.burst()
    scheduler.run(max(delay_s, rng.choice((0, injector.over_at - scheduler.now))) + 0.01)
    traffic.burst()
    scheduler.run(rng.random() / 2)


def _ambush(world, injector, kind):
    """Strike a worker some calls after it has fetched records or begun an epoch. Failing that, strike anyway."""
    scheduler, rng = world.scheduler, world.rng
    cue, calls_left, victim = rng.choice(("fetched", "fetched", "appended")), rng.randint(0, 20), None

    def watch(process, call):
        nonlocal calls_left, victim
        victim = victim or (process if call == cue else None)
        calls_left -= process is victim
        if calls_left < 0:
            strike(next((slot for slot in world.slots if slot.process is process), world.slots[0]))

    def strike(slot):
        if watch in scheduler.watchers:
            scheduler.watchers.remove(watch)
            injector.inject(kind, slot)

    scheduler.watchers.append(watch)
    scheduler.after(rng.choice((0.02, 0.5, 2)), strike, rng.choice(world.slots))


def conclude(world, traffic, verifies=False):
    """Let the pipeline catch up, twice, and judge what came out."""
    breaches = []
    if caught_up := catch_up(world):
        world.scheduler.note("CALM")
        before = len(traffic.sent)
        note_dead_letters(world, traffic)
        traffic.burst()
        for record in traffic.sent[:before] if world.shape.mode == "first" else ():
            if record.withdrawn:
                traffic.echo(record)
        if world.shape.has("hold"):
            traffic.contest()
        for record in traffic.sent[before:]:
            record.in_calm = True
        caught_up = catch_up(world)
    breaches += [("error", error) for error in world.errors]
    if not caught_up and not breaches:
        breaches.append(("stalled", f"the pipeline had not caught up {_CATCH_UP_S} s after the last fault"))
    found = check(world, traffic)
    breaches += [breach for breach in found if caught_up or breach[0] != "lost"]
    if caught_up and verifies:
        world.close()
        breaches += disagreements(world, traffic, found)
    return Outcome(breaches, world.scheduler.trace, _counts(world, traffic))


def _counts(world, traffic):
    counts = Counter(sent=len(traffic.sent), published=sum(map(len, messages_in(world.broker.topics[OUTPUT]))))
    injected = [line.split()[2] for line in world.scheduler.trace if " FAULT " in line]
    counts.update(injected, faults=len(injected))
    counts.update(restores=sum("Restoring Redis" in line for line in world.scheduler.trace))
    counts.update(adoptions=sum("Redis has kept" in line for line in world.scheduler.trace))
    counts.update(standbys=sum("Standing by" in line for line in world.scheduler.trace))
    counts.update(rebuilds=sum("Rebuilt the window" in line for line in world.scheduler.trace))
    counts.update(sheds=sum("Shedding" in line for line in world.scheduler.trace))
    counts.update(dead_letters=sum(log.end for log in world.broker.topics[DEAD_LETTERS].logs))
    counts.update(forgets=sum(forget.done is not None for forget in traffic.forgets))
    counts.update(trims=world.broker.topics[INTERNAL.journal].logs[0].start > 0)
    return counts


def catch_up(world):
    """Wait until every partition is decided to its end, and the output shows it."""
    broker, deadline = world.broker, world.scheduler.now + _CATCH_UP_S
    while world.scheduler.now < deadline and not world.errors:
        if all(world.decided(partition) >= broker.log(partition).end for partition in world.partitions) and all(
            log.stable_end == log.end
            for topic in broker.topics.keys() - {*world.inputs, *INTERNAL}
            for log in broker.topics[topic].logs
        ):
            return True
        world.scheduler.run(0.05)
    return False


@contextmanager
def _logging_to(scheduler):
    class Tracer(logging.Handler):
        def emit(self, record):
            scheduler.note(f"{getcurrent().name}: {record.getMessage()}")

    log = logging.getLogger("firstseen")
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [Tracer()], False
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.handlers, log.propagate, level = before
        log.setLevel(level)
