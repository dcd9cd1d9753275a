"""Child processes and directories that do not outlive their owner."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from testbed import janitor
from testbed.errors import SetupError
from testbed.waiting import wait_until

START_TIMEOUT_S = 180


@contextlib.contextmanager
def scratch_directory(label: str) -> Iterator[Path]:
    path = tempfile.mkdtemp(prefix=f"firstseen-{label}-")
    janitor.watch(path)
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        janitor.forget(path)


class Resource:
    """A context manager whose `_open` puts what must be undone on `_cleanup`, which also runs if opening fails."""

    _cleanup: contextlib.ExitStack

    def _open(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._cleanup = contextlib.ExitStack()
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()


class Runner(Protocol):
    """A server's process, local or in a container, which can start again after a kill."""

    @property
    def pid(self) -> int: ...
    @property
    def running(self) -> bool: ...
    @property
    def output(self) -> str: ...
    def start(self) -> None: ...
    def signal(self, number: int) -> None: ...
    def kill(self) -> None: ...


class Process:
    """A local program that leads its own process group and appends its output to files."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        *,
        stdout: Path | None = None,
        stdin: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.argv = [str(argument) for argument in argv]
        self._log = log
        self._stdout = stdout or log
        self._stdin = stdin or Path(os.devnull)
        self._env = env
        self._cwd = cwd
        self._group: int | None = None

    def start(self) -> None:
        self.kill()
        with self._stdin.open("rb") as stdin, self._stdout.open("ab") as stdout, self._log.open("ab") as log:
            self._popen = subprocess.Popen(
                self.argv, stdin=stdin, stdout=stdout, stderr=log, env=self._env, cwd=self._cwd, start_new_session=True
            )
        self._group = self._popen.pid
        janitor.watch(self._group)

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    @property
    def running(self) -> bool:
        return self._group is not None and self.returncode is None

    @property
    def output(self) -> str:
        return self._log.read_text("utf-8", "replace")

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float) -> int:
        return self._popen.wait(timeout)

    def kill(self) -> None:
        """Send SIGKILL to the program and all its descendants, and reap it."""
        if self._group is not None:
            janitor.kill_group(self._group)
            self._popen.wait()
            janitor.forget(self._group)
            self._group = None


class Server(Resource):
    """The faults that any one server can suffer."""

    _runner: Runner

    def _answers(self) -> bool:
        raise NotImplementedError

    @property
    def pid(self) -> int:
        return self._runner.pid

    @property
    def running(self) -> bool:
        return self._runner.running

    @property
    def log(self) -> str:
        return self._runner.output

    def start(self) -> None:
        """Start on the same port and files as before, and wait for an answer."""
        self._runner.start()
        self.wait_ready()

    def wait_ready(self) -> None:
        self._wait_for(self._answers)

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self.running or condition(), START_TIMEOUT_S)
            if self.running:
                return
        raise SetupError(f"{type(self).__name__} did not start. Its log ends:\n{self.log[-4000:]}")

    def kill(self) -> None:
        self._runner.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    def pause(self) -> None:
        self._runner.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._runner.signal(signal.SIGCONT)
