import asyncio
import signal
from pathlib import Path

import faust
import pytest

from firstseen import Deduplicator
from firstseen.faust import unique
from testbed.command import Command
from testbed.topics import Record


def start(pipeline, directory, **env):
    servers = {"NAME": pipeline.name, "BROKERS": pipeline.brokers, "REDIS": pipeline.redis_url}
    env |= servers | {"PYTHONPATH": str(Path(__file__).parent)}
    return Command("worker", "--without-web", "-l", "warn", module="faust_app", env=env, cwd=directory)


def test_a_faust_app_loses_nothing(pipeline, topics, redis, tmp_path):
    def send(*events):
        topics.send(pipeline.input, [Record(event, key=str(event.get("id"))) for event in events])

    def committed():
        return topics.committed(pipeline.name, pipeline.input)

    def catch_up(app):
        app.wait_until(lambda: committed() == topics.ends(pipeline.input), what="the last commit")
        return {(record.json["id"], record.json["copy"]) for record in pipeline.read()}

    pipeline.create(2, {"compression.type": "zstd"})
    pipeline.create(topic=pipeline.output)
    send(*({"id": n, "copy": copy, "kill": n == 700} for n in range(1000) for copy in (0, 1)))
    send({"noise": 1}, {"id": "x", "copy": 0, "raise": True}, {"id": "x", "copy": 1}, {"id": "x", "copy": 2})
    send(*({"id": n, "copy": 2} for n in range(1000)))
    with start(pipeline, tmp_path, MORTAL="1") as app:
        assert app.wait().returncode == -signal.SIGKILL, app.output

    with start(pipeline, tmp_path) as app:
        expected = {(n, 0) for n in range(1000)} | {("x", 1)}
        assert catch_up(app) == expected
        assert redis.call("INFO", "stats")["total_reads_processed"] < 1500, "3,000 events were not batched"

        # Redis hangs, then dies. The loop runs on, and a shutdown neither waits for Redis nor commits the event.
        redis.call("CLIENT", "PAUSE", 600_000, "WRITE")
        send({"id": "w", "copy": 0})
        app.wait_until(lambda: redis.call("INFO", "clients")["blocked_clients"], what="a blocked call")
        app.wait_for("tick", count=app.output.count("tick") + 3)
        assert "Waiting; nothing" not in app.output, "the loop stood still until the call had timed out"
        expected.add(("w", 0))
        assert catch_up(app) == expected
        before = committed()
        redis.kill()
        app.wait_for("Waiting; nothing is lost")  # to save the claim of w
        send({"id": "y", "copy": 0}, {"id": "y", "copy": 1})
        app.wait_for("Waiting; nothing is lost", count=2)
        assert app.stop().returncode == 0
        assert committed() == before

    with start(pipeline, tmp_path) as app:
        app.wait_for("Waiting; nothing is lost")
        redis.start()
        assert catch_up(app) == expected | {("y", 0)}

        before = committed()
        topics.send(pipeline.input, [Record({"no": "id"}, partition=0), Record({"id": "z", "copy": 0}, partition=0)])
        result = app.wait()
        assert result.returncode != 0
        assert "The key function failed" in result.output
        assert committed() == before


def test_an_agent_can_be_tested_with_no_server(tmp_path):
    async def drive():
        app, seen, handled = faust.App("test", store="memory://", datadir=tmp_path), Deduplicator("id"), []

        @app.agent()
        async def agent(events):
            async for event in unique(events, seen):
                handled.append(event["id"])
                yield event

        app.finalize()
        async with agent.test_context() as wrapper:
            for key, wait in [("a", True), ("a", False), ("b", True)]:  # a dropped event gives nothing to wait for
                await wrapper.put({"id": key}, wait=wait)
        return handled

    assert asyncio.run(drive()) == ["a", "b"]


@pytest.mark.parametrize("has_handler", [True, False])
def test_an_agent_is_handed_conflicts_and_keeps_a_changelog_right(tmp_path, has_handler):
    async def drive():
        app, handled, set_aside = faust.App("test", store="memory://", datadir=tmp_path), [], asyncio.Queue()

        @app.agent(value_type=bytes)
        async def agent(events):
            async for event in unique(events, Deduplicator("id"), conflicts=set_aside.put if has_handler else None):
                handled.append(event)
                yield event

        app.finalize()
        async with agent.test_context() as wrapper:
            for value in (row, other, row, None, row):
                await wrapper.put(value, key=b"k", wait=False)
            await wrapper.put(last, key=b"z")
            async with asyncio.timeout(30):
                while last not in handled:
                    await asyncio.sleep(0.01)
        return handled, [set_aside.get_nowait() for _ in range(set_aside.qsize())]

    row, other, last = b'{"id":1}', b'{"id":1,"v":2}', b'{"id":2}'
    assert asyncio.run(drive()) == (
        ([row, None, row, last], [other]) if has_handler else ([row, other, None, row, last], [])
    )
