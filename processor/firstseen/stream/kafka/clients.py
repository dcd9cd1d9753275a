"""Configuring librdkafka's clients, and putting their errors into words."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.settings import Settings
from firstseen.stream.kafka.fetch_size import SAFE_BYTES, FetchSize
from firstseen.stream.kafka.oauth import Tokens

log = logging.getLogger("firstseen")
_SILENT = logging.Logger("librdkafka")  # even at level 0 it prints errors that a worker gets over, and not as JSON
_SILENT.disabled = True
# With -X debug. Writing to a relayed standard error itself, the client could block on a full pipe and hold the GIL.
_DEBUGGING = logging.getLogger("firstseen.librdkafka")
_DEBUGGING.setLevel(logging.DEBUG)

LARGEST_RECORD_BYTES = 1_000_000_000  # librdkafka's own bound; the topics' limits are the ones that count
DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
SEE_PLAN = "`firstseen plan` lists the ACLs needed."
_NO_KERBEROS = (
    "The confluent-kafka wheel has no Kerberos, which is the default mechanism. Set another with -X sasl.mechanism, "
    "or build confluent-kafka against a librdkafka that has it."
)
_SECRET = re.compile("password|secret|jaas|token|passphrase|key.pem|oauthbearer.config")

_CONSUMER_FIXED = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    # It limits only what is produced, yet the client refuses a fetch size below it. A larger record still arrives.
    "message.max.bytes": 1000,
}
_PRODUCER_FIXED = {"enable.idempotence": True, "partitioner": "murmur2_random"}

# Admin calls go to the one broker that the last metadata named. If that one dies, the client waits for it until this
# refresh, by default five minutes.
_ADMIN = {"topic.metadata.refresh.interval.ms": 2000}

_Client = TypeVar("_Client")


class Clients:
    """Makes one process's clients. A property is our default, unless -X sets it, unless the promise rests on it."""

    def __init__(
        self, settings: Settings, small_fetches_s: float = 0, on_large_fetches: Callable[[], None] = lambda: None
    ) -> None:
        """Each reader keeps to the fetch size that is safe for any input during its first `small_fetches_s`."""
        self.settings, self._small_fetches_s, self._on_large_fetches = settings, small_fetches_s, on_large_fetches
        self.given = {name: value.get_secret_value() for name, value in settings.kafka.items()}
        self.last_error: KafkaError | None = None
        """The latest reason that a client gave for having no connection."""
        self._common: dict[str, Any] = {"bootstrap.servers": settings.brokers, "allow.auto.create.topics": False}
        self._common["error_cb"] = self._note
        self._tokens: Tokens | None = None
        if settings.oauth_callback:
            self._tokens = Tokens(settings.oauth_callback, self.given.get("sasl.oauthbearer.config"))
            self._common["oauth_cb"] = self._tokens.fetch

    def fetch_size(self) -> FetchSize:
        given = self.given.get("fetch.max.bytes", "")
        size, fixed_for_s = (int(given), math.inf) if given.isdecimal() else (SAFE_BYTES, self._small_fetches_s)
        return FetchSize(size, fixed_for_s, self._on_large_fetches)

    def admin(self) -> AdminClient:
        return self._make(AdminClient, _ADMIN, {})

    def portable_admin(self) -> dict[str, Any]:
        """What another process needs to make an admin client, as plain data. It holds secrets."""
        config = {name: value for name, value in self._config(_ADMIN, {}).items() if isinstance(value, str | int)}
        return {"config": config, "token": self._tokens.fetch() if self._tokens else None}

    def consumer(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> Consumer:
        return self._make(Consumer, defaults, {"group.id": self.settings.pipeline} | _CONSUMER_FIXED | fixed)

    def producer(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> Producer:
        defaults = {"compression.codec": "lz4", "message.max.bytes": LARGEST_RECORD_BYTES} | defaults
        return self._make(Producer, defaults, _PRODUCER_FIXED | fixed)

    def _config(self, defaults: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        common = {"client.id": "firstseen", "socket.keepalive.enable": True, "reconnect.backoff.max.ms": 2000}
        common |= {"socket.nagle.disable": True, "log_level": 7 if "debug" in self.given else 0}
        common["logger"] = _DEBUGGING if "debug" in self.given else _SILENT
        given = {
            "compression.codec" if name == "compression.type" else name: value for name, value in self.given.items()
        }
        if self._tokens:
            self._tokens.fetch()
            common |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
        return common | defaults | given | self._common | fixed

    def _make(
        self, kind: Callable[[dict[str, Any]], _Client], defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> _Client:
        config = self._config(defaults, fixed)
        try:
            return kind(config)
        except KafkaException as error:
            said = error.args[0].str()
            remedy = "Check --oauth-callback." if "token" in said.lower() else "Check the -X properties."
            if "No provider for SASL mechanism GSSAPI" in said:
                remedy = _NO_KERBEROS
            raise SettingsError(f"Kafka's client refused its settings: {self.words(error.args[0])}. {remedy}") from None
        except (TypeError, ValueError):  # the names of callbacks, which take no text
            raise SettingsError("One of the -X properties cannot be set from text. Leave it out.") from None

    def _note(self, error: KafkaError) -> None:
        log.debug("Kafka's client: %s.", self.words(error))
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error

    def words(self, error: KafkaError) -> str:
        text = re.sub(r" \(after \d+ms in state .*", "", error.str(), flags=re.DOTALL)
        for name, value in self.given.items():
            if value and _SECRET.search(name):
                text = text.replace(value, "***")
        return text.rstrip(". ")

    def explain(self, error: KafkaError, doing: str) -> FirstseenError:
        """The error to raise: one that waiting may cure, unless it needs a person."""
        if error.code() in DENIED:
            return FirstseenError(f"Kafka did not allow this user to {doing} ({self.words(error)}). {SEE_PLAN}")
        if error.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT:
            return SettingsError(
                "The brokers refuse a transaction timeout above their transaction.max.timeout.ms. "
                "Set a lower -X transaction.timeout.ms."
            )
        return Unavailable(f"Kafka at {self.settings.brokers} could not {doing} ({self.words(error)}).")

    @contextmanager
    def explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.explain(error.args[0], doing) from None
        except TimeoutError:
            raise self.explain(KafkaError(KafkaError._TIMED_OUT), doing) from None
