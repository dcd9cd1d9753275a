"""--sliding and --hold: what each promises, and that taking out one of their rules breaks it."""

from dataclasses import replace

import pytest

from firstseen.stream.journal import replay
from firstseen.stream.modes import first, sliding
from firstseen.stream.worker import hold
from tests.simulation import races
from tests.simulation.features import PLAIN, shape_of
from tests.simulation.races import LIFETIME_S, ONE, OTHER, WINDOW_MS
from tests.simulation.run import catch_up, conclude, running, simulate
from tests.simulation.sabotage import Saboteur
from tests.simulation.scheduler import Scheduler
from tests.simulation.world import OUTPUT, SESSION_TIMEOUT_S, Shape


def staged(variant, scene, seed=0, **shape):
    """Run a scene with two idle workers. Returns the kinds of breach, and the serials that came out."""
    scheduler = Scheduler(seed)
    with running(scheduler, replace(shape_of([variant]), **shape)) as (world, traffic):
        scheduler.run(3)
        scene(world, traffic, scheduler)
        assert catch_up(world)
        out = [message for log in world.broker.topics[OUTPUT].logs for _, message in log.committed(0, log.end)]
        serials = sorted(int(dict(message.headers)["serial"]) for message in out)
        return {kind for kind, _ in conclude(world, traffic).breaches}, serials


def fire(traffic, scheduler, seconds, partition=ONE):
    for _ in range(seconds):
        traffic.send(partition, "alert", scheduler.now_ms)
        scheduler.run(1)


def outlasts_its_first_claim(world, traffic, scheduler):
    """Redis is lost long after the published record's own entry has left the journal."""
    fire(traffic, scheduler, int(3 * LIFETIME_S))
    world.redis.primaries[1].data = {}
    fire(traffic, scheduler, 3)
    scheduler.run(WINDOW_MS / 1000)
    fire(traffic, scheduler, 2)


def let_workers_agree(traffic, scheduler):
    """For the next moments, no worker has to ask Redis how far the other has come before it judges a record."""
    for partition in (ONE, OTHER):
        traffic.send(partition, "another alert", scheduler.now_ms)
    scheduler.run(0.2)


def original_skipped(world, traffic, scheduler):
    """A copy is dropped against a record that is then never read. The alert keeps firing, and must come out."""
    let_workers_agree(traffic, scheduler)
    races.hold(world, ["fetched", "redis", "redis"], scheduler.now + 0.5)
    traffic.send(ONE, "alert", scheduler.now_ms).withdrawn = True
    scheduler.run(0.1)
    [owner] = [slot for slot in world.slots if slot.process.frozen_until > scheduler.now]
    traffic.send(OTHER, "alert", scheduler.now_ms)
    scheduler.run(0.2)
    world.broker.log(ONE).start = 2
    world.kill(owner, 0.01)
    scheduler.run(SESSION_TIMEOUT_S + 1)
    assert catch_up(world)
    traffic.send(OTHER, "alert", scheduler.now_ms - 1000).in_calm = True


def original_skipped_and_known_as_decided(world, traffic, scheduler):
    """The same, but the copy comes once the mark is past the skipped record, and before the epoch has ended."""
    let_workers_agree(traffic, scheduler)
    races.hold(world, ["fetched", "redis", "redis"], scheduler.now + 0.2)
    traffic.send(ONE, "alert", scheduler.now_ms).withdrawn = True
    scheduler.run(0.1)
    [owner] = [slot for slot in world.slots if slot.process.frozen_until > scheduler.now]
    world.broker.log(ONE).start = 2

    def watch(process, call):
        if world.decided(ONE) > 1 and call == "append":
            scheduler.watchers.remove(watch)
            world.freeze(process, SESSION_TIMEOUT_S - 0.1)
            scheduler.after(0.9, traffic.send, OTHER, "alert", traffic.sent[2].time)

    scheduler.watchers.append(watch)
    world.kill(owner, 0.01)
    scheduler.run(2 * SESSION_TIMEOUT_S + 1)
    assert catch_up(world)
    traffic.send(OTHER, "alert", traffic.sent[2].time).in_calm = True


