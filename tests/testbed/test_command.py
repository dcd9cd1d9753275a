import signal
from pathlib import Path

import psutil
import pytest

from testbed.command import Command
from testbed.waiting import wait_until

OWNER = """
import multiprocessing, os, time
from testbed.redis import Redis

if __name__ == "__main__":
    with Redis(local=True) as server:
        multiprocessing.get_context("spawn").Process(target=time.sleep, args=(600,)).start()
        print("serving", server.pid, server.directory, os.environ.get("FIRSTSEEN_KEY"), flush=True)
        time.sleep(600)
"""


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_nothing_outlives_a_killed_owner(tmp_path, monkeypatch, pytestconfig):
    (tmp_path / "owner.py").write_text(OWNER)
    monkeypatch.setenv("FIRSTSEEN_KEY", "inherited")
    with Command(module="owner", cwd=tmp_path, env={"PYTHONPATH": str(pytestconfig.rootpath)}) as command:
        server, directory, setting = command.wait_for(r"serving (\d+) (.+) (\w+)\n").groups()
        [worker] = command.wait_for_workers()
        assert setting == "None"
        assert not gone(int(server))
        assert Path(directory).exists()

        assert command.kill().returncode == -signal.SIGKILL
        wait_until(lambda: gone(worker) and gone(int(server)) and not Path(directory).exists(), what="the clean-up")


def test_waiting_for_output_ends_with_the_command():
    with Command(module="json.tool", stdin="{") as command, pytest.raises(ChildProcessError, match="Expecting"):
        command.wait_for("never printed")
