"""Races that take too many coincidences for a seed to find soon, set up by hand.

Each begins with two idle workers, which own a partition each.
"""

from functools import partial
from unittest import mock

from tests.simulation.broker import ROOMY
from tests.simulation.faults import Faults
from tests.simulation.run import catch_up, conclude, running
from tests.simulation.scheduler import Scheduler
from tests.simulation.traffic import LARGE_BYTES
from tests.simulation.world import GRACE_S, INTERNAL, OUTPUT, SESSION_TIMEOUT_S, Shape

WINDOW_MS = 3000
LIFETIME_S = WINDOW_MS / 1000 + GRACE_S
ONE, OTHER = ("in0", 0), ("in0", 1)


def stage(race, store="exact", seed=0):
    scheduler = Scheduler(seed)
    with running(scheduler, Shape(**{"store": store, "window_ms": WINDOW_MS} | SHAPES.get(race, {}))) as (
        world,
        traffic,
    ):
        scheduler.run(3)
        RACES[race](world, traffic, scheduler)
        assert not scheduler.watchers, "a worker was not caught where this race needs it"
        return conclude(world, traffic)


def hold(world, calls, until):
    """Freeze the next worker that makes these calls in this order, at the last of them."""
    left = {}

    def watch(process, call):
        awaited = left.setdefault(process, list(calls))
        if call == awaited[0] and len(awaited) == 1:
            world.scheduler.watchers.remove(watch)
            world.freeze(process, until - world.scheduler.now)
        elif call == awaited[0]:
            del awaited[0]

    world.scheduler.watchers.append(watch)


def zombie_judges_late(world, traffic, scheduler, successor_commits_first):
    """A zombie judges a duplicate just after the original's claim would have expired, and a third record follows.

    The third is near the duplicate and not near the original, so it is lost if the zombie has left a claim.
    """
    time = scheduler.now_ms
    wakes = scheduler.now + (2 * LIFETIME_S + 1 if successor_commits_first else LIFETIME_S + 0.1)
    traffic.send(ONE, "k", time)
    scheduler.run(LIFETIME_S - 2.1)
    hold(world, ["fetched", "redis"], wakes)
    traffic.send(ONE, "k", time + WINDOW_MS - 1)
    scheduler.run(0.5)
    if not successor_commits_first:
        hold(world, ["fetched", "redis", "write"], wakes + 0.1)
        # Were the zombie to rejoin now, the rebalance would abort its successor's transaction.
        scheduler.after(wakes - 0.001 - scheduler.now, hold, world, ["group poll"], wakes + 0.3)
    scheduler.run(wakes + 0.3 - scheduler.now)
    assert catch_up(world)
    traffic.send(ONE, "k", time + WINDOW_MS + 1)


def zombie_rejoins(world, traffic, scheduler):
    """A zombie with a judged batch becomes a member again, after its successor has published that batch."""
    hold(world, ["fetched", "redis", "group poll"], scheduler.now + 2 * SESSION_TIMEOUT_S)
    traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(2 * SESSION_TIMEOUT_S + 0.5)


def original_outrun(world, traffic, scheduler):
    """A copy is dropped against a claim that is not committed, Redis is flushed, and a third record comes first.

    The third is near the original and not near the copy, so the copy is lost if the original's claim is not restored.
    """
    time = scheduler.now_ms
    hold(world, ["fetched", "redis", "redis"], scheduler.now + 1.4)
    traffic.send(ONE, "k", time)
    scheduler.run(0.1)
    traffic.send(OTHER, "k", time - WINDOW_MS + 1)
    scheduler.run(0.2)
    assert (world.decided(ONE), world.decided(OTHER)) == (0, 1)
    world.redis.primaries[1].data = {}
    traffic.send(OTHER, "k", time + WINDOW_MS - 1)


def commit_during_restore(world, traffic, scheduler):
    """A transaction is confirmed just before a restore begins, and commits long after. A copy comes in between."""
    time, start = scheduler.now_ms, scheduler.now
    hold(world, ["fetched", "redis", "write"], start + 1)
    traffic.send(ONE, "k", time)
    scheduler.run(0.1)
    world.redis.replies_to_lose = 1  # so that the other worker has just read the marks when Redis is flushed
    hold(world, ["committed", "redis"], start + 1.2)
    scheduler.run(0.8)
    hold(world, ["commit"], start + 2.4)
    scheduler.run(0.25)
    world.redis.primaries[1].data = {}
    traffic.send(OTHER, "k", time)
    scheduler.run(1.4)


def copy_of_a_later_keeper(world, traffic, scheduler):
    """A key is kept again shortly before its first claim would expire, and a copy of that record comes after."""
    traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(LIFETIME_S - 1)
    later = traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(2)
    traffic.echo(later)


