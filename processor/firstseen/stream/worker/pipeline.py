"""What one worker knows of its pipeline from Kafka, and the checks that this still holds."""

from collections.abc import Collection, Mapping

from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Mark
from firstseen.stream.journal.horizon import Horizon, needed_since, progress_of
from firstseen.stream.journal.ledger import Ledger, Waiting
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.creation import check_intact, check_internal
from firstseen.stream.signals import Redo
from firstseen.stream.worker.notices import Warnings


class Pipeline:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.settings, self.cluster = settings, cluster
        self.ledger = Ledger(cluster, settings.pipeline)
        self.horizon = Horizon()

    def catalog(self) -> Catalog:
        return Catalog.fetch(self.settings, self.cluster)

    def checked_catalog(self, warnings: Warnings) -> Catalog:
        """The topics as they are now. Creates those that a new input needs, and raises if the state is not whole."""
        catalog = self.catalog()
        if self.ledger.names.epochs not in catalog.internal:
            raise FirstseenError(f"{self.ledger.names.epochs} is gone: the pipeline was reset. Start it again.")
        check_intact(self.ledger, catalog.internal)
        check_internal(self.ledger, self.cluster, catalog)
        for name in set(self.settings.input) - catalog.inputs.keys():
            warnings.once(
                f"gone:{name}", f"The input topic {name} is gone. If it comes back, it is read from its start."
            )
        if not catalog.complete:
            self.cluster.provide(catalog.inputs)
            raise Redo("topics were created")
        return catalog

    def read_marks(self, waiting: Waiting) -> dict[int, Mark]:
        marks = self.ledger.read_marks(waiting)
        self.horizon.learn(progress_of(marks), self.ledger.creation().horizon)
        return marks

    def needed_since(self, sources: Collection[int]) -> int:
        return needed_since(self.settings, self.horizon.time(sources))

    def lease(self, sources: Collection[int]) -> int:
        """Rule *lease*: the epoch expires a grace period after the horizon, so before any claim that is needed."""
        return self.horizon.time(sources) + self.settings.grace

    def require_unchanged(self, catalog: Catalog) -> None:
        if self.catalog() != catalog:
            raise Redo("a topic has changed")

    def require_newest(self, epoch: int) -> None:
        """Rule *confirm*: verdicts count only if no restore has begun since they were given."""
        if self.ledger.newest_epoch() != epoch:
            raise Redo("a new epoch has begun")

    def require_same_topics(self, catalog: Catalog, marks: Mapping[int, Mark]) -> None:
        """Rule *same-topic*: records are fetched by topic name, so they may come from a new topic of that name."""
        expected = {mark.topic: catalog.inputs[mark.topic] for mark in marks.values()} | catalog.internal
        if self.cluster.topics(expected) != expected:
            raise Redo("a topic has changed")
