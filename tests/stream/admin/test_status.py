import json
import signal

from testbed.command import Command, firstseen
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
