import asyncio
import json
import logging
import math
import subprocess
import sys
import threading
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import islice
from types import MappingProxyType

import numpy
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given, settings
from hypothesis import strategies as st

import firstseen
from firstseen import Deduplicator, FirstseenError, Message, SettingsError, Unavailable
from testbed.cluster import Cluster
from testbed.command import firstseen as command
from testbed.releases import RELEASES, released_source
from testbed.sentinel import Sentinel
from testbed.waiting import wait_until


def message(key, seconds=0, offset=None):
    return Message(json.dumps({"id": key}).encode(), timestamp=round(seconds * 1000), topic="t", offset=offset)


def passed(deduplicator, *messages):
    with deduplicator.unique(messages) as fresh:
        assert isinstance(fresh.conflicts, list)
        return fresh


@pytest.fixture(params=["memory", "redis"])
def where(request):
    return {"redis": request.getfixturevalue("redis").url, "name": "app"} if request.param == "redis" else {}


def test_the_window_rule_holds_however_records_are_batched(where):
    runs = iter(range(10**6))

    @settings(max_examples=60)
    @given(st.lists(st.lists(st.tuples(st.sampled_from(["a", "}a", "a}1"]), st.integers(0, 50)), max_size=8)))
    def check(batches):
        kept = []
        with Deduplicator("id", window="10s", **where | ({"name": f"n{next(runs)}"} if where else {})) as seen:
            for batch in batches:
                before = len(kept)
                for key, at in batch:
                    if all(key != other or abs(at - then) >= 10 for other, then in kept):
                        kept.append((key, at))
                assert passed(seen, *(message(*each) for each in batch)) == [message(*each) for each in kept[before:]]

    check()


def test_a_batch_that_fails_claims_nothing(where):
    with Deduplicator("id", window="forever", **where) as seen:
        with pytest.raises(OSError, match="disk full"), seen.unique([message("a", offset=0)]):
            raise OSError("disk full")
        assert passed(seen, message("a", offset=1)) == [message("a", offset=1)]
        assert passed(seen, message("a", 10**9, offset=2)) == []
        assert (seen.summary.read, seen.summary.kept) == (2, 1)


def test_a_redelivery_passes_again_and_its_copy_does_not(where):
    batch = [message("a", offset=0), message("a", offset=1)]
    with Deduplicator("id", **where) as seen:
        assert passed(seen, *batch) == passed(seen, *batch) == batch[:1]


def test_copies_that_two_consumers_both_passed_do_not_drop_each_other_on_redelivery(redis):
    one, other = (Deduplicator("id", window="10s", redis=redis.url, name="app") for _ in range(2))
    first, second = message("a", 9, offset=0), message("a", 11, offset=1)
    with one, other:
        with one.unique([first]) as fresh:
            assert fresh + passed(other, second) == [first, second]
        assert passed(one, second) + passed(other, first) == [second, first]
        assert passed(one, message("a", 20, offset=2)) == []


@pytest.mark.parametrize("take", [lambda fresh: islice(fresh, 10), lambda fresh: fresh[:10]])
def test_what_a_break_leaves_over_is_not_claimed(where, take):
    batch = [message(key) for key in [0, *range(1000), 500]]
    with Deduplicator("id", **where) as seen:
        with seen.unique(batch) as fresh:
            assert len(list(take(fresh))) == 10
        assert (seen.summary.kept, seen.summary.duplicate) == (10, 1)
        assert passed(seen, *batch) == batch[11:-1]


@pytest.mark.parametrize("take", [lambda fresh: islice(fresh, 0), lambda fresh: fresh[:0]])
def test_a_block_that_takes_no_message_claims_none(take):
    seen, rows = Deduplicator("id"), [{"id": 1}, {"id": 2}]
    with seen.unique(rows) as fresh:
        assert not list(take(fresh))
    assert passed(seen, *rows) == rows


def test_headers_may_be_a_dict():
    first, copy = (Message(b"{}", headers={"event_id": b"7"}, offset=offset) for offset in (0, 1))
    assert passed(Deduplicator("header:event_id"), first, copy) == [first]


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (Message(b"{}"), "list of messages, not Message"),
        ({("topic", 0): [Message(b"{}")]}, "each partition's list"),
        ([Message(b"{}", offset="1700000000-0")], "offset must be a whole number"),
        ([Message(b"{}", timestamp="2026-01-01")], "timestamp, in milliseconds, must be"),
    ],
)
def test_a_batch_of_the_wrong_shape_is_explained(batch, cause):
    with pytest.raises(FirstseenError, match=cause), Deduplicator("id").unique(batch):
        pass


