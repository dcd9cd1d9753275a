"""What Kvrocks does otherwise than Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from firstseen.errors import Unavailable
from firstseen.stream.signals import Redo
from testbed.kvrocks import Kvrocks
from testbed.ports import free_port
from tests.stream.stores.driver import Driver, many


def test_a_restart_keeps_the_epoch_and_a_torn_script_ends_it(drive):
    with Kvrocks() as server:
        store = drive("exact", server)
        store.commit(*many(range(100)))
        server.restart()
        store.store.reconnect()
        assert store.store.status().epoch == store.epoch
        assert store.kept(*many(range(100))) == []

        before = server.write_ahead_log.stat().st_size
        store.judge(*many(range(100, 1100)))
        server.lose_power((before + server.write_ahead_log.stat().st_size) // 2)
        server.start()
        store.store.reconnect()
        assert store.store.status().loss == "torn"
        assert 100 < len(store.names()) < 1100
        with pytest.raises(Redo, match="torn"):
            store.judge(*many(range(100, 1100)))
        store.restore()
        assert store.judge(*many(range(1100))) == {}


@pytest.mark.parametrize("strict", ["no", "yes"])
def test_scripts_on_several_threads_do_not_interleave(drive, strict):
    with Kvrocks({"lua-strict-key-accessing": strict}) as server:
        first = drive("exact", server)

        def work(_):
            store = Driver(server, "exact", first.namespace)
            kept = 0
            for start in range(0, 4000, 200):
                store.epoch = store.store.status().epoch
                kept += len(store.commit(*many(range(start, start + 200))))
            store.store.close()
            return kept

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(work, range(4))) == 4000


def test_workers_wait_while_it_is_a_replica(drive):
    with Kvrocks() as server:
        store = drive("exact", server)
        server.call("SLAVEOF", server.host, free_port())
        with pytest.raises(Unavailable, match="read-only replica"):
            store.store.check_writable()
