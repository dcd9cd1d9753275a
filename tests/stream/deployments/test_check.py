import json

from testbed.ports import HOST, free_port
from testbed.topics import Record
from tests.stream.deployments.helpers import findings, having, invoke


def test_a_good_new_pipeline_passes_and_nothing_is_made(pipeline, redis):
    pipeline.send({"id": 1}, {"id": 1}, {"id": 2}, Record(None, "deleted"))
    result = invoke("check", *pipeline.args("--key", "id"))
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "11 ok."), result.output
    assert "All 3 sampled records have id, with 2 distinct values." in result.stdout
    assert {topic for topic in pipeline.topics.names() if pipeline.name in topic} == {pipeline.input}
    groups = pipeline.topics.admin.list_consumer_groups().result(60).valid
    assert pipeline.name not in {group.group_id for group in groups}
    assert redis.call("DBSIZE") == 0


def test_every_fault_is_reported_at_once_with_its_remedy(pipeline, redis):
    pipeline.send(*({"order": n} for n in range(5)))
    pipeline.create(config={"max.message.bytes": 1000, "cleanup.policy": "compact"}, topic=pipeline.output)
    pipeline.send(Record("old", "key"), topic=pipeline.output)
    for kind in ("journal", "marks", "epochs"):
        pipeline.create(config={"retention.ms": 60_000}, topic=f"firstseen.{pipeline.name}.{kind}")
    redis.call("CONFIG", "SET", "maxmemory", 1, "maxmemory-policy", "volatile-lru")
    failed = having("failed", findings(*pipeline.args("--key", "id")))
    assert failed.keys() == {"Topic settings", "Key", "Eviction", "Memory", "Pipeline"}
    assert "Set retention.ms=-1" in failed["Topic settings"]
    assert "Set max.message.bytes=1048588, cleanup.policy=delete on it" in failed["Topic settings"]
    assert f"5 of 5 sampled records have no usable id, such as {pipeline.input}:0:0" in failed["Key"]
    assert "noeviction" in failed["Eviction"]
    assert "Raise maxmemory" in failed["Memory"]
    assert "--start" in failed["Pipeline"]
    assert pipeline.read(f"firstseen.{pipeline.name}.marks") == []


def test_one_server_is_checked_while_the_other_is_down(pipeline):
    pipeline.send({"id": 1})
    nowhere = f"{HOST}:{free_port()}"
    found = findings(*pipeline.args("--key", "id", "--redis", f"redis://:hunter2@{nowhere}"))
    assert having("failed", found).keys() == {"Redis connection"}
    assert having("skipped", found).keys() == {"Redis permissions", "Eviction", "Memory"}
    assert "hunter2" not in str(found)
    found = findings(*pipeline.args("--key", "id", "--brokers", nowhere))
    assert having("failed", found).keys() == {"Kafka connection"}
    assert having("ok", found).keys() == {"Redis connection", "Redis permissions", "Eviction", "Memory"}


def test_the_sample_shows_what_would_go_wrong(pipeline, redis):
    pipeline.send(*({"id": n, "type": "sale"} for n in range(30_000)), "not json")

    def found(check, *flags):
        return " ".join(findings(*pipeline.args(*flags))[check])

    assert found("Key", "--key", "id").startswith("warning 1 of 20,000 sampled records have no usable id")
    assert "is not JSON" in found("Key", "--key", "id", "--on-missing-key", "stop").removeprefix("failed")
    assert "to the key: --key type --key id" in found("Key", "--key", "type")
    assert found("Key", "--key", "id", "--time", "when").startswith("failed")
    redis.call("CONFIG", "SET", "maxmemory", "3mb")
    assert found("Memory", "--key", "id").startswith("warning")
    assert found("Memory", "--key", "id", "--mode", "changes").startswith("warning")
    assert found("Memory", "--key", "type").startswith("ok")
    assert "Did you mean" in found("Input", "--key", "id", "--input", pipeline.input + "s")


def test_beside_running_workers(pipeline, traffic):
    run = pipeline.start("--key", "id")
    traffic.flows(run)
    found = findings(*pipeline.args("--key", "id"))
    assert having("ok", found).keys() == found.keys()
    assert "aborted it" in found["Transactions"][1]
    wider = having("warning", findings(*pipeline.args("--key", "id", "--window", "2h")))["Pipeline"]
    assert "would stand by" in wider
    assert "window: from 1h to 2h. It would first rebuild" in wider
    assert "has a usable key at x" in having("failed", findings(*pipeline.args("--key", "x")))["Pipeline"]
    traffic.verify(run)
    assert "warning" not in run.stop().stderr
    assert b"check" not in {record.key for record in pipeline.read(f"firstseen.{pipeline.name}.marks")}
    pipeline.run("--key", "id")  # it reads the marks, aborted records and all


def test_check_and_plan_take_a_stage_whose_input_an_earlier_stage_will_create(pipeline, tmp_path):
    pipeline.create(3)
    last, config = f"{pipeline.name}.last", tmp_path / "stages.yaml"
    stages = [{"input": pipeline.input, "output": pipeline.output}, {"input": pipeline.output, "output": last}]
    config.write_text(json.dumps({"key": "id", "pipelines": stages}))
    flags = ["--config", str(config), "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
    checked = invoke("check", *flags)
    assert checked.exit_code == 0, checked.output
    assert f"An earlier pipeline of this file will create {pipeline.output}" in checked.stdout
    output = json.loads(invoke("plan", *flags, "--json").stdout.splitlines()[1])["topics"][0]
    assert (output["name"], output["partitions"]) == (last, 3)
    assert invoke("check", *flags, "--name", f"{last}-dedup").exit_code == 1  # alone, it has no input


def test_faulty_clocks_and_retries_that_all_conflict(pipeline):
    now, minute = 1_700_000_123_456, 60_000
    shown = {"good": range(8), "stuck": [0] * 8, "rebooted": [0, 1, 2, 3] * 2}
    pipeline.send(
        *(
            Record({"device": device, "at": now + at[n] * minute, "n": n}, timestamp=now + n * minute)
            for n in range(8)
            for device, at in shown.items()
        ),
        Record({"device": "slow", "at": now, "n": 0}, timestamp=now),
    )
    flags = ["--key", "device", "--key", "at", "--window", "6m"]
    outcome, checked = findings(*pipeline.args(*flags))["Key"]
    assert (outcome, checked[:60]) == ("failed", "Hardly a record that repeats a key is an exact copy. 10 of 2")
    profiled = json.loads(
        invoke("profile", "--brokers", pipeline.brokers, "--input", pipeline.input, *flags, "--json").stdout
    )
    for said in (checked, " ".join(profiled["clock_warnings"])):
        assert f"at stands still in 6 sampled record(s), such as {pipeline.input}:0:7." in said
        assert f"at starts again in 1 sampled record(s), such as {pipeline.input}:0:14." in said
        assert f"backwards by over the window of 6m in 1 sampled record(s), such as {pipeline.input}:0:24." in said
    assert findings(*pipeline.args("--key", "device", "--key", "n"))["Key"][0] == "ok"
