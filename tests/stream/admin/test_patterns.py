import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstseen.errors import SettingsError
from firstseen.identity import describe_key
from firstseen.identity.keys import SEPARATOR, encode_part
from firstseen.stream.admin.patterns import Patterns, describe_keys

PARTS = st.one_of(st.text("ab|é\n\x1b", min_size=1), st.integers(), st.binary(min_size=1), st.lists(st.booleans()))
KEYS = st.lists(PARTS.map(encode_part), min_size=1, max_size=3).map(SEPARATOR.join)


@given(st.lists(KEYS, max_size=4))
def test_keys_are_matched_as_they_are_shown(keys):
    assert describe_keys(keys) == list(map(describe_key, keys))


@pytest.mark.parametrize(
    ("globs", "regexes", "expected"),
    [
        (["a"], [], [b"a"]),
        (["a*", "*b"], ["b"], [b"a", b"ab", b"bb", b"ba"]),
        (["[^a]?"], [], [b"bb", b"ba", b"Aa"]),
        ([], [r"(.)\1", r"(?i)^(a)\1"], [b"bb", b"Aa"]),
    ],
)
def test_globs_match_whole_keys_and_regexes_anywhere(globs, regexes, expected):
    assert Patterns(globs, regexes).keys([b"a", b"ab", b"bb", b"ba", b"Aa"]) == expected


@pytest.mark.parametrize(("globs", "regexes"), [([], []), (["a"], [""]), ([], ["*a"])])
def test_no_pattern_an_empty_one_and_a_broken_one_are_refused(globs, regexes):
    with pytest.raises(SettingsError):
        Patterns(globs, regexes)


def test_raw_purge_takes_one_pass_and_spares_what_a_pipeline_relies_on(redis, command):
    client = redis.client()
    client.mset({f"{kind}:{number}": 1 for kind in ("tmp", "cache", "keep") for number in range(1000)})
    client.mset({b"tmp:\xff\n\x1b": 1, "tmp:123456:name": 1, "tmp:123456:e": 1, "tmp:abcdef:kx": 1})
    client.hset("tmp:abcdef:e", mapping={"epoch": 1, "state": "ready", "until": 0})
    args = ("purge", "--raw", "--redis", redis.url, "--match", "tmp:*", "--regex", r"^cache:\d\d$")

    shown = json.loads(command(*args, "--json", status=1).stdout)
    assert (shown["matched"], shown["spared"], shown["removed"], client.dbsize()) == (1093, 2, False, 3005)
    client.config_resetstat()
    assert "Removed 1,093 keys" in command(*args, "--yes", status=1).stdout
    assert client.info("commandstats")["cmdstat_scan"]["calls"] <= 8  # at 500 keys each
    assert sorted(client.keys("tmp*")) == [b"tmp:abcdef:e", b"tmp:abcdef:kx"]
    assert client.dbsize() == 1912
