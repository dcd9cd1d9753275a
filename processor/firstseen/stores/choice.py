"""Opening the Redis store that a pipeline's settings ask for."""

from firstseen.identity import Identity
from firstseen.protocol.catalog import Catalog
from firstseen.protocol.ledger import InternalTopics
from firstseen.settings import Settings
from firstseen.stores import shards
from firstseen.stores.base import RedisStore
from firstseen.stores.exact import ExactStore
from firstseen.stores.link import Link
from firstseen.stores.states import StateStore


def namespace_of(settings: Settings, catalog: Catalog) -> bytes:
    return shards.namespace(settings.pipeline, catalog.internal[InternalTopics.of(settings.pipeline).epochs].id)


def open_store(settings: Settings, identity: Identity, namespace: bytes, link: Link | None = None) -> RedisStore:
    link = link or Link(settings.redis.get_secret_value())
    if settings.mode == "changes":
        return StateStore(link, namespace, settings, identity.unchanged)
    return ExactStore(link, namespace, settings)