def batch_refused(world, traffic, scheduler):
    """Redis is full for one batch, and has room for the one that was sent behind it, which may hold a copy."""
    server, steps = world.redis.primaries[1], ["fetched", "redis", "redis"]

    def watch(_, call):
        if call == steps[0]:
            del steps[0]
            server.full = len(steps) == 1
        if not steps:
            scheduler.watchers.remove(watch)

    scheduler.watchers.append(watch)
    traffic.send(ONE, "k", scheduler.now_ms).leads = True
    traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(0.5)


def topic_swapped(world, traffic, scheduler):
    """The input is recreated between two fetches, and the new topic has a record at the offset that is read next."""
    world.broker.delete(ONE[0])
    world.broker.create(ONE[0], 2, False)
    traffic.send(ONE, None, scheduler.now_ms)
    scheduler.run(1)


def skip_then_failover(world, traffic, scheduler):
    """A record with a claim is skipped, and before its worker can end the epoch, another keeps Redis's claims."""
    hold(world, ["fetched", "redis", "redis"], scheduler.now + 0.2)
    traffic.send(ONE, "k", scheduler.now_ms).withdrawn = True
    scheduler.run(0.1)
    [owner] = [slot for slot in world.slots if slot.process.frozen_until > scheduler.now]
    world.broker.log(ONE).start = 1

    def watch(process, call):
        if process is owner.process and world.decided(ONE):
            scheduler.watchers.remove(watch)
            world.freeze(process, SESSION_TIMEOUT_S - 0.1)
            world.redis.primaries[1].replid = "f" * 40

    scheduler.watchers.append(watch)
    world.kill(owner, 0.01)
    scheduler.run(2 * SESSION_TIMEOUT_S + 1)


def old_primary_returns(world, traffic, scheduler):
    """A failover loses a claim that is not committed, a copy takes the key, and then the old primary is back.

    A third record is near the first and not near the copy, so it is lost if the old primary's claims are kept.
    """
    time, redis = scheduler.now_ms, world.redis
    old, before = redis.primaries[1], dict(redis.primaries[1].data)
    hold(world, ["fetched", "redis", "redis"], scheduler.now + 1.4)
    traffic.send(ONE, "k", time)
    scheduler.run(0.1)
    old.running, redis.primaries[1] = False, redis.new_server(before)
    traffic.send(OTHER, "k", time + WINDOW_MS - 1)
    scheduler.run(1.8)
    redis.primaries[1].running, redis.primaries[1] = False, redis.new_server(old.data)
    traffic.send(OTHER, "k", time - WINDOW_MS + 1)


def original_dead_lettered(world, traffic, scheduler):
    """A copy is dropped against a claim whose record the output then refuses. A later copy fits, and must come out."""
    time = scheduler.now_ms
    hold(world, ["fetched", "redis", "redis"], scheduler.now + 1)
    traffic.send(ONE, "k", time, large=True)
    scheduler.run(0.1)
    traffic.send(OTHER, "k", time)
    scheduler.run(0.2)
    assert (world.decided(ONE), world.decided(OTHER)) == (0, 1)
    world.broker.topics[OUTPUT].limits = ROOMY._replace(max_bytes=LARGE_BYTES)
    world.redis.primaries[1].data = {}
    for slot in world.slots:
        world.kill(slot, 0.1)
    assert catch_up(world)
    scheduler.run(2)


def clock_put_right(world, traffic, scheduler):
    """Redis's clock is a day ahead for a moment. Later come a record, a flush, and a copy."""
    server = world.redis.primaries[1]
    server.jump_ms = 86_400_000
    scheduler.run(4)
    server.jump_ms = 0
    record = traffic.send(ONE, "k", scheduler.now_ms)
    assert catch_up(world)
    server.data = {}
    traffic.echo(record)


def old_journal_end(world, traffic, scheduler):
    """A deposed leader tells a restore where the journal ended before a record was published."""
    journal = (INTERNAL.journal, 0)
    world.broker.old_ends[journal] = world.broker.log(journal).end
    record = traffic.send(ONE, "k", scheduler.now_ms)
    assert catch_up(world)
    world.redis.primaries[1].data = {}
    traffic.echo(record)


def old_epochs_end(world, traffic, scheduler):
    """A deposed leader confirms an epoch that a restore has ended, and a copy has been published since."""
    epochs, time = (INTERNAL.epochs, 0), scheduler.now_ms
    hold(world, ["fetched", "redis", "write"], scheduler.now + 1.4)
    traffic.send(ONE, "k", time)
    scheduler.run(0.1)
    end, world.redis.primaries[1].data = world.broker.log(epochs).end, {}
    traffic.send(OTHER, "k", time)
    scheduler.run(1.2)
    world.broker.old_ends[epochs] = end
    scheduler.run(0.5)
    world.broker.old_ends.clear()


def _owner(world, partition):
    [process] = [member.process for member in world.broker.group.members if partition in member.owned]
    return process


