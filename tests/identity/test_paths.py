import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from firstseen.errors import SettingsError
from firstseen.identity.paths import Path, parse_path
from tests.identity.helpers import batch, identity, seeded

PIECES = st.sampled_from(
    [*'.[]"\\$,*:@- \n\x00é01a', "\ud800", "header:", "record:", "jmespath:", "\\u00", "[0]", '"a"', "(", ")", "`", "|"]
)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("a.b[0]", ("a", "b", 0)),
        ("event-id", ("event-id",)),
        ("@timestamp", ("@timestamp",)),
        ("$id", ("$id",)),
        ("dc:title.order id", ("dc:title", "order id")),
        ("[1][2].0", (1, 2, "0")),
        ('"a.b"."\\"".c["d,e"]', ("a.b", '"', "c", "d,e")),
        (r'"a\"\\"', ('a"\\',)),
        ('""', ("",)),
        ("größe", ("größe",)),
        ("$.a", ("a",)),
        (".a", ("a",)),
        (".[0]", (0,)),
    ],
)
def test_paths(text, steps):
    assert parse_path(text, "--key").steps == steps
    document = "found"
    for step in reversed(steps):
        document = {step: document} if isinstance(step, str) else [None] * step + [document]
    assert identity(text, fingerprints=False).identify(batch([document])).keys == [b"found"]


@pytest.mark.parametrize(
    "text",
    ["", ".", "a.", "a[", "a[-1]", "a[*]", "a[x]", "a[0]b", '"a', "a. b", pytest.param("a." * 999 + "a", id="long")],
)
def test_not_paths(text):
    with pytest.raises(SettingsError, match="--key"):
        parse_path(text, "--key")


def test_an_index_does_not_reach_into_text():
    assert identity("a[0]").identify(batch([{"a": "xy"}, {"a": []}, {"a": {"0": 1}}])).keys == [None] * 3


@seeded
@given(st.lists(st.text(max_size=5) | st.integers(0, 999), min_size=1, max_size=4))
def test_every_path_reads_back_from_its_spelling(steps):
    path = Path(tuple(steps))
    assert parse_path(str(path), "--key") == path


@seeded
@given(st.text(max_size=4) | st.text(st.characters(codec="ascii"), max_size=40), st.booleans())
def test_every_name_is_found_when_only_the_key_is_decoded(name, escaped):
    payload = json.dumps({name + "x": "other", name: "found"}, ensure_ascii=escaped)
    assert identity(json.dumps(name), fingerprints=False).identify(batch([payload])).keys == [b"found"]


@seeded
@given(st.lists(st.lists(PIECES, min_size=1, max_size=6).map("".join), min_size=10, max_size=10), st.booleans())
def test_any_text_is_a_part_or_a_clear_error(texts, fingerprints):
    for text in texts:
        try:
            rule = identity(text, fingerprints=fingerprints)
        except (SettingsError, ValidationError):
            continue
        assert len(rule.identify(batch([{"a": [1]}, "[1]", "{"])).keys) == 3


def test_json_inside_a_string():
    values = [{"body": '{"order":"o1"}'}, {"body": '{"order":1.0}'}, {"body": "{"}, {"body": 1}, {"body": "[" * 9999}]
    found = identity("jmespath:from_json(body).order").identify(batch(values))
    assert found.keys == [b"o1", b"\xfe1", None, None, None]
