"""The main job, through a killed worker and a flushed Redis, and then the commands that look at it."""

import os
import secrets
import signal
import sys
from collections import Counter
from itertools import islice

from testbed.command import Command
from testbed.pipeline import Pipeline
from testbed.redis import Redis
from testbed.topics import Record, Topics
from testbed.workload import KEY_FIELD, events


def run_job(topics: Topics, redis: Redis, python: str, count: int) -> tuple[int, int]:
    """Return how many events were lost, and how many repeated. Raises if a command fails."""
    sent = list(islice(events(), count))
    parts = iter([sent[start : start + count // 3 + 1] for start in range(0, count, count // 3 + 1)])
    with Pipeline(f"compat{secrets.token_hex(4)}", topics, redis.url) as pipeline:
        pipeline.create(4)

        def command(name: str, *flags: str) -> Command:
            # An installed copy must not be shadowed by the source.
            args = pipeline.args("--key", KEY_FIELD, *flags)
            return Command(name, *args, python=python, env={"PYTHONPATH": ""} if python != sys.executable else {})

        def send() -> None:
            pipeline.send(*(Record(event.value, event.id) for event in next(parts)))

        def catch_up() -> None:
            run.wait_until(lambda: topics.committed(pipeline.name, pipeline.input) == topics.ends(pipeline.input))

        with command("run", "--instance-id", "compat") as run:
            send()
            catch_up()
            send()
            os.kill(run.workers()[0], signal.SIGKILL)
            catch_up()
            redis.call("FLUSHALL")
            send()
            run.wait_for("Restored [1-9]")
            catch_up()
            for name in ("check", "plan", "status", "verify"):
                with command(name) as tool:
                    if (result := tool.wait()).returncode:
                        raise ChildProcessError(f"firstseen {name} failed:\n{result.output}")
            if (result := run.stop()).returncode or "Traceback" in result.output:
                raise ChildProcessError(f"firstseen run failed:\n{result.output}")
        wanted, found = Counter({event.value for event in sent}), Counter(each.value for each in pipeline.read())
    return (wanted - found).total(), (found - wanted).total()
