"""The `firstseen` command, run as a user would run it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from testbed.process import Process, Resource, scratch_directory
from testbed.waiting import wait_until

T = TypeVar("T")
TIMEOUT_S = 120


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode("utf-8", "replace")

    @property
    def output(self) -> str:
        return self.stderr + self.stdout


class Command(Resource):
    """`with Command("run", ...) as command:` runs in the background, and kills what is left of it at the end.

    `env` adds to the environment, from which inherited FIRSTSEEN_* settings are removed.
    `module` names another module to run in place of firstseen, and `python` another interpreter.
    """

    def __init__(
        self,
        *args: object,
        env: Mapping[str, str] | None = None,
        stdin: bytes | str = b"",
        cwd: Path | None = None,
        module: str = "firstseen",
        python: str = sys.executable,
    ) -> None:
        self._argv = [python, "-m", module, *map(str, args)]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("FIRSTSEEN_")}
        self._env = inherited | dict(env or {})
        self._stdin = stdin.encode() if isinstance(stdin, str) else stdin
        self._cwd = cwd

    def _open(self) -> None:
        directory = self._cleanup.enter_context(scratch_directory("command"))
        stdin, self._stdout = directory / "stdin", directory / "stdout"
        stdin.write_bytes(self._stdin)
        self._process = Process(
            self._argv, directory / "stderr", stdout=self._stdout, stdin=stdin, env=self._env, cwd=self._cwd
        )
        self._cleanup.callback(self._process.kill)
        self._process.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.running

    @property
    def output(self) -> str:
        """Standard error so far, then standard output so far."""
        return self._process.output + self._stdout.read_text("utf-8", "replace")

    def wait_until(self, condition: Callable[[], T | None], timeout: float = TIMEOUT_S, what: str = "a condition") -> T:
        """Wait for a true result, but give up as soon as the command ends. Errors carry the command's output."""

        def check() -> T | None:
            ended = not self.running  # Read first, so that the condition sees all that an ended command did.
            result = condition()
            if ended and not result:
                raise ChildProcessError(f"Exit status {self._process.returncode} before {what}:\n{self.output}")
            return result

        try:
            return wait_until(check, timeout, what)
        except TimeoutError as error:
            error.add_note(self.output)
            raise

    def wait_for(self, pattern: str, timeout: float = TIMEOUT_S, *, count: int = 1) -> re.Match[str]:
        """Wait until a regular expression has matched the output `count` times, and return that match."""

        def matches() -> list[re.Match[str]]:
            return list(re.finditer(pattern, self.output, re.MULTILINE))[count - 1 :]

        return self.wait_until(matches, timeout, f"the output {pattern!r}")[0]

    def workers(self) -> list[int]:
        """The ids of the live worker processes, oldest first."""
        found = []
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.pid).children():
                # The flag tells a worker from multiprocessing's resource tracker.
                with contextlib.suppress(psutil.NoSuchProcess):
                    if "--multiprocessing-fork" in child.cmdline():
                        found.append((child.create_time(), child.pid))
        return [pid for _, pid in sorted(found)]

    def wait_for_workers(self, count: int = 1, timeout: float = TIMEOUT_S) -> list[int]:
        return self.wait_until(lambda: pids if len(pids := self.workers()) >= count else None, timeout, "the workers")

    def signal(self, number: int, *, group: bool = False) -> None:
        """Signal the supervisor, or with `group` its workers too, as a terminal does on Ctrl-C."""
        if group:
            os.killpg(self.pid, number)
        else:
            self._process.signal(number)

    def wait(self, timeout: float = TIMEOUT_S) -> Result:
        try:
            returncode = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"Waited {timeout:g} s for the command to end:\n{self.output}") from None
        return Result(returncode, self._stdout.read_bytes(), self._process.output)

    def stop(self, timeout: float = TIMEOUT_S) -> Result:
        """Send SIGTERM and wait for the end."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> Result:
        """Send SIGKILL to the supervisor and every worker at once."""
        self._process.kill()
        return self.wait()


def firstseen(
    *args: object,
    env: Mapping[str, str] | None = None,
    stdin: bytes | str = b"",
    cwd: Path | None = None,
    timeout: float = TIMEOUT_S,
) -> Result:
    """Run the command to its end, whatever its exit status."""
    with Command(*args, env=env, stdin=stdin, cwd=cwd) as command:
        return command.wait(timeout)
