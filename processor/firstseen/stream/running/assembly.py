"""Connecting a worker to real Kafka and Redis clients. The simulation gives it fake ones instead."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.journal.ledger import PREFIX
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.group import KafkaGroup
from firstseen.stream.kafka.reader import KafkaReader
from firstseen.stream.kafka.writer import KafkaWriter
from firstseen.stream.modes import mode_of
from firstseen.stream.modes.store import open_store
from firstseen.stream.running.memory_guard import UNGUARDED_SMALL_FETCHES_S
from firstseen.stream.running.start import Prepared
from firstseen.stream.worker.loop import Worker


def worker_id(settings: Settings, number: int) -> str:
    """An id that no other live worker has. With --instance-id it is the same after a restart."""
    return f"{settings.instance_id or uuid.uuid4().hex[:16]}-{number}"


@contextmanager
def open_worker(
    settings: Settings,
    identity: Identity,
    prepared: Prepared,
    own_id: str,
    stopping: Callable[[], bool],
    stats: Stats,
    on_commit: Callable[[], None] = lambda: None,
    on_progress: Callable[[list[str] | None], None] = lambda places: None,
    clients: Clients | None = None,
) -> Iterator[Worker]:
    """Yield a worker that is ready to `run`. On the way out it leaves its group."""
    clients = clients or Clients(settings, UNGUARDED_SMALL_FETCHES_S)
    with ExitStack() as stack:
        yield Worker(
            settings,
            identity,
            mode_of(settings, identity),
            cluster=stack.enter_context(closing(KafkaCluster(clients))),
            group=stack.enter_context(closing(KafkaGroup(clients, own_id if settings.instance_id else None))),
            reader=stack.enter_context(closing(KafkaReader(clients))),
            writer=stack.enter_context(closing(KafkaWriter(clients, f"{PREFIX}{settings.pipeline}.{own_id}"))),
            store=stack.enter_context(closing(open_store(settings, identity, prepared.namespace))),
            clock=time,
            stopping=stopping,
            stats=stats,
            goal=prepared.goal,
            on_commit=on_commit,
            on_progress=on_progress,
        )
