"""Turning tokens back into records, by reading their originals from the input."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import TracebackType

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model import tokens
from firstseen.model.records import Headers, Records
from firstseen.model.tokens import Token
from firstseen.settings import Settings
from firstseen.stream.journal.reading import stretches
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.ports import Topic

_TOKEN = msgspec.json.Decoder(Token)


class NoOriginal(FirstseenError):
    """A token cannot be expanded. Its original has aged out, or the token is not one to follow."""


@dataclass(slots=True)
class Expanded:
    value: bytes | None
    headers: Headers
    """Without the one that marked the token."""

    was_token: bool = False
    error: NoOriginal | None = None
    """Why the record is still a token."""


class Expander:
    """`with Expander(Settings(brokers=..., input="orders")) as expander:`

    Whoever may write to the input may forge a token, so tokens are followed only into the topics that `input` or
    `input_regex` names. Every method may raise `Unavailable`.
    """

    def __init__(self, settings: Settings) -> None:
        if not (settings.input or settings.input_regex):
            raise FirstseenError("Say which topics the tokens may point to, with --input or --input-regex.")
        self._settings = settings
        self._cluster = KafkaCluster(Clients(settings))

    def __enter__(self) -> "Expander":
        self._cluster.connect()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._cluster.close()

    def expand(self, value: bytes | None, headers: Headers | None) -> bytes | None:
        """Return a token's original value, or any other record's own. Raises `NoOriginal`."""
        (expanded,) = self.expand_all([(value, headers)])
        if expanded.error:
            raise expanded.error
        return expanded.value

    def expand_all(self, records: Iterable[tuple[bytes | None, Headers | None]]) -> list[Expanded]:
        """Expand pairs of value and headers. This is far quicker than one at a time."""
        results = [Expanded(value, list(headers or ())) for value, headers in records]
        # Behind two pipelines a token's original may be a token again, and then it has the header twice.
        while waiting := [each for each in results if not each.error and tokens.HEADER in dict(each.headers)]:
            wanted = []
            for each in waiting:
                each.was_token = True
                try:
                    wanted.append((each, self._token(each)))
                except NoOriginal as error:
                    each.error = error
            originals = self._originals({token for _, token in wanted})
            for each, token in wanted:
                if isinstance(original := originals[token], NoOriginal):
                    each.error = original
                else:
                    each.value = original
                    del each.headers[max(i for i, (name, _) in enumerate(each.headers) if name == tokens.HEADER)]
        return results

    def read(self, topic: str) -> Iterator[tuple[Records, list[Expanded]]]:
        """Yield a topic's committed records up to its present end, partition by partition, with their expansions."""
        found = self._cluster.topics([topic])
        if not found:
            raise FirstseenError(f"The topic {topic} does not exist. Check its name.")
        partitions = [(topic, number) for number in range(found[topic].partitions)]
        for partition, end in sorted(self._cluster.ends(partitions).items()):
            for records in self._cluster.read(partition, self._cluster.starts([partition])[partition], end):
                yield records, self.expand_all(zip(records.values, records.headers))

    def _token(self, record: Expanded) -> Token:
        if dict(record.headers)[tokens.HEADER] != tokens.VERSION:
            raise NoOriginal("The token has a format that this release does not know. Upgrade firstseen.")
        try:
            token = _TOKEN.decode(record.value or b"")
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise NoOriginal(f"The record has the header {tokens.HEADER}, but its value is not a token.") from None
        regex = self._settings.input_regex
        named = regex and re.fullmatch(r"[\w.-]{1,249}", token.topic, re.ASCII) and re.fullmatch(regex, token.topic)
        if not (named or token.topic in self._settings.input):
            raise NoOriginal(f"The token points to {token.topic[:249]!r}. To let it be read, name it with --input.")
        return token

    def _originals(self, wanted: set[Token]) -> dict[Token, bytes | NoOriginal | None]:
        topics = self._cluster.topics({token.topic for token in wanted})
        groups: dict[tuple[str, str, int], list[Token]] = {}
        for token in sorted(wanted, key=lambda token: token.offset):
            groups.setdefault((token.topic, token.topic_id, token.partition), []).append(token)
        found: dict[Token, bytes | NoOriginal | None] = {}
        for group in groups.values():
            found.update(self._from_partition(topics.get(group[0].topic), group))
        return found

    def _from_partition(
        self, topic: Topic | None, group: Sequence[Token]
    ) -> Iterator[tuple[Token, bytes | NoOriginal | None]]:
        if topic is None or topic.id != group[0].topic_id or not 0 <= group[0].partition < topic.partitions:
            cause = "its topic was deleted, or this is another Kafka cluster"
            yield from ((token, _gone(token, cause)) for token in group)
            return
        partition = (topic.name, group[0].partition)
        start, end = self._cluster.starts([partition])[partition], self._cluster.ends([partition])[partition]
        offsets = [token.offset for token in group if start <= token.offset < end]
        needed = set(offsets)
        values: dict[int, bytes | None] = {}
        for first, after in stretches(offsets):
            for records in self._cluster.read(partition, first, after):
                values.update(pair for pair in zip(records.offsets, records.values) if pair[0] in needed)
        for token in group:
            if token.offset in values:
                yield token, values[token.offset]
            elif token.offset < start:
                cause = f"it has aged out, and the partition now starts at {start}. Keep the input as long as tokens"
                yield token, _gone(token, cause)
            else:
                yield token, _gone(token, "that offset holds no record, as after compaction")


def _gone(token: Token, cause: str) -> NoOriginal:
    return NoOriginal(f"The original at {token.topic}:{token.partition}:{token.offset} is gone: {cause}.")
