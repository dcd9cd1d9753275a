"""Deduplicating inside a consumer of one's own."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Literal, Self, TypeVar

from firstseen.api.arguments import Key, split_arguments
from firstseen.api.claims import Claims, MemoryClaims, RedisClaims
from firstseen.api.judge import Judge, Outage
from firstseen.api.messages import to_records
from firstseen.api.summary import Summary
from firstseen.errors import SettingsError, Unavailable
from firstseen.identity import Identity
from firstseen.settings import Settings

T = TypeVar("T")


class Deduplicator:
    """Remembers the keys of processed messages: in this process, or with `redis` and `name` for all that share those.

    It loses nothing. It may repeat after a crash, after Redis has lost data, and when two consumers hold copies at the
    same moment. The arguments are the settings of the same names, and `key` may be a function of a `Record`.
    An outage is waited out, for at most `timeout_s` if that is given. Raises SettingsError.
    """

    def __init__(
        self,
        key: Key | None = None,
        *,
        window: str | timedelta = "1h",
        redis: str | None = None,
        name: str | None = None,
        preset: Literal["cloudevents", "debezium"] | None = None,
        format: Literal["json", "msgpack", "raw", "avro", "protobuf", "json-schema"] = "json",
        time: str | None = None,
        ignore: str | Sequence[str] = (),
        fold_case: bool = False,
        hash_keys: bool = False,
        grace: str | timedelta | None = None,
        schema_registry: str | None = None,
        timeout_s: float | None = None,
    ) -> None:
        rule = {"window": window, "grace": grace, "preset": preset, "format": format, "time": time, "ignore": ignore}
        storage = {"redis": redis, "name": name, "fold_case": fold_case, "hash_keys": hash_keys}
        given, function = split_arguments(key, {**rule, **storage, "schema_registry": schema_registry})
        settings = Settings(**given)
        if not (function or settings.key or settings.preset):
            raise SettingsError('No key is set. Say what makes two messages the same, as in key="order_id".')
        if redis is not None and name is None:
            raise SettingsError("Give a name with redis. Consumers of one name drop each other's copies.")
        identity = Identity(settings, function, fingerprints=False)
        claims: Claims = MemoryClaims(settings) if redis is None else RedisClaims(settings, identity.key_settings)
        self._judge = Judge(settings, identity, claims)
        self._timeout_s = timeout_s

    @contextmanager
    def unique(self, messages: Iterable[T]) -> Iterator[list[T]]:
        """Give the messages of one batch that are not copies, in order. Process all of them inside the `with` block.

        Their keys are claimed only if the block ends without an exception. Commit offsets after it.
        A message is one of confluent-kafka, kafka-python or aiokafka, or a `Message`.
        """
        given = list(messages)
        records = to_records(given)
        batch = self._patiently(lambda: self._judge.look_up(records))
        verdicts = list(map(batch.judge, range(len(given))))
        yield [message for message, verdict in zip(given, verdicts) if verdict.passes]
        self._judge.processed(verdicts, batch.oddities)
        self._patiently(self._judge.save)

    @property
    def summary(self) -> Summary:
        """The messages of every batch that has been processed."""
        return Summary.of(self._judge.counts)

    def close(self) -> None:
        """Drop the connections to Redis."""
        self._judge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _patiently(self, call: Callable[[], T]) -> T:
        outage = Outage()
        while True:
            try:
                return call()
            except Unavailable as error:
                if self._timeout_s is not None and time.monotonic() - outage.began >= self._timeout_s:
                    raise
                time.sleep(outage.pause_s(error))
