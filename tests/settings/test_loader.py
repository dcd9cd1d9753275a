import re
from pathlib import Path

import pytest

from firstseen.errors import SettingsError
from firstseen.settings import load_pipelines, load_settings


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "pipeline.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def properties(settings):
    return {name: value.get_secret_value() for name, value in settings.kafka.items()}


def test_flags_override_variables_which_override_the_file(config):
    path = config("window: 1m\ngrace: 1m\nworkers: 2\nkey: [a, b]\nkafka: {a.a: file, a.b: file, a.c: file}")
    environ = {"FIRSTSEEN_GRACE": "2m", "FIRSTSEEN_WORKERS": "3", "FIRSTSEEN_KAFKA_A_B": "env", "FIRSTSEEN_WINDOW": ""}
    settings = load_settings(path, {"workers": "4", "key": ("c",), "kafka": ("a.c=flag",)}, environ)
    assert (settings.window, settings.grace, settings.workers, settings.key) == (60_000, 120_000, 4, ("c",))
    assert properties(settings) == {"a.a": "file", "a.b": "env", "a.c": "flag"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(config, encoding):
    text = "---\r\nFold-Case: Yes\r\nKEY: on\r\nname:\r\nMode: First\r\nkafka:\r\n  sasl.password: 0123\r\n---\r\n"
    settings = load_settings(config(text.encode(encoding)), environ={})
    assert (settings.fold_case, settings.key, settings.name) == (True, ("on",), None)
    assert properties(settings) == {"sasl.password": "0123"}


def test_variables_in_the_file_stay_text(config):
    path = config("kafka:\n  a.a: ${FIRSTSEEN_SECRET}\n  a.b: ${UNSET:-x}-$${y}-$z\n# ${IN_A_COMMENT}")
    settings = load_settings(path, environ={"FIRSTSEEN_SECRET": "a: [${b}\nmode: changes"})
    assert properties(settings) == {"a.a": "a: [${b}\nmode: changes", "a.b": "x-${y}-$z"}


BOMB = "x-0: &0 [a]\n" + "".join(f"x-{n + 1}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(9)) + "key: *9"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("name: a\nwindw: 1h", "line 2: there is no setting 'windw'. Did you mean window"),
        ("ttl: 1h", "Did you mean window"),
        ("sasl.password: hunter2", "under `kafka:`"),
        ("fold-case: no\nFOLD_CASE: yes", "line 2: 'FOLD_CASE' is set twice"),
        ("redis: ${NOPE}", "NOPE is not set"),
        ("redis: ${hunter2", "write a variable as"),
        ("window: 60", "Give a unit"),
        ("- a", "expected settings"),
        ("redis:redis://:hunter2@h", "space after the colon"),
        ("kafka:\n  a.b: *hunter2", "line 2: not valid YAML"),
        ("kafka:\n  a.b: !hunter2", "tags are not read"),
        ('kafka:\n  a.b: "hunter2', "not valid YAML"),
        ("kafka:\n  sasl:\n    password: hunter2", "whole name with dots"),
        ("kafka: [hunter2]", "NAME=VALUE"),
        ("key: {a: b}", "must be text"),
        ("name: a\n---\nname: b", "second YAML document"),
        (b"name: \xff", "UTF-8"),
        ("key: " + "[" * 10_000, "nested more than"),
        ("key: &a [*a]", "aliases"),
        ("&a {<<: *a}", "aliases"),
        (BOMB, "aliases"),
        ("#" * 300_000, "over 256 KiB"),
        ("pipelines: {a: b}", "must be a list"),
        ("pipelines: [{output: a}, {output: a}]", "two pipelines called 'a-dedup'"),
        ("pipelines: [{name: a}, {name: b, grace: 1ms}]", "pipeline 'b': --grace"),
        ("pipelines: [{name: a}, {name: b, verbose: true}]", "top level"),
        ("pipelines: [{name: a}, {name: b}]", "Pick one with --name: a, b"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_wrong_file_is_explained_without_its_secrets(config, text, says):
    with pytest.raises(SettingsError, match=says) as caught:
        load_settings(config(text), environ={})
    assert "hunter2" not in str(caught.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(SettingsError, match="No such file"):
        load_settings(environ={"FIRSTSEEN_CONFIG": str(tmp_path / "none")})


def test_the_manuals_example_lists_two_pipelines(config):
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    path = config(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    environ = {"REDIS_PASSWORD": "a", "KAFKA_PASSWORD": "b"}
    orders, clicks = load_pipelines(path, environ=environ)
    assert (orders.window, clicks.window, properties(clicks)["sasl.password"]) == (3_600_000, 600_000, "b")
    assert load_settings(path, {"name": "clicks"}, environ) == clicks
    with pytest.raises(SettingsError, match="It lists orders, clicks"):
        load_settings(path, {"name": "views"}, environ)


def test_anchors_share_settings(config):
    path = config("x-base: &base {key: id, window: 1m}\npipelines:\n- {<<: *base, name: a, window: 2m}")
    settings = load_settings(path, environ={})
    assert (settings.key, settings.window) == (("id",), 120_000)


@pytest.mark.parametrize(
    ("text", "key"), [("a, b", ("a", "b")), ('["a,b", "c"]', ("a,b", "c")), ("jmespath:[a,b]", ("jmespath:[a,b]",))]
)
def test_lists_in_variables(text, key):
    assert load_settings(environ={"FIRSTSEEN_KEY": text}).key == key


@pytest.mark.parametrize(
    ("variable", "meant"), [("WINDOWS", "WINDOW"), ("REDIS_PORT", "REDIS"), ("KAFKA_BROKERS", "BROKERS")]
)
def test_a_mistyped_variable(variable, meant):
    with pytest.raises(SettingsError, match=rf"Did you mean FIRSTSEEN_{meant}\?"):
        load_settings(environ={f"FIRSTSEEN_{variable}": "6380"})


@pytest.mark.parametrize("service", ["FIRSTSEEN", "FIRSTSEEN_KAFKA", "FIRSTSEEN_METRICS"])
def test_kubernetes_service_variables_are_left_alone(service):
    links = {
        "PORT": "tcp://10.0.0.1:80",
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "80",
        "SERVICE_PORT_HTTP": "80",
        "PORT_80_TCP": "tcp://10.0.0.1:80",
        "PORT_80_TCP_PORT": "80",
        "PORT_80_TCP_PROTO": "tcp",
    }
    assert not load_settings(environ={f"{service}_{name}": value for name, value in links.items()}).model_fields_set
