import json
import re
import signal
import time

from firstseen.stream.journal.ledger import InternalTopics
from testbed.command import Command, firstseen
from testbed.registry import MockRegistry
from testbed.topics import Record


def test_status_follows_a_pipeline_that_works_stops_and_falls_behind(pipeline, operator, redis):
    pipeline.create(2)
    worker = pipeline.start("--key", "id")
    operator.feed(worker, *(Record({"id": number}, partition=0) for number in range(5)))
    report = operator.json("status", "--interval", "1ms")
    assert [each["partitions"] for each in report["workers"]] == [[f"{pipeline.input}:0", f"{pipeline.input}:1"]]
    assert [(each["decided"], each["lag"]) for each in report["partitions"]] == [(5, 0), (0, 0)]
    assert (report["redis"]["state"], report["redis"]["policy"], report["problems"]) == ("ready", "noeviction", [])
    assert f"ready at {redis.address}" in operator("status", "--interval", "1ms").stdout

    with Command("status", *pipeline.args("--watch", "--json", "--interval", "200ms")) as watching:
        watching.wait_for('"lag": 0')
        worker.stop()
        pipeline.send(*(Record({"id": number}, partition=1) for number in range(7)))
        watching.wait_for('"lag": 7')
        watching.signal(signal.SIGINT)
        result = watching.wait()
    rates = [json.loads(line)["rates"] for line in result.stdout.splitlines()]
    assert result.returncode == 0
    assert any(each["arriving"] > 0 and each["decided"] == 0 for each in rates)

    redis.call("FLUSHALL")
    text = operator("status", "--interval", "1ms", status=1).stdout
    assert "7 offsets" in text
    assert "its state is gone" in text
    assert "Problem: No worker is running" in text


def test_status_reports_on_every_pipeline_of_a_file(pipeline, command, tmp_path):
    pipeline.send({"id": 1})
    names, config = [f"{pipeline.name}-a", f"{pipeline.name}-b"], tmp_path / "both.yaml"
    listed = [{"name": name, "output": name} for name in names]
    config.write_text(json.dumps({"input": pipeline.input, "key": "id", "pipelines": listed}))
    flags = ["--config", str(config), "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
    assert firstseen("run", *flags, "--until-caught-up").returncode == 0
    reports = map(json.loads, command("status", *flags, "--interval", "1ms", "--json", status=1).stdout.splitlines())
    assert [(report["pipeline"], report["lag"]) for report in reports] == [(name, 0) for name in names]


def test_status_gives_the_cause_of_a_wait_and_of_records_that_passed_unchecked(pipeline, operator):
    schema = {"type": "record", "name": "E", "fields": [{"name": "id", "type": "string"}]}
    with MockRegistry() as registry:
        old, new = (registry.register("in-value", json.dumps(schema | {"doc": doc})) for doc in "ab")
        flags = ["--schema-registry", registry.url]

        def event(schema_id, key, **more):
            return Record(b"\0" + schema_id.to_bytes(4) + b"\2" + key, **more)

        def status(exit_status=0):
            return operator.json("status", "--interval", "1ms", *flags, status=exit_status)

        pipeline.send(event(old, b"a", timestamp=5000), *[b"not Avro"] * 547)  # a backlog is not late
        worker = pipeline.start("--key", "id", "--format", "avro", "--window", "10s", "--grace", "10s", *flags)
        operator.feed(worker)
        operator.feed(worker, event(old, b"b"), event(old, b"c", timestamp=int(time.time() * 1000) - 50_000))
        keyless, late = status()["notes"]
        assert keyless.startswith("547 record(s) had no usable key at id")
        assert f"One is {pipeline.input}:0:547. " in keyless
        assert keyless.endswith("Check --format.")
        assert late.startswith("1 record(s) reached Kafka over a window and the grace after")
        assert "too late to be checked" in worker.output

        registry.stop()
        pipeline.send(event(new, b"d"))
        marks = InternalTopics.of(pipeline.name).marks
        worker.wait_until(lambda: b"blocked:" in {record.key for record in pipeline.read(marks)})
        assert "A worker is waiting. The Schema Registry" in " ".join(status(1)["problems"])
        registry.start()
        operator.feed(worker)
        worker.stop()
        assert [record.key for record in pipeline.read(marks)].count(b"blocked:") >= 2
        assert "waiting" not in " ".join(status(1)["problems"])


def test_many_topics_and_many_conflicts_take_few_words(pipeline, command):
    for number in range(12):
        pipeline.send({"id": 1, "n": 1}, {"id": 1, "n": 2}, topic=f"{pipeline.name}.in.{number}")
    flags = ["--name", pipeline.name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url, "--key", "id"]
    flags += ["--input-regex", rf"{pipeline.name}\.in\.\d+", "--output", "{topic}.clean", "--on-conflict", "set-aside"]
    assert re.search(r"will create (\S+, ){4}\S+ and 11 more\.", command("check", *flags).stdout)
    result = firstseen("run", *flags, "--until-caught-up")
    assert re.search(r"Created (\S+, ){4}\S+ and 11 more\.", result.stderr)
    assert re.search(r" 0 +duplicate .*\n +12 +conflict +set aside", result.stdout)
    assert "and 2 more topics" in result.stdout
