"""The topics that are written to: what each would refuse, and which partition a record goes to."""

from collections.abc import Sequence
from copy import copy
from itertools import chain

from firstseen.errors import FirstseenError
from firstseen.model.headers import ADDED_BYTES_MAX
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Clock, Cluster, Writer, now_ms
from firstseen.stream.worker.notices import Warnings

_FRAMING_BYTES = 96  # Kafka's own bytes around a record that is alone in its batch
_HEADER_FRAMING_BYTES = 8
_CLOCK_ALLOWANCE_MS = 15_000  # the broker checks a timestamp later than we do


class Outputs:
    def __init__(self, settings: Settings, catalog: Catalog, cluster: Cluster, writer: Writer, clock: Clock) -> None:
        self._settings, self._catalog, self._writer, self._clock = settings, catalog, writer, clock
        self.limits = cluster.limits({*catalog.inputs, *catalog.outputs})
        self.output_of = {name: settings.output_for(name) for name in catalog.inputs}
        self.smallest_bytes = min((self.limits[name].max_bytes for name in catalog.outputs), default=2**20)
        if (name := settings.default_conflicts_topic) in self.limits and self.limits[name].compacted:
            raise FirstseenError(f"{name} is compacted, which would lose conflicts. Set cleanup.policy=delete on it.")
        # A timestamp that the input took is no news to an output that is as lenient.
        self._may_refuse_key_or_time = any(
            output.compacted
            or output.behind_ms < now_ms(clock)
            or (output.ahead_ms < source.ahead_ms and not source.log_append_time)
            for source, output in ((self.limits[a], self.limits[b]) for a, b in self.output_of.items())
        )

    def warn(self, warnings: Warnings) -> None:
        for name in set(self.output_of.values()):
            if self.limits[name].log_append_time:
                warnings.once(
                    f"append-time:{name}",
                    f"Kafka replaces the timestamps in {name}. "
                    "To keep them, set message.timestamp.type=CreateTime on it.",
                )
        for name, output in self.output_of.items():
            has, takes = self._catalog.inputs[name].partitions, self._catalog.outputs[output].partitions
            if has > takes:
                warnings.once(
                    f"partitions:{name}:{has}:{takes}",
                    f"{name} has {has} partitions and {output} has {takes}, so a record's Kafka key now decides its "
                    "partition in the output, which may not be where earlier records with that key went. For records "
                    f"to keep their partition's number, give {output} {has} partitions.",
                )

    def refusals(self, records: Records) -> dict[int, str]:
        """Say why the output would refuse each record that it would. Ask before claiming: a record that is set aside
        after its claim would take its duplicates with it."""
        added = ADDED_BYTES_MAX if self._settings.on_duplicate != "drop" else 0
        if not self._may_refuse(records, added):
            return {}
        refusals = (
            self.refusal(records, index, self.output_of[topic], added) for index, topic in enumerate(records.topics)
        )
        return {index: refusal for index, refusal in enumerate(refusals) if refusal}

    def refusal(self, records: Records, index: int, topic: str, added: int = 0) -> str:
        limits, source = self.limits[topic], self.limits[records.topics[index]]
        if limits.compacted and records.keys[index] is None:
            return f"it has no Kafka key, and {topic} is compacted (cleanup.policy)"
        size = _size(records, index) + added
        if size > limits.max_bytes and not self._fits(records, index, size - added, limits.max_bytes - added):
            more = f", or up to {size:,} as a tag or token" if added else ""
            return f"it has {size - added:,} bytes{more}, and {topic} takes {limits.max_bytes:,} (max.message.bytes)"
        timestamp = records.timestamps[index]
        if timestamp != -1 and not limits.log_append_time:
            ahead = timestamp - now_ms(self._clock)
            if ahead > limits.ahead_ms and limits.ahead_ms < source.ahead_ms:
                return f"its timestamp {timestamp} is too far ahead for {topic} (message.timestamp.after.max.ms)"
            if -ahead > limits.behind_ms - min(_CLOCK_ALLOWANCE_MS, limits.behind_ms // 2):
                return f"its timestamp {timestamp} is too old for {topic} (message.timestamp.before.max.ms)"
        return ""

    def fit_only_compressed(self, routed: Records, chosen: Sequence[bool] | None) -> bool:
        """Whether one of the chosen records is larger, as it stands, than its topic takes."""
        return _size_bound(routed) > self.smallest_bytes and any(
            (chosen is None or chosen[index]) and _size(routed, index) > self.limits[topic].max_bytes
            for index, topic in enumerate(routed.topics)
        )

    def _fits(self, records: Records, index: int, size: int, max_bytes: int) -> bool:
        """The limit applies to compressed bytes, so a larger record may fit, as it did in the input."""
        as_lenient = max_bytes >= self.limits[records.topics[index]].max_bytes
        return self._writer.fits(records, index, max_bytes) or (as_lenient and size - max_bytes < ADDED_BYTES_MAX)

    def _may_refuse(self, records: Records, added: int) -> bool:
        """A quick look at the whole batch, which errs towards yes."""
        if _size_bound(records) + added > self.smallest_bytes:
            return True
        if not self._may_refuse_key_or_time:
            return False
        outputs = [self.limits[self.output_of[topic]] for topic in set(records.topics)]
        now = now_ms(self._clock)
        return any(
            (limits.compacted and None in records.keys)
            or max(records.timestamps) - now > limits.ahead_ms
            or now - min(records.timestamps) > limits.behind_ms - _CLOCK_ALLOWANCE_MS
            for limits in outputs
        )

    def route(self, records: Records, topic: str | None = None) -> Records:
        """Address records to a side topic, or else to their outputs.

        A record keeps its partition's number where the counts are equal. Otherwise its Kafka key decides, as for a
        Java producer, and the records of a partition that have no key stay together and in order.
        """
        inputs, outputs = self._catalog.inputs, self._catalog.outputs
        names = records.topic_names
        target = {name: topic or self.output_of[name] for name in names}
        topics = [*target.values()] * len(records) if len(names) == 1 else list(map(target.__getitem__, records.topics))
        other = {
            n: outputs[to].partitions for n, to in target.items() if outputs[to].partitions != inputs[n].partitions
        }
        partitions = records.partitions
        if other:
            partitions = [
                number if name not in other else number % other[name] if key is None else -1
                for name, number, key in zip(records.topics, partitions, records.keys)
            ]
        routed = copy(records)  # with the sizes that are known already
        routed.topics, routed.partitions = topics, partitions
        return routed


def _size(records: Records, index: int) -> int:
    headers = records.headers[index] or ()
    header_bytes = sum(len(name.encode()) + len(value or b"") + _HEADER_FRAMING_BYTES for name, value in headers)
    return len(records.values[index] or b"") + len(records.keys[index] or b"") + header_bytes + _FRAMING_BYTES


def _size_bound(records: Records) -> int:
    """At least the size of the batch's largest record."""
    bound = _FRAMING_BYTES + records.longest + records.longest_key
    if headers := list(filter(None, records.headers)):
        longest = max(map(len, filter(None, chain.from_iterable(chain.from_iterable(headers)))), default=0)
        bound += max(map(len, headers)) * (5 * longest + _HEADER_FRAMING_BYTES)  # a character is up to 4 bytes
    return bound
