"""How each contender is installed and started."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from testbed.cache import cached
from testbed.kafka import VERSION, fetch_jars
from testbed.programs import locate

PEERS = Path(__file__).with_name("peers")
QUIX = "quixstreams==3.28.1"


@dataclass(frozen=True)
class Job:
    name: str
    brokers: str
    redis: str
    input: str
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

    clustered: bool = False
    """Whether its Redis is a Cluster of three primaries."""


def firstseen(*flags, title="firstseen", clustered=False):
    def argv(job):
        servers = ["--name", job.name, "--brokers", job.brokers, "--redis", job.redis]
        return [
            sys.executable,
            "-m",
            "firstseen",
            "run",
            *servers,
            "--input",
            job.input,
            "--output",
            job.output,
            *flags,
        ]

    return Contender(title, argv, clustered=clustered)


def streams(title, kind, tuning="tuned"):
    def argv(job):
        jars = cached(f"kafka-streams-{VERSION}", lambda directory: fetch_jars(PEERS / "pom.xml", directory))
        options = ["-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", f"{jars}/*"]
        arguments = [kind, tuning, job.name, job.brokers, job.input, job.output, job.folder]
        return [locate("java"), *options, PEERS / "Dedup.java", *arguments]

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
    "streams-memory": streams("Kafka Streams, in memory, no expiry", "memory"),
    "streams-rocksdb": streams("Kafka Streams, RocksDB, no expiry", "rocksdb"),
    "streams-repartition": streams("Kafka Streams, RocksDB, repartitioned", "repartition"),
    "streams-window": streams("Kafka Streams, RocksDB window store", "window"),
    "pipeline": Contender("SET NX in a redis-py pipeline", _loop("pipeline")),
    "quix": Contender("Quix Streams", _quix),
    "textbook": Contender("One SET NX a record", _textbook, most_records=300_000),
}
