"""A pipeline that has run, opened by a command that looks into it. Opening one creates nothing."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.identity.identity import settings_of
from firstseen.migrations.key_versions import identity_at, version_of
from firstseen.model.claims import UNKNOWN_PARTITION, Claim
from firstseen.model.stored import VERSION
from firstseen.settings import FOREVER, Settings, format_duration
from firstseen.stream.entries import Entry
from firstseen.stream.journal.agreement import Agreement
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Epoch
from firstseen.stream.journal.histories import Event, key_histories
from firstseen.stream.journal.ledger import PREFIX, InternalTopics, Ledger
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.modes import Mode, mode_of
from firstseen.stream.modes.store import namespace_of, open_store
from firstseen.stream.ports import Cluster
from firstseen.stream.redis.address import parse_address
from firstseen.stream.setup.creation import check_intact
from firstseen.stream.setup.history import PipelineHistory
from firstseen.stream.stores.store import RedisStore

_KEY_FUNCTION = "the key function"  # as an epoch names it among the key's parts
_LOCATING = ("brokers", "redis", "kafka", "oauth_callback", "schema_registry", "proto", "message")
_ESCAPE = re.compile(r"\\(?:[tnr]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U000[1-9a-f][0-9a-f]{4})")


@dataclass(frozen=True)
class Kept:
    """A kept record, for a person. Times are the records' own, in milliseconds."""

    place: str
    time: int
    until: int | None
    """Copies with an earlier time are duplicates. None in the window `forever`."""


@dataclass
class StoredPipeline(PipelineHistory):
    """`settings` are the given ones, completed from what the pipeline has stored and checked against that."""

    cluster: KafkaCluster
    identity: Identity
    epoch: Epoch

    @cached_property
    def mode(self) -> Mode:
        return mode_of(self.settings, self.identity)

    @cached_property
    def store(self) -> RedisStore:
        """Connects on first use, so that what needs only Kafka works while Redis is down."""
        require_redis(self.settings, self.epoch)
        return open_store(self.settings, self.identity, namespace_of(self.settings, self.catalog))

    @property
    def has_key_function(self) -> bool:
        return _KEY_FUNCTION in self.epoch.key_settings["key"]

    @property
    def awaits_upgrade(self) -> bool:
        return "key_version" not in self.epoch.key_settings

    @property
    def cannot_identify(self) -> str:
        """Why a record's key cannot be found here. Empty if it can."""
        if self.has_key_function:
            return "its key comes from a Python function"
        otherwise = ", or --proto and --message" if "protobuf" in self.settings.formats else ""
        return f"decoding it needs --schema-registry{otherwise}" if self.settings.lacks_registry else ""

    def keys_for(self, parts: Sequence[str]) -> list[bytes]:
        """The stored keys that one typed key may mean. An invisible character may be spelled as `keys` shows it."""
        if keys := self.identity.keys_for(parts):
            unescaped = [_ESCAPE.sub(_invisible, part) for part in parts]
            return list(dict.fromkeys(keys + self.identity.keys_for(unescaped)))
        raise SettingsError("A key cannot have an empty part: such a record has no usable key, and is never dropped.")

    def is_changelog(self, topic: str) -> bool:
        """Whether a record of this input replaces the earlier ones with its Kafka key."""
        limits = self.cluster.limits([topic, self.settings.output_for(topic)]).values()
        return (
            self.settings.preset == "debezium"
            or self.settings.mode.compares_readings
            or any(it.compacted for it in limits)
        )

    def histories(
        self,
        select: Callable[[Entry], Iterable[bytes]],
        since_ms: int = 0,
        on_barriers: Callable[[Entry], None] = lambda entry: None,
    ) -> dict[bytes, list[Event]]:
        """The `key_histories` of the entries that count in this pipeline's mode."""
        return key_histories(self.ledger, select, since_ms, on_barriers, self.mode.ignored_entries)

    def describe(self, claim: Claim, latest: int | None = None) -> Kept:
        """Needs the marks to have been read, since they name the topics that are gone.

        `latest` is the time of the last copy that has prolonged the claim.
        """
        mark, window = self.ledger.marks.get(claim.source), self.settings.window
        topic = mark.topic if mark else self.catalog.partitions.get(claim.source, ("?",))[0]
        until = None if window == FOREVER else (claim.time if latest is None else latest) + window
        if claim.partition == UNKNOWN_PARTITION:
            return Kept("a place that the input has deleted", claim.time, until)
        return Kept(f"{topic}:{claim.partition}:{claim.offset}", claim.time, until)

    def close(self) -> None:
        if "store" in vars(self):
            self.store.close()


