"""A pipeline that began with the wrong key is put right."""

import signal
import time
from collections import Counter
from contextlib import closing

import pytest

from firstseen.settings import Settings
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.setup.takeover import Takeover
from firstseen.stream.signals import Superseded
from testbed.command import Command
from testbed.topics import Record

WRONG, RIGHT = ("--key", "order"), ("--key", "event")


def events(orders, kinds=("created", "paid", "shipped")):
    return [
        Record({"order": n, "event": f"{n}-{kind}"}, key=str(n), headers=[("trace", b"t")])
        for n in orders
        for kind in kinds
    ]


def published(pipeline):
    return Counter(record.json["event"] for record in pipeline.read())


def once_each(orders):
    return Counter(record.value["event"] for record in events(orders))


def killed(pipeline, step, times, *args):
    with Command(step, times, *args, "--name", pipeline.name, "--brokers", pipeline.brokers, module=DYING) as command:
        result = command.wait()
    assert result.returncode == -signal.SIGKILL, result.output


DYING = "tests.stream.admin.dying"


@pytest.fixture
def ledger(pipeline):
    with closing(KafkaCluster(Clients(Settings(name=pipeline.name, brokers=pipeline.brokers)))) as cluster:
        yield Ledger(cluster, pipeline.name)


def test_every_event_comes_out_once_however_both_commands_are_killed(pipeline, operator, ledger):
    pipeline.create(2)
    pipeline.send(*events(range(20)), *events(range(5)))
    pipeline.run(*WRONG)
    assert len(published(pipeline)) == 20
    pipeline.send(*events(range(15, 25)))  # these wait, unread

    newest = ledger.newest_epoch()
    shown = operator.json("rekey", *RIGHT)
    assert (shown["changes"], shown["published"], shown["done"]) == (["key: from order to event"], 20, False)
    assert operator.json("recover")["counts"] == {"conflict": 50}
    assert ledger.newest_epoch() == newest

    for step, times in (("fenced", 1), ("entry-appended", 1), ("entry-appended", 2), ("options-written", 1)):
        killed(pipeline, step, times, "rekey", "--key", "header:trace", "--ignore", "event", "--yes")
    assert operator.keys() == sorted(map(str, range(20)))
    ledger.read_marks()
    assert ledger.options()["ignore"] == []
    killed(pipeline, "epoch-appended", 2, "rekey", *RIGHT, "--yes")
    assert operator.keys() == sorted(f"{n}-created" for n in range(20))

    assert operator.json("recover")["counts"] == {"published": 40, "duplicate": 10}
    assert len(published(pipeline)) == 20
    killed(pipeline, "committed", 1, "recover", "--yes")
    for step in ("fenced", "published", "journalled", "receipt-written", "flushed"):
        killed(pipeline, step, 1, "recover", "--yes")
    assert operator.json("recover", "--yes")["counts"] == {"published": 35, "published_before": 5, "duplicate": 10}
    assert published(pipeline) == once_each(range(20))
    assert "Published 0 of the 50" in operator("recover", "--yes").stdout

    pipeline.send(*events(range(25)))
    pipeline.run(*RIGHT)
    assert published(pipeline) == once_each(range(25))
    sent = {(it.partition, it.key, it.value, it.timestamp, str(it.headers)) for it in pipeline.read(pipeline.input)}
    assert {(it.partition, it.key, it.value, it.timestamp, str(it.headers)) for it in pipeline.read()} <= sent
    assert operator.fate(1) == ("kept", 1)
    operator("verify")
    assert "This pipeline's key is event." in operator("forget", "ORD-1").stdout


def test_the_window_is_rebuilt_from_records_that_had_no_key_and_from_those_that_the_input_has_lost(pipeline, operator):
    pipeline.send(*events(range(4)))
    pipeline.run("--key", "evnt")
    pipeline.topics.trim(pipeline.input, {0: 5})
    assert "None of the 12 published" in operator("rekey", "--key", "evet", "--yes", status=2).stderr
    assert "from 12 published records" in operator("rekey", *RIGHT, "--yes").stdout
    pipeline.send(*events(range(5)))
    pipeline.run(*RIGHT, "--duplicates", f"{pipeline.name}.copies")
    assert published(pipeline) == once_each(range(5))
    assert "kept at a place that the input has deleted" in operator("explain", "0-paid").stdout
    assert f"kept at {pipeline.input}:0:10," in operator("explain", "3-paid").stdout


def test_old_keys_are_gone_and_forgotten_records_stay_forgotten(pipeline, operator, redis):
    pipeline.send({"order": "a", "event": "x"}, {"order": "b", "event": "y"}, {"order": "old", "event": "z"})
    pipeline.run(*WRONG, "--window", "forever")
    assert redis.call("KEYS", "*old")
    operator("forget", "b")
    pipeline.topics.trim(pipeline.output, {0: 1})  # the journal still knows that it was published
    operator("rekey", *RIGHT, "--yes")
    pipeline.send({"order": "a", "event": "x"}, {"order": "b", "event": "y"}, {"event": "a"})
    pipeline.run(*RIGHT, "--window", "forever")
    assert [record.json["event"] for record in pipeline.read()] == ["y", "z", "y", "a"]
    assert not redis.call("KEYS", "*old")