def split_contest(traffic, scheduler, time):
    """The worse copy is committed while the better one, which has claimed the key, is still held."""
    traffic.send(ONE, "k", time, rank=1)
    scheduler.run(0.15)
    best = traffic.send(ONE, "k", time + 100, rank=2)
    scheduler.run(0.12)
    return best


def lost_before_the_best_commits(world, traffic, scheduler):
    """The worse copy was dropped for the better, so a third must not take the key from that."""
    time = scheduler.now_ms
    split_contest(traffic, scheduler, time)
    assert world.decided(ONE) == 1
    for slot in world.slots:
        world.kill(slot, 0.5)
    world.redis.primaries[1].data = {}
    traffic.send(ONE, "k", time + 300, rank=3)


def best_compacted_away(world, traffic, scheduler):
    """The better copy is read again after a crash, but compaction has put a third record in its place."""
    time = scheduler.now_ms
    split_contest(traffic, scheduler, time).withdrawn = True
    assert world.decided(ONE) == 1
    for slot in world.slots:
        world.kill(slot, 0.5)
    traffic.send(ONE, "k", time + 300, rank=0).in_calm = True
    world.broker.log(ONE).compact()


def test_an_alert_comes_out_again_only_after_a_silence():
    assert staged("sliding", outlasts_its_first_claim) == (set(), [0, 21])


def test_a_key_that_never_falls_silent_sheds_its_old_buckets():
    def scene(world, traffic, scheduler):
        for age_s in range(100, 0, -1):
            traffic.send(ONE, "alert", scheduler.now_ms - 1000 * age_s)
        fire(traffic, scheduler, 30)
        [fields] = [value for name, (value, _) in world.redis.primaries[1].data.items() if name.endswith(b"alert")]
        assert len(fields) <= 1 + 2 * 5

    assert staged("sliding", scene) == (set(), [0])


def test_an_alert_that_a_tombstone_has_cleared_comes_out_once_more():
    def scene(world, traffic, scheduler):
        fire(traffic, scheduler, 2)
        traffic.send(ONE, "alert", scheduler.now_ms, None)
        fire(traffic, scheduler, int(3 * LIFETIME_S))

    assert staged("sliding", scene) == (set(), [0, 2, 3])


def test_sliding_can_be_switched_on_a_stopped_pipeline():
    def scene(world, traffic, scheduler):
        for settings in ((), (("sliding", True),)):
            fire(traffic, scheduler, 5)
            for slot in world.slots:
                world.kill(slot, 0.01)
            world.shape = Shape(settings=settings)
        fire(traffic, scheduler, 8)

    # Without it, the copies in the journal prolong nothing. With it again, they count again.
    assert staged("sliding", scene)[1] == [0, 5, 8]


def test_copies_do_not_compete_across_a_tombstone_or_past_the_hold():
    def scene(world, traffic, scheduler):
        now = scheduler.now_ms
        for key, time, value, rank in (
            ("deleted", now, b"1", 1), ("deleted", now, None, 0), ("deleted", now, b"1", 2),
            ("late", now, b"1", 1), ("late", now + 201, b"1", 2), ("late", now + 202, b"1", 3),
            ("tied", now, b"1", 1), ("tied", now + 200, b"1", 2), ("tied", now + 200, b"1", 2),
        ):  # fmt: skip
            traffic.send(ONE, key, time, value, rank=rank)

    assert staged("best", scene) == (set(), [0, 1, 2, 3, 7])


def test_the_copy_of_a_gateway_with_a_slow_clock_competes():
    def scene(world, traffic, scheduler):
        traffic.send(ONE, "k", scheduler.now_ms, rank=1)
        scheduler.run(0.02)
        traffic.send(ONE, "k", scheduler.now_ms - 1000, rank=2)

    assert staged("best", scene) == (set(), [1])


def test_the_best_copy_after_a_window_that_ends_during_the_hold_is_kept():
    def scene(world, traffic, scheduler):
        ends = scheduler.now_ms + WINDOW_MS
        traffic.send(ONE, "uplink", scheduler.now_ms, rank=0)
        scheduler.run(WINDOW_MS / 1000)
        for after_ms, rank in ((-20, 4), (0, 1), (10, 3), (20, 2)):
            traffic.send(ONE, "uplink", ends + after_ms, rank=rank)

    assert staged("best", scene, window_ms=WINDOW_MS) == (set(), [0, 3])


