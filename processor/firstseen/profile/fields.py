"""The values that each possible key part has in some records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from firstseen.identity import Identity, parse_time
from firstseen.identity.keys import encode_documents, encode_parts
from firstseen.identity.parts import parse_field, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.values import MISSING, UNKNOWN_FIELDS
from firstseen.profile.history import Column
from firstseen.profile.inputs import Chunk, Input
from firstseen.profile.kinds import Kind, kind_of
from firstseen.settings.topic_names import merged_name

RECORDS_MAX, BYTES_MAX = 50_000, 24 * 2**20
FIELDS_MAX = 150
_DEPTH_MAX = 6
_DOCUMENTS_SEARCHED = 500
_SHOWN_CHARACTERS = 40
_PRESET_SIGNS = {"cloudevents": {"specversion", "header:ce_id"}, "debezium": {"op", "payload.op"}}


@dataclass(slots=True, eq=False)
class Field:
    name: str
    """As --key spells it."""
    in_payload: bool
    numbers: Column
    """Each record's index into `values`. It is 0 where the record has none."""
    values: list[Any]
    kind: Kind
    folded: bool = False
    """Whether its values are told apart as under --fold-case, although that was not given."""

    def follows_the_log(self) -> bool:
        """Whether this is a time that moves with the records, as an event's does and a birthday does not."""
        if self.kind is not Kind.TIME or len(self.values) < 10:
            return False
        times = [parse_time(value) or 0 for value in self.values[1 :: len(self.values) // 200 + 1]]
        ranks = np.argsort(np.argsort(times))
        return len(set(times)) > 1 and abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) > 0.9

    def with_folded_case(self) -> "Field | None":
        """This field as --fold-case would read it, if that takes any two of its values for one."""
        if self.kind is not Kind.ID:
            return None
        numbers: dict[bytes | None, int] = {None: 0}
        merged = [
            0,
            *(numbers.setdefault(part, len(numbers)) for part in encode_parts(self.values[1:], True, Counter())),
        ]
        if len(numbers) == len(self.values):
            return None
        values = [self.values[at] for at in np.unique(merged, return_index=True)[1]]
        return replace(self, numbers=np.array(merged)[self.numbers], values=values, folded=True)

    def shown(self, row: int) -> str | None:
        value = self.values[self.numbers[row]]
        text = value.decode(errors="backslashreplace") if type(value) is bytes else str(value)
        return None if value is None else text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS)


@dataclass(slots=True)
class Example:
    """Two records with one key."""

    places: tuple[str, str]
    different: dict[str, tuple[str | None, str | None]]
    same: dict[str, str | None]


