"""Avro events of two types that have the same fields."""

import json

from testbed.registry import MockRegistry


def account_event(registry: MockRegistry, subject: str, kind: str, account: str) -> bytes:
    """Return `bank.KIND{account}` in the registry's wire format, under a schema of its own."""
    schema = {"type": "record", "name": f"bank.{kind}", "fields": [{"name": "account", "type": "string"}]}
    schema_id = registry.register(subject, json.dumps(schema))
    return b"\0%s%c%s" % (schema_id.to_bytes(4), 2 * len(account), account.encode())
