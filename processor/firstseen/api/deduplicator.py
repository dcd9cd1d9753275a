"""Deduplicating inside a consumer of one's own."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from os import PathLike
from typing import Literal, Self, TypeVar

from firstseen.api.arguments import Key, split_arguments
from firstseen.api.fresh import Fresh
from firstseen.api.judge import Judge, Outage
from firstseen.api.messages import to_records
from firstseen.errors import SettingsError, Unavailable
from firstseen.model.summary import Summary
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
        format: Literal["json", "msgpack", "raw", "avro", "protobuf", "json-schema"] | None = None,
        time: str | None = None,
        time_format: str | None = None,
        placeholder: str | Sequence[str] | None = None,
        ignore: str | Sequence[str] = (),
        compare: str | Sequence[str] = (),
        on_conflict: Literal["set-aside", "drop"] | None = None,
        fold_case: bool = False,
        hash_keys: bool = False,
        grace: str | timedelta | None = None,
        schema_registry: str | None = None,
        proto: str | PathLike[str] | None = None,
        message: str | None = None,
        timeout_s: float | None = None,
    ) -> None:
        rule = {"window": window, "grace": grace, "preset": preset, "format": format, "time": time, "ignore": ignore}
        storage = {"redis": redis, "name": name, "fold_case": fold_case, "hash_keys": hash_keys}
        content = {
            "time_format": time_format,
            "placeholder": placeholder,
            "compare": compare,
            "on_conflict": on_conflict,
        }
        schemas = {"schema_registry": schema_registry, "proto": proto, "message": message}
        given, function = split_arguments(key, {**rule, **content, **storage, **schemas})
        settings = Settings(**given)
        if not (function or settings.key or settings.preset):
            raise SettingsError('No key is set. Say what makes two messages the same, as in key="event_id".')
        if redis is not None and name is None:
            raise SettingsError("Give a name with redis. Consumers of one name drop each other's copies.")
        self._judge = Judge(settings, function, in_redis=redis is not None)
        self._timeout_s = timeout_s

    @contextmanager
    def unique(self, messages: Iterable[T]) -> Iterator[Fresh[T]]:
        """Give the messages of one batch that are not copies, in order. Process them inside the `with` block.

        Their keys are claimed only if the block ends without an exception, and not for those that a `break` left
        over. A message is one of confluent-kafka, kafka-python or aiokafka, a `Message`, or a dict.
        """
        given = list(messages)
        if self._judge.settings.format != "json" and any(isinstance(each, Mapping) for each in given):
            raise SettingsError("Dicts are judged as JSON. Leave `format` out, or give messages that hold bytes.")
        records = to_records(given)
        lookup = self._patiently(lambda: self._judge.look_up(records))
        outcome = lookup.judge(range(len(given)))
        passed = [index for index in range(len(given)) if index not in outcome.originals]
        conflicts = [] if self._judge.settings.on_conflict == "drop" else outcome.conflicts
        fresh = Fresh(map(given.__getitem__, passed), map(given.__getitem__, conflicts))
        yield fresh
        if left := {index for index in passed if fresh.was_left(given[index])}:
            lookup.rewind()
            outcome = lookup.judge(sorted({*range(min(left)), *passed} - left))
        outcome.counts.oddities.update(lookup.identities.oddities)
        self._judge.processed(lookup, outcome)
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
