"""Running one contender over one input, and measuring it from outside."""

import re
import secrets
import signal
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, fields
from urllib.parse import urlsplit

import psutil
from confluent_kafka import ConsumerGroupTopicPartitions
from xxhash import xxh3_64_intdigest as digest

from benchmarks.contenders import REDIS_ROUND_TRIP_MS, ROUND_TRIPS_MS, Contender, Job
from testbed.cluster import Cluster
from testbed.network import DistantKafka, Relay
from testbed.process import Process, Resource, scratch_directory
from testbed.redis import Redis
from testbed.topics import Record, Topics, results

_SAMPLE_S = 0.25  # watching takes CPU from the contender
_STEADY = (0.4, 0.98)  # the part of a run that counts, after start-up and a JVM's warm-up
_SAMPLES_A_TURN = 4
_STALL_S = 120
PARTITIONS = 12
JAVA_PRODUCER = {"compression.codec": "lz4", "linger.ms": 50, "batch.size": 16 * 1024}


@dataclass
class Input:
    topic: str
    partitions: int
    spread: int = 1
    """Over how many topics, which are then numbered."""

    records: int = 0
    kept: int = 0
    checksum: int = 0
    kept_checksum: int = 0

    @property
    def topics(self):
        return [f"{self.topic}.{number}" for number in range(self.spread)] if self.spread > 1 else [self.topic]


@dataclass
class Figures:
    rate: float
    """Input records a second."""

    drift: float
    """The rate in the later half of the measured part, over that in the earlier. Near 1 in a steady state."""

    cpu_us: float
    """For each input record, which is also CPU seconds for a million."""

    redis_us: float
    broker_us: float
    peak_mb: float
    """Resident memory of the contender's largest process."""

    state_bytes: float
    """For each kept key: in Redis, on disk, or else on the heap."""

    @classmethod
    def median(cls, runs):
        return cls(*(statistics.median(getattr(run, field.name) for run in runs) for field in fields(cls)))

    def over(self, other):
        return Figures(*(own / theirs for own, theirs in zip(astuple(self), astuple(other))))


@dataclass
class Running:
    job: Job
    process: Process
    redis: Redis | Cluster
    outputs: list[str]

    @property
    def primaries(self):
        return self.redis.nodes if isinstance(self.redis, Cluster) else [self.redis]

    def tree(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def cpu_s(self, tree=None):
        return sum(map(cpu_s, tree or self.tree()))

    def resident_mb(self, tree=None):
        return max(process.memory_info().rss for process in tree or self.tree()) / 1e6

    def require_alive(self):
        if not self.process.running:
            raise ChildProcessError(f"{self.process.argv} ended early:\n{self.process.output}")


def cpu_s(process):
    times = process.cpu_times()
    return times.user + times.system


class Bench(Resource):
    """One broker for every run, and a new Redis for each."""

    def _open(self):
        self.kafka = self._cleanup.enter_context(DistantKafka(ROUND_TRIPS_MS, full_jit=True))
        self.topics = Topics(self.kafka.config)

    def fill(
        self, records: Iterable[tuple[Record, bool]], partitions=PARTITIONS, config=None, *, spread=1, producer=None
    ) -> Input:
        """Make an input of records, each paired with whether it must be kept."""
        made = Input(f"in-{secrets.token_hex(3)}", partitions, spread)

        def counted(some):
            for record, kept in some:
                checksum = digest(record.value or b"")
                made.records += 1
                made.checksum += checksum
                made.kept += kept
                made.kept_checksum += checksum * kept
                yield record

        shares = [records] if spread == 1 else [[] for _ in range(spread)]
        for pair in records if spread > 1 else ():
            shares[digest(pair[0].key) % spread].append(pair)
        for topic, share in zip(made.topics, shares):
            self.topics.create(topic, partitions, config)
            self.topics.send(topic, counted(share), JAVA_PRODUCER | (producer or {}))
        return made

    @contextmanager
    def start(self, contender: Contender, source: Input) -> Iterator[Running]:
        name = f"b{secrets.token_hex(3)}"
        reads, writes = (
            (source.topic, f"{name}-out") if source.spread == 1 else (rf"{source.topic}\.\d+", f"{name}-{{topic}}")
        )
        outputs = [writes.format(topic=topic) for topic in source.topics]
        for output in outputs:
            self.topics.create(output, source.partitions)
        with (
            contender.server() as redis,
            Relay(urlsplit(redis.url).port, REDIS_ROUND_TRIP_MS) as relay,
            scratch_directory("bench") as folder,
        ):
            url = f"redis://{relay.address}" if contender.round_trip_ms else redis.url
            job = Job(name, self.kafka.brokers_at[contender.round_trip_ms], url, reads, writes, folder / "state")
            process = Process(contender.argv(job), folder / "log")
            process.start()
            try:
                yield Running(job, process, redis, outputs)
            finally:
                process.kill()
                self.topics.delete(*(topic for topic in self.topics.names() if name in topic))

    def decided(self, running: Running) -> int:
        self.topics.wait_for_coordinator(group := running.job.name, running.outputs[0])
        [found] = results(self.topics.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])).values()
        return sum(max(at.offset, 0) for at in found.topic_partitions if re.fullmatch(running.job.input, at.topic))

    def measure(self, contender: Contender, source: Input) -> Figures:
        with self.start(contender, source) as running:
            return self.follow(running, source, contender.copies)

    def warm_up(self, contender: Contender, source: Input) -> None:
        """The broker's compiler must not be charged to whoever runs first."""
        with self.start(contender, source) as running:
            while self.decided(running) < source.records:
                running.require_alive()
                time.sleep(_SAMPLE_S)

    def follow(self, running: Running, source: Input, copies=False, stop=True) -> Figures:
        """Watch a contender work through its input, then check what it wrote."""
        watch = Watch(self, running, source, copies)
        while not watch.finished:
            watch.sample()
        return self._conclude(watch, stop)

    def in_turns(self, *trials: tuple[Contender, Input]) -> list[Figures]:
        """Run these a second at a time, always the one that is furthest behind, with the others frozen.

        A machine whose speed drifts then slows them alike. Timers run on meanwhile, so compare only like programs.
        """
        with ExitStack() as stack:
            watches = []
            for contender, source in trials:
                watch = Watch(self, stack.enter_context(self.start(contender, source)), source, contender.copies)
                while not watch.share:
                    watch.sample()
                watch.freeze()
                watches.append(watch)
            while unfinished := [watch for watch in watches if not watch.finished]:
                watch = min(unfinished, key=lambda watch: watch.share)
                watch.thaw()
                for _ in range(_SAMPLES_A_TURN):
                    watch.sample()
                if not watch.finished:
                    watch.freeze()
            return [self._conclude(watch, stop=True) for watch in watches]

    def _conclude(self, watch: "Watch", stop: bool) -> Figures:
        self._check(watch.running, watch.count, watch.checksum)
        return watch.figures(self._state_bytes(watch.running) / watch.source.kept if stop else 0)

    def _check(self, running, count, checksum):
        for _ in range(3):  # a repartitioned contender commits its input before the last of its output
            found = [digest(message.value() or b"") for name in running.outputs for message in self.topics.scan(name)]
            if (len(found), sum(found)) == (count, checksum):
                return
        raise AssertionError(f"{running.process.argv} wrote {len(found):,} records, or the wrong ones, not {count:,}.")

    @staticmethod
    def _state_bytes(running):
        def on_disk():
            return sum(path.stat().st_size for path in running.job.folder.rglob("*.sst"))

        while_running = on_disk()  # Flink deletes its files when it stops, and Kafka Streams writes its last
        running.process.signal(signal.SIGTERM)
        running.process.wait(60)
        if any(node.call("DBSIZE") for node in running.primaries):
            infos = [node.call("INFO", "memory") for node in running.primaries]
            return sum(info["used_memory"] - info["used_memory_startup"] for info in infos)
        heap = re.search(r"heap-bytes (\d+)", running.process.output)
        return max(while_running, on_disk()) or (int(heap[1]) if heap else 0)


