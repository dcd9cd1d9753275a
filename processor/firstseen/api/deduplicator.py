"""Deduplicating inside a consumer of one's own."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from os import PathLike
from typing import Literal, Self, TypeVar

from firstseen.api.arguments import Key, split_arguments
from firstseen.api.block import Block
from firstseen.api.judge import Judge
from firstseen.errors import FirstseenError, SettingsError
from firstseen.model.summary import Summary
from firstseen.settings import Settings

T = TypeVar("T")


class Deduplicator:
    """Remembers the keys of processed messages: in this process, or with `redis` and `name` for all that share those.

    It loses nothing. It may repeat after a crash, after Redis has lost data, and when two consumers hold copies at the
    same moment. The arguments are the settings of the same names, and `key` may be a function of a `Record`.
    A message that is delivered again passes again, unless `redelivered` is "drop".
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
        only: str | None = None,
        format: str | Sequence[str] | None = None,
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
        redelivered: Literal["pass", "drop"] = "pass",
        timeout_s: float | None = None,
    ) -> None:
        rule = {"window": window, "grace": grace, "preset": preset, "format": format, "time": time, "ignore": ignore}
        storage = {"redis": redis, "name": name, "fold_case": fold_case, "hash_keys": hash_keys}
        content = {
            "only": only,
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
        if redelivered not in ("pass", "drop"):
            raise SettingsError(f'redelivered must be "pass" or "drop", not {redelivered!r}.')
        self._judge = Judge(settings, function, in_redis=redis is not None, drops_redelivered=redelivered == "drop")
        self._timeout_s = timeout_s

    def unique(self, messages: Iterable[T]) -> Block[T]:
        """Give the messages of one batch that are not copies, in order. Process them inside `with` or `async with`.

        Their keys are claimed only if the block ends without an exception, and not for those that a `break` left
        over. A message is one of confluent-kafka, kafka-python or aiokafka, a `Message`, or a dict.

        If the batch has conflicts that the block did not read from `conflicts`, and `on_conflict` was not given, the
        block ends with a FirstseenError and claims nothing.
        """
        if isinstance(messages, dict) or not hasattr(messages, "__iter__"):
            raise FirstseenError(
                f"unique() takes a list of messages, not {type(messages).__name__}. Put a single message in a list. Of "
                "what poll() or getmany() returns, give each partition's list."
            )
        return Block(self._judge, list(messages), self._timeout_s)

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
