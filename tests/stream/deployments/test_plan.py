import ast
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import firstseen
from firstseen.stream.admin.plan import literal_start
from tests.stream.deployments.helpers import invoke

OFFLINE = ("plan", "--input", "orders.raw", "--output", "orders", "--partitions", 6)


def run_script(script, folder, *arguments):
    """Run a plan with stand-ins for the tools that it calls, and return each call's words."""
    for tool in ("kafka-topics.sh", "kafka-configs.sh", "kafka-acls.sh", "redis-cli"):
        (folder / tool).write_text(f'#!/bin/sh\nprintf "%s\\0" {tool} "$@"\necho\n')
        (folder / tool).chmod(0o755)
    env = {"PATH": f"{folder}:{os.defpath}", "REDIS_PASSWORD": "pass word"}
    printed = subprocess.run(
        ["sh", "-ec", script, "sh", *arguments], env=env, cwd=folder, capture_output=True, text=True
    )
    assert (printed.returncode, printed.stderr) == (0, "")
    return [line.split("\0")[:-1] for line in printed.stdout.splitlines()]


def test_the_script_passes_names_as_text_and_holds_no_secret(tmp_path):
    principal = "User:CN=O'Neil $(touch x), O=`touch y`"
    secrets = ["--redis", "redis://a%3Bb%0Atouch%20z:hunter2@localhost/3", "-X", "sasl.password=hunter2"]
    script = invoke(*OFFLINE, "--principal", principal, *secrets).stdout
    assert "hunter2" not in script
    calls = run_script(script, tmp_path, "--command-config", "my file")
    assert len(list(tmp_path.iterdir())) == 4
    tools = ["kafka-topics.sh"] * 5 + ["kafka-configs.sh"] + ["kafka-acls.sh"] * 9 + ["redis-cli"]
    assert [call[0] for call in calls] == tools
    assert all(call[3:5] == ["--command-config", "my file"] for call in calls[:-1])
    assert all(principal in call for call in calls[-9:-1])
    assert calls[0][7:11] == ["--topic", "orders", "--partitions", "6"]
    assert calls[-1][3:7] == [r"a;b\ntouch z", "on", ">pass word", "~orders-dedup:*"]
    assert "+select" in calls[-1]


def test_several_pipelines_get_topics_like_their_inputs(pipeline, tmp_path):
    name = pipeline.name
    pipeline.create(3, {"max.message.bytes": 5_000_000})
    pipeline.create(2, {"cleanup.policy": "compact"}, topic=f"{name}.db.users")
    config = tmp_path / "config.yaml"
    pipelines = [
        {"name": name, "input": pipeline.input, "output": pipeline.output, "window": "forever"},
        {"name": f"{name}-db", "input_regex": rf"{name}\.db\.\w+", "output": "{topic}.clean"},
    ]
    config.write_text(json.dumps({"brokers": pipeline.brokers, "pipelines": pipelines}))
    plain, pattern = map(json.loads, invoke("plan", "--json", "--config", config).stdout.splitlines())
    assert (plain["topics"][0]["partitions"], plain["topics"][0]["config"]["max.message.bytes"]) == (3, "5000000")
    assert all("Delete" not in acl["operations"] for acl in plain["acls"])  # nothing is ever trimmed
    assert pattern["topics"][0]["name"] == f"{name}.db.users.clean"
    assert pattern["topics"][0]["config"]["cleanup.policy"] == "compact"
    assert (pattern["acls"][0]["name"], pattern["acls"][0]["prefixed"]) == (f"{name}.db.", True)
    assert "the right to write covers both" in pattern["notes"][0]
    assert {topic for topic in pipeline.topics.names() if name in topic} == {pipeline.input, f"{name}.db.users"}

    flags = ["--brokers", pipeline.brokers, "--input-regex", rf".*{name}\.raw", "--output", "{topic}.clean"]
    loose = json.loads(invoke("plan", "--json", *flags).stdout)
    assert [(acl["name"], acl["prefixed"]) for acl in loose["acls"][:2]] == [
        (pipeline.input, False),
        (f"{pipeline.input}.clean", False),
    ]
    assert "today's topics" in loose["notes"][0]


def test_a_missing_input_names_the_way_to_plan_without_it(pipeline):
    result = invoke("plan", *pipeline.args())
    assert (result.exit_code, result.stdout) == (2, "")
    assert "does not exist" in result.stderr
    assert "--partitions" in result.stderr


@pytest.mark.parametrize(
    ("pattern", "start"),
    [
        (r"^raw\.(a|b)", "raw."),
        (r"raw[.]x+", "raw.x"),
        ("raw.*", "raw"),
        ("orders?", "order"),
        ("orders|refunds", ""),
        (r"a\(|b\)", ""),
        ("a[(]|b[)]", ""),
        ("(?i)raw.*", ""),
    ],
)
def test_the_fixed_start_of_a_pattern(pattern, start):
    assert literal_start(pattern) == start


@given(st.lists(st.sampled_from(["a", "b", "b?", "a*", "a{0,1}", r"\.", "[.]", "[|(]", ".", "|", "(a|b)"])), st.data())
def test_every_match_begins_with_the_fixed_start(pieces, data):
    pattern = "".join(pieces)
    assert data.draw(st.from_regex(pattern, fullmatch=True)).startswith(literal_start(pattern))


def test_the_redis_rules_name_every_command_in_the_source(redis):
    """A command is a word in capitals that Redis knows: first in a Lua call, or in a Python tuple or call."""
    known = {name.decode().upper() for name in redis.client().command_list() if b"|" not in name}
    package, used = Path(firstseen.__file__).parent, {"CLUSTER"}  # redis-py sends that one, to find the nodes
    for file in package.glob("stream/**/*.lua"):
        used.update(re.findall(r"""['"]([A-Z_]+)['"]""", file.read_text()))
    for file in (file for folder in ("redis", "stores", "admin") for file in package.glob(f"stream/{folder}/**/*.py")):
        texts = (node.value for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Constant))
        used.update(text for text in texts if isinstance(text, str))
    plan = json.loads(invoke(*OFFLINE, "--json").stdout)
    listed = {rule[1:].partition("|")[0].upper() for rule in plan["redis_rules"][1:] + plan["operator_redis_rules"]}
    assert used & known == listed
