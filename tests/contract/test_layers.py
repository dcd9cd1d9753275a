"""The simulation can run `identity` and `protocol` only while they need no client library."""

import subprocess
import sys

PROGRAM = """
import importlib, pkgutil, sys
for package in ("firstseen.identity", "firstseen.worker"):
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, package + "."):
        importlib.import_module(module.name)
print(*sys.modules)
"""


def test_identity_and_protocol_import_neither_client():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    imported = set(ran.stdout.split())
    assert {"firstseen.worker.loop", "firstseen.identity.identity"} <= imported
    assert not {"confluent_kafka", "redis"} & imported
