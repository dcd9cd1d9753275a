"""No setting is silently ignored."""

import pytest

from firstseen.errors import SettingsError
from firstseen.settings import Settings, load_pipelines, load_settings
from testbed.command import firstseen


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"expected_keys": 5}, "--expected-keys sizes a Bloom filter"),
        ({"error_rate": 0.1}, "--error-rate sizes a Bloom filter"),
        ({"schema_registry": "http://localhost:8081"}, "--schema-registry is for --format"),
        ({"store": "bloom", "expected_keys": 5, "compare": "a"}, "--compare finds conflicts"),
        ({"time_format": "days"}, "Add --time"),
        ({"time": "t", "time_format": "dd/mm/yyyy"}, "strptime"),
        ({"mode": "changes", "tolerance": ["1", "2"]}, "two values for all fields"),
        ({"tolerance": "a=1"}, "Add --mode changes"),
        ({"message": "M"}, "Add --proto"),
        ({"proto": "a.proto"}, "Add --message"),
        ({"proto": "a.proto", "message": "M", "format": "json"}, "not for --format json"),
    ],
)
def test_refused(given, message):
    with pytest.raises(SettingsError, match=message):
        Settings(input="a", output="b", key="id", **given).require_pipeline()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --window 1h --window 2h", "--window is given with two values"),
        ("run --redis redis://:s3cret@localhost --redis redis://localhost", "--redis is given with two values"),
        ("run --fold-case --no-fold-case", "--fold-case and --no-fold-case are both given"),
        ("pipe --delimiter , --delimiter=; absent.csv", "--delimiter is given with two values"),
        ("run --window 1h --window 1h", "No input is set"),
        ("pipe --store compact absent.csv", "--store is for topics"),
    ],
)
def test_flags(arguments, message):
    result = firstseen(*arguments.split())
    assert result.returncode != 0
    assert message in result.output
    assert "s3cret" not in result.output


def test_a_shared_setting_may_be_for_only_some_pipelines(tmp_path):
    (file := tmp_path / "all.yaml").write_text(
        "key: id\nschema_registry: http://localhost:8081\n"
        "pipelines:\n- {input: a, output: b, format: avro}\n- {input: c, output: d}\n"
    )
    pipelines = load_pipelines(file, environ={})
    for settings in pipelines:
        settings.require_pipeline()
    assert [bool(settings.schema_registry) for settings in pipelines] == [True, False]


def test_tolerances_and_placeholders_in_a_file_and_in_variables(tmp_path):
    (file := tmp_path / "one.yaml").write_text("mode: changes\ntolerance: {Volts: 0.01}\nplaceholder: [NULL, 007]\n")
    settings = load_settings(file, environ={})
    assert (settings.tolerance, settings.placeholder) == (("Volts=0.01",), ("NULL", "007"))
    settings = load_settings(file, environ={"FIRSTSEEN_TOLERANCE": "1, a=2", "FIRSTSEEN_PLACEHOLDER": "[]"})
    assert (settings.tolerance, settings.placeholder) == (("1.0", "a=2.0"), ())
