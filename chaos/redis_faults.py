"""A Redis that dies, forgets, fills up, fails over or cannot be heard."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from chaos.fault import REDIS_ONLY, fault
from chaos.stage import Stage
from testbed.cluster import Cluster
from testbed.managed import Managed
from testbed.programs import locate
from testbed.redis import Redis
from testbed.sentinel import Sentinel

_RESTORING = "Restoring Redis from the journal"
_KEEPING = "Redis had kept the rest"
_UNREACHABLE = "Cannot reach Redis"
_SHORT_WINDOW_S = _SHORT_GRACE_S = 5
_TIMES = 5


def _keys(stage: Stage, server: Redis) -> int:
    keys = sum(1 for _ in server.client().scan_iter(count=10_000))  # Kvrocks's DBSIZE is not kept up to date
    stage.require(keys, "Redis held nothing")
    return keys


def _refusals(server: Redis, *codes: str) -> int:
    counts = server.call("INFO", "errorstats")
    return sum(counts.get(f"errorstat_{code}", {}).get("count", 0) for code in codes)


@fault("`kill -9` of Redis, which restarts empty", servers=REDIS_ONLY)
def kill_redis(stage: Stage) -> str:
    keys, run_id = _keys(stage, stage.redis), stage.redis.call("INFO", "server")["run_id"]
    stage.mid_batch()
    with stage.recovering(), stage.noticed(_RESTORING):
        stage.redis.restart()
    stage.require(stage.redis.call("INFO", "server")["run_id"] != run_id, "the same server answers")
    return f"{keys:,} keys died with it"


@fault("FLUSHALL")
def flush(stage: Stage) -> str:
    keys = _keys(stage, stage.redis)
    stage.mid_batch()
    with stage.recovering(), stage.noticed(_RESTORING):
        stage.redis.call("FLUSHALL")
    return f"{keys:,} keys were flushed"


@fault("Redis restarts from an old snapshot", servers=REDIS_ONLY)
def old_snapshot(stage: Stage) -> str:
    stage.redis.call("SAVE")
    stage.mid_batch()
    stage.flow()
    forgotten = stage.redis.call("INFO", "persistence")["rdb_changes_since_last_save"]
    with stage.recovering(), stage.noticed(_KEEPING):
        stage.redis.restart()
    loaded = stage.redis.call("INFO", "persistence")["rdb_last_load_keys_loaded"]
    stage.require(loaded and forgotten, "the snapshot was empty, or not old")
    return f"it loaded {loaded:,} keys, and had forgotten {forgotten:,} writes"


@fault("Redis down for longer than window plus grace", window_s=_SHORT_WINDOW_S, grace_s=_SHORT_GRACE_S, slow=True)
def redis_down(stage: Stage) -> str:
    down_s = _SHORT_WINDOW_S + _SHORT_GRACE_S + 3
    stage.mid_batch()
    with stage.noticed(_UNREACHABLE):
        stage.redis.kill()
    sent = len(stage.load.sent)
    time.sleep(down_s)
    waiting = len(stage.load.sent) - sent
    with stage.recovering(), stage.noticed(_RESTORING):
        stage.redis.start()
    return f"{waiting:,} records waited for {down_s} s, under a window and a grace of {_SHORT_WINDOW_S} s each"


@contextmanager
def _short_of_memory(stage: Stage, policy: str) -> Iterator[None]:
    stage.redis.call("CONFIG", "SET", "maxmemory-policy", policy)
    stage.mid_batch()
    stage.redis.call("CONFIG", "SET", "maxmemory", int(stage.redis.call("INFO", "memory")["used_memory"] * 0.7))
    yield
    time.sleep(3)  # long enough for copies of what it no longer holds
    with stage.recovering():
        stage.redis.call("CONFIG", "SET", "maxmemory", 0)


@fault("Redis evicts keys", servers=REDIS_ONLY)
def eviction(stage: Stage) -> str:
    with stage.noticed(f"{_RESTORING}|Shedding"), _short_of_memory(stage, "volatile-random"):
        stage.wait(lambda: stage.redis.call("INFO", "stats")["evicted_keys"], "an eviction")
    return f"{stage.redis.call('INFO', 'stats')['evicted_keys']:,} keys were evicted"


@fault("Redis out of memory", servers=REDIS_ONLY)
def out_of_memory(stage: Stage) -> str:
    with _short_of_memory(stage, "noeviction"), stage.noticed("out of memory|Shedding"):
        stage.wait(lambda: _refusals(stage.redis, "OOM"), "a refusal")
    return f"{_refusals(stage.redis, 'OOM'):,} calls were refused"


@fault("Redis's replies are lost", proxied=True)
def lost_replies(stage: Stage) -> str:
    def carries_a_batch(words: list[bytes]) -> bool:
        return words[0] == b"EVAL" and sum(map(len, words[2:])) > 1000

    for _ in range(_TIMES):
        lost = stage.proxy.lose_reply(carries_a_batch)
        stage.load.burst(500)
        stage.wait(lost.is_set, "a reply to be lost")
        with stage.recovering():
            pass
    return f"{_TIMES} batches ran in Redis, and their connections closed in place of the reply"


@fault("Connections to Redis are cut, then go silent", proxied=True)
def cut_connections(stage: Stage) -> str:
    for _ in range(_TIMES):
        stage.mid_batch()
        with stage.recovering(), stage.noticed(_UNREACHABLE):
            stage.proxy.cut()
    stage.mid_batch()
    with stage.noticed(f"{_UNREACHABLE}.*Timeout"):
        stage.proxy.black_hole()
    with stage.recovering():
        stage.proxy.heal()
    return f"workers reported each of {_TIMES} cuts, and a timeout"


@fault("A backup with `redis-cli --rdb`", servers=REDIS_ONLY)
def backup(stage: Stage) -> str:
    redis, before = stage.redis, stage.redis.call("INFO", "replication")["master_replid"]
    command = [Path(locate("redis")).with_name("redis-cli"), "-p", str(redis.port), "--rdb", redis.directory / "copy"]
    stage.mid_batch()
    with stage.recovering(), stage.noticed(_KEEPING):
        subprocess.run(command, check=True, capture_output=True)
    stage.require(redis.call("INFO", "replication")["master_replid"] != before, "the replication id stayed")
    return "the server took a new replication id"


def _proxied_failover(stage: Stage, notice: str) -> str:
    stage.redis.lag()
    stage.flow()
    stage.mid_batch()
    with stage.recovering(), stage.noticed(notice):
        stage.redis.failover()
    return "open connections went to a replica that had missed whole transactions"


@fault("Failover behind a proxy", redis=partial(Managed, hidden=False))
def proxied_failover(stage: Stage) -> str:
    return _proxied_failover(stage, _KEEPING)


@fault("Failover behind a proxy that gives `run_id:0`", redis=Managed)
def hidden_failover(stage: Stage) -> str:
    return _proxied_failover(stage, "has lost writes")


@fault("Sentinel failover", redis=Sentinel)
def sentinel_failover(stage: Stage) -> str:
    stage.mid_batch(stage.redis.primary)
    with stage.recovering(), stage.noticed(_KEEPING):
        dead = stage.redis.failover()
    stage.require(not dead.running and _keys(stage, stage.redis.primary), "the replica did not take over")
    return "the primary was killed, and its replica promoted"


@fault("Sentinel split brain", redis=Sentinel, slow=True)
def split_brain(stage: Stage) -> str:
    def writes(server: Redis) -> int:
        return server.call("INFO", "persistence")["rdb_changes_since_last_save"]

    stage.mid_batch(stage.redis.primary)
    old = stage.redis.split_brain()
    new, before = stage.redis.primary, writes(old)
    stage.flow()
    stale = writes(old) - before
    stage.require(stale and old.call("ROLE")[0] == new.call("ROLE")[0] == "master", "there were not two primaries")
    # A new worker asks the sentinels, and so the workers are on both sides.
    with stage.recovering(), stage.noticed(_RESTORING):
        stage.workers()[0].kill()
    stage.redis.heal()
    stage.flow()
    return f"the old primary took {stale:,} writes after the promotion, and a new worker went to the other"


@fault("Cluster failover", redis=partial(Cluster, replicas=True), slow=True)
def cluster_failover(stage: Stage) -> str:
    victim = stage.redis.primaries[0]
    keys = _keys(stage, victim)
    stage.mid_batch(victim)
    with stage.recovering(), stage.noticed(_KEEPING):
        stage.redis.failover(victim)
    return f"a primary with {keys:,} keys was killed, and its replica promoted"


@fault("One node of a Cluster is flushed", redis=Cluster)
def flush_node(stage: Stage) -> str:
    victim = stage.redis.primaries[0]
    keys = _keys(stage, victim)
    stage.mid_batch(victim)
    with stage.recovering(), stage.noticed("kept its keys in 2 of 3 shards"):
        victim.call("FLUSHALL")
    return f"{keys:,} keys were flushed, and the other nodes kept theirs"


@fault("Cluster resharding", redis=Cluster)
def resharding(stage: Stage) -> str:
    cluster = stage.redis
    *slots, last = cluster.used_slots(least_keys=2)
    stage.mid_batch(cluster.nodes[0])
    cluster.move_slots(slots, keys_at_once=50, pause_s=0.05)
    with stage.recovering():
        cluster.move_slots([last])
    redirects = sum(_refusals(node, "MOVED", "ASK", "TRYAGAIN") for node in cluster.nodes)
    stage.require(redirects, "no call met a moving slot")
    return f"{len(slots) + 1} slots in use moved, and {redirects:,} calls were redirected"
