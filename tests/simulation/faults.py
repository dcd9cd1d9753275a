"""What goes wrong. Each fault is a method, which is given the slot of the worker that it should hit."""

from tests.simulation.broker import ROOMY
from tests.simulation.forgetting import start_forgetting
from tests.simulation.redis_link import SHARDS, range_of
from tests.simulation.traffic import LARGE_BYTES
from tests.simulation.world import GRACE_S, INTERNAL, OUTPUT, SESSION_TIMEOUT_S, SPARE_INPUT

WORKER = ("crash", "freeze", "zombie", "long_sleep", "stop", "rebalance", "downtime")
REDIS = (
    "flush",
    "old_snapshot",
    "failover",
    "split_brain",
    "evict",
    "fill",
    "crowd",
    "spike",
    "redis_outage",
    "lose_redis_replies",
    "reshard",
    "backup",
    "failback",
    "botched_move",
    "clock_jump",
    "torn_script",
)
KAFKA = ("lag", "kafka_outage", "lose_kafka_replies", "rewind", "add_partition", "compact_marks", "deposed_leader")
INPUT = ("skip", "delete_records", "compact_input", "recreate_input", "change_window")
OPERATOR = ("roll_out", "forget", "shrink_output")
ALL = WORKER + REDIS + KAFKA + INPUT + OPERATOR


