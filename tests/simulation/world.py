"""One simulated pipeline: the real `Setup`, `Worker`, `Identity` and stores, on fake servers."""

import traceback
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from firstseen.errors import SettingsError, Unavailable
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.modes import mode_of
from firstseen.stream.modes.store import namespace_of, open_store
from firstseen.stream.setup.creation import Setup
from firstseen.stream.worker.loop import Worker
from tests.simulation.broker import Broker
from tests.simulation.clients import FakeCluster, FakeReader, FakeWriter
from tests.simulation.coordinator import FakeGroup
from tests.simulation.redis_link import Deployment
from tests.simulation.redis_server import Memory
from tests.simulation.scheduler import Process

OUTPUT, DEAD_LETTERS, SPARE_INPUT = "out", "dead", "spare"
INTERNAL = InternalTopics.of("sim")
GRACE_S = 3
SESSION_TIMEOUT_S = 1.5


@dataclass(frozen=True)
class Shape:
    """What a run is made of."""

    mode: str = "first"
    store: str = "exact"
    window_ms: int | None = 3000  # None is `forever`
    workers: int = 2
    inputs: tuple[int, ...] = (2,)  # each topic's partitions
    compacted: bool = False
    connector: str = ""  # the database of a Debezium connector that writes the input
    kafka_keys: str = "roaming"  # "partitioned" if each stays in one partition, or "null"
    tombstones: bool = False
    scattered: bool = False  # whether timestamps are out of order
    backlog: str = ""  # "at the start" or "after a stop"
    memory: tuple[int, int] | None = None  # Redis's `maxmemory`, and what other data takes of it
    clustered: bool = False
    identity: str = "shown"
    evicts: bool = False
    proxied: bool = False
    hides_shards: bool = False
    most_skew_ms: int = 0
    transaction_timeout_s: float = 2.5
    settings: tuple[tuple[str, object], ...] = ()  # any others, or in place of the usual ones

    def has(self, setting):
        return setting in dict(self.settings)

    @property
    def topics(self):
        return tuple(f"in{number}" for number in range(len(self.inputs)))


def settings_of(shape):
    return _settings(shape.mode, shape.store, shape.window_ms, shape.topics, shape.settings)


@lru_cache(64)
def _settings(mode, store, window_ms, inputs, others):
    sizing = {"expected_keys": 200, "error_rate": 1e-9} if store == "bloom" else {}
    others = {"key": "header:id"} | sizing | dict(others)
    unchecked = {name: others.pop(name) for name in others.keys() & {"redis_memory"}}  # less than a real Redis needs
    others = {"input": inputs, "store": store} | others
    settings = Settings(
        name="sim", output=OUTPUT, mode=mode, start="earliest", dead_letters=DEAD_LETTERS,
        window=window_ms or "forever", grace=GRACE_S * 1000, **others,
    )  # fmt: skip
    return settings.model_copy(update=unchecked)


class Slot:
    """A worker's place, as the supervisor keeps it: a replacement has the same transactional id."""

    def __init__(self, name):
        self.name = name
        self.process = None
        self.stopping = False
        self.edits = ()
        """Those of the settings file that its next process will see."""