@contextmanager
def open_pipeline(given: Settings) -> Iterator[StoredPipeline]:
    """Raises unless the pipeline exists, and every given setting that it has stored agrees with it."""
    require_name(given)
    with closing(KafkaCluster(Clients(given))) as cluster:
        cluster.connect()
        ledger = Ledger(cluster, given.pipeline)
        if not cluster.topics([ledger.names.epochs]) or (newest := ledger.newest_epoch()) < 0:
            raise unknown_pipeline(given, cluster)
        epoch = ledger.epochs(newest, newest)[0]
        check_intact(ledger, cluster.topics(ledger.names))
        (committed_end,) = cluster.stable_ends([(ledger.names.marks, 0)]).values()
        ledger.read_marks(end=committed_end)  # so that no command waits for a transaction unless it has to
        settings, identity = _adopt(given, epoch, ledger.options())
        catalog = Catalog.fetch(settings, cluster)
        with closing(StoredPipeline(settings, cluster, ledger, catalog, identity, epoch)) as pipeline:
            yield pipeline


def only_locating(given: Settings) -> Settings:
    """Just the settings that find a pipeline, for a command whose other ones may differ from the pipeline's."""
    require_name(given)
    own = {name: getattr(given, name) for name in _LOCATING if name in given.model_fields_set}
    return Settings(name=given.pipeline, **own)


def require_stopped(settings: Settings, cluster: Cluster) -> None:
    if members := cluster.members():
        raise FirstseenError(
            f"Pipeline {settings.pipeline} has {members} running worker(s). Stop them first. "
            "One that was killed counts for 10 s more."
        )


def require_no_older_workers(pipeline: StoredPipeline) -> None:
    """For a command that writes to the internal topics."""
    if pipeline.epoch.shared_settings.get("format_version") != VERSION and pipeline.cluster.members():
        raise FirstseenError(
            f"Workers of an earlier release run {pipeline.settings.pipeline}, and would stop at what this command "
            "writes. Finish the upgrade first, or use that release's command."
        )


def require_name(settings: Settings) -> None:
    if not (settings.name or settings.output):
        raise SettingsError("Say which pipeline is meant, with --name or --output.")


def require_redis(settings: Settings, epoch: Epoch) -> None:
    """Refuse to fall back on the default Redis when the pipeline uses another."""
    address = str(parse_address(settings.redis.get_secret_value()))
    if "redis" not in settings.model_fields_set and epoch.server.partition(" ")[0] != address:
        raise SettingsError(
            f"Pipeline {settings.pipeline} uses the Redis at {epoch.server}. Give its URL with --redis."
        )


def _adopt(given: Settings, epoch: Epoch, options: dict[str, Any]) -> tuple[Settings, Identity]:
    fields = Settings.model_fields
    stored = {
        name: value for name, value in options.items() if name in fields and value and value != fields[name].default
    }
    stored |= {name: value for name, value in epoch.shared_settings.items() if name in fields and value}
    stored |= settings_of(epoch.key_settings)
    stored["window"] = format_duration(epoch.shared_settings["window"])
    function = (lambda record: None) if _KEY_FUNCTION in epoch.key_settings["key"] else None
    try:
        settings = Settings(**stored | {name: getattr(given, name) for name in given.model_fields_set})
        # Typed keys are encoded alike in every parsed format, so only decoding a record needs the registry.
        stand_in = {"format": "json" if len(settings.formats) == 1 else "json,msgpack", "proto": None}
        readable = settings.model_copy(update=stand_in) if settings.lacks_registry else settings
        identity = identity_at(version_of(epoch.key_settings), readable, function)
        as_stored = {"format": settings.format, "key_version": epoch.key_settings.get("key_version")}
        Agreement.of(settings, identity.key_settings | as_stored).check(epoch)
    except SettingsError as error:
        raise SettingsError(f"{error}\nThis command can read the pipeline's own settings: give just --name.") from None
    return settings, identity


def _invisible(escape: re.Match[str]) -> str:
    character = escape[0].encode().decode("unicode_escape")
    return escape[0] if character.isprintable() else character


def unknown_pipeline(settings: Settings, cluster: KafkaCluster) -> FirstseenError:
    topics = cluster.topic_names()
    stems = {topic.removeprefix(PREFIX).rpartition(".")[0] for topic in topics}
    names = [name for name in stems - {settings.pipeline} if InternalTopics.of(name).epochs in topics]
    close = difflib.get_close_matches(settings.pipeline, names, n=1)
    hint = f"Did you mean --name {close[0]}?" if close else "Check --name and --brokers."
    return FirstseenError(f"No pipeline named {settings.pipeline} has run in this Kafka. {hint}")
