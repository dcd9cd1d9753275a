"""How each contender is installed and started."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from zlib import crc32

from testbed.cache import cached
from testbed.cluster import Cluster
from testbed.kafka import VERSION, fetch_jars
from testbed.programs import locate
from testbed.redis import Redis, Redis8, Valkey
from testbed.releases import RELEASES, released_source

PEERS = Path(__file__).with_name("peers")
_JVM = ["-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
_REDIS = partial(Redis, local=True)
QUIX = "quixstreams==3.28.1"
ROUND_TRIPS_MS = (2, 10)
REDIS_ROUND_TRIP_MS = 1


@dataclass(frozen=True)
class Job:
    name: str
    brokers: str
    redis: str
    input: str
    """A topic, or for firstseen a pattern of several."""

    output: str
    folder: Path


@dataclass(frozen=True)
class Contender:
    title: str
    argv: Callable[[Job], list]
    copies: bool = False
    """Whether duplicates come out too."""

    most_records: int | None = None
    """The slowest gets fewer records."""

    server: Callable[[], Redis | Cluster] = _REDIS
    round_trip_ms: int = ROUND_TRIPS_MS[0]
    """To Kafka. With 0, it reaches Redis with no delay either."""

    def at(self, round_trip_ms):
        where = f"{round_trip_ms} ms" if round_trip_ms else "loopback"
        return replace(self, title=f"{self.title}, {where}", round_trip_ms=round_trip_ms)


def firstseen(*flags, title="firstseen", server=_REDIS, commit=None):
    def argv(job):
        environment = ["env", f"PYTHONPATH={released_source(commit)}"] if commit else []
        servers = ["--name", job.name, "--brokers", job.brokers, "--redis", job.redis]
        topics = ["--input-regex" if "{topic}" in job.output else "--input", job.input, "--output", job.output]
        return [*environment, sys.executable, "-m", "firstseen", "run", *servers, *topics, *flags]

    return Contender(title, argv, server=server)


def library(key):
    """`firstseen.run`, with the source code of its `key` argument."""

    def argv(job):
        given = {"name": job.name, "brokers": job.brokers, "redis": job.redis, "input": job.input, "output": job.output}
        return [sys.executable, "-c", f"import firstseen; firstseen.run(**{given!r}, key={key})"]

    return Contender(f"firstseen.run(key={key})", argv)


def streams(title, kind, tuning="tuned"):
    def argv(job):
        jars = cached(f"kafka-streams-{VERSION}", lambda directory: fetch_jars(PEERS / "pom.xml", directory))
        arguments = [kind, tuning, job.name, job.brokers, job.input, job.output, job.folder]
        return [locate("java"), *_JVM, "-cp", f"{jars}/*", PEERS / "Dedup.java", *arguments]

    return Contender(title, argv)


def flink(title, backend, checkpoint_ms=2000):
    source = PEERS / "FlinkDedup.java"

    def build(directory):  # Flink cannot load the classes of a source file that `java` runs directly
        fetch_jars(PEERS / "flink.xml", directory)
        jars = ":".join(map(str, directory.glob("*.jar")))
        javac = [locate("java"), "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none"]
        subprocess.run([*javac, "-cp", jars, "-d", directory, source], check=True)

    def argv(job):
        built = cached(f"flink-{crc32(source.read_bytes() + (PEERS / 'flink.xml').read_bytes()):x}", build)
        job.folder.mkdir()
        arguments = [backend, str(checkpoint_ms), job.name, job.brokers, job.input, job.output, job.folder]
        return [locate("java"), *_JVM, "-cp", f"{built}:{built}/*", source.stem, *arguments]

    return Contender(title, argv)


def _loop(kind):
    return lambda job: [
        sys.executable,
        PEERS / "loops.py",
        kind,
        job.name,
        job.brokers,
        job.redis,
        job.input,
        job.output,
    ]


def _quix(job):
    def install(directory):  # it pins an older confluent-kafka
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin/pip", "install", "--quiet", QUIX], check=True)

    python = cached(QUIX.replace("==", "-"), install) / "bin/python"
    return [python, PEERS / "quix.py", job.name, job.brokers, job.input, job.output, job.folder]


def _textbook(job):
    flags = {"name": job.name, "brokers": job.brokers, "redis": job.redis, "input": job.input, "output": job.output}
    return [sys.executable, "-m", "testbed.textbook", *(f"--{name}={value}" for name, value in flags.items())]


CONTENDERS = {
    "copy": Contender("Copy loop, no deduplication", _loop("copy"), copies=True),
    "firstseen": firstseen("--key", "id"),
    "release": firstseen("--key", "id", title="firstseen 0.2.0", commit=RELEASES["0.2.0"]),
    "redis-8": firstseen("--key", "id", title="firstseen on Redis 8.8", server=Redis8),
    "valkey": firstseen("--key", "id", title="firstseen on Valkey", server=Valkey),
    "flink-heap": flink("Flink, on its heap", "hashmap"),
    "flink-rocksdb": flink("Flink, RocksDB", "rocksdb"),
    "streams-memory": streams("Kafka Streams, in memory, no expiry", "memory"),
    "streams-rocksdb": streams("Kafka Streams, RocksDB, no expiry", "rocksdb"),
    "streams-repartition": streams("Kafka Streams, RocksDB, repartitioned", "repartition"),
    "streams-window": streams("Kafka Streams, RocksDB window store", "window"),
    "pipeline": Contender("SET NX in a redis-py pipeline", _loop("pipeline")),
    "quix": Contender("Quix Streams", _quix),
    "textbook": Contender("One SET NX a record", _textbook, most_records=300_000),
}
