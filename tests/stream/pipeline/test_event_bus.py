"""Many topics in one pipeline: mirrors that count as one, and trouble that stays with its topic."""

from testbed.command import firstseen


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
    assert f"west.{orders}:0:1" in firstseen("explain", *servers, "--redis", pipeline.redis_url, orders, "3").stdout
