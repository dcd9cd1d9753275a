"""What a real command serves at --metrics, through a killed worker and an outage of Redis."""

import json
import os
import signal
import socket
import subprocess

import pytest
import yaml

from testbed.command import Command, firstseen
from testbed.ports import HOST, free_port
from testbed.programs import locate
from testbed.topics import Record
from tests.stream.running.helpers import Scrape, get


class Watch:
    """Scrapes until a condition holds. On every scrape, the command must be alive and no counter may have fallen."""

    def __init__(self, command, port):
        self.command, self.port, self.highest = command, port, {}

    def until(self, condition):
        def check():
            assert get(self.port, "/healthz")[0] == 200
            scrape = Scrape(self.port)
            for sample in scrape.samples:
                if sample.name.endswith(("_total", "_bucket", "_count", "_sum")):
                    series = (sample.name, *sample.labels.values())
                    assert sample.value >= self.highest.get(series, 0), series
                    self.highest[series] = sample.value
            return scrape if condition(scrape) else None

        return self.command.wait_until(check)


def test_metrics_and_health_through_start_up_a_killed_worker_and_an_outage(pipeline, redis, tmp_path):
    first, second, port = pipeline.name, f"{pipeline.name}-b", free_port()
    pipeline.create(partitions=2)
    pipeline.send(*[{"id": n} for n in (1, 2, 3, 1)], {"id": 2, "other": 1}, {"no": "key"}, b"{", Record(None, "k"))
    pipeline.send({"id": 1}, topic=f"{second}.raw")
    settings = {
        "brokers": pipeline.brokers,
        "redis": f"{redis.url}?socket_timeout=120",
        "key": "id",
        "metrics": f"{HOST}:{port}",
        "log_format": "json",
        "instance_id": "here",  # so that a replacement need not wait for the dead worker's session to end
        "kafka": {"debug": "feature"},
        "pipelines": [
            {"name": first, "input": pipeline.input, "output": pipeline.output, "workers": 2},
            {"name": second, "input": f"{second}.raw", "output": f"{second}.unique"},
        ],
    }
    (tmp_path / "pipelines.yaml").write_text(yaml.safe_dump(settings))

    redis.pause()  # holds the command in its preparation, as a long --warm-up would
    with Command("run", "--config", tmp_path / "pipelines.yaml") as command:
        command.wait_for("Serving /metrics")
        watch = Watch(command, port)
        assert watch.until(bool)("workers", state="starting") == 3
        assert get(port, "/readyz") == (503, "The pipelines are being prepared.\n")
        redis.resume()

        seen = watch.until(lambda m: m("records_total") == 9 and m("lag_offsets") == 0 and m("redis_used_bytes"))
        verdicts = {"kept": 3, "duplicate": 2, "keyless": 2, "excluded": 0, "tombstone": 1, "dead_letter": 0}
        assert {name: seen("records_total", pipeline=first, verdict=name) for name in verdicts} == verdicts
        assert seen("oddities_total", kind="conflict") == seen("oddities_total", kind="unparsable") == 1
        assert seen("latency_seconds_count") == seen("latency_seconds_bucket", le="600.0") == 9
        assert seen("latency_seconds_bucket", le="0.01") == 0 < seen("latency_seconds_sum") < 9 * 600
        lint = subprocess.run([locate("promtool"), "check", "metrics"], input=seen.text, text=True, capture_output=True)
        assert (lint.returncode, lint.stderr) == (0, "")
        command.wait_until(lambda: get(port, "/readyz")[0] == 200)

        redis.kill()
        before = watch.until(lambda m: m("workers", state="waiting") == 3)
        pipeline.send(*[{"id": n} for n in range(3, 8)])
        age = before("horizon_age_seconds", pipeline=first)
        watch.until(lambda m: m("lag_offsets") == 5 and m("horizon_age_seconds", pipeline=first) > age + 1)
        status, reasons = get(port, "/readyz")
        assert (status, f"Worker 2 of {first} is waiting." in reasons) == (503, True)

        victim = command.workers()[0]
        os.kill(victim, signal.SIGSTOP)
        watch.until(lambda m: m("worker_silence_seconds", pipeline=first) > 2)
        os.kill(victim, signal.SIGKILL)
        seen = watch.until(lambda m: m("worker_restarts_total") == 1)
        assert (seen("records_total"), seen("lag_offsets")) == (9, 5)
        assert seen("horizon_age_seconds", pipeline=first) > age

        redis.start()
        seen = watch.until(
            lambda m: m("records_total") == 14 and m("lag_offsets") == 0 and m("workers", state="running") == 3
        )
        assert seen("records_total", pipeline=first, verdict="kept") == 7
        assert seen("restores_total", pipeline=first, reason="missing") >= 1
        assert seen("restored_claims_total", pipeline=first) >= 3
        command.wait_until(lambda: get(port, "/readyz") == (200, "ok\n"))
        result = command.stop()

    assert result.returncode == 0
    events = [json.loads(line) for line in result.stderr.splitlines()]
    assert any("FEATURE [" in event["message"] for event in events)
    assert any(event.get("pipeline") == first and "Waiting" in event["message"] for event in events)
    assert [json.loads(line)["read"] for line in result.stdout.splitlines()] == [13, 1]


def test_a_port_in_use_is_an_error_before_any_server_is_asked(redis):
    with socket.create_server((HOST, free_port())) as taken:
        address = f"{HOST}:{taken.getsockname()[1]}"
        servers = ["--redis", redis.url, "--brokers", f"{HOST}:{free_port()}"]
        flags = ["--input", "a", "--output", "b", "--key", "id", "--metrics", address, "--log-format", "json"]
        result = firstseen("run", *servers, *flags)
    assert result.returncode == 1
    message = json.loads(result.output)["message"]
    assert message.startswith(f"Cannot serve metrics at {address} (Address already in use).")
    assert "another port" in message
    assert "cmdstat_eval" not in redis.call("INFO", "commandstats")


@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--log-format=json", "--windw", "1h"], {}), (["--window", "soon"], {"FIRSTSEEN_LOG_FORMAT": "json"})],
)
def test_a_wrong_flag_or_setting_is_logged_as_json(flags, env):
    result = firstseen("run", *flags, env=env)
    event = json.loads(result.output)
    assert (result.returncode, event["level"]) == (2, "error")
    assert "--window" in event["message"]
