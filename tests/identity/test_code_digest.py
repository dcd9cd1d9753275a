"""Which edits of a key function count as a change of its code."""

import pytest

from firstseen.identity.code_digest import code_digest

PROGRAM = """
import functools, json, re
FIELD, DIGITS, seen = "id", re.compile("[0-9]+"), []
def clean(text, strip=" "):
    return DIGITS.sub("", text.strip(strip))
class Keyer:
    def __call__(self, record):
        return json.dumps(clean(record.payload[FIELD]))
def making(prefix):
    keyer = Keyer()
    return lambda record, suffix: seen.append(record) or prefix + keyer(record) + suffix
key = functools.partial(making("a"), suffix="z")
"""


def digest(program):
    names = {"__name__": "program"}
    exec(program, names)
    return code_digest(names["key"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"id"', '"di"'),
        ("0-9", "0-8"),
        ('" "', '"-"'),
        ("strip(", "rstrip("),
        ("dumps", "loads"),
        ('"a"', '"b"'),
        ('"z"', '"y"'),
    ],
)
def test_an_edit_of_anything_that_the_function_uses_counts(old, new):
    assert digest(PROGRAM.replace(old, new)) != digest(PROGRAM)


def test_comments_other_functions_and_changing_state_do_not():
    assert digest(f"# a comment\ndef other(): pass\n{PROGRAM}\nseen.append(1)") == digest(PROGRAM)
