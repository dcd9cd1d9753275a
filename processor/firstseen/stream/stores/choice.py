"""Opening the Redis store that a pipeline's settings ask for."""

from collections.abc import Callable

from firstseen.identity import Identity
from firstseen.model.stores import BLOOM, COMPACT, EXACT
from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.redis import shards
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.bloom import BloomStore
from firstseen.stream.stores.compact import CompactStore
from firstseen.stream.stores.exact import ExactStore
from firstseen.stream.stores.sliding import SlidingStore
from firstseen.stream.stores.states import StateStore
from firstseen.stream.stores.store import RedisStore

_STORES: dict[str, Callable[[Session, Settings], KeyStore]] = {
    EXACT.name: ExactStore,
    COMPACT.name: CompactStore,
    BLOOM.name: BloomStore,
}


def namespace_of(settings: Settings, catalog: Catalog) -> bytes:
    return shards.namespace(settings.pipeline, catalog.internal[InternalTopics.of(settings.pipeline).epochs].id)


def open_store(settings: Settings, identity: Identity, namespace: bytes, link: Link | None = None) -> RedisStore:
    link = link or Link(settings.redis.get_secret_value(), prefix=namespace)
    session = Session(link, namespace, 0 if settings.window == FOREVER else settings.window + settings.grace)
    if settings.mode.compares_readings:
        return RedisStore(session, StateStore(session, settings, identity.unchanged))
    return RedisStore(session, (SlidingStore if settings.sliding else _STORES[settings.store])(session, settings))


def bytes_needed(settings: Settings, identity: Identity, claims: int, key_bytes: int) -> int:
    """Estimate the memory of the store in these settings, without a server. `key_bytes` is all the keys' size."""
    return open_store(settings, identity, shards.namespace(settings.pipeline, "")).bytes_needed(claims, key_bytes)
