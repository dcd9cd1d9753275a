"""Each form of Redis, under the fault that is particular to it."""

import json
from contextlib import closing

import pytest
from redis.crc import key_slot

from firstseen.errors import Unavailable
from firstseen.stream.redis.link import Link
from testbed.cluster import Cluster
from testbed.redis import Redis, TlsRedis, Valkey
from testbed.sentinel import Sentinel, Watcher
from testbed.topics import Record
from testbed.waiting import wait_until
from tests.stream.deployments.helpers import findings, having, invoke, shared_by


def least_user(server, pipeline, *flags, without=()):
    """Add a user with just the permissions that `plan` lists, and give it to the pipeline."""
    plan = json.loads(invoke("plan", "--json", "--partitions", 1, *pipeline.args(*flags)).stdout)
    rules = [rule for rule in plan["redis_rules"] if rule not in without]
    pipeline.redis_url = server.add_user("worker", " ".join(rules))


def epochs(pipeline):
    return pipeline.topics.ends(f"firstseen.{pipeline.name}.epochs")[0]


def test_sentinel_failover(pipeline, traffic):
    with Sentinel() as sentinel:
        least_user(sentinel, pipeline)
        assert not having("failed", findings(*pipeline.args("--key", "id")))
        run = pipeline.start("--key", "id")
        traffic.flows(run)
        sentinel.sentinels[0].kill()  # the first that the URL names
        sentinel.failover()
        run.wait_for("Redis has kept its keys")
        traffic.verify(run)
        assert sentinel.primary.call("DBSIZE") == traffic.sent + 1


def test_cluster_spreads_claims_and_outlasts_moving_slots(pipeline, traffic):
    with Cluster(replicas=True) as cluster:
        least_user(cluster, pipeline)
        pipeline.redis_url = pipeline.redis_url.replace(cluster.nodes[0].address, cluster.nodes[5].address)  # a replica
        run = pipeline.start("--key", "id")
        traffic.flows(run)
        found = findings(*pipeline.args("--key", "id"))
        assert not having("failed", found)
        assert "3 primaries" in found["Redis connection"][1]

        first, *_ = run.wait_until(lambda: cluster.used_slots(least_keys=3))
        move = cluster.begin_move(first)
        assert move.carry(1)
        run.wait_for("is moving slots. Waiting")
        move.finish()
        traffic.flows(run)
        cluster.move_slots(cluster.used_slots(least_keys=3)[-1:], keys_at_once=3)
        traffic.flows(run)

        cluster.failover(cluster.nodes[2])  # the replica in the URL takes over
        traffic.verify(run)
        sizes = [node.call("DBSIZE") for node in cluster.primaries]
        assert sum(sizes) == traffic.sent + 48
        assert min(sizes) > sum(sizes) / 5


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.mark.xdist_group("redis-cluster")
@pytest.mark.parametrize(
    ("flags", "before", "after", "kept"),
    [
        # Later keepers go to buckets, which must live in their head's slot.
        (("--window", "60s"), [(0, 0), (61, 1), (200, 2)], [(30, 3), (100, 4), (130, 5), (259, 6)], [0, 1, 2, 5]),
        (("--mode", "changes"), [(0, 0), (1, 0), (2, 1)], [(3, 1), (4, 0), (5, 0)], [0, 1, 0]),
    ],
    ids=["buckets", "changes"],
)
def test_cluster_keeps_each_kind_of_state_when_slots_move(pipeline, cluster, flags, before, after, kept):
    def send(readings):
        pipeline.send(*(Record({"id": n, "v": v}, timestamp=(t + 1) * 1000) for t, v in readings for n in range(100)))

    least_user(cluster, pipeline, *flags)
    send(before)
    pipeline.run("--key", "id", *flags)
    cluster.move_slots(cluster.used_slots(least_keys=2))
    send(after)
    assert "slots have moved" in pipeline.run("--key", "id", *flags).stderr
    assert [record.json for record in pipeline.read()] == [{"id": n, "v": v} for v in kept for n in range(100)]


@pytest.mark.xdist_group("redis-cluster")
def test_every_node_of_a_cluster_works_before_any_reply_is_read(cluster, name):
    with closing(Link(cluster.nodes[1].url, timeout_s=60)) as link:
        keys = {link.node_for(key): key for key in (f"{name}{n}".encode() for n in range(100))}
        frozen, *others = [cluster.owner(key_slot(key)) for key in keys.values()]
        frozen.pause()
        try:
            replies = link.send([(node, ("INCR", key)) for node, key in keys.items()])
            for node, key in zip(others, list(keys.values())[1:]):
                wait_until(lambda: node.call("GET", key), what="a later node's call")  # noqa: B023
        finally:
            frozen.resume()
        assert replies() == [1, 1, 1]
    cluster.heal()


