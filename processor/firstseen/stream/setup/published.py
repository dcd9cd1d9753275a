"""What a pipeline has really published, with each record's place in the input wherever that is still there."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from operator import itemgetter

import msgspec
from xxhash import xxh3_64_intdigest

from firstseen.model.claims import UNKNOWN_PARTITION
from firstseen.model.records import Records
from firstseen.model.tokens import as_stand_in
from firstseen.stream.journal.kept import kept_offsets
from firstseen.stream.journal.outputs import used_outputs
from firstseen.stream.journal.reading import first_timestamps, read_ranges, scan
from firstseen.stream.ports import Partition
from firstseen.stream.setup.history import PipelineHistory
from firstseen.stream.setup.starting import latest_timestamp

_pack = msgspec.msgpack.Encoder().encode


class Output:
    """Reads the kept records of the outputs, former ones too, as records of the inputs whose place is not known."""

    def __init__(self, pipeline: PipelineHistory) -> None:
        self._pipeline, self._cluster, ledger = pipeline, pipeline.cluster, pipeline.ledger
        self.used = used_outputs(ledger.epochs(0, ledger.newest_epoch()), pipeline.catalog.inputs)
        self.topics = self._cluster.topics(self.used)
        self._restamps = any(limits.log_append_time for limits in self._cluster.limits(self.topics).values())
        self._has_moved = any(used.left for used in self.used.values())
        self._firsts: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        names = [name for name in self.used if name in self.topics]
        partitions = [(name, number) for name in names for number in range(self.topics[name].partitions)]
        ends = self._cluster.ends(partitions)
        for name, number in partitions:
            used, topic = self.used[name], self.topics[name]
            self._firsts[name, number] = used.first_offset(topic, number)
            self._ends[name, number] = used.end_offset(topic, number, ends[name, number])

    def starts(self, since_ms: int, *, own: bool) -> dict[Partition, int]:
        """Where the records with a timestamp since then begin. `own` leaves out those from before the pipeline."""
        # Reading from zero finds the records with no timestamp too.
        starts = self._cluster.offsets_at(self._ends, since_ms) if since_ms > 0 else {}
        return {at: max(starts.get(at, 0), first if own else 0) for at, first in self._firsts.items()}

    def read(self, starts: dict[Partition, int]) -> Iterator[tuple[Partition, Records]]:
        """Former outputs come first, since their records are the older ones."""
        for left in (True, False):
            ranges = {
                at: (start, self._ends[at]) for at, start in starts.items() if bool(self.used[at[0]].left) == left
            }
            for partition, records in scan(self._cluster, ranges):
                if records and any(records.headers):
                    found = map(as_stand_in, records.headers, records.values, repeat(self._pipeline.catalog.inputs))
                    records = records.take([index for index, stand_in in enumerate(found) if not stand_in])
                if records:
                    feeders = [max(self.used[partition[0]].inputs)] * len(records)
                    yield partition, replace(records, topics=feeders, partitions=[UNKNOWN_PARTITION] * len(records))

    def digests(self, records: Records) -> list[int]:
        """Return a hash of each record, which is the same for an input record and its copy in the output."""
        output = "" if self._has_moved else self._pipeline.settings.output_for(records.topics[0])
        timestamps = repeat(0) if self._restamps else (at or 1 for at in records.timestamps)
        whole = zip(repeat(output), records.keys, records.values, (own or None for own in records.headers), timestamps)
        return list(map(xxh3_64_intdigest, map(_pack, whole)))

    def complete_since(self) -> dict[str, int]:
        """For each input whose oldest published records are gone: a timestamp up to which some may be missing."""
        gone = {name: used.left.at for name, used in self.used.items() if used.left and name not in self.topics}
        cut = {
            at: (start, self._ends[at])
            for at, start in self._cluster.starts(self._ends).items()
            if start > self._firsts[at]
        }
        oldest = first_timestamps(self._cluster, cut)
        for name, number in cut:
            left = self.used[name].left
            edge = oldest.get((name, number), left.at if left else self._pipeline.ledger.latest_time())
            gone[name] = max(edge, gone.get(name, edge))
        return {
            topic: edge for name, edge in sorted(gone.items(), key=itemgetter(1)) for topic in self.used[name].inputs
        }


class PublishedWindow:
    """The records that a copy may yet be judged against. The marks must have been read, with no worker running since.

    The journal names the kept records, but not those that passed with no key, and the input may be gone. The output
    has every record, but not its place, and may be compacted. So a record counts if either has it.
    """

    def __init__(self, pipeline: PipelineHistory, since_ms: int) -> None:
        self._pipeline, self._cluster, self._output = pipeline, pipeline.cluster, Output(pipeline)
        self._offsets = kept_offsets(pipeline.ledger, since_ms)
        marks, sources = pipeline.ledger.marks, pipeline.catalog.sources
        ends = {partition: marks[source].offset for partition, source in sources.items() if source in marks}
        # Old history may have been read only just now, so the last window by the records' own timestamps counts too.
        since_ms -= pipeline.horizon() - latest_timestamp(self._cluster, ends, pipeline.horizon())
        self._ranges: dict[Partition, tuple[int, int]] = {}
        self._input_is_whole = not any(
            each.compacted for each in self._cluster.limits(pipeline.catalog.inputs).values()
        )
        self._input_is_whole &= marks.keys() <= pipeline.catalog.partitions.keys()
        log_starts = self._cluster.starts(ends)
        for partition, recent in self._cluster.offsets_at(ends, max(since_ms, 0)).items():
            source, end = sources[partition], ends[partition]
            began = pipeline.ledger.began_at(source)
            first = min(max(recent, began), min(self._offsets.kept[source], default=end))
            self._ranges[partition] = first, end
            self._input_is_whole &= log_starts[partition] <= began or log_starts[partition] < first
        oldest = first_timestamps(self._cluster, self._ranges).values()
        self._since_ms = min([since_ms, *oldest])
        self._output_starts = self._output.starts(self._since_ms, own=True)

    def is_whole(self) -> bool:
        """Whether the input or the output is sure to hold every one of the records still."""
        return self._input_is_whole or (
            not any(limits.compacted for limits in self._cluster.limits(self._output.topics).values())
            and all(edge < self._since_ms for edge in self._output.complete_since().values())
        )

    def read(self) -> Iterator[tuple[Records, list[bool], list[int]]]:
        """Yield batches of one partition each, oldest first, which of their records were published, and the sources
        that they may have come from."""
        held: Counter[int] = Counter()
        for _, records in self._output.read(self._output_starts):
            held.update(self._output.digests(records))
        if not self._input_is_whole:
            gone = held.copy()
            for records in read_ranges(self._cluster, self._ranges):
                _take(gone, self._output.digests(records))
            for partition, records in self._output.read(self._output_starts):
                yield records, _take(gone, self._output.digests(records)), self._sources_of(*partition)
        for records in read_ranges(self._cluster, self._ranges):
            source = self._pipeline.catalog.sources[records.topics[0], records.partitions[0]]
            kept, forgotten = self._offsets.kept[source], self._offsets.forgotten[source]
            pairs = zip(records.offsets, _take(held, self._output.digests(records)))
            yield records, [(seen or offset in kept) and offset not in forgotten for offset, seen in pairs], [source]

    def _sources_of(self, output: str, number: int) -> list[int]:
        catalog = self._pipeline.catalog
        return [
            source
            for (name, own), source in catalog.sources.items()
            if name in self._output.used[output].inputs
            and (own == number or catalog.inputs[name].partitions != self._output.topics[output].partitions)
        ]


def _take(held: Counter[int], digests: list[int]) -> list[bool]:
    """Say which of the digests `held` has, and remove them. Of identical records, the earliest count as published."""
    found = []
    for digest in digests:
        found.append(held[digest] > 0)
        if found[-1]:
            held[digest] -= 1
    return found
