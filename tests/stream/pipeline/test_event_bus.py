"""Many topics in one pipeline: mirrors that count as one, and trouble that stays with its topic."""

import os

import msgspec

from testbed.command import Command, firstseen
from tests.stream.deployments.helpers import findings, invoke


def bus(pipeline, pattern, *flags):
    servers = ["--name", pipeline.name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
    return ["run", *servers, "--input-regex", pattern, "--output", "{topic}.clean", "--key", "id", *flags]


def ids(pipeline, topic):
    exists = f"{topic}.clean" in pipeline.topics.names()
    return sorted(record.json["id"] for record in pipeline.read(f"{topic}.clean")) if exists else []


def test_mirrored_topics_are_merged_pair_by_pair(pipeline):
    orders, clicks = f"{pipeline.name}.orders", f"{pipeline.name}.clicks"
    pipeline.send({"id": 1}, {"id": 2}, topic=f"east.{orders}")
    pipeline.send({"id": 2}, {"id": 3}, topic=f"west.{orders}")
    pipeline.send({"id": 1}, {"id": 1}, topic=f"west.{clicks}")
    result = firstseen(*bus(pipeline, rf"(?:east|west)\.(?P<topic>{pipeline.name}\..+)", "--until-caught-up"))
    assert result.returncode == 0, result.output
    assert (ids(pipeline, orders), ids(pipeline, clicks)) == ([1, 2, 3], [1])

    servers = ["--name", pipeline.name, "--brokers", pipeline.brokers]
    assert firstseen("verify", *servers).returncode == 0
    for topic in (orders, f"east.{orders}"):
        assert f"west.{orders}:0:1" in invoke("explain", *servers, "--redis", pipeline.redis_url, topic, "3").stdout


def test_verify_judges_mirrors_as_they_were_merged_at_the_time(pipeline):
    east, west = (f"{site}.{pipeline.name}.orders" for site in ("east", "west"))
    for number, name in enumerate(("", "?P<topic>")):
        for topic in (east, west):
            pipeline.send({"id": 0}, {"id": number + 1}, topic=topic)
        result = firstseen(*bus(pipeline, rf"(?:east|west)\.({name}{pipeline.name}\..+)", "--until-caught-up"))
        assert result.returncode == 0, result.output
    assert [ids(pipeline, topic) for topic in (east, west, f"{pipeline.name}.orders")] == [[0, 1], [0, 1], [2]]

    verify = ["verify", "--name", pipeline.name, "--brokers", pipeline.brokers]
    assert (result := invoke(*verify)).exit_code == 0, result.stdout
    pipeline.topics.delete(f"{west}.clean")
    assert (result := invoke(*verify)).exit_code == 0, result.stdout


def test_one_bad_topic_holds_only_itself(pipeline):
    good, gone, large, one_id = (f"{pipeline.name}.{name}" for name in ("good", "gone", "large", "one-id"))
    too_long = f"{pipeline.name}.".ljust(246, "x")
    for topic in (good, gone):
        pipeline.send({"id": 0}, topic=topic)
    pipeline.send(*({"id": 1, "number": number} for number in range(300)), topic=one_id)
    command = bus(pipeline, rf"{pipeline.name}\..+", "--grace", "8s")
    with Command(*command) as run:

        def flows(number):
            pipeline.send({"id": number}, {"id": number}, topic=good)
            run.wait_until(lambda: ids(pipeline, good)[-1:] == [number])

        run.wait_until(lambda: ids(pipeline, gone) and f"Holding {one_id}" in run.output)
        pipeline.topics.delete(gone)
        flows(1)
        pipeline.topics.delete(f"{good}.clean")
        flows(2)

        pipeline.send({"id": 1}, topic=too_long)
        pipeline.create(1, {"max.message.bytes": 5_000_000}, topic=large)
        pipeline.send({"id": 1}, {"id": 1, "photo": os.urandom(1_500_000).hex()}, {"id": 2}, topic=large)
        run.wait_until(lambda: all(f"Holding {topic}" in run.output for topic in (too_long, large)))
        flows(3)
        said = invoke("status", *command[1:7], "--interval", "1ms").stdout
        assert all(f"The topic {topic} is held" in said for topic in (too_long, large, one_id))
        assert f"{too_long} would be held" in findings(*command[1:])["Input"][1]
        pipeline.topics.alter(f"firstseen.{pipeline.name}.conflicts", {"max.message.bytes": 5_000_000})
        run.wait_until(lambda: ids(pipeline, large) == [1, 2])
        assert "will not be published" not in run.output  # the reason for a restore after a deleted input
        run.stop()

    marks = pipeline.read(f"firstseen.{pipeline.name}.marks")
    notes = {record.key: msgspec.msgpack.decode(record.value) for record in marks}
    assert notes[f"blocked:{one_id}".encode()]["cause"] == ""  # so `status` does not hold it against the next worker
    assert ids(pipeline, good) == [2, 3]
    assert len(pipeline.read(f"firstseen.{pipeline.name}.conflicts")) == 1
    result = firstseen(*command, "--until-caught-up")
    assert result.returncode == 1
    assert f"{one_id} is held. 299 of its first 300 records" in result.stderr