def test_conflicts_are_counted_named_and_handed_over(where, caplog):
    made, paid = {"order": 1, "type": "made", "at": {"s": 1}}, {"order": 1, "type": "paid", "at": {"s": 2}}
    with Deduplicator("order", **where) as seen:
        assert passed(seen, made) == [made]
        fresh = passed(seen, dict(reversed(made.items())), paid, paid)
        assert (fresh, fresh.conflicts, seen.summary.duplicate, seen.summary.conflicts) == ([], [paid, paid], 3, 2)
        passed(seen, paid)
    [warning] = caplog.messages
    assert "--ignore at.s --ignore type" in warning
    assert "--key order --key FIELD" in warning
    assert passed(Deduplicator("order", ignore=["type", "at"]), made, paid).conflicts == []


def test_a_conflict_that_nobody_reads_is_an_error_and_claims_nothing(where):
    batch = [{"id": 1, "v": 1}, {"id": 2}, {"id": 1, "v": 2}]
    with Deduplicator("id", **where) as seen:
        with pytest.raises(FirstseenError, match=r"position 3 .* They differ in v\."), seen.unique(batch) as fresh:
            assert list(fresh) == batch[:2]
        assert seen.summary.read == 0
        with seen.unique(batch) as fresh:
            assert next(iter(fresh)) == batch[0]  # The conflict was not reached.
        assert passed(seen, *batch) == batch[1:2]
    with Deduplicator("id", on_conflict="drop").unique(batch) as fresh:
        assert fresh == batch[:2]


def test_redelivered_messages_can_be_dropped_but_not_around_a_tombstone(where):
    sent = [(b'{"id":1}', b"a"), (b'{"id":2}', b"b"), (None, b"b"), (b'{"id":3}', b"b")]
    batch = [Message(*each, offset=offset) for offset, each in enumerate(sent)]
    with Deduplicator("id", redelivered="drop", **where) as seen:
        with pytest.raises(OSError, match="crash"), seen.unique(batch):
            raise OSError("crash")
        assert passed(seen, *batch) == batch
        assert passed(seen, *batch) == batch[1:]


def test_async_with_leaves_the_loop_free(redis):
    async def handle(seen, *batch):
        async with seen.unique(batch) as fresh:
            return list(fresh)

    async def drive(seen):
        assert await handle(seen, message("a"), message("a")) == [message("a")]
        redis.call("CLIENT", "PAUSE", 600_000, "WRITE")
        task = asyncio.create_task(handle(seen, message("a"), message("b")))
        while not redis.call("INFO", "clients")["blocked_clients"]:  # This runs only if the loop does.
            await asyncio.sleep(0.01)
        assert not task.done()
        redis.call("CLIENT", "UNPAUSE")
        assert await task == [message("b")]
        redis.kill()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle(seen, message("c")), 0.1)

    with Deduplicator("id", redis=redis.url, name="app") as seen:
        asyncio.run(drive(seen))


def test_a_batch_takes_one_round_trip_to_judge_and_one_to_claim(redis):
    client = redis.client()

    def trips(seen, ids):
        before = client.info("stats")["total_writes_processed"]
        passed(seen, *(Message(b'{"id":%d}' % n, b"%d" % n) for n in ids))
        return client.info("stats")["total_writes_processed"] - before - 1

    with Deduplicator("id", redis=redis.url, name="app") as seen:
        trips(seen, [0])
        assert (trips(seen, [0, 1, 2]), trips(seen, [1, 2])) == (2, 1)


def test_dicts_may_hold_what_drivers_give():
    row = {"id": uuid.UUID(int=7), "at": datetime(2026, 3, 1), "price": Decimal("1.5"), "count": numpy.int64(2)}
    rows = [row, MappingProxyType(row), row | {"at": datetime(2026, 3, 2)}, {"id": math.nan}, {"id": math.nan}]
    assert passed(Deduplicator("id", time="at"), *rows) == [rows[0], *rows[2:]]