class Fields:
    """A row is a record that is not a tombstone. Those of topics are in the order of their timestamps."""

    def __init__(self, source: Input, chunks: list[Chunk]) -> None:
        self._source, self._chunks, settings = source, chunks, source.settings
        self._table = table = settings.format in ("csv", "tsv")
        self._values = [value for chunk in chunks for value in chunk.records.values]
        self._rows = np.flatnonzero([value is not None for value in self._values])
        if source.scope.kind == "topics":
            timestamps = np.concatenate([chunk.records.timestamps for chunk in chunks])
            self._rows = self._rows[np.argsort(timestamps[self._rows], kind="stable")]
        self.ignored = settings.ignore
        self._payloads: dict[tuple[str, ...], Column] = {}
        documents = self._documents(())
        flat = [document for some in documents for document in some]
        self.documents = [flat[row] for row in self._rows]
        self.unparsable = sum(document is MISSING for document in self.documents)
        searched = flat[:: len(flat) // _DOCUMENTS_SEARCHED + 1]
        paths = Counter(path for document in searched for path in _leaves(document, ()))
        in_payload = [str(path[0] if table else Path(path)) for path, _ in paths.most_common(FIELDS_MAX)]
        headers = Counter(name for it in chunks for pairs in it.records.headers for name, _ in pairs or () if name)
        names = [*in_payload, *(f"header:{name}" for name, _ in headers.most_common(FIELDS_MAX // 3)), "record:key"]

        def field(name: str) -> Field:
            read = parse_part(name, "--key", table=table).read
            found = [value for chunk, some in zip(chunks, documents) for value in read(chunk.records, some)]
            numbers = self.numbered(encode_parts(found, settings.fold_case, Counter()))
            distinct, firsts = np.unique(numbers, return_index=True)
            values = [found[row] for row in self._rows[firsts[distinct > 0]]]
            return Field(name, name in in_payload, numbers, [None, *values], kind_of(values, len(self)))

        self.all = [it for it in map(field, names) if it.numbers.any()]
        self.presets = [name for name, signs in _PRESET_SIGNS.items() if not table and signs.intersection(names)]
        scope = cache(lambda topic: merged_name(settings.input_regex, topic) if settings.input_regex else "")
        self.scopes = self.numbered(scope(topic) for chunk in chunks for topic in chunk.records.topics)
        """Keys meet only within a scope."""

    def __len__(self) -> int:
        return len(self._rows)

    def numbered(self, items: Iterable[Any]) -> Column:
        """Given an item for each record, number the rows' distinct items as they come, with 0 for None."""
        listed, numbers = list(items), {None: 0}
        return np.array([numbers.setdefault(listed[row], len(numbers)) for row in self._rows.tolist()], np.int64)

    def payloads(self, ignore: tuple[str, ...] = ()) -> Column:
        """The whole payloads, less these fields and those that --ignore names."""
        if ignore not in self._payloads:
            digests = [digest for some in self._documents(ignore) for digest in encode_documents(some, False)]
            self._payloads[ignore] = self.numbered(digest or value for digest, value in zip(digests, self._values))
        return self._payloads[ignore]

    def preset(self, name: str) -> tuple[Column, Column]:
        """The keys, and the compared payloads."""
        settings = self._source.settings.model_copy(update={"preset": name})
        identity = Identity(settings, kafka_keys=self._source.scope.kind != "files")
        found = [identity.identify(chunk.records) for chunk in self._chunks]
        return self.numbered(key for it in found for key in it.keys), self.numbered(
            fingerprint for it in found for fingerprint in it.fingerprints
        )

    def differing(self, earlier: Column, later: Column) -> dict[str, int]:
        """In how many of these pairs of rows each field differs, the most frequent first."""
        counts = Counter({it.name: int((it.numbers[earlier] != it.numbers[later]).sum()) for it in self.all})
        return dict((+counts).most_common())

    def example(self, earlier: Column, later: Column) -> Example | None:
        """Of these pairs of rows, one that differs in the most fields. --hash-keys asks that no value be shown."""
        if not len(later) or self._source.settings.hash_keys:
            return None
        at = np.argmax(sum(it.numbers[earlier] != it.numbers[later] for it in self.all))
        one, other = earlier[at], later[at]
        different = {
            it.name: (it.shown(one), it.shown(other)) for it in self.all if it.numbers[one] != it.numbers[other]
        }
        same = {it.name: it.shown(one) for it in self.all if it.numbers[one] and it.name not in different}
        return Example((self._place(one), self._place(other)), different, same)

    def _place(self, row: int) -> str:
        records, at = [(it.records, at) for it in self._chunks for at in range(len(it.records))][self._rows[row]]
        files = self._source.scope.kind == "files"
        return f"{records.topics[at].rpartition('/')[2]}:{records.offsets[at]}" if files else records.place(at)

    def _documents(self, ignore: tuple[str, ...]) -> list[list[Any]]:
        documents = list(map(self._source.documents, self._chunks))
        for name in (*self.ignored, *ignore):
            for some in documents:
                parse_field(name, "--ignore", table=self._table).remove_all(some)
        return documents


def _leaves(node: Any, steps: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Arrays count as one value: a key is seldom one of their items."""
    if type(node) is dict and len(steps) < _DEPTH_MAX:
        for name, value in node.items():
            if type(name) is str and name != UNKNOWN_FIELDS:
                yield from _leaves(value, (*steps, name))
    elif steps and node is not None:
        yield steps
