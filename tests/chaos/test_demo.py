import re
import signal
from itertools import islice

import psutil

from testbed.command import Command
from testbed.demo import count
from testbed.topics import Record
from testbed.workload import events


def test_the_demo_survives_its_faults_and_says_so(pytestconfig):
    with Command(module="testbed.demo", cwd=pytestconfig.rootpath) as demo:
        result = demo.wait(220)
    assert result.returncode == 0, result.output
    assert "was killed by SIGKILL" in result.stdout
    assert "Restoring Redis from the journal" in result.stdout
    counts = {
        name: int(number.replace(",", "")) for number, name in re.findall(r"(?m)^ +([\d,]+) +(\w+) *$", result.stdout)
    }
    assert counts["sent"] > counts["distinct"] == counts["published"] > 50_000
    assert counts["lost"] == counts["repeated"] == 0


def test_ctrl_c_leaves_no_server_behind(pytestconfig):
    with Command(module="testbed.demo", cwd=pytestconfig.rootpath) as demo:
        demo.wait_for("Starting Apache Kafka")
        started = demo.wait_until(lambda: found if len(found := psutil.Process(demo.pid).children()) > 1 else None)
        demo.signal(signal.SIGINT, group=True)
        result = demo.wait()
    assert (result.returncode, result.stderr) == (130, "")
    _, alive = psutil.wait_procs(started, 60)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_the_demo_would_count_a_loss_and_a_repeat():
    sent = list(islice(events(duplicates=0), 3))
    counts = count(sent, [Record(sent[index].value) for index in (0, 0, 2)])
    assert (counts["lost"], counts["repeated"]) == (1, 1)
