"""Which package may import which. Imports inside functions and under TYPE_CHECKING count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import firstseen

ROOT = Path(firstseen.__file__).parent
GROUPS = ("stream", "batch")
BASE = {"errors", "logs", "times"}
CORE = {"model", "rules", "settings", "identity"}
STREAM = CORE | {"stream.entries", "stream.ports", "stream.signals", "stream.journal"}
SERVERS = {"stream.kafka", "stream.redis", "stream.stores", "stream.modes"}
MAY_IMPORT = {
    "model": set(),
    "rules": {"model"},
    "settings": {"model"},
    "identity": CORE,
    "stream.journal": STREAM - {"identity"},
    "stream.setup": STREAM | {"migrations"},
    "stream.worker": STREAM | {"stream.setup"},
    "stream.kafka": STREAM - {"identity"},
    "stream.redis": STREAM - {"identity"},
    "stream.stores": STREAM | {"stream.redis"},
    "stream.modes": STREAM | {"stream.redis", "stream.stores", "stream.worker"},
    "stream.running": STREAM | SERVERS | {"stream.setup", "stream.worker"},
    "stream.admin": STREAM | SERVERS | {"migrations", "stream.setup", "stream.worker"},
    "batch.engine": CORE | {"stream.redis"},
    "batch.files": CORE | {"batch.engine", "migrations"},
    "batch.normalize": {"batch.files"},
    "batch.table": CORE,
    "batch.archive": set(),
    "migrations": CORE | {"batch.engine"},
    "profile": STREAM | SERVERS | {"stream.setup", "batch.engine", "batch.files"},
    "api": CORE | {"batch.engine", "migrations", "stream.admin", "stream.running"},
}
CLIENTS = ("confluent_kafka", "redis")


def layer_of(module):
    parts = module.split(".")[1:]
    return ".".join(parts[:2] if parts[0] in GROUPS else parts[:1])


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of(package):
    for file in sorted(ROOT.joinpath(*package.split(".")).rglob("*.py")):
        yield from ((file.name, name) for name in imports_in(file))


def test_no_modules_import_each_other_in_a_circle():
    files = {
        ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in ROOT.rglob("*.py")
    }
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports_in(file)} & files.keys()
        for module, file in files.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == files.keys()


def test_every_folder_has_its_place_with_the_command_line_on_top():
    modules = (".".join(file.parent.relative_to(ROOT.parent).parts) for file in ROOT.glob("*/**/__init__.py"))
    assert {layer_of(module) for module in modules} == {*MAY_IMPORT, *GROUPS, "cli"}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_the_layers_below_it(package):
    own = [(file, name) for file, name in imports_of(package) if name.startswith("firstseen.")]
    assert own
    assert [(file, name) for file, name in own if layer_of(name) not in {package, *BASE, *MAY_IMPORT[package]}] == []


@pytest.mark.parametrize("package", ["model", "rules", "identity", "stream.journal", "stream.setup", "stream.worker"])
def test_what_the_simulation_runs_needs_no_client_of_kafka_or_redis(package):
    clients = [(file, name) for file, name in imports_of(package) if name.split(".")[0] in CLIENTS]
    assert [found for found in clients if ".schema_registry" not in found[1]] == []
