"""Running a pipeline in the calling process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from firstseen.api.arguments import Key, split_arguments
from firstseen.errors import SettingsError
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.model.summary import Summary
from firstseen.settings import load_settings
from firstseen.stream.admin.check import require_workable
from firstseen.stream.running.assembly import open_worker, worker_id
from firstseen.stream.running.stalls import watching_stalls
from firstseen.stream.running.start import prepare


def run(
    config: str | Path | None = None, *, key: Key | None = None, stop: threading.Event | None = None, **settings: Any
) -> Summary:
    """Do what `firstseen run` does, with the same promise, as one worker in the calling thread.

    `settings` are the flags' names with underscores. They override the FIRSTSEEN_* variables and the `config` file.
    `key` may be a function from a `Record` to its key. When its code changes, the window is rebuilt.

    Returns once `stop` is set or, with `until_caught_up=True`, at the inputs' ends. In the main thread and with no
    `stop`, Ctrl-C and SIGTERM stop it. Raises FirstseenError for what needs a person; later outages are waited out.
    """
    given, function = split_arguments(key, settings)
    chosen = load_settings(config, given)
    chosen.require_pipeline(needs_key=function is None)
    if chosen.workers > 1:
        raise SettingsError("run() is one worker. Set workers=1, and call it in as many processes as you need.")
    if chosen.metrics:
        raise SettingsError("Only the command `firstseen run` serves metrics. Leave `metrics` unset for run().")
    identity, stats = Identity(chosen, function), Stats()
    prepared = prepare(chosen, identity, lambda: require_workable(chosen, identity))
    with _stopping(stop) as stopping, watching_stalls([chosen]):
        caught_up = False
        while not (caught_up or stopping()):
            with open_worker(chosen, identity, prepared, worker_id(chosen, 1), stopping, stats) as worker:
                caught_up = worker.run()
    return Summary.of(stats)


@contextmanager
def _stopping(stop: threading.Event | None) -> Iterator[Callable[[], bool]]:
    if stop or threading.current_thread() is not threading.main_thread():
        yield (stop or threading.Event()).is_set
        return
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
