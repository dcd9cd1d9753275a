"""Opening the Redis store of a pipeline's mode."""

from firstseen.identity import Identity
from firstseen.model.stores import STORES
from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.modes import mode_of
from firstseen.stream.redis import shards
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.store import RedisStore


def namespace_of(settings: Settings, catalog: Catalog) -> bytes:
    return shards.namespace(settings.pipeline, catalog.internal[InternalTopics.of(settings.pipeline).epochs].id)


def open_store(settings: Settings, identity: Identity, namespace: bytes, link: Link | None = None) -> RedisStore:
    link = link or Link(settings.redis.get_secret_value(), prefix=namespace)
    ttl_ms = 0 if settings.window == FOREVER else settings.window + settings.grace
    session = Session(link, namespace, ttl_ms, STORES[settings.store].barrier_lives)
    return RedisStore(session, mode_of(settings, identity).key_store(session))


def bytes_needed(settings: Settings, identity: Identity, claims: int, key_bytes: int) -> int:
    """Estimate the memory of the store in these settings, without a server. `key_bytes` is all the keys' size."""
    return open_store(settings, identity, shards.namespace(settings.pipeline, "")).bytes_needed(claims, key_bytes)
