"""Which package may import which. Imports inside functions and under TYPE_CHECKING count too."""

import ast
from pathlib import Path

import pytest

import firstseen

ROOT = Path(firstseen.__file__).parent
BASE = {"errors", "logs", "signals", "times"}
MAY_IMPORT = {
    "model": BASE,
    "settings": BASE | {"model"},
    "identity": BASE | {"model", "settings"},
    "state": BASE | {"model", "settings", "identity", "ports"},
    "worker": BASE | {"model", "settings", "identity", "ports", "state"},
    "kafka": BASE | {"model", "settings", "ports", "state"},
    "stores": BASE | {"model", "settings", "identity", "ports", "state"},
    "engine": BASE | {"model", "settings", "identity", "stores"},
}
CLIENTS = ("confluent_kafka", "redis")


def imports_of(package):
    for file in sorted((ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_the_layers_below_it(package):
    own = [(file, name) for file, name in imports_of(package) if name.startswith("firstseen.")]
    assert own
    assert [(file, name) for file, name in own if name.split(".")[1] not in {package, *MAY_IMPORT[package]}] == []


@pytest.mark.parametrize("package", ["model", "identity", "state", "worker"])
def test_what_the_simulation_runs_needs_no_client_of_kafka_or_redis(package):
    clients = [(file, name) for file, name in imports_of(package) if name.split(".")[0] in CLIENTS]
    assert [found for found in clients if ".schema_registry" not in found[1]] == []