class World:
    def __init__(self, scheduler, shape):
        self.scheduler, self.shape, self.rng = scheduler, shape, scheduler.rng
        self.send_more = lambda: None
        self.broker = Broker(scheduler, shape.transaction_timeout_s, SESSION_TIMEOUT_S)
        self.redis = Deployment(
            scheduler,
            clustered=shape.clustered,
            identity=shape.identity,
            evicts=shape.evicts,
            proxied=shape.proxied,
            hides_shards=shape.hides_shards,
            memory=shape.memory and Memory(*shape.memory),
            most_skew_ms=shape.most_skew_ms,
        )
        self.inputs = shape.topics
        for name, partitions in zip(self.inputs, shape.inputs):
            self.broker.create(name, partitions, shape.compacted)
        self.slots = [Slot(f"w{number}") for number in range(shape.workers)]
        self.windows = [(0, shape.window_ms)]  # from when each was in force
        self.edits = ()
        """How the settings file has been edited since the start. A rollout takes that to each slot in turn."""
        self.has_rolled_out = False
        self.closed_until = 0.0
        """No worker starts before this time."""
        self.errors = []
        self.processes = []
        self._marks, self._marks_read_to = {}, 0

    @property
    def partitions(self):
        return [(name, number) for name in self.inputs for number in range(len(self.broker.topics[name].logs))]

    def decided(self, partition):
        """The offset below which the pipeline has committed its verdicts."""
        if log := self.broker.log((INTERNAL.marks, 0)):
            for _, message in log.committed(self._marks_read_to, log.end):
                self._marks[message.key] = msgspec.msgpack.decode(message.value).get("offset")
            self._marks_read_to = log.stable_end
        return self._marks.get(f"{self.broker.topics[partition[0]].id}:{partition[1]}".encode(), 0)

    def open(self):
        """Start every worker, and return once one of them has won the race to create the pipeline."""
        for slot in self.slots:
            self.start(slot)
        while not (self.errors or ((epochs := self.broker.log((INTERNAL.epochs, 0))) and epochs.end)):
            self.scheduler.run(0.01)

    def start(self, slot):
        if self.scheduler.now < self.closed_until:
            self.scheduler.after(self.closed_until - self.scheduler.now + self.rng.random() / 2, self.start, slot)
        elif not (slot.process and slot.process.alive):
            slot.process, slot.stopping = Process(self.scheduler, slot.name), False
            self.processes.append(slot.process)
            slot.process.start(lambda process=slot.process: self._work(slot, process))

    def kill(self, slot, back_in_s):
        if slot.process and slot.process.alive:
            slot.process.kill()
            self.scheduler.after(SESSION_TIMEOUT_S, self.broker.group.expel, slot.process)
            self.scheduler.after(back_in_s, self.start, slot)

    def freeze(self, process, seconds):
        process.frozen_until = max(process.frozen_until, self.scheduler.now + seconds)
        if seconds > SESSION_TIMEOUT_S:
            self.scheduler.after(SESSION_TIMEOUT_S, self.broker.group.expel, process)

    def change_window(self, window_ms):
        self.windows.append((self.scheduler.now_ms, window_ms))

    def close(self):
        self.closed_until = float("inf")
        for process in self.processes:
            process.kill()
        self.scheduler.run(0)

    @property
    def settings(self):
        return self.settings_with(self.edits)

    def settings_with(self, edits):
        shape = self.shape
        return _settings(shape.mode, shape.store, self.windows[-1][1], self.inputs, shape.settings + edits)

    def prepare(self, process, edits=None):
        settings = self.settings if edits is None else self.settings_with(edits)
        identity = Identity(settings)  # each process has its own, since it remembers a connector's transactions
        cluster = FakeCluster(self.broker, process, settings)

        # The traffic has so many conflicts that a change of its key would be refused.
        consenting = settings.model_copy(update={"on_conflict": "set-aside"})

        def store_for(catalog):
            return open_store(settings, identity, namespace_of(settings, catalog), self.redis.link(process))

        while True:
            try:
                catalog, _ = Setup(
                    consenting if self.has_rolled_out else settings, identity, cluster, store_for, process
                ).prepare()
                return settings, identity, cluster, store_for(catalog)
            except Unavailable:
                process.sleep(0.3)
            except SettingsError as refusal:
                if "has a usable key" not in str(refusal):
                    raise
                self.send_more()  # the few records so far are all keyless, so the operator tries again later
                process.sleep(0.3)

    def _work(self, slot, process):
        try:
            settings, identity, cluster, store = self.prepare(process, slot.edits)
            group, reader = FakeGroup(self.broker, process), FakeReader(self.broker, process)
            writer = FakeWriter(self.broker, process, slot.name)
            Worker(
                settings, identity, mode_of(settings, identity), cluster=cluster, group=group, reader=reader,
                writer=writer, store=store, clock=process, stopping=lambda: slot.stopping, stats=Stats(),
            ).run()  # fmt: skip
            writer.close()
            group.close()
            self.scheduler.after(self.rng.uniform(0.01, 2), self.start, slot)
        except Exception:
            self.errors.append(f"{slot.name} stopped:\n{traceback.format_exc(-4)}")
            self.scheduler.note(f"{slot.name} stopped with an error")
