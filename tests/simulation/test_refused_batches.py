"""A transaction that a full Redis cuts short commits the batches that it published, and nothing of the others."""

import json

import pytest
from redis.exceptions import OutOfMemoryError

from tests.simulation.broker import Message
from tests.simulation.run import catch_up, running
from tests.simulation.scheduler import Scheduler
from tests.simulation.world import OUTPUT, Shape

RECORDS, TOMBSTONE_AT = 60, 45


def offsets_published(shape, refused_call):
    """Redis refuses one call that needs room, counted from the first record. None if there are fewer such calls."""
    scheduler = Scheduler(0)
    with running(scheduler, Shape(inputs=(1,), workers=1, settings=(("key", "id"),), **shape)) as (world, _):
        scheduler.run(1)
        server, calls = world.redis.primaries[1], 0
        execute = server.execute

        def refusing(name, *arguments):
            nonlocal calls
            if name == b"EVAL" and arguments[0].startswith(b"#!lua\n"):
                calls += 1
                if calls == refused_call:
                    raise OutOfMemoryError("command not allowed when used memory > 'maxmemory'.")
            return execute(name, *arguments)

        server.execute = refusing
        for number in range(RECORDS):
            value = None if number == TOMBSTONE_AT else json.dumps({"id": number}).encode()
            world.broker.log(("in0", 0)).append(Message(value, b"%d" % number, None, scheduler.now_ms))
        world.broker.wake_readers()
        assert catch_up(world), world.errors
        log = world.broker.log((OUTPUT, 0))
        return [int(message.key) for _, message in log.committed(0, log.end)] if calls >= refused_call else None


@pytest.mark.parametrize("shape", [{"mode": "changes"}, {"store": "bloom"}], ids=["changes", "bloom"])
def test_nothing_is_lost_whichever_call_is_refused(shape):
    call = 1
    while published := offsets_published(shape, call):
        assert published == list(range(RECORDS)), f"call {call}"
        call += 1
    assert published is None
    assert call > 3