def hidden_failover(world, traffic, scheduler):
    """Redis hides a failover that loses only one worker's claim. That worker sleeps, and the other gets a copy."""
    old = world.redis.primaries[1]
    world.freeze(_owner(world, OTHER), 0.4)
    scheduler.run(0.01)
    before, record = dict(old.data), traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(0.3)
    world.freeze(_owner(world, ONE), 1.2)
    old.running, world.redis.primaries[1] = False, world.redis.new_server(before)
    traffic.send(OTHER, "k", record.time)
    scheduler.run(1.5)


def half_a_script(world, traffic, scheduler):
    """Redis answers a script, and comes back from a crash with only its first commands. A copy follows."""
    old, steps = world.redis.primaries[1], []

    def watch(_, call):
        if call == "fetched":
            old.on_script = steps.extend
        elif call == "write" and steps:
            scheduler.watchers.remove(watch)
            old.running, world.redis.primaries[1] = False, world.redis.new_server(world.rng.choice(steps[:-1]))

    scheduler.watchers.append(watch)
    record = traffic.send(ONE, "k", scheduler.now_ms)
    scheduler.run(0.5)
    traffic.send(ONE, "k", record.time)


def evicted_table(world, traffic, scheduler):
    """Redis evicts the key that describes the table of `compact`, so that a script fails on the pages that are left."""
    server, record = world.redis.primaries[1], traffic.send(ONE, "k", scheduler.now_ms)
    assert catch_up(world)
    scheduler.run(0.1)
    server.data = {name: held for name, held in server.data.items() if b"claims" not in held[0]}
    server.evicted += 1
    traffic.send(ONE, "k", record.time)


def crash_after_commit(world, traffic, scheduler):
    """A worker dies between a change's commit and its write to Redis. The value then changes back."""
    [slot] = [slot for slot in world.slots if slot.process is _owner(world, ONE)]
    traffic.send(ONE, "k", scheduler.now_ms, b"1")
    assert catch_up(world)
    scheduler.run(0.1)

    def watch(process, call):
        if process is slot.process and call == "committed offsets" and "produce" in calls:
            scheduler.watchers.remove(watch)
            world.kill(slot, 0.1)
        calls.extend([call] * (process is slot.process and (call == "fetched" or bool(calls))))

    calls = []
    scheduler.watchers.append(watch)
    traffic.send(ONE, "k", scheduler.now_ms, b"2")
    scheduler.run(0.3)
    traffic.send(ONE, "k", scheduler.now_ms, b"1")


def half_a_move(world, traffic, scheduler, fault):
    """A Cluster node fails over while it takes or gives a slot, and then has only some of that slot's keys."""
    records = [traffic.send(ONE, f"k{number}", scheduler.now_ms) for number in range(12)]
    assert catch_up(world)
    scheduler.run(0.1)
    Faults(world, traffic).inject(fault, world.slots[0])
    for record in records:
        traffic.echo(record)


def late_load(world, traffic, scheduler):
    """What a stalled restore had sent reaches Redis after the next restore has finished. A copy follows."""
    redis, record = world.redis, traffic.send(ONE, "k", scheduler.now_ms)
    assert catch_up(world)
    with mock.patch.object(redis, "answer", wraps=redis.answer) as answer:
        redis.primaries[1].data = {}
        scheduler.run(1.5)
    redis.primaries[1].data = {}
    scheduler.run(1.5)
    for call in answer.call_args_list:
        if any(b" restoring " in word for word in call.args[2][2:]):
            redis.answer(*call.args)
    traffic.echo(record)


_HIDDEN = {"identity": "zero", "proxied": True}
SHAPES = {
    "target_fails": {"clustered": True},
    "source_fails": {"clustered": True},
    "crash_after_commit": {"mode": "changes", "store": "exact"},
    "skip_then_failover": {"window_ms": None},
    "hidden_failover": _HIDDEN,
    "half_a_script": _HIDDEN,
    "late_load": {"window_ms": None},
}

RACES = {
    "target_fails": partial(half_a_move, fault="target_fails_after_a_move"),
    "source_fails": partial(half_a_move, fault="source_fails_in_a_move"),
    "crash_after_commit": crash_after_commit,
    "evicted_table": evicted_table,
    "late_load": late_load,
    "hidden_failover": hidden_failover,
    "half_a_script": half_a_script,
    "original_dead_lettered": original_dead_lettered,
    "clock_put_right": clock_put_right,
    "old_journal_end": old_journal_end,
    "old_epochs_end": old_epochs_end,
    "old_primary_returns": old_primary_returns,
    "skip_then_failover": skip_then_failover,
    "topic_swapped": topic_swapped,
    "batch_refused": batch_refused,
    "zombie_before_commit": partial(zombie_judges_late, successor_commits_first=False),
    "zombie_after_commit": partial(zombie_judges_late, successor_commits_first=True),
    "zombie_rejoins": zombie_rejoins,
    "original_outrun": original_outrun,
    "commit_during_restore": commit_during_restore,
    "copy_of_a_later_keeper": copy_of_a_later_keeper,
}