@pytest.mark.xdist_group("redis-cluster")
def test_a_cluster_user_who_may_not_find_the_nodes_is_told_so(pipeline, cluster):
    least_user(cluster, pipeline, without=["+cluster|slots"])
    pipeline.send(*({"id": n} for n in range(10)))
    for node in cluster.nodes[:2]:
        pipeline.redis_url = pipeline.redis_url.rpartition("@")[0] + "@" + node.address
        assert "+cluster|slots" in having("failed", findings(*pipeline.args("--key", "id")))["Redis permissions"]


@pytest.mark.parametrize("server", [lambda: TlsRedis(mutual=True), Valkey], ids=["mutual-tls", "valkey"])
def test_a_restart_from_an_old_snapshot(pipeline, traffic, server):
    with server() as server:
        pipeline.redis_url = server.url
        run = pipeline.start("--key", "id")
        traffic.flows(run)
        server.call("SAVE")
        traffic.flows(run)
        server.restart()
        run.wait_for("the server has restarted")
        traffic.verify(run)

        least_user(server, pipeline, without=["+mget"])
        assert having("failed", findings(*pipeline.args("--key", "id"))) == {
            "Redis permissions": "This user lacks +mget. `firstseen plan` prints the whole rule."
        }


@pytest.mark.parametrize(
    "flags", [("--store", "compact"), ("--store", "bloom", "--expected-keys", 1000)], ids=["compact", "bloom"]
)
def test_the_planned_permissions_serve_every_store(pipeline, redis, flags):
    least_user(redis, pipeline, *flags)
    pipeline.send({"id": 1}, {"id": 1}, {"id": 2})
    assert not having("failed", findings(*pipeline.args("--key", "id", *flags)))
    pipeline.run("--key", "id", *flags)
    assert [record.json["id"] for record in pipeline.read()] == [1, 2]


def test_a_unix_socket():
    with Redis({"unixsocket": "socket"}, local=True) as server:
        with closing(Link(f"unix://{server.directory}/socket")) as link:
            link.call(link.node_for(b"key"), "SET", "key", "value")
        assert server.call("GET", "key") == "value"


def test_without_info_it_takes_a_flag_and_a_reconnect_costs_no_restore(pipeline, redis, traffic):
    least_user(redis, pipeline, without=["+info"])
    refused = pipeline.start("--key", "id").wait()
    assert refused.returncode == 1
    assert having("failed", findings(*pipeline.args("--key", "id")))["Eviction"] in refused.stderr
    assert "--redis-never-evicts" in refused.stderr
    assert not having("failed", findings(*pipeline.args("--key", "id", "--redis-never-evicts")))

    run = pipeline.start("--key", "id", "--workers", 2, "--redis-never-evicts")
    shared_by(pipeline, 2)
    traffic.flows(run)
    settled = epochs(pipeline)
    assert redis.client().client_kill_filter(user="worker") >= 2
    traffic.verify(run)
    assert epochs(pipeline) == settled


def test_another_redis_is_taken_over_and_another_name_for_the_same_one_joins(pipeline, redis, traffic):
    first = pipeline.start("--key", "id")
    traffic.flows(first)
    pipeline.redis_url = f"redis://localhost:{redis.port}"
    twin = pipeline.start("--key", "id")
    shared_by(pipeline, 2)
    pipeline.redis_url = f"{redis.url}/1"
    assert "would stand by" in having("warning", findings(*pipeline.args("--key", "id")))["Pipeline"]
    second = pipeline.start("--key", "id")
    second.wait_for("Standing by .* redis: from")
    assert "Standing by" not in first.stop().output + twin.stop().output
    traffic.verify(second)


def test_a_failure_sends_the_link_to_the_next_seed():
    """A Sentinel that is cut off goes on naming the old primary."""
    with Redis(local=True) as old, Redis(local=True) as new:
        watch = [{"sentinel monitor main": f"{server.host} {server.port} 2"} for server in (old, new)]
        with Watcher(watch[0], local=True) as stale, Watcher(watch[1], local=True) as fresh:
            old.kill()
            with closing(Link(f"redis+sentinel://{stale.address},{fresh.address}/main")) as link:
                with pytest.raises(Unavailable):
                    link.node_for(b"key")
                assert link.nodes == [(new.host, new.port)]
