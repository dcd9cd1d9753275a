"""`make demo`: deduplicate a stream on real Kafka and Redis, through a killed worker and a flushed Redis."""

import json
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from testbed.command import Command
from testbed.errors import SetupError
from testbed.kafka import Kafka
from testbed.pipeline import Pipeline
from testbed.redis import Redis
from testbed.topics import Record, Topics
from testbed.workload import KEY_FIELD, Event, events

EVENTS, PARTITIONS, WORKERS = 60_000, 6, 2
_STEP, _STEP_S = 1000, 0.2

console = Console(highlight=False, soft_wrap=True)


def announce(text: str) -> None:
    console.print(f"\n{text}", style="bold", markup=False)


class Show:
    """Sends the events in steps, and shows how far the workers have got and what they say."""

    def __init__(self, pipeline: Pipeline, command: Command, bars: Progress) -> None:
        self._pipeline, self._command, self._bars = pipeline, command, bars
        self._sent_bar, self._done_bar = (bars.add_task(name, total=EVENTS) for name in ("sent", "processed"))
        self._events, self._chance = events(), random.Random(0)
        self._lines_shown = 0
        self.sent: list[Event] = []

    def stream(self, count: int, midway: Callable[[], None] = lambda: None) -> None:
        """Send so many events, and wait until they are processed."""
        for step in range(count // _STEP):
            due = time.monotonic() + _STEP_S
            batch = list(islice(self._events, _STEP))
            # A retry may land in any partition, and so with the other worker.
            records = [Record(event.value, event.id, partition=self._chance.randrange(PARTITIONS)) for event in batch]
            self._pipeline.topics.send(self._pipeline.input, records)
            self.sent += batch
            if step == count // _STEP // 4:
                midway()
            self._caught_up()
            time.sleep(max(due - time.monotonic(), 0))
        self._command.wait_until(self._caught_up, what="the workers to catch up")

    def _caught_up(self) -> bool:
        done = sum(self._pipeline.topics.committed(self._pipeline.name, self._pipeline.input).values())
        self._bars.update(self._sent_bar, completed=len(self.sent))
        self._bars.update(self._done_bar, completed=done)
        *lines, _ = self._command.output.split("\n")
        for line in lines[self._lines_shown :]:
            console.print(f"  {line}", style="dim", markup=False)
        self._lines_shown = len(lines)
        return done == len(self.sent)


def perform(pipeline: Pipeline, redis: Redis) -> list[Event]:
    flags = ("--key", KEY_FIELD, "--window", "1h", "--workers", WORKERS)
    announce(f"$ firstseen run {' '.join(pipeline.args(*flags))}")
    command = pipeline.start(*flags)
    command.wait_for_workers(WORKERS)

    def kill_a_worker() -> None:
        worker = command.workers()[0]
        announce(f"$ kill -9 {worker}    # a worker, in mid-stream")
        os.kill(worker, signal.SIGKILL)

    def flush_redis() -> None:
        announce(f"$ redis-cli FLUSHALL    # all {redis.call('DBSIZE'):,} keys")
        redis.call("FLUSHALL")

    columns = TextColumn("  {task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True) as bars:
        show = Show(pipeline, command, bars)
        announce(f"Streaming {EVENTS:,} orders, a tenth of them retries.")
        show.stream(EVENTS // 5)
        show.stream(2 * EVENTS // 5, kill_a_worker)
        show.stream(2 * EVENTS // 5, flush_redis)
    command.stop()
    return show.sent


def count(sent: list[Event], output: list[Record]) -> dict[str, int]:
    distinct = {event.id.decode() for event in sent}
    published = Counter(json.loads(record.value)[KEY_FIELD] for record in output)
    return {
        "sent": len(sent),
        "distinct": len(distinct),
        "published": len(output),
        "lost": len(distinct - published.keys()),
        "repeated": len(output) - len(published),
    }


def main() -> int:
    with ExitStack() as stack:
        announce("Starting Apache Kafka and Redis on this machine.")
        with console.status("Waiting for the servers"):
            kafka, redis = stack.enter_context(Kafka()), stack.enter_context(Redis())
        pipeline = stack.enter_context(Pipeline("orders", Topics(kafka.config), redis.url))
        pipeline.create(PARTITIONS)
        sent = perform(pipeline, redis)
        announce(f"Reading {pipeline.output} with a plain consumer.")
        counts = count(sent, pipeline.read())
    failed = bool(counts["lost"] or counts["repeated"])
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(justify="right")
    for name, number in counts.items():
        verdict = "bold red" if number else "bold green"
        table.add_row(f"{number:,}", name, style=verdict if name in ("lost", "repeated") else None)
    console.print(table)
    announce(
        "The promise was broken." if failed else "Nothing was lost and nothing repeated. The servers are gone again."
    )
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        announce("Interrupted. The servers are gone again.")
        sys.exit(130)
