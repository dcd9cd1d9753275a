"""The records of one partition that were fetched and wait for their turn."""

from typing import Any

import numpy as np

from firstseen.model.records import Records

Times = np.ndarray[Any, np.dtype[np.int64]]
NO_TIME = -1


class PartitionQueue:
    def __init__(self, offset: int) -> None:
        self.records = Records()
        self.times: Times = np.empty(0, np.int64)
        """Each record's stream time."""
        self.latest = NO_TIME
        """The stream time of the last record that was fetched. No later record can have an earlier one."""
        self.fetched_to = offset
        self.end: int | None = None
        """Where the partition ended when Kafka was last asked."""
        self.bytes = 0
        self.paused = False

    def __len__(self) -> int:
        return len(self.times)

    @property
    def position(self) -> int:
        """The offset below which all records have left the queue."""
        return self.records.offsets[0] if self else self.fetched_to

    @property
    def is_at_end(self) -> bool:
        return self.end is not None and self.fetched_to >= self.end

    def add(self, records: Records, size: int, latest_believed: int) -> None:
        """A timestamp later than `latest_believed` is ignored, or one wrong clock would stop stream time for good."""
        times = np.fromiter(records.timestamps, np.int64, len(records))
        times[times > latest_believed] = NO_TIME
        times = np.maximum(np.maximum.accumulate(times), self.latest)
        self.times, self.latest = np.concatenate((self.times, times)), int(times[-1])
        self.records.extend(records)
        self.bytes += size

    def count_to(self, time: float) -> int:
        """How many records have this stream time or an earlier one."""
        return int(self.times.searchsorted(time, "right"))

    def pop(self, count: int) -> tuple[Records, Times]:
        self.bytes -= self.bytes * count // len(self)
        times, self.times = self.times[:count], self.times[count:]
        return self.records.cut(slice(count)), times

    def shorten(self, most_bytes: int) -> None:
        """Drop the newest records, which will be fetched again."""
        if (count := max(len(self) * most_bytes // self.bytes, 1)) < len(self):
            self.bytes = self.bytes * count // len(self)
            self.fetched_to = self.records.cut(slice(count, None)).offsets[0]
            self.times = self.times[:count]
            self.latest = int(self.times[-1])
