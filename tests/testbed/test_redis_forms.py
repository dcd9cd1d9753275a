import pytest
import redis as redis_py
from redis.backoff import NoBackoff
from redis.retry import Retry

from testbed.cluster import Cluster
from testbed.proxy import Proxy
from testbed.redis import TlsRedis, Valkey
from testbed.sentinel import Sentinel


def connect(url, timeout=30):
    return redis_py.Redis.from_url(url, socket_timeout=timeout, retry=Retry(NoBackoff(), 0))


def test_a_restart_keeps_the_port_and_only_what_was_saved(redis):
    client = redis.client()
    client.set("saved", 1)
    client.save()
    client.set("unsaved", 1)
    redis.restart()
    assert client.keys() == [b"saved"]


def test_valkey_is_valkey():
    with Valkey() as server:
        assert server.client().info()["server_name"] == "valkey"


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_needs_the_ca_and_a_user_has_only_its_rights(mutual):
    with TlsRedis(mutual=mutual) as server:
        with pytest.raises(redis_py.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            connect(f"rediss://{server.address}").ping()
        client = connect(server.add_user("app", "~* +@all -info", password="p@ss/word"))
        assert client.set("a", 1)
        with pytest.raises(redis_py.exceptions.NoPermissionError):
            client.info()


def test_a_split_brain_has_two_primaries_until_it_heals():
    with Sentinel() as sentinel:
        stale = sentinel.client(single_connection_client=True)
        connection = stale.client_id()

        sentinel.split_brain()
        fresh = sentinel.client()
        stale.set("side", "old")
        fresh.set("side", "new")
        assert (stale.client_id(), stale.get("side"), fresh.get("side")) == (connection, b"old", b"new")

        sentinel.heal()
        assert stale.get("side") == b"new"
        sentinel.failover()
        assert stale.set("side", "back")


def test_cluster_keys_survive_a_move_and_a_failover():
    keys = [b"{a}\xff%d" % number for number in range(10)]
    with Cluster(replicas=True) as cluster:
        cluster.client().mset(dict.fromkeys(keys, 1))
        [slot] = cluster.used_slots()

        move = cluster.begin_move(slot)
        move.carry(4)
        assert (move.source.call("DBSIZE"), move.target.call("DBSIZE")) == (6, 4)
        with pytest.raises(redis_py.exceptions.TryAgainError):
            move.source.client().mget(keys)
        move.finish()
        cluster.heal()
        cluster.move_slots([slot], move.source, keys_at_once=3)
        assert cluster.owner(slot) is move.source

        writer = move.source.client()
        writer.set(keys[0], 1)
        assert writer.wait(1, 20_000) == 1
        cluster.failover(move.source)
        assert cluster.client().exists(*keys) == 10
        cluster.heal()
        assert move.source not in cluster.primaries


def test_the_proxy_loses_the_chosen_reply_after_redis_has_acted(redis):
    with Proxy(redis) as proxy:
        client = connect(proxy.url)
        count = client.register_script("return redis.call('INCR', KEYS[1])")
        lost = proxy.lose_reply(b"EVALSHA", skip=1)
        assert count(["n"]) == 1
        assert not lost.is_set()
        with pytest.raises(redis_py.ConnectionError):
            count(["n"], [b"x" * 1_000_000])
        assert lost.is_set()
        assert count(["n"]) == 3


def test_the_proxy_cuts_and_swallows(redis):
    with Proxy(redis) as proxy:
        client = connect(proxy.url)
        first = client.client_id()
        proxy.cut()
        assert client.client_id() != first

        proxy.black_hole()
        with pytest.raises(redis_py.TimeoutError):
            connect(proxy.url, timeout=0.2).set("a", 1)
        proxy.heal()
        assert client.get("a") is None
