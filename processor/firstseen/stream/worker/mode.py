"""What a worker needs from its pipeline's mode. The modes themselves are in `firstseen.stream.modes`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from firstseen.model.claims import Candidates, Verdicts
from firstseen.stream.entries import Entry
from firstseen.stream.worker.judge import Judge
from firstseen.stream.worker.memory.indexes import ShedIndex
from firstseen.stream.worker.order.fetched import AsFetched


class WorkerMode(ABC):
    order: type[AsFetched]
    """In what order the records of different partitions are judged."""

    judge: type[Judge]
    """How a batch gets its verdicts from the store, and how barriers bear on them."""

    shed_index: type[ShedIndex]
    """How a worker holds the keys that were shed from a full Redis."""

    ignored_entries: tuple[type[Entry], ...] = ()
    """The kinds of entry that the journal may hold from a time with other settings, and that do not count now."""

    @property
    def finds_conflicts(self) -> bool:
        """Whether a dropped record's content is compared with its original's."""
        return False

    @property
    def takes_snapshots(self) -> bool:
        """Whether the journal is cut by replacing its history with a snapshot, because no entry gets too old."""
        return False

    @abstractmethod
    def journal(
        self, epoch: int, candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]
    ) -> Iterator[Entry]:
        """The entries from which a judged batch's effect on Redis can be rebuilt.

        `decided` says how far each source is sure to be committed if the batch is.
        """
