"""What happens to a duplicate."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstseen.batch.files import expand_file
from firstseen.errors import FirstseenError, SettingsError


@pytest.fixture(scope="session")
def expand(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "file"

    def run(data):
        path.write_bytes(data)
        expand_file(path, output := io.BytesIO())
        return output.getvalue()

    return run


def test_side_files(pipe, tmp_path):
    sides = {use: tmp_path / use for use in ("duplicates", "conflicts", "dead_letters")}
    output, summary = pipe(
        "id,v\na,1\na,1\n,2\na,3\n",
        format="csv",
        key="id",
        on_missing_key="dead-letter",
        dead_letters="d",
        side_files=sides,
    )
    assert output == b"id,v\na,1\n"
    assert [path.read_text() for path in sides.values()] == ["id,v\na,1\n", "id,v\na,3\n", "id,v\n,2\n"]
    assert (summary.read, summary.kept, summary.duplicates, summary.conflicts, summary.dead_letters) == (4, 1, 2, 1, 1)


@pytest.mark.parametrize("form", ["json", "csv"])
@pytest.mark.parametrize("between", [0, 20_000])
def test_the_warning_names_the_fields_that_differ_however_far_the_original_is(pipe, caplog, form, between):
    table = [(0, "made", "x"), *((number, "made", "y") for number in range(1, between + 1)), (0, "paid", "x")]
    row = '{"id":%d,"Type":"%s","by":"%s"}\n' if form == "json" else "%d,%s,%s\n"
    text = "id,Type,by\n" * (form == "csv") + "".join(row % each for each in table)
    assert pipe(text, key="id", format=form).summary.conflicts == 1
    [warning] = caplog.messages
    assert "They differ in Type." in warning
    assert "--ignore Type" in warning
    assert "--key id --key Type" in warning


@pytest.mark.parametrize(
    ("options", "count"), [({"keep": "last"}, 1), ({"keep": "max:v"}, 0), ({"sliding": True, "window": "1h"}, 0)]
)
def test_copies_that_are_expected_to_differ_cause_no_warning(pipe, caplog, options, count):
    summary = pipe("id,v\na,1\na,2\na,2\n", format="csv", key="id", **options).summary
    assert (summary.duplicates, summary.conflicts, caplog.messages) == (2, count, [])


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    "save", [str.encode, lambda text: gzip.compress(text.encode()), lambda text: text.encode("utf-16")]
)
@pytest.mark.parametrize("between", ["\n", "\r\n\n", ""])
def test_json_that_is_only_spelled_in_another_way_is_no_conflict(pipe, tmp_path, save, between):
    first = '{"id":0}\n' + between.join(f'{{"id":{number},"v":{number}}}' for number in range(1, 5))
    second = '{"id":9}\n{"v":2.0, "id":2}\n{"id":3,"v":4}\n{"id":4,"v":4}\n{ "id":9}\n'
    side = tmp_path / "conflicts"
    summary = pipe("\ufeff\n" + second[:9], save(first), save(second), key="id", side_files={"conflicts": side}).summary
    assert (summary.duplicates, side.read_text("utf-8-sig")) == (5, '{"id":3,"v":4}\n')


def test_tags_name_the_original(pipe):
    output, _ = pipe('{"id":0}\n\n{"id":1}\n', '{"id":2}\n{"id":1} \r\n{"id":2}', key="id", on_duplicate="tag")
    places = [json.loads(line).get("firstseen_duplicate_of") for line in output.splitlines()]
    assert [place and place[-2:] for place in places] == [None, None, None, ":3", ":1"]
    assert places[3][:-2] != places[4][:-2]

    output, _ = pipe("id;v\r\na;1\r\na\r\n", format="csv", key="id", on_duplicate="tag")
    header, first, second = csv.reader(output.decode().splitlines(), delimiter=";")
    assert (header[2], first, second[:2], second[2][-2:]) == ("firstseen_duplicate_of", ["a", "1", ""], ["a", ""], ":2")

    assert pipe("a\na\n", on_duplicate="tag").output.startswith(b"a\na\tfirstseen_duplicate_of=")
    tagged = pipe("{}\n{ }\n[1]\n[1]\n", format="json", on_duplicate="tag").output.splitlines()
    assert [len(json.loads(line)) for line in tagged] == [0, 1, 1, 2]


PIECES = [b"a", b"\n", b"\n", b"\r\n", b'"@firstseen:', b":", b'0:1:e8b7be43"', b"\xef\xbb\xbfb"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_tokenised_lines_expand_to_the_input(pipe, expand, data):
    assert expand(pipe(data, format="raw", on_duplicate="token").output) == data


@pytest.mark.usefixtures("any_blocks")
def test_a_tokenised_table_is_smaller_and_expands(pipe, expand):
    row = 'a,"' + "long\n" * 50 + '"\n'
    table = ("\ufeffid,note\n" + row + "b,1\n" + row + row).encode()
    output, summary = pipe(table, format="csv", key="id", on_duplicate="token")
    assert (summary.duplicates, output.count(b"long")) == (2, 50)
    assert expand(output) == table


@pytest.mark.parametrize("options", [{}, {"sliding": True, "window": "1h"}])
def test_a_conflict_never_becomes_a_token(pipe, expand, options):
    table = b"id,v\n1,aaa\n1,bbb\n1,aaa\n"
    output, summary = pipe(table, format="csv", key="id", on_duplicate="token", **options)
    assert (output.count(b"@firstseen"), summary.conflicts, expand(output)) == (1, 1, table)


@pytest.mark.parametrize(
    "damage", [lambda data: data[6:], lambda data: data.replace(b"first\n", b"fir5t\n"), lambda data: data[:-3]]
)
def test_a_token_without_its_original_is_an_error(pipe, expand, damage):
    with pytest.raises(FirstseenError, match="original is not in its place"):
        expand(damage(pipe("first\nsecond\nfirst\n", on_duplicate="token").output))


@pytest.mark.parametrize("options", [{"on_duplicate": "token"}, {"mode": "changes"}, {"state": "unused"}])
def test_what_cannot_go_with_keep_last(pipe, options):
    with pytest.raises(SettingsError, match="--keep last"):
        pipe("a", keep="last", **options)
