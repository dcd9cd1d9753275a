"""Finding the faults of producers' clocks that make a key or a window miss, in a sample of the input."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from firstseen.identity.parts import Part, parse_part
from firstseen.model.records import Records
from firstseen.settings import Settings, format_duration
from firstseen.times import looks_like_time, parse_time

_VALUES_TRIED = 50
_STILL_CONTENTS = 3  # this many different records with one time are no retries
_STILL_RECORDS, _STILL_MS = 5, 60_000  # nor are this many identical ones, sent over this long
_RESTART_MS = 86_400_000  # a late record is seldom this late


@dataclass(slots=True)
class _Clock:
    """One device's clock, as one part of its records' keys shows it."""

    time: int
    since: int
    """The Kafka timestamp of the first of the latest records that all show this time."""

    records: int = 0
    contents: dict[int, set[int]] = field(default_factory=dict)
    """The fingerprints of the records that have shown each time."""

    def fault(self, time: int, timestamp: int, fingerprint: int) -> str:
        """Take in the device's next record, and name the fault that it shows, if any."""
        seen, back_ms = self.contents.setdefault(time, set()), self.time - time
        is_new, was_shown = fingerprint not in seen, bool(seen)
        seen.add(fingerprint)
        if back_ms:
            self.time, self.since, self.records = time, timestamp, 1
            return "starts again" if is_new and back_ms > (0 if was_shown else _RESTART_MS) else ""
        self.records += 1
        lasts = self.records >= _STILL_RECORDS and timestamp - self.since >= _STILL_MS
        return "stands still" if lasts or len(seen) >= _STILL_CONTENTS else ""


class Clocks:
    """Give it each partition's records in order. A device is what the key names apart from its time."""

    def __init__(self, settings: Settings) -> None:
        self._window_ms, table = settings.window, settings.format in ("csv", "tsv")
        parts = [parse_part(text, "--key", table=table) for text in settings.key]
        self._parts = [] if "record:value" in settings.key else parts
        self._time_parts: set[Part] = set()
        self._clocks: dict[tuple[object, ...], _Clock] = {}
        self._latest: dict[tuple[str, int], int] = {}
        self._counts: Counter[tuple[str, str]] = Counter()  # by the key part, if any, and the fault
        self._examples: dict[tuple[str, str], str] = {}

    def add_timestamps(self, records: Records) -> None:
        """These records must be of one partition."""
        partition, timestamps = (records.topics[0], records.partitions[0]), np.array(records.timestamps)
        # It takes two records in a row to move the partition's time on, so that one that is dated 2099 does not.
        steps = np.r_[self._latest.get(partition, 0), np.minimum(timestamps[1:], timestamps[:-1])]
        latest = np.maximum.accumulate(steps)
        self._latest[partition] = int(latest[-1])
        if len(behind := np.flatnonzero((timestamps > 0) & (latest - timestamps > self._window_ms))):
            self._note("", "runs backwards", records.place(behind[0]), len(behind))

    def add_keys(self, records: Records, documents: list[Any], fingerprints: list[int]) -> None:
        columns = {part: part.read(records, documents) for part in self._parts}
        self._time_parts.update(part for part, values in columns.items() if _are_times(values))
        for part in filter(self._time_parts.__contains__, self._parts):
            others = [map(repr, values) for other, values in columns.items() if other is not part]
            devices = zip([part.name] * len(records), records.topics, records.partitions, *others)
            for index, (device, time) in enumerate(zip(devices, map(parse_time, columns[part]))):
                if time is not None:
                    clock = self._clocks.setdefault(device, _Clock(time, records.timestamps[index]))
                    if fault := clock.fault(time, records.timestamps[index], fingerprints[index]):
                        self._note(part.name, fault, records.place(index))

    def warnings(self) -> Iterator[str]:
        for (part, fault), count in self._counts.items():
            where = f"in {count:,} sampled record(s), such as {self._examples[part, fault]}"
            if part:
                yield (
                    f"The time in the key part {part} {fault} {where}. New records then get the key of earlier ones, "
                    "and are dropped or set aside. Mend that clock, or add a sequence number or a boot id to the key."
                )
            else:
                yield (
                    f"The Kafka timestamp runs backwards by over the window of {format_duration(self._window_ms)} "
                    f"{where}. A copy that arrives that late, or has a time that wrong, may pass. Lengthen --window, "
                    "or mend that producer's clock."
                )

    def _note(self, part: str, fault: str, place: str, count: int = 1) -> None:
        self._counts[part, fault] += count
        self._examples.setdefault((part, fault), place)


def _are_times(values: list[Any]) -> bool:
    """Whether most of these are moments. A date alone stands still for a day, and rightly."""
    texts = [value.decode(errors="replace") if type(value) is bytes else str(value) for value in values[:_VALUES_TRIED]]
    moments = [text for text in texts if looks_like_time(text) and (parse_time(text) or 0) % 86_400_000]
    return 2 * len(moments) > len(texts)
