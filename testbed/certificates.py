"""A throw-away certificate authority."""

from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from testbed.ports import HOST


@dataclass(frozen=True)
class Certificates:
    ca: Path
    identity: Path
    """A private key and its certificate for the loopback address, good for a server or a client."""


def issue_certificates(directory: Path) -> Certificates:
    authority = trustme.CA()
    leaf = authority.issue_cert(HOST, "localhost")
    # Kafka reads keys only as PKCS #8.
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), password=None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files = Certificates(directory / "ca.pem", directory / "identity.pem")
    files.ca.write_bytes(authority.cert_pem.bytes())
    files.identity.write_bytes(key + leaf.cert_chain_pems[0].bytes())
    return files
