"""A short stream, run once for each call to Redis or Kafka and each way in which that call can fail.

Runs with one seed are the same up to the call that fails, and no fault comes after it.
"""

from itertools import count

from tests.simulation.run import catch_up, conclude, draw_shape, running
from tests.simulation.scheduler import Scheduler


def run_failing(seed, pinned=(), failure=None):
    """`failure` is a call's number and how it fails. Return the outcome, and each failure that could have come."""
    scheduler = Scheduler(f"calls {seed}")
    shape, numbers, possible = draw_shape(scheduler, pinned), count(), []

    def failure_of(name, ways):
        number = next(numbers)
        possible.extend((number, way) for way in ways)
        if failure and failure[0] == number:
            scheduler.note(f"FAULT {failure[1]} ({name})")
            return failure[1]
        return None

    scheduler.failure_of = failure_of
    with running(scheduler, shape, backlog_windows=1) as (world, traffic):
        world.broker.fetch_sizes = (2,)
        traffic.short_stream()
        catch_up(world)
        scheduler.failure_of = None
        return conclude(world, traffic), possible


def fail_every_call(seed, pinned=()):
    """Yield the flag that replays each failure, with its outcome. In the first run, nothing fails."""
    outcome, possible = run_failing(seed, pinned)
    yield " --fail -1 none", outcome
    for failure in () if outcome.breaches else possible:
        yield " --fail {} {}".format(*failure), run_failing(seed, pinned, failure)[0]
