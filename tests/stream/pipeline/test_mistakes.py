"""A mistake in the set-up gives one clear message."""

import pytest

from testbed.redis import Redis


def only_error(pipeline, *flags):
    result = pipeline.run("--key", "id", *flags, check=False)
    assert result.returncode in (1, 2)
    assert "Traceback" not in result.output
    (error,) = [line for line in result.stderr.splitlines() if line.startswith("Error: ")]
    return error


@pytest.fixture
def closed_port():
    with Redis(local=True) as server:
        server.kill()
        yield server.address


def test_unreachable_servers(pipeline, closed_port):
    pipeline.create()
    assert f"Cannot reach Kafka at {closed_port}" in only_error(pipeline, "--brokers", closed_port)
    error = only_error(pipeline, "--redis", f"redis://user:hunter2@{closed_port}")
    assert f"Cannot reach Redis at {closed_port}" in error
    assert "hunter2" not in error
    assert {name for name in pipeline.topics.names() if pipeline.name in name} == {pipeline.input}


def test_wrong_topics_and_properties(pipeline):
    pipeline.create(topic=pipeline.input + "s")
    assert f"{pipeline.input} does not exist. Did you mean {pipeline.input}s?" in only_error(pipeline)
    assert "both --input and --output" in only_error(pipeline, "--output", pipeline.input)
    assert "no.such.property" in only_error(pipeline, "-X", "no.such.property=1")


def test_a_group_that_belongs_to_something_else(pipeline):
    pipeline.send({"id": 1})
    pipeline.topics.move_group(pipeline.name, pipeline.input, {0: 1})
    assert "in use by something else" in only_error(pipeline)


def test_internal_topics_that_would_forget(pipeline, redis):
    journal = f"firstseen.{pipeline.name}.journal"
    pipeline.send({"id": 1})
    pipeline.create(1, {"retention.ms": 86_400_000}, topic=journal)
    assert "Set retention.ms=-1" in only_error(pipeline)

    pipeline.topics.delete(journal)
    pipeline.run("--key", "id")
    pipeline.topics.trim(journal, {0: 1})
    redis.call("FLUSHALL")
    pipeline.send({"id": 1})
    assert "firstseen trimmed it only to 0" in only_error(pipeline)

    pipeline.topics.delete(journal)
    assert f"{journal} was deleted" in only_error(pipeline)
    assert len(pipeline.read()) == 1


def test_a_transaction_timeout_that_the_brokers_refuse_is_not_waited_out(pipeline):
    pipeline.send({"id": 1})
    result = pipeline.run("--key", "id", "-X", "transaction.timeout.ms=3600000", check=False)
    assert result.returncode == 2
    assert "Set a lower -X transaction.timeout.ms." in result.stderr
