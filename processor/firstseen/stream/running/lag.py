"""Measuring a pipeline's lag from outside its workers, so that it stays true while they wait, hang or restart."""

import logging
import threading
import time
from contextlib import closing

from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.ports import Partition

log = logging.getLogger("firstseen")

_INTERVAL_S = 2
_FRESH_S = 15


class LagWatcher:
    """Asks Kafka in a thread of its own, since a scrape must not wait for a broker that is down."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reading: tuple[float, dict[Partition, int]] = float("-inf"), {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def lag(self) -> dict[Partition, int]:
        """Return each input partition's lag in offsets. Without a recent reading it is empty, and so never stale."""
        taken, lag = self._reading
        return lag if time.monotonic() - taken < _FRESH_S else {}

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                with closing(KafkaCluster(Clients(self._settings))) as cluster:
                    ledger = Ledger(cluster, self._settings.pipeline)
                    while not self._closed.is_set():
                        self._reading = time.monotonic(), self._measure(cluster, ledger)
                        self._closed.wait(_INTERVAL_S)
            except FirstseenError as error:
                log.debug("The lag is unknown. %s", error)
                self._closed.wait(_INTERVAL_S)

    def _measure(self, cluster: KafkaCluster, ledger: Ledger) -> dict[Partition, int]:
        catalog = Catalog.fetch(self._settings, cluster)
        online = catalog.sources.keys() - cluster.offline(catalog.sources)
        decided = cluster.coordinator.own_offsets(online)
        if untouched := online - decided.keys():
            began = {(mark.topic, mark.partition): mark.offset for mark in ledger.creation().starts}
            decided |= {at: max(start, began.get(at, 0)) for at, start in cluster.starts(untouched).items()}
        return {at: max(end - decided[at], 0) for at, end in sorted(cluster.ends(online).items())}