def test_a_replayed_changelog_gives_the_same_table(where):
    runs = iter(range(10**6))

    def table(messages):
        return {key: value for key, value in {each.key: each.value for each in messages}.items() if value}

    @settings(max_examples=100)
    @given(
        st.lists(st.tuples(st.sampled_from([b"a", b"b"]), st.booleans()), min_size=1, max_size=8),
        st.lists(st.integers(0, 7), min_size=1, max_size=2),
        st.integers(1, 9),
    )
    def check(changes, replays, size):
        history = [(key, None if deleted else b'{"id":%d}' % n) for n, (key, deleted) in enumerate(changes)]
        sent = history + [change for start in replays for change in history[start:]]
        messages = [Message(value, key, topic="t", offset=offset) for offset, (key, value) in enumerate(sent)]
        with Deduplicator("id", **where | ({"name": f"n{next(runs)}"} if where else {})) as seen:
            output = [each for at in range(0, len(sent), size) for each in passed(seen, *messages[at : at + size])]
            assert table(output) == table(messages)
            if not any(deleted for _, deleted in changes):
                assert output == messages[: len(history)]
            again = passed(seen, *messages[size:])  # as after a crash before the commit
            assert table(output + again) == table(messages)

    check()


def test_a_tombstone_lets_one_copy_through_and_only_for_its_own_kafka_key(where):
    a, b = b'{"id":1}', b'{"id":2}'
    sent = [(a, b"a"), (b, b"b"), (None, b"a"), (a, b"a"), (b, b"b"), (a, b"a")]
    with Deduplicator("id", **where) as seen:
        fresh = [passed(seen, Message(*each, offset=offset)) for offset, each in enumerate(sent)]
    assert list(map(len, fresh)) == [1, 1, 1, 1, 0, 0]


def debezium(operation, state, position, seconds=0, kafka_key=b"1"):
    event = {"op": operation, "after": state, "source": {"pos": position, "ts_ms": 1000 * position}}
    return json.dumps(event).encode(), kafka_key, 1000 * (seconds or position)


LIFE = [debezium("c", "A", 1), debezium("d", None, 2), (None, b"1", 2000), debezium("c", "B", 3)]
TWICE = [debezium("u", state, 4) for state in "ABA"]
LATE = [
    debezium("t", None, 5, 5, None),
    debezium("c", "A", 55),
    debezium("t", None, 5, 75, None),
    debezium("c", "A", 55, 75),
]


@pytest.mark.parametrize("size", [1, 3, 300])
def test_a_changelog_is_judged_as_run_judges_it(where, size):
    sent = [*LIFE, *LIFE, *TWICE, *LATE]
    messages = [Message(value, key, timestamp=at, offset=offset) for offset, (value, key, at) in enumerate(sent)]
    with Deduplicator(preset="debezium", window="60s", **where) as seen:
        fresh = [each for at in range(0, len(sent), size) for each in passed(seen, *messages[at : at + size])]
    assert [each.offset for each in fresh] == [0, 1, 2, 3, *range(8, 15)]


def test_claims_that_release_0_2_0_made_for_changes_still_hold(redis):
    """Its keys for changes with a null Kafka key had the binlog position in them."""
    sources = [{"gtid": f"u:{at}", "file": "a", "pos": at} for at in (1, 2, 3)]
    sent = [
        (json.dumps({"op": op, "source": at}).encode(), key) for op, at, key in zip("tcc", sources, (None, None, b"1"))
    ]
    program = (
        "from firstseen import Deduplicator, Message\n"
        f"with Deduplicator(preset='debezium', redis={redis.url!r}, name='app') as seen:\n"
        f"    with seen.unique(Message(*each, offset=at) for at, each in enumerate({sent!r})) as fresh:\n"
        "        assert len(list(fresh)) == 3"
    )
    subprocess.run([sys.executable, "-c", program], env={"PYTHONPATH": released_source(RELEASES["0.2.0"])}, check=True)
    with Deduplicator(preset="debezium", redis=redis.url, name="app") as seen:
        assert passed(seen, *(Message(*each, offset=at) for at, each in enumerate(sent, 3))) == []


def test_an_aiokafka_record_is_a_message():
    records = [ConsumerRecord("t", 0, offset, 1000, 0, None, b"{}", None, 0, 2, (("id", b"a"),)) for offset in (0, 1)]
    assert passed(Deduplicator("header:id"), *records) == records[:1]


def test_doubt_passes(caplog):
    doubtful = [Message(None), Message(b"{"), Message(b"{}"), Message(b'{"id": null}')] * 2
    seen = Deduplicator(lambda record: record.payload.get("id"), window=timedelta(minutes=1))
    assert passed(seen, *doubtful, message(0), message(0.0)) == [*doubtful, message(0)]
    passed(seen, Message(b"{}"))
    assert seen.summary == firstseen.Summary(1, 1, 7, 2, 0, {"unparsable": 2})
    assert caplog.text.count("no usable key") == 1


