import json
import signal

from testbed.command import Command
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
