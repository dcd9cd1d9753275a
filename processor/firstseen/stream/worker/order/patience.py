"""How long a worker waits for a partition that does not move."""

from collections.abc import Mapping

from firstseen.stream.ports import Partition
from firstseen.stream.worker.notices import log

PATIENCE_S = 30  # three times as long as the group takes to replace a worker that has died
_LONGEST_STEP_S = 0.5  # a worker that was frozen has not waited meanwhile


class Patience:
    """It outlives assignments, since a partition that stands still causes restores, and each of those ends one."""

    def __init__(self, usual_cause: str) -> None:
        self._usual_cause = usual_cause
        self._waits: dict[Partition, tuple[int, float]] = {}  # the offset at which it stands, and the seconds so far

    def note_wait(self, offsets: Mapping[Partition, int], seconds: float) -> None:
        """The worker has waited this long for these partitions to get past these offsets."""
        for partition, offset in offsets.items():
            stood_at, waited_s = self._waits.get(partition, (-1, 0))
            if offset >= stood_at:
                self._waits[partition] = offset, waited_s * (offset == stood_at) + min(seconds, _LONGEST_STEP_S)
                if self.has_run_out(partition, offset):
                    log.warning(
                        "%s:%d has stood at offset %d for %d s, perhaps because %s. The other partitions go on "
                        "without it. Nothing is lost, but until it moves a duplicate or a worse copy may be published.",
                        *partition, offset, PATIENCE_S, self._usual_cause,
                    )  # fmt: skip

    def has_run_out(self, partition: Partition, offset: int) -> bool:
        stood_at, waited_s = self._waits.get(partition, (-1, 0))
        return waited_s >= PATIENCE_S and offset == stood_at