def test_claims_expire_hide_their_keys_and_stay_apart_from_other_uses(redis):
    with Deduplicator("id", window="1m", grace="10s", hash_keys=True, redis=redis.url, name="app") as seen:
        passed(seen, message("ann@example.com"))
    client = redis.client()
    [claim] = set(client.keys()) - {b"app:app:settings"}
    assert b"ann" not in claim
    assert 0 < client.pttl(claim) <= 70_000
    row = '{"id": "ann@example.com"}\n'
    assert command("pipe", "--key", "id", "--redis", redis.url, "--name", "app", stdin=row).stdout == row
    wider = Deduplicator("id", window="2m", hash_keys=True, redis=redis.url, name="app")
    with wider, pytest.raises(SettingsError, match="window_ms was 60000"):
        passed(wider, message("a"))


@pytest.mark.parametrize("form", [Cluster, Sentinel])
def test_any_form_of_redis(form):
    batch = [message(key) for key in ["}", "{}", "{a}", *range(200)]]
    with form() as servers:
        for expected in (batch, []):
            with Deduplicator("id", redis=servers.url, name="app") as seen:
                assert passed(seen, *batch) == expected


def test_an_outage_means_wait_or_a_clear_error(redis, caplog):
    caplog.set_level(logging.WARNING)
    redis.kill()
    with pytest.raises(Unavailable, match=redis.address):
        passed(Deduplicator("id", redis=redis.url, name="app", timeout_s=0), message("a"))

    def revive(warnings):
        wait_until(lambda: caplog.text.count("Waiting; nothing is lost") == warnings)
        redis.start()

    with Deduplicator("id", redis=redis.url, name="app") as seen:
        (reviver := threading.Thread(target=revive, args=[1])).start()
        with seen.unique([message("a")]) as fresh:
            assert fresh == [message("a")]
            reviver.join()
            redis.kill()
            (reviver := threading.Thread(target=revive, args=[2])).start()
        reviver.join()
    with Deduplicator("id", redis=redis.url, name="app") as successor:
        assert passed(successor, message("a")) == []


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (Deduplicator, "No key is set"),
        (lambda: Deduplicator("id", redelivered=True), '"pass" or "drop"'),
        (lambda: Deduplicator("id", window=60), '"60s"'),
        (lambda: Deduplicator("id", redis="redis://localhost"), "Give a name"),
        (lambda: passed(Deduplicator("id"), b"{}"), "firstseen.Message"),
        (lambda: passed(Deduplicator("id"), {"id": object()}), "a value of type object"),
        (lambda: passed(Deduplicator("id", format="msgpack"), {"id": 1}), "judged as JSON"),
        (lambda: passed(Deduplicator("id"), Message({"id": 1})), "deserializers"),
        (lambda: passed(Deduplicator(lambda record: 1 / 0), message(1, offset=4)), "t:0:4 with ZeroDivisionError"),
        (lambda: firstseen.run(input="a", output="b"), "No key is set"),
        (lambda: firstseen.run(input="a", output="b", key=id, windw="1h"), "Did you mean window"),
        (lambda: firstseen.run(input="a", output="b", key=id, workers=2), "one worker"),
    ],
)
def test_mistakes_are_explained(mistake, said):
    with pytest.raises(FirstseenError, match=said):
        mistake()


def test_the_package_imports_its_names_only_when_asked():
    code = "import sys, firstseen; print([name for name in sys.modules if name.startswith('firstseen.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert all(callable(getattr(firstseen, name)) for name in firstseen.__all__)


def test_only_some_messages_are_judged():
    seen, rows = Deduplicator("id", only="kind == 'order'"), [{"id": 1, "kind": kind} for kind in ("order", "ping") * 2]
    assert passed(seen, *rows, {"kind": "order"}) == [*rows[:2], rows[3], {"kind": "order"}]
    assert (seen.summary.read, seen.summary.excluded, seen.summary.keyless) == (5, 2, 1)


def test_a_failing_key_function_names_a_dict_by_its_position():
    with pytest.raises(FirstseenError, match="record at position 2 of the batch"):
        passed(Deduplicator(lambda record: record.payload["id"]), {"id": 1}, {})
