"""Naming the input partitions that no worker can read, while the others flow."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.obstacles import describe_stalls, obstacles
from firstseen.stream.ports import Partition

log = logging.getLogger("firstseen")

_INTERVAL_S = 5
_PATIENCE_S = 9  # an election, or a healthy producer's transaction, is over sooner
_REMINDER_S = 300


@contextmanager
def watching_stalls(pipelines: Sequence[Settings]) -> Iterator[None]:
    """Watch in a thread for each pipeline. A worker cannot tell a stalled partition from one that is merely idle."""
    closed = threading.Event()
    threads = [threading.Thread(target=_watch, args=(settings, closed), daemon=True) for settings in pipelines]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        closed.set()
        for thread in threads:
            thread.join(1)


def _watch(settings: Settings, closed: threading.Event) -> None:
    while not closed.wait(_INTERVAL_S):
        try:
            with closing(KafkaCluster(Clients(settings))) as cluster:
                _warn_of_stalls(settings, cluster, closed)
        except FirstseenError as error:  # the workers report an outage
            log.debug("Cannot tell whether a partition is stalled. %s", error)


def _warn_of_stalls(settings: Settings, cluster: KafkaCluster, closed: threading.Event) -> None:
    due: dict[tuple[Partition, str], float] = {}
    while not closed.is_set():
        found = obstacles(cluster, Catalog.fetch(settings, cluster).sources)
        now = time.monotonic()
        due = {stall: due.get(stall, now + _PATIENCE_S) for stall in found.items()}
        lasting = [stall for stall, at in due.items() if at <= now]
        for warning in describe_stalls(dict(lasting)):
            log.warning("%s", warning)
        due |= dict.fromkeys(lasting, now + _REMINDER_S)
        closed.wait(_INTERVAL_S)