def test_a_stop_does_not_cut_the_hold_short():
    def scene(world, traffic, scheduler):
        traffic.send(ONE, "k", scheduler.now_ms, rank=1)
        scheduler.run(0.05)
        for slot in world.slots:
            slot.stopping = True
        scheduler.run(0.4)
        traffic.send(ONE, "k", scheduler.now_ms, rank=2)

    settings = (("keep", "max:header:rank"), ("hold", 700))
    assert staged("best", scene, settings=settings, workers=1) == (set(), [1])


@pytest.mark.parametrize(("limit", "value"), [("MOST_RECORDS", 30), ("MOST_BYTES", 30_000)])
def test_a_full_hold_releases_early(limit, value, monkeypatch):
    def scene(world, traffic, scheduler):
        for number in range(100):
            traffic.send(ONE, f"k{number}", scheduler.now_ms)
        scheduler.run(0.3)
        assert 60 <= world.decided(ONE) < 100

    monkeypatch.setattr(hold, limit, value)
    assert staged("best", scene, settings=(("keep", "max:header:rank"), ("hold", 700))) == (set(), list(range(100)))


def widen(cut):
    cut.lua(
        "periods.widen",
        "function(bucket, row) return original(bucket, row, (select(2, struct.unpack('<c12i8', row)))) end",
    )


def prolong(cut):
    cut.replace(sliding, "copy_entries", lambda *_: ())


def anchor(cut):
    cut.replace(replay, "unsure_copies", lambda entry, _: [False] * len(entry.values))


def anchor_after_a_skip(cut):
    cut.replace(replay, "unsure_copies", lambda entry, _: [entry.borrowed] * len(entry.values))


def borrow(cut):
    cut.replace(first, "borrowed", lambda *_: {})


@pytest.mark.parametrize(
    ("rule", "variant", "scene", "breach"),
    [
        (widen, "sliding", outlasts_its_first_claim, "repeated"),
        (prolong, "sliding", outlasts_its_first_claim, "repeated"),
        (anchor, "sliding", original_skipped, "lost"),
        (anchor_after_a_skip, "sliding", original_skipped_and_known_as_decided, "lost"),
    ],
)
def test_a_scene_goes_wrong_without_the_rule(rule, variant, scene, breach, monkeypatch):
    rule(cut := Saboteur(monkeypatch))
    cut.require_breach(lambda seed: staged(variant, scene, seed)[0], {breach})


def better_copy_before_an_outage(world, traffic, scheduler):
    """Kafka has the better copy within the hold, and then gives no answer for longer than that."""
    traffic.send(ONE, "k", scheduler.now_ms, rank=1)
    scheduler.run(0.1)
    world.broker.down_until = scheduler.now + 0.3
    traffic.send(ONE, "k", scheduler.now_ms, rank=2).leads = True


def test_rule_hold_to_end(monkeypatch):
    (cut := Saboteur(monkeypatch)).replace(hold.Hold, "_unread", lambda *_: {})
    cut.require_breach(lambda seed: staged("best", better_copy_before_an_outage, seed)[0], {"overtaken"})


def test_a_claim_that_was_made_ahead_outlives_redis(monkeypatch):
    assert staged("best", lost_before_the_best_commits) == (set(), [1])
    borrow(Saboteur(monkeypatch))
    assert staged("best", lost_before_the_best_commits)[1] == [2]


def test_some_seed_fails_unless_the_best_claims_first(monkeypatch):
    (cut := Saboteur(monkeypatch)).replace(hold.Hold, "_enter", lambda *_: None)
    cut.require_breach(lambda seed: simulate(seed, *PLAIN, "best").kinds, {"overtaken"})


def test_a_claim_that_was_made_ahead_goes_with_its_record(monkeypatch):
    assert staged("best", best_compacted_away, compacted=True) == (set(), [2])
    monkeypatch.setattr(hold.Hold, "_claimed_ends", lambda _, batch, claims: batch.positions)
    assert "lost" in staged("best", best_compacted_away, compacted=True)[0]
