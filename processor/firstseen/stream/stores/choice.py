"""Opening the Redis store that a pipeline's settings ask for."""

from collections.abc import Callable

from firstseen.identity import Identity
from firstseen.model.stores import BLOOM, COMPACT, EXACT
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.redis import shards
from firstseen.stream.redis.link import Link
from firstseen.stream.stores.base import RedisStore
from firstseen.stream.stores.bloom import BloomStore
from firstseen.stream.stores.compact import CompactStore
from firstseen.stream.stores.exact import ExactStore
from firstseen.stream.stores.spans import SpanStore
from firstseen.stream.stores.states import StateStore

_STORES: dict[str, Callable[[Link, bytes, Settings], RedisStore]] = {
    EXACT.name: ExactStore,
    COMPACT.name: CompactStore,
    BLOOM.name: BloomStore,
}


def namespace_of(settings: Settings, catalog: Catalog) -> bytes:
    return shards.namespace(settings.pipeline, catalog.internal[InternalTopics.of(settings.pipeline).epochs].id)


def open_store(settings: Settings, identity: Identity, namespace: bytes, link: Link | None = None) -> RedisStore:
    link = link or Link(settings.redis.get_secret_value(), prefix=namespace)
    if settings.mode.compares_readings:
        return StateStore(link, namespace, settings, identity.unchanged)
    if settings.sliding:
        return SpanStore(link, namespace, settings)
    return _STORES[settings.store](link, namespace, settings)


def bytes_needed(settings: Settings, identity: Identity, claims: int, key_bytes: int) -> int:
    """Estimate the memory of the store in these settings, without a server. `key_bytes` is all the keys' size."""
    return open_store(settings, identity, shards.namespace(settings.pipeline, "")).bytes_needed(claims, key_bytes)