class Watch:
    """Samples of one contender's progress, each with the time and the CPU time that it has had so far."""

    def __init__(self, bench: Bench, running: Running, source: Input, copies: bool) -> None:
        self._bench, self.running, self.source = bench, running, source
        self.count, self.checksum = (source.records, source.checksum) if copies else (source.kept, source.kept_checksum)
        self.share, self.finished = 0, False
        # The output's growth is the smoother measure, where there is enough of it.
        self._goes_by_commits = self.count <= source.records / 20 or source.spread > 1
        self._redis, self._brokers = (
            [psutil.Process(node.pid) for node in nodes] for nodes in (running.primaries, bench.kafka.nodes)
        )
        self._tree, self._samples, self._peak_mb = [], [], 0
        self._frozen_s = self._frozen_broker_s = 0
        self._moved = time.monotonic()

    def sample(self) -> None:
        bench, running = self._bench, self.running
        time.sleep(_SAMPLE_S)
        running.require_alive()
        if self._goes_by_commits:
            share = bench.decided(running) / self.source.records
        else:
            share = sum(bench.topics.ends(running.job.output).values()) / self.count
        if not self._samples:  # once there is progress, every process has started
            self._tree = running.tree()
        self._peak_mb = max(self._peak_mb, running.resident_mb(self._tree))
        seconds, broker_s = self._clocks()
        if share > self.share:
            self.share, self._moved = share, seconds
            self._samples.append((share, seconds, *map(running.cpu_s, (self._tree, self._redis)), broker_s))
        self.finished = share >= 1 and bench.decided(running) >= self.source.records
        if not self.finished and seconds - self._moved > _STALL_S:
            raise TimeoutError(f"{running.process.argv} stalled at {share:.0%}:\n{running.process.output}")

    def freeze(self) -> None:
        for process in self._tree:
            process.suspend()
        self._frozen_at = self._clocks()

    def thaw(self) -> None:
        seconds, broker_s = (now - then for then, now in zip(self._frozen_at, self._clocks()))
        self._frozen_s, self._frozen_broker_s = self._frozen_s + seconds, self._frozen_broker_s + broker_s
        for process in self._tree:
            process.resume()

    def _clocks(self) -> tuple[float, float]:
        return time.monotonic() - self._frozen_s, self.running.cpu_s(self._brokers) - self._frozen_broker_s

    def figures(self, state_bytes: float) -> Figures:
        steady = [sample for sample in self._samples if _STEADY[0] <= sample[0] <= _STEADY[1]]
        if self._goes_by_commits:  # they are seconds apart, so all from the first to the last count
            steady = self._samples
        if len(steady) < 3:
            raise ValueError("The run was too short to measure. Give it more records.")
        first, middle, last = steady[0], steady[len(steady) // 2], steady[-1]
        share, seconds, *cpu = (end - start for start, end in zip(first, last))
        records = share * self.source.records
        early, late = ((end[0] - start[0]) / (end[1] - start[1]) for start, end in ((first, middle), (middle, last)))
        cpu_us = (each / records * 1e6 for each in cpu)
        return Figures(records / seconds, late / early, *cpu_us, self._peak_mb, state_bytes)
