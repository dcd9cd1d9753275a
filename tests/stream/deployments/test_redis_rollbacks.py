"""Redis loses its latest writes. Only those are loaded again, and a server that hides the loss is found out."""

import re
import subprocess
from pathlib import Path

import pytest

from testbed.cluster import Cluster
from testbed.managed import Managed
from testbed.programs import locate
from testbed.redis import Redis
from tests.stream.deployments.helpers import findings, having, invoke, shared_by
from tests.stream.deployments.test_redis_forms import least_user
from tests.stream.pipeline.streams import assert_each_once, ids_in, wait_caught_up

KINDS = [(), ("--store", "compact"), ("--store", "bloom", "--expected-keys", "10000"), ("--mode", "changes")]


def send(pipeline, ids):
    pipeline.send(*({"id": each} for each in ids))


def loaded(output):
    return [int(count.replace(",", "")) for count in re.findall(r"Restored ([\d,]+) keys", output)]


@pytest.mark.parametrize("flags", KINDS, ids=["exact", "compact", "bloom", "changes"])
def test_a_restart_from_disk_and_a_backup_load_only_what_was_lost(pipeline, flags):
    with Redis(local=True) as redis:
        pipeline.redis_url = redis.url
        send(pipeline, range(2000))
        pipeline.run("--key", "id", *flags)
        run = pipeline.start("--key", "id", *flags)
        send(pipeline, [2000])
        wait_caught_up(pipeline, run)
        redis.call("SAVE")
        send(pipeline, range(2000, 2100))
        wait_caught_up(pipeline, run)
        redis.restart()
        send(pipeline, range(2200))
        wait_caught_up(pipeline, run)
        assert loaded(run.output) in ([99], [100])  # the snapshot may be from just before a commit was copied

        cli = Path(locate("redis")).with_name("redis-cli")
        subprocess.run(
            [cli, "-p", str(redis.port), "--rdb", redis.directory / "backup"], check=True, capture_output=True
        )
        send(pipeline, range(2300))
        wait_caught_up(pipeline, run)
        assert len(loaded(run.output)) == 2
        assert loaded(run.output)[1] <= 100
    assert_each_once(pipeline, range(2300))


def test_a_forget_that_redis_lost_is_replayed(pipeline):
    with Redis(local=True) as redis:
        pipeline.redis_url = redis.url
        send(pipeline, ["a", "b", "c"])
        pipeline.run("--key", "id")
        redis.call("SAVE")
        assert invoke("forget", "a", "b", *pipeline.args()).exit_code == 0
        send(pipeline, ["b"])
        pipeline.run("--key", "id")
        redis.restart()
        send(pipeline, ["a", "b", "c"])
        assert loaded(pipeline.run("--key", "id").stderr) == [1]
    assert ids_in(pipeline) == ["a", "b", "c", "b", "a"]


def test_a_server_that_may_evict_is_loaded_whole(pipeline):
    with Redis({"maxmemory": "1gb", "maxmemory-policy": "volatile-lru"}, local=True) as redis:
        pipeline.redis_url = redis.url
        send(pipeline, range(50))
        pipeline.run("--key", "id")
        redis.call("SAVE")
        redis.restart()
        assert loaded(pipeline.run("--key", "id").stderr) == [50]


def test_a_cluster_loads_only_the_shards_that_it_lost(pipeline):
    def run_again():
        send(pipeline, range(3000))
        [count] = loaded(pipeline.run("--key", "id").stderr)
        return count

    with Cluster(replicas=True) as cluster:
        least_user(cluster, pipeline)
        send(pipeline, range(3000))
        pipeline.run("--key", "id")

        victim = cluster.primaries[1]
        claims = victim.call("DBSIZE") - 16  # less its epoch keys
        victim.call("FLUSHALL")
        assert run_again() == claims

        # That leaves its old primary with no share of the keys, so all are spread anew.
        cluster.move_slots(cluster.used_slots(least_keys=2)[-1:])
        assert run_again() == 3000

        shards = cluster.used_slots(least_keys=2)
        assert len({cluster.owner(slot) for slot in shards}) == len(shards) == 3
        half_moved = next(slot for slot in shards if cluster.owner(slot) is not cluster.nodes[0])  # the one in the URL
        source = cluster.owner(half_moved)
        move = cluster.begin_move(half_moved)
        assert move.carry(10)
        move.target.call("CLUSTER", "SETSLOT", half_moved, "STABLE")
        source.call("WAIT", 1, 30_000)
        cluster.failover(source)
        assert 800 < run_again() < 1200
    assert_each_once(pipeline, range(3000))


@pytest.mark.parametrize(
    ("hidden", "sharded", "cause"),
    [
        (False, False, "has kept its keys"),
        (True, False, "has lost writes"),
        (False, True, "has lost writes"),
    ],
    ids=["shown", "run_id 0", "sharded"],
)
def test_a_failover_behind_a_proxy(pipeline, traffic, hidden, sharded, cause):
    with Managed(hidden=hidden, sharded=sharded) as managed:
        pipeline.redis_url = managed.url
        assert not having("failed", findings(*pipeline.args("--key", "id")))
        run = pipeline.start("--key", "id", "--workers", 2)
        shared_by(pipeline, 2)
        traffic.flows(run)
        managed.lag()
        traffic.flows(run)
        assert "Restoring" not in run.output
        managed.failover()
        traffic.verify(run)
        assert cause in run.output.partition("Restoring")[2]
        assert all((b"{" in name) == sharded for name in managed.client().scan_iter())


def test_a_new_worker_notices_what_an_earlier_one_lost(pipeline):
    with Managed() as managed:
        pipeline.redis_url = managed.url
        send(pipeline, range(10))
        pipeline.run("--key", "id")
        managed.lag()
        send(pipeline, range(20))
        assert "Restoring" not in pipeline.run("--key", "id").stderr
        managed.failover()
        send(pipeline, range(30))
        assert "has lost writes" in pipeline.run("--key", "id").stderr
    assert_each_once(pipeline, range(30))
