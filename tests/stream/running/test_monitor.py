"""What would take minutes to see on a real command, with its time set back."""

import json
import subprocess
import sys
import time

import pytest

from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.running import lag, metrics
from firstseen.stream.running.health import HUNG_AFTER_S
from firstseen.stream.running.monitor import Monitor
from firstseen.stream.running.supervisor import Slot
from testbed.ports import HOST, free_port
from tests.stream.running.helpers import ROOT, Scrape, get


@pytest.fixture
def served():
    port = free_port()
    settings = Settings(name="orders", input=["a"], output="b", key=["id"], metrics=f"{HOST}:{port}")
    monitor, slot = Monitor([settings]), Slot(settings, None, 1, "id", process=object())
    monitor.slots = [slot]
    with monitor.serving():
        yield port, slot


@pytest.mark.parametrize(
    ("state", "silence", "alive", "ready"),
    [
        ("running", HUNG_AFTER_S / 2, 200, 200),
        ("caught_up", 0, 200, 200),
        ("standing_by", 0, 200, 200),
        ("starting", 0, 200, 503),
        ("waiting", 0, 200, 503),
        ("restoring", 0, 200, 503),
        ("running", HUNG_AFTER_S + 1, 503, 503),
        ("waiting", HUNG_AFTER_S + 1, 503, 503),
    ],
)
def test_only_silence_is_a_reason_to_be_killed(served, state, silence, alive, ready):
    port, slot = served
    slot.stats, slot.heard_at = Stats(state=state), time.monotonic() - silence
    assert (get(port, "/healthz")[0], get(port, "/readyz?verbose", "HEAD")[0]) == (alive, ready)


def test_a_worker_that_keeps_dying_at_one_place_is_not_ready_in_between(served):
    port, slot = served
    slot.stats, slot.crashes, slot.stuck_at = Stats(state="running"), 2, ["a:1:7"]
    assert get(port, "/readyz") == (503, "Worker 1 of orders keeps dying at a:1:7.\n")


def test_a_worker_that_has_finished_is_not_hung(served):
    port, slot = served
    slot.process, slot.heard_at = None, time.monotonic() - 10 * HUNG_AFTER_S
    assert get(port, "/healthz") == (200, "ok\n")


def test_counts_and_the_horizon_outlive_a_worker_and_unknown_readings_are_absent(served):
    port, slot = served
    assert Scrape(port)("horizon_age_seconds") is None
    slot.stats = Stats(aborts=2, skipped_offsets=7, horizon_at=time.monotonic() - 1000)
    slot.retire("starting")
    slot.stats.aborts = 1
    seen = Scrape(port)
    assert (seen("aborts_total"), seen("skipped_offsets_total"), seen("redis_used_bytes")) == (3, 7, None)
    assert 1000 <= seen("horizon_age_seconds") < 1300
    assert get(port, "/")[0] == 404


def test_lag_is_withheld_while_kafka_gives_no_answer(monkeypatch):
    watcher = lag.LagWatcher(Settings(input=["a"], output="b", key=["id"], brokers=f"{HOST}:{free_port()}"))
    watcher.close()
    watcher._reading = time.monotonic(), {("a", 0): 0}
    assert watcher.lag() == {("a", 0): 0}
    monkeypatch.setattr(lag, "_FRESH_S", 0)
    assert watcher.lag() == {}


def test_warnings_a_childs_traceback_and_a_fault_become_json():
    script = """
import subprocess, sys, warnings
from firstseen import logs
from firstseen.stream.running.relay import relaying_stderr
logs.configure("json")
with relaying_stderr():
    warnings.warn("old call")
    subprocess.run([sys.executable, "-S", "-c", "1 / 0"])
    raise KeyError("fault")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    said = str([json.loads(line) for line in result.stderr.splitlines()])
    assert result.returncode == 1
    assert [text for text in ("old call", "ZeroDivisionError", "KeyError") if text not in said] == []


def test_the_manual_lists_every_metric():
    _, reference = (ROOT / "docs/metrics.md").read_text().split("firstseen.stream.running.metrics`. -->\n\n")
    assert reference == metrics.markdown() + "\n", "Paste in the output of: python -m firstseen.stream.running.metrics"
