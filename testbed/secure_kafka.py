"""A Kafka broker that wants TLS, credentials and ACLs."""

import secrets
from collections.abc import Mapping

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from testbed.certificates import issue_certificates
from testbed.kafka import QUIET, Endpoint, Kafka
from testbed.ports import HOST, free_port
from testbed.process import scratch_directory
from testbed.tokens import DEFAULT_USER
from testbed.topics import TIMEOUT_S, results
from testbed.waiting import wait_until

SECURITY = "org.apache.kafka.common.security"


class SecureKafka(Kafka):
    """One local broker with a SCRAM and an OAUTHBEARER listener, both over TLS, whose users start with no rights.

    `config` and `brokers` lead to a third, plain listener, whose clients may do anything.
    """

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(settings, local=True)
        self._scram = f"{HOST}:{free_port()}"
        self._oauth = f"{HOST}:{free_port()}"

    def add_user(self, user: str, password: str | None = None) -> Endpoint:
        """Add a SCRAM-SHA-512 user, and return its way in."""
        password = password or secrets.token_hex(8)
        strength = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(user, strength, password.encode())
        results(self._admin.alter_user_scram_credentials([change]))
        wait_until(
            lambda: results(self._admin.describe_user_scram_credentials([user])),
            TIMEOUT_S,
            f"the broker to learn of {user}",
            ignoring=(KafkaException,),
        )
        login = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": user, "sasl.password": password}
        return Endpoint(self._scram, self._tls | login)

    def oauth(self, user: str = DEFAULT_USER) -> Endpoint:
        """The way in with a token. A client needs `testbed.tokens.unsigned_token` as its callback too."""
        return Endpoint(self._oauth, self._tls | {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.config": user})

    def allow(self, user: str, kind: str, name: str, *operations: str, prefixed: bool = False) -> None:
        """Grant rights, as in `allow("ann", "topic", "orders", "read", "describe_configs")`.

        Other kinds are "group", "transactional_id", and "broker" with the name "kafka-cluster" for the cluster.
        """
        pattern = "prefixed" if prefixed else "literal"
        rules = [(kind, name, pattern, f"User:{user}", "*", operation, "allow") for operation in operations]
        results(self._admin.create_acls([AclBinding(*rule) for rule in rules]))
        # The controller answers before the broker has applied them.
        wait_until(
            lambda: all(self._admin.describe_acls(AclBindingFilter(*rule)).result(TIMEOUT_S) for rule in rules),
            TIMEOUT_S,
            f"the broker to learn the rights of {user}",
        )

    def _open(self) -> None:
        self.certificates = issue_certificates(self._cleanup.enter_context(scratch_directory("tls")))
        self._tls = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(self.certificates.ca)}
        settings = self.nodes[0].settings
        for name in ("listeners", "advertised.listeners"):
            settings[name] = f"{settings[name]},SCRAM://{self._scram},OAUTH://{self._oauth}"
        settings |= {
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SCRAM:SASL_SSL,OAUTH:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.certificates.identity,
            "listener.name.scram.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.scram.scram-sha-512.sasl.jaas.config": f"{SECURITY}.scram.ScramLoginModule required;",
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": (
                f'{SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
                ' unsecuredValidatorAllowableClockSkewMs="5000";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        super()._open()
        self._admin = AdminClient(self.config | {"logger": QUIET})