class Faults:
    def __init__(self, world, traffic, only_kafka_misleads=False):
        self._world, self._traffic, self._rng = world, traffic, world.rng
        self._scheduler, self._broker, self._redis = world.scheduler, world.broker, world.redis
        self._snapshots = []
        self.over_at = 0.0
        self.only_kafka_misleads = only_kafka_misleads

    def inject(self, name, slot):
        self._scheduler.note(f"FAULT {name} ({slot.name})")
        self._snapshots.append({node: dict(server.data) for node, server in self._redis.primaries.items()})
        getattr(self, name)(slot)

    def _lasting(self, shortest_s, longest_s):
        seconds = self._rng.uniform(shortest_s, longest_s)
        self.over_at = max(self.over_at, self._scheduler.now + seconds)
        return seconds

    def _past_expiry(self):
        lifetime_s = (self._world.windows[-1][1] or 0) / 1000 + GRACE_S
        return self._lasting(lifetime_s - 0.5, lifetime_s + 2)

    def crash(self, slot):
        self._world.kill(slot, self._lasting(0.01, self._rng.choice((0.1, 3))))

    def freeze(self, slot):
        self._world.freeze(slot.process, self._lasting(0.1, SESSION_TIMEOUT_S))

    def zombie(self, slot):
        """Frozen until its partitions have gone to others. It wakes, goes on where it was, and rejoins."""
        self._world.freeze(slot.process, self._lasting(SESSION_TIMEOUT_S, 3 * SESSION_TIMEOUT_S))

    def long_sleep(self, slot):
        self._world.freeze(slot.process, self._past_expiry())

    def stop(self, slot):
        slot.stopping = True
        self._lasting(2, 2)

    def rebalance(self, _):
        self._broker.group.rebalance_soon()

    def downtime(self, _):
        self._close(self._past_expiry())

    def change_window(self, _):
        self._close(self._lasting(SESSION_TIMEOUT_S + 0.1, 3))
        if self._world.shape.window_ms:
            self._world.change_window(self._rng.choice((1000, 2000, 3000, 7000)))

    def _close(self, seconds):
        self._world.closed_until = max(self._world.closed_until, self._scheduler.now + seconds)
        for slot in self._world.slots:
            self._world.kill(slot, 0.01)

    def _node(self):
        return self._rng.choice(list(self._redis.primaries))

    def _replace(self, node, data):
        old = self._redis.primaries[node]
        self._redis.primaries[node] = self._redis.new_server(data, parent=old.replid)
        return old

    def flush(self, _):
        self._redis.primaries[self._node()].data = {}

    def old_snapshot(self, _):
        node = self._node()
        self._replace(node, self._rng.choice(self._snapshots)[node]).running = False

    def failover(self, _):
        node = self._node()
        self._replace(node, self._rng.choice(self._redis.primaries[node].recent)).running = False

    def torn_script(self, _):
        """A server like Kvrocks comes back with the start of a script: one that it died in, or had answered."""
        node = self._node()
        server = self._redis.primaries[node]

        def crash(data):
            if self._redis.primaries[node] is server:
                self._replace(node, data).running = False

        def tear(steps):
            data = self._rng.choice(steps[:-1])
            if self._rng.random() < 0.5:
                crash(data)
            else:
                self._scheduler.after(self._rng.uniform(0, 0.3), crash, data)

        if self._redis.identity != "shown":
            server.on_script = tear
            self._scheduler.after(self._lasting(1, 1) - 0.3, setattr, server, "on_script", None)

    def backup(self, _):
        """`redis-cli --rdb` gives a server without replicas a new replication id."""
        self._redis.primaries[self._node()].replid = f"{self._rng.getrandbits(160):040x}"

    def failback(self, _):
        """A failover, and a while later the old primary is back with all that it had."""
        node = self._node()
        old = self._replace(node, self._rng.choice(self._redis.primaries[node].recent))
        old.running = False

        def come_back():
            self._replace(node, old.data).running = False

        self._scheduler.after(self._lasting(0.5, 4), come_back)

    def botched_move(self, _):
        self._rng.choice((self.source_fails_in_a_move, self.target_fails_after_a_move))(_)

    def source_fails_in_a_move(self, _):
        """Some of a slot's keys have left, and the replica that takes over knows nothing of the move."""
        redis, moving = self._redis, self._rng.randrange(SHARDS)
        if redis.clustered and redis.identity == "shown":  # or its new address, which a node here lacks, would tell
            node = redis.owners[moving]
            data = dict(redis.primaries[node].data)
            redis.primaries[3 - node].data |= {key: data.pop(key) for key in self._some_claims(data, moving)}
            self._replace(node, data).running = False

    def target_fails_after_a_move(self, _):
        """The replica that takes over has only some of the keys that came."""
        redis, moved = self._redis, self._rng.randrange(SHARDS)
        if redis.clustered and self._is_at_rest(moved):
            self._move(moved)
            data = dict(redis.primaries[redis.owners[moved]].data)
            for key in self._some_claims(data, moved):
                del data[key]
            self._replace(redis.owners[moved], data).running = False

    def _some_claims(self, data, slots):
        return [key for key in data if range_of(key) == slots and not key.endswith(b"}e") and self._rng.random() < 0.5]

    def split_brain(self, _):
        """The old primary goes on taking writes, until it is told that it is a replica."""
        node = self._node()
        old = self._redis.deposed[node] = self._replace(node, self._rng.choice(self._redis.primaries[node].recent))

        def heal():
            old.read_only, old.replid, old.data = True, "0" * 40, dict(self._redis.primaries[node].data)
            if self._redis.deposed.get(node) is old:
                del self._redis.deposed[node]

        self._scheduler.after(self._lasting(0.5, 8), heal)

    def evict(self, _):
        if self._redis.evicts and self._redis.identity != "denied":  # without INFO, the promise needs noeviction
            server = self._redis.primaries[self._node()]
            for key in [key for key in server.data if self._rng.random() < 0.4]:
                del server.data[key]
                server.evicted += 1
            server.recent.append(dict(server.data))

    def fill(self, _):
        server = self._redis.primaries[self._node()]
        server.full = True
        self._scheduler.after(self._lasting(0.01, 2), setattr, server, "full", False)

    def spike(self, _):
        """Another user's data takes nearly all of Redis for a while, or more than all."""
        if (memory := self._redis.memory) and memory.maxmemory:
            memory.others = int(memory.maxmemory * self._rng.choice((0.955, 1.01)))
            seconds = self._lasting(0.04, self._rng.choice((0.1, 8)))
            self._scheduler.after(seconds, setattr, memory, "others", self._world.shape.memory[1])

    def crowd(self, _):
        if not self._world.shape.has("redis_memory"):  # the figures that it reports would be far over that for good
            self._redis.primaries[self._node()].crowded = True

    def redis_outage(self, _):
        self._redis.down_until = self._scheduler.now + self._lasting(0.01, 2)

    def lose_redis_replies(self, _):
        self._redis.replies_to_lose += self._rng.randint(1, 2)

    def reshard(self, _):
        if self._redis.clustered and self._is_at_rest(moved := self._rng.randrange(SHARDS)):
            self._move(moved)

    def _is_at_rest(self, slots):
        """A slot that leaves and comes back before any epoch begins leaves no trace, and is outside the promise."""
        node = self._redis.owners[slots]
        held = self._redis.primaries[node].data.items()
        keys = [value for key, (value, _) in held if key.endswith(b"}e") and range_of(key) == slots]
        return all(fields[b"address"] == b"fake:%d" % node for fields in keys)

    def _move(self, slots):
        redis = self._redis
        source = redis.primaries[redis.owners[slots]]
        redis.owners[slots] = 3 - redis.owners[slots]
        target = redis.primaries[redis.owners[slots]]
        target.data = {key: held for key, held in target.data.items() if range_of(key) != slots}
        target.data |= {key: source.data.pop(key) for key in list(source.data) if range_of(key) == slots}

    def lag(self, _):
        """An upstream transaction holds up one partition until its records' claims would have expired."""
        self._traffic.hold_up(self._rng.choice(self._world.partitions), self._past_expiry())

    def kafka_outage(self, _):
        self._broker.down_until = self._scheduler.now + self._lasting(0.01, 4)

    def lose_kafka_replies(self, _):
        self._broker.replies_to_lose += self._rng.randint(1, 2)

    def rewind(self, _):
        offsets = self._broker.group.offsets
        if self._rng.random() < 0.3:
            offsets.clear()
        offsets |= {partition: self._rng.randint(0, offset) for partition, offset in offsets.items()}
        self._broker.group.rebalance_soon()

    def add_partition(self, _):
        name = self._rng.choice(self._world.inputs)
        self._broker.grow(name, len(self._broker.topics[name].logs) + 1)

    def compact_marks(self, _):
        self._world.decided(self._world.partitions[0])
        self._broker.log((INTERNAL.marks, 0)).compact()

    def deposed_leader(self, _):
        """One of the internal topics has a new leader, and the old one still says where it ends."""
        # A worker needs a true answer from Kafka or from Redis, so the two never mislead it at once.
        trusts_redis = self._world.shape.identity == "shown" and not self._world.shape.proxied
        topic = self._rng.choice(INTERNAL if trusts_redis and self.only_kafka_misleads else [INTERNAL.journal])
        old_ends = self._broker.old_ends
        old_ends.setdefault((topic, 0), self._broker.log((topic, 0)).end)
        self._scheduler.after(self._lasting(1, 6), old_ends.pop, (topic, 0), None)

    def clock_jump(self, _):
        server = self._redis.primaries[self._node()]
        server.jump_ms = 86_400_000
        self._scheduler.after(self._lasting(0.5, 2), setattr, server, "jump_ms", 0)

    def shrink_output(self, slot):
        """The output refuses large records for a while, and a worker restarts and so learns of it."""
        output = self._broker.topics[OUTPUT]
        output.limits = ROOMY._replace(max_bytes=LARGE_BYTES)
        self._scheduler.after(self._lasting(1, 8), setattr, output, "limits", ROOMY)
        self.crash(slot)

    def roll_out(self, _):
        """The settings file is edited, and the workers are stopped or killed one by one. It may be rolled back."""
        world, before = self._world, self._world.edits
        # These make other keys, other fingerprints, another store and just another input. None changes a verdict.
        choices = [("hash_keys", True), ("ignore", "unused"), ("input", (*world.inputs, SPARE_INPUT))]
        if world.shape.store == "exact" and world.shape.mode == "first" and not world.shape.has("sliding"):
            choices.append(("store", "compact"))
        if SPARE_INPUT not in self._broker.topics:
            self._broker.create(SPARE_INPUT, 1, world.shape.compacted)
        self._roll(tuple(sorted(set(before) ^ {self._rng.choice(choices)})))
        if self._rng.random() < 0.4:
            self._scheduler.after(self._lasting(0.1, 6), self._roll, before)

    def _roll(self, edits):
        self._world.edits, self._world.has_rolled_out = edits, True
        self._lasting(6, 6)
        for slot in self._world.slots:
            self._scheduler.after(self._rng.uniform(0, 3), self._restart, slot)

    def _restart(self, slot):
        slot.edits = self._world.edits
        self._rng.choice((self.stop, self.stop, self.crash))(slot)

    def forget(self, _):
        shape = self._world.shape
        if shape.store != "bloom" and shape.mode == "first" and not shape.connector:
            self._lasting(3, 3)
            start_forgetting(self._world, self._traffic, f"k{self._rng.choice(self._traffic.keys)}")

    def _withdraw(self, partition, offsets):
        log, decided = self._broker.log(partition), self._world.decided(partition)
        for record in self._traffic.sent:
            record.withdrawn |= record.log is log and record.offset in offsets and record.offset >= decided

    def skip(self, slot):
        """Kafka lets a group's offsets be moved only while it is empty."""
        self._close(self._lasting(SESSION_TIMEOUT_S + 0.2, 3))
        partition = self._rng.choice(self._world.partitions)
        log = self._broker.log(partition)

        def move(offset):
            if self._broker.log(partition) is log:
                self._withdraw(partition, range(offset))
                self._broker.group.offsets[partition] = offset

        self._scheduler.after(SESSION_TIMEOUT_S + 0.1, move, log.end)

    def delete_records(self, _):
        partition = self._rng.choice(self._world.partitions)
        log = self._broker.log(partition)
        log.start = self._rng.choice((log.end, self._rng.randint(log.start, log.end)))
        self._withdraw(partition, range(log.start))

    def compact_input(self, _):
        for partition in self._world.partitions if self._world.shape.compacted else ():
            self._withdraw(partition, self._broker.log(partition).compact())

    def recreate_input(self, _):
        name = self._rng.choice(self._world.inputs)
        for number, log in enumerate(self._broker.topics[name].logs):
            self._withdraw((name, number), range(log.end))
        self._broker.delete(name)
        self._broker.create(name, self._rng.randint(1, 3), self._world.shape.compacted)