def test_an_alert_that_never_stopped_firing_stays_quiet_under_its_new_key(pipeline, operator):
    start, flags = int(time.time() * 1000) - 3_600_000, ("--sliding", "--window", "10m")

    def fire(*minutes):
        pipeline.send(*(Record({"order": 1, "event": "disk"}, timestamp=start + n * 60_000) for n in minutes))

    fire(0, 8, 16, 24)
    pipeline.run(*WRONG, *flags)
    operator("rekey", *RIGHT, "--yes")
    fire(32, 50)
    pipeline.run(*RIGHT, *flags)
    assert [(record.timestamp - start) // 60_000 for record in pipeline.read()] == [0, 50]


def test_a_change_of_mode_starts_from_what_readers_saw_last(pipeline, operator):
    pipeline.send(*({"id": "s", "v": v} for v in (1, 2, 1)))
    pipeline.run("--key", "id", "--key", "v")
    operator("rekey", "--key", "id", "--mode", "changes", "--yes")
    pipeline.send(*({"id": "s", "v": v} for v in (2, 1, 1)))
    pipeline.run("--key", "id", "--mode", "changes")
    assert [record.json["v"] for record in pipeline.read()] == [1, 2, 1]


@pytest.mark.parametrize("looks_first", [True, False], ids=["seen", "in the last moment"])
def test_a_worker_that_starts_meanwhile_leaves_the_old_settings_whole(
    pipeline, operator, ledger, monkeypatch, looks_first
):
    pipeline.send(*events([0]))
    pipeline.run(*WRONG)
    owner, name = (Takeover, "commit") if looks_first else (Ledger, "append_epoch")
    step = getattr(owner, name)

    def overtaken(self, *args):
        if looks_first or args[0].rebuilt:
            pipeline.send(*events([1]))
            pipeline.run(*WRONG)  # it waits until the pause counts as abandoned
        return step(self, *args)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, overtaken)
        assert "changed nothing" in operator("rekey", *RIGHT, "--window", "2h", "--yes", status=1).stderr
    pipeline.send(*events([0, 1]))
    pipeline.run(*WRONG)
    assert published(pipeline) == {"0-created": 1, "1-created": 1}


def test_a_worker_that_missed_the_change_cannot_undo_it(pipeline, operator, ledger):
    pipeline.send(*events([0]))
    worker = pipeline.start(*WRONG)
    worker.wait_until(lambda: pipeline.output in pipeline.topics.names() and published(pipeline))
    assert "Stop them first" in operator("rekey", *RIGHT, "--yes", status=1).stderr
    stale = ledger.current()
    worker.signal(signal.SIGSTOP, group=True)
    worker.wait_until(lambda: not pipeline.topics.members(pipeline.name, pipeline.input))
    operator("rekey", *RIGHT, "--yes")
    with pytest.raises(Superseded, match="just changed"):
        ledger.append_epoch(stale)  # as from a worker that was paused right before it began an epoch
    pipeline.send(*events([1]))
    successor = pipeline.start(*RIGHT)
    successor.wait_for("Restored")
    worker.signal(signal.SIGCONT, group=True)
    worker.wait_for("Standing by .* key: from event to order")

    operator("recover", "--yes")
    operator.feed(successor, *events([0, 1]))
    assert published(pipeline) == once_each([0, 1])


def test_a_wider_window_is_filled_from_the_output(pipeline):
    pipeline.send({"event": "a"})
    short = ("--window", "2s", "--grace", "2s")
    worker = pipeline.start(*RIGHT, *short)
    journal = f"firstseen.{pipeline.name}.journal"
    worker.wait_until(lambda: journal in pipeline.topics.names() and published(pipeline) and not pipeline.read(journal))
    worker.stop()
    pipeline.send({"event": "a"})
    pipeline.run(*RIGHT, "--window", "1h")
    assert published(pipeline) == {"a": 1}


def test_a_rebuilt_state_is_the_entitys_latest_in_any_partition(pipeline, operator):
    now = int(time.time() * 1000)

    def price(key, value, partition, age_s):
        return Record({"id": key, "price": value}, key=str(key), partition=partition, timestamp=now - 1000 * age_s)

    pipeline.create(2)
    pipeline.send(*(price(key, 10, key, 20) for key in (0, 1)), *(price(key, 11, 1 - key, 10) for key in (0, 1)))
    pipeline.run("--key", "id", "--key", "price")
    operator("rekey", "--key", "id", "--mode", "changes", "--yes")
    states = [operator.json("explain", key)["kept"][-1]["record"]["time"] for key in (0, 1)]
    assert states == [now - 10_000] * 2
