"""A pipeline on Apache Kvrocks."""

import pytest

from testbed.kvrocks import Kvrocks
from tests.stream.deployments.helpers import findings, having
from tests.stream.deployments.test_redis_rollbacks import send
from tests.stream.pipeline.streams import assert_each_once


@pytest.mark.parametrize("flags", [(), ("--mode", "changes")], ids=["first", "changes"])
def test_a_restart_costs_no_restore_and_lost_writes_are_noticed(pipeline, flags):
    def run(ids):
        send(pipeline, range(ids))
        return pipeline.run("--key", "id", *flags).stderr

    with Kvrocks() as server:
        pipeline.redis_url = server.url
        assert "evict" not in run(200)
        found = findings(*pipeline.args("--key", "id", *flags))
        assert not having("failed", found)
        assert found["Eviction"] == ("ok", "Kvrocks keeps its keys on disk, and evicts none.")
        assert "of disk" in found["Memory"][1]

        server.restart()
        assert "Restoring" not in run(400)
        server.lose_power(server.write_ahead_log.stat().st_size // 2)
        server.start()
        assert "Restoring" in run(600)
    assert_each_once(pipeline, range(600))
