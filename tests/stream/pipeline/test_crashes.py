"""kill -9 at every step, and workers that come and go."""

import os
import signal
from pathlib import Path

from testbed.topics import Record
from testbed.waiting import wait_until
from tests.stream.pipeline.crashing import RESTORE_STEPS, STEPS
from tests.stream.pipeline.streams import assert_each_once, ids_in, wait_caught_up, with_retries


def members(pipeline):
    return pipeline.topics.members(pipeline.name, pipeline.input)


def start_crashing(pipeline, folder, steps, *flags):
    for step in steps:
        (folder / step).touch()
    env = {"CRASHES": str(folder), "PYTHONPATH": str(Path(__file__).parents[3])}
    return pipeline.start("--key", "id", *flags, env=env, module="tests.stream.pipeline.crashing")


def test_kill_at_every_step_of_a_batch_and_of_a_restore(pipeline, redis, tmp_path):
    pipeline.create(3)
    pipeline.send(Record({"id": "a"}), Record({"id": "a"}))  # the first crash comes right after this claim
    ids = ["a"]
    command = start_crashing(pipeline, tmp_path, STEPS, "--instance-id", "only")
    while steps := list(tmp_path.iterdir()):
        more = [f"{len(ids)}-{number}" for number in range(300)]
        pipeline.send(*with_retries([*more, *ids[-30:]], 3))
        ids += more
        command.wait_until(lambda steps=steps: len(list(tmp_path.iterdir())) < len(steps), what="a crash")
    wait_caught_up(pipeline, command)
    assert command.stop().output.count("was killed by SIGKILL") == len(STEPS)

    redis.call("FLUSHALL")
    pipeline.send(*with_retries([*ids, "z"], 3))
    command = start_crashing(pipeline, tmp_path, RESTORE_STEPS, "--instance-id", "only", "--until-caught-up")
    assert command.wait().returncode == 0
    assert not list(tmp_path.iterdir())
    assert_each_once(pipeline, [*ids, "z"])


def test_the_winner_of_two_partitions_dies_before_publishing(pipeline, tmp_path):
    pipeline.create(2)
    first = start_crashing(pipeline, tmp_path, ["published"], "--instance-id", "first")
    second = pipeline.start("--key", "id", "--instance-id", "second")

    def owned_by_first():
        shares = {member.group_instance_id: member.assignment.topic_partitions for member in members(pipeline)}
        return [len(share) for share in shares.values()] == [1, 1] and shares["first-1"]

    first.wait_for("read_committed")
    mine = wait_until(owned_by_first, 120, "a partition each")[0].partition
    first.signal(signal.SIGSTOP)  # so that no replacement starts yet
    pipeline.send(Record({"id": "a"}, partition=mine))
    wait_until(lambda: not list(tmp_path.iterdir()), 120, "the crash")
    pipeline.send(Record({"id": "a"}, partition=1 - mine))
    first.kill()
    wait_caught_up(pipeline, second)
    assert ids_in(pipeline) == ["a"]


def test_workers_join_and_leave_and_order_survives(pipeline):
    pipeline.create(4)
    ids = []

    def send(count=3000):
        more = range(len(ids), len(ids) + count)
        pipeline.send(*with_retries([*more, *ids[-200:]], 4))
        ids.extend(more)

    send()
    first = pipeline.start("--key", "id")
    wait_caught_up(pipeline, first)
    second = pipeline.start("--key", "id", "--workers", 2)
    while len(members(pipeline)) < 3:
        assert second.running
        send(500)
    send()
    first.signal(signal.SIGINT, group=True)  # Ctrl-C
    send()
    os.kill(second.workers()[0], signal.SIGTERM)
    send()
    ended = first.wait()
    assert (ended.returncode, "Traceback" in ended.output) == (0, False)
    second.wait_for("Starting another")
    wait_caught_up(pipeline, second)
    assert second.stop().returncode == 0

    assert not members(pipeline)
    assert_each_once(pipeline, ids)
    sent, kept = pipeline.read(pipeline.input), pipeline.read()
    for number in range(4):
        remaining = iter(record.value for record in sent if record.partition == number)
        assert all(record.value in remaining for record in kept if record.partition == number)


def test_workers_do_not_outlive_their_supervisor(pipeline):
    pipeline.send({"id": 1})
    command = pipeline.start("--key", "id")
    wait_caught_up(pipeline, command)
    command.signal(signal.SIGKILL)

    wait_until(lambda: not members(pipeline), 60, "the worker to leave")
    assert ids_in(pipeline) == [1]
