import pickle
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as tuned
from hypothesis import strategies as st

from firstseen.errors import SettingsError
from firstseen.settings import FOREVER, Settings, format_duration, parse_duration, reference

quick = tuned(derandomize=True, max_examples=300, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "ms"),
    [("500ms", 500), ("90s", 90_000), ("1d12h", 129_600_000), (" 1.5 H ", 5_400_000), ("Forever", FOREVER)],
)
def test_durations(text, ms):
    assert parse_duration(text) == ms


@quick
@given(
    st.text()
    | st.text("0123456789.wdhms -+e")
    | st.from_regex(r"([0-9]{1,17}(\.[0-9]{1,3})?(ms|[wdhms])){1,3}", fullmatch=True)
)
def test_any_text_is_refused_or_a_duration_that_can_be_spelled_again(text):
    try:
        milliseconds = parse_duration(text)
    except ValueError:
        with pytest.raises(SettingsError, match="--window"):
            Settings(window=text)
    else:
        assert milliseconds >= 1
        assert parse_duration(format_duration(milliseconds)) == milliseconds


def test_settings_survive_pickling_copying_and_dumping():
    settings = Settings(window=timedelta(minutes=5), start="2026-01-01T00:00:00Z", key="id", kafka={"linger.ms": 5})
    assert (settings.window, settings.grace, settings.key) == (300_000, 120_000, ("id",))
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert Settings(**settings.model_dump(exclude_unset=True)) == settings
    assert settings.model_copy(update={"workers": 2}).window == 300_000
    assert Settings(**Settings(window="forever").model_dump()).window == FOREVER


@pytest.mark.parametrize(
    "start", ["2026-01-01T01:00:00+01:00", "1767225600", "1767225600000", 1767225600000, datetime(2026, 1, 1)]
)
def test_start_is_held_in_milliseconds(start):
    assert Settings(start=start).start == 1767225600000


def test_a_start_in_the_future_is_refused():
    with pytest.raises(SettingsError, match="--start: is in the future"):
        Settings(start="2199-01-01T00:00:00+02:00")


def test_names():
    assert Settings(output="{topic}.clean").output_for("a") == "a.clean"
    assert Settings(output="orders").pipeline == "orders-dedup"
    assert Settings(input=["a, b", "a"], mode="CHANGES").input == ("a", "b")


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"window": "60"}, "Give a unit"),
        ({"window": "1M"}, "minutes or months"),
        ({"window": timedelta(0)}, "between 1ms"),
        ({"grace": "forever"}, "cannot be forever"),
        ({"grace": "999ms"}, "at least 1s"),
        ({"start": "yesterday"}, "not earliest, latest, group:NAME or a time"),
        ({"start": "group:"}, "needs a consumer group's name"),
        ({"name": "a:b"}, "Kafka allows"),
        ({"input": ".."}, "Kafka allows"),
        ({"output": "x" * 250}, "Kafka allows"),
        ({"input_regex": "*"}, "not a regular expression"),
        ({"key": [""]}, "is empty"),
        ({"mode": "last"}, "'first' or 'changes', not 'last'"),
        ({"workers": "0"}, "--workers"),
        ({"tolerance": "nan", "mode": "changes"}, "finite"),
        ({"metrics": "9464"}, "HOST:PORT"),
        ({"oauth_callback": "a.b"}, "MODULE:FUNCTION"),
        ({"windw": "1h"}, "Did you mean window"),
        ({"input": "a", "output": "a"}, "both --input and --output"),
        ({"input": ["a", "a.clean"], "output": "{topic}.clean"}, "both --input and --output"),
        ({"input": "a", "dead_letters": "a"}, "both --input and --dead-letters"),
        ({"output": "a", "duplicates": "a"}, "both --output and --duplicates"),
        ({"conflicts": "a", "duplicates": "a"}, "both --duplicates and --conflicts"),
        ({"input": "a", "input_regex": "b"}, "Keep one"),
        ({"input_regex": "b", "output": "c"}, "Put {topic} in --output"),
        ({"input_regex": "b", "output": "{topic}"}, "its own output"),
        ({"on_missing_key": "dead-letter"}, "Add --dead-letters"),
        ({"tolerance": 1}, "Add --mode changes"),
        ({"mode": "changes", "conflicts": "c"}, "--conflicts is for --mode first"),
        ({"mode": "changes", "store": "compact"}, "Use --store exact"),
        ({"warm_up": True}, "Add --start latest"),
        ({"store": "bloom"}, "Add --expected-keys"),
        ({"store": "bloom", "expected_keys": 9, "duplicates": "d"}, "--duplicates points"),
        ({"store": "bloom", "expected_keys": 9, "conflicts": "d"}, "--conflicts points"),
        ({"store": "bloom", "expected_keys": 9, "on_duplicate": "token"}, "token points"),
        ({"kafka": ["acks=1"]}, "acks must stay all"),
        ({"kafka": ["topic.request.required.acks=0"]}, "must stay all"),
        ({"kafka": {"Enable.Auto.Commit": True}}, "must stay false"),
        ({"kafka": ["group.id=g"]}, "Use --name"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_remedy(given, says):
    with pytest.raises(SettingsError, match=says):
        Settings(**given)


def test_a_reserved_property_may_repeat_our_value():
    kafka = Settings(kafka=["acks=-1", "isolation.level=READ_COMMITTED", "sasl.password=a=b"]).kafka
    assert {name: value.get_secret_value() for name, value in kafka.items()} == {"sasl.password": "a=b"}


def test_what_a_kafka_command_needs():
    with pytest.raises(SettingsError, match=r"(?s)--input.*--output.*--key"):
        Settings().require_pipeline()
    Settings(input="a", output="b").require_pipeline(needs_key=False)
    Settings(input="a", output="b", preset="debezium").require_pipeline()
    for format_, says in (("csv", "is for files"), ("avro", "--schema-registry")):
        with pytest.raises(SettingsError, match=says):
            Settings(input="a", output="b", key="k", format=format_).require_pipeline()


@pytest.mark.parametrize("name", Settings.model_fields)
def test_a_url_with_a_password_shows_nowhere_whichever_setting_it_lands_in(name):
    with pytest.raises(SettingsError) as caught:
        Settings(**{name: "ftp://ann:hunter2@host", "no_such": 1})
    assert "hunter2" not in str(caught.value)


def test_secrets_are_masked():
    settings = Settings(redis="redis://:hunter2@h", schema_registry="https://a:hunter2@h", kafka=["a.b=hunter2"])
    assert "hunter2" not in repr(settings) + settings.model_dump_json()


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert page.split("-->\n\n")[1] == reference.markdown() + "\n", "See the comment in docs/settings.md."
