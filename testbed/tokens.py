"""An OAUTHBEARER callback for SecureKafka, to be named as `testbed.tokens:unsigned_token`."""

import base64
import json
import time

DEFAULT_USER = "oauth"
LIFETIME_S = 3600


def unsigned_token(user: str | None) -> tuple[str, float]:
    """Return a JWT and its expiry. librdkafka passes `sasl.oauthbearer.config`, which here is the user's name."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": user or DEFAULT_USER, "iat": now, "exp": now + LIFETIME_S}]
    header, claims = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return f"{header}.{claims}.", now + LIFETIME_S
