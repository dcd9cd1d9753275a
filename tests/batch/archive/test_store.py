import errno
import json
import os
import random
import shutil
import stat
from itertools import islice

import pytest

from firstseen.batch.archive.adding import add
from firstseen.batch.archive.disk import Damage
from firstseen.batch.archive.store import open_store
from firstseen.errors import FirstseenError
from testbed.exports import export

NOISE = random.Random(1).randbytes(1_500_000)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"x",
        b"\n" * 300_000,
        b"a,b\r\n1,2\r3,4\n5",
        b"the same line\n" * 90_000,
        b"x" * 700_000,
        bytes(700_000),
        NOISE,
    ],
    ids=["empty", "a byte", "blank lines", "mixed endings", "one line repeated", "no lines", "zeros", "noise"],
)
def test_any_bytes_come_back(archive, small_parts, data):
    archive.add("a", data)
    assert archive.get("a") == data
    assert archive.add("a", data).outcome == "unchanged"
    assert archive.damaged() == []


@pytest.mark.parametrize(
    "spell",
    [
        lambda rows: rows,
        lambda rows: rows.decode().replace("\n", "\r\n").encode("utf-16"),
        lambda rows: b"".join(b",".join(row.split(b",")[::6]) + b"\n" for row in rows.splitlines()),
        lambda rows: "".join(
            json.dumps(dict(enumerate(row.split(",")))) + "\n" for row in rows.decode().split()
        ).encode(),
    ],
    ids=["csv", "utf-16", "narrow rows", "json lines"],
)
def test_a_day_with_one_row_in_a_hundred_changed_costs_at_most_4_percent(archive, days, spell):
    archive.add("0", spell(days[0]))
    for day in (1, 2):
        before, data = archive.size(), spell(days[day])
        added = archive.add(str(day), data)
        assert 0 < added.stored_bytes == archive.size() - before <= 0.04 * len(data)
        assert archive.get(str(day)) == data


def test_the_thirtieth_day_costs_at_most_4_percent_too(archive):
    for day in range(31):
        added = archive.add(str(day), data := b"".join(islice(export(day), 4000)))
    assert added.stored_bytes <= 0.04 * len(data)
    assert archive.get("30") == data


@pytest.mark.parametrize("data", [NOISE, NOISE.hex().encode()], ids=["binary", "text"])
def test_an_insertion_in_a_file_without_lines_costs_little(archive, data):
    archive.add("a", data)
    changed = data[:1000] + b"new" + data[1000:]
    assert archive.add("b", changed).stored_bytes < 0.05 * len(data)
    assert archive.get("b") == changed


def test_a_chunk_is_stored_once_wherever_it_comes_again(archive, small_parts, days):
    once = archive.add("a", days[0]).stored_bytes
    assert archive.add("b", days[0][1_000_000:1_020_000]).stored_bytes < 1000
    archive.remove("a", "b")
    assert archive.add("twice", days[0] * 2).stored_bytes < 1.02 * once
    assert archive.get("twice") == days[0] * 2


@pytest.mark.parametrize("other", [lambda d: d + b"more\n", lambda d: d[:-1], lambda d: b"", lambda d: b"#" + d[1:]])
def test_a_name_never_takes_other_content(archive, small_parts, days, other):
    archive.add("a", days[0])
    with pytest.raises(FirstseenError, match="--as"):
        archive.add("a", other(days[0]))
    assert archive.get("a") == days[0]


def test_names_stay_names(archive):
    names = ["../../up", "a/b", "a%2Fb", ".", "..", ".hidden.unfinished", "new\nline", "données €", "\udcff"]
    for number, name in enumerate(names):
        archive.add(name, b"%d" % number)
    assert [archive.get(name) for name in names] == [b"%d" % number for number in range(len(names))]
    with open_store(archive.path, "read") as store:
        assert set(store.headers()) == set(names)
    with pytest.raises(FirstseenError, match="240 bytes"):
        archive.add("n" * 241, b"")


def test_a_file_that_grows_while_it_is_read_is_refused(archive, days):
    archive.input.write_bytes(days[0])

    def grow(_):
        with archive.input.open("ab") as file:
            file.write(b"late\n")

    with open_store(archive.path, "add") as store, archive.input.open("rb") as file:  # noqa: SIM117
        with pytest.raises(FirstseenError, match="changed while"):
            add(store, "a", file, grow)
    assert archive.parts("files") == archive.parts("packs") == []


def test_remove_frees_what_nothing_else_needs(archive, small_parts, days):
    alone = archive.add("2", days[2]).stored_bytes
    archive.remove("2")
    assert archive.parts() == []
    for day, data in enumerate(days):
        archive.add(str(day), data)
    before = archive.size()
    assert archive.remove("0", "1").freed_bytes == before - archive.size()
    assert archive.size() < 1.02 * alone < before
    assert archive.get("2") == days[2]
    assert archive.add("again", days[2]).stored_bytes < 0.005 * len(days[2])
    archive.add("0", days[0])
    assert archive.get("0") == days[0]


def test_remove_takes_all_the_names_or_none(archive):
    archive.add("a", b"1")
    with pytest.raises(FirstseenError, match="no file named 'b'"):
        archive.remove("a", "b")
    assert archive.get("a") == b"1"


def flip(path, at=0.5):
    data = bytearray(path.read_bytes())
    data[int(len(data) * at)] ^= 4
    path.write_bytes(data)


HARMS = {
    "a flipped bit": flip,
    "a flipped header": lambda path: flip(path, 0),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
}
PACK_HARMS = HARMS | {
    "deleted": lambda path: path.unlink(),
    "another pack's bytes": lambda path: shutil.copy(path.with_stem("00000001"), path),
}


@pytest.mark.parametrize("harm", PACK_HARMS.values(), ids=PACK_HARMS)
def test_check_names_every_file_that_shares_a_damaged_pack_and_one_add_heals_them(archive, small_parts, days, harm):
    files = {"0": days[0], "1": days[1], "head": days[0][:50_000], "other": b"nothing in common\n"}
    for name, data in files.items():
        archive.add(name, data)
    harm(archive.parts("packs")[4])
    assert archive.damaged() == ["0", "1"]
    with pytest.raises(Damage):
        archive.get("1")

    assert archive.add("0", days[0]).outcome == "healed"
    assert archive.damaged() == []
    assert {name: archive.get(name) for name in files} == files


def test_a_later_file_heals_the_chunks_that_it_has_and_a_new_one_leans_on_no_damage(archive, days):
    archive.add("0", days[0])
    archive.add("1", days[1])
    flip(archive.parts("packs")[0])
    archive.add("2", days[2])
    assert archive.damaged() == ["0", "1"]
    archive.add("1", days[1])
    assert archive.damaged() == ["0"]
    with pytest.raises(Damage):
        archive.get("0")
    archive.add("0", days[0])
    assert [archive.get(name) for name in "012"] == days


def test_the_number_of_a_lost_pack_is_not_given_to_another(archive):
    archive.add("a", b"first file\n")
    archive.parts("packs")[0].unlink()
    archive.add("b", b"second file\n")
    archive.add("a", b"first file\n")
    assert (archive.get("a"), archive.get("b")) == (b"first file\n", b"second file\n")


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_a_damaged_list_of_pointers_is_named_keeps_its_chunks_and_heals(archive, days, harm):
    archive.add("0", days[0])
    archive.add("1", days[1])
    harm(archive.parts("files")[1])
    assert archive.damaged() == ["1"]
    with pytest.raises(FirstseenError, match="Nothing was removed"):
        archive.remove("0")
    healed = archive.add("1", days[1])
    assert (healed.outcome, healed.stored_bytes < 3000) == ("healed", True)
    assert [archive.get(name) for name in "01"] == days[:2]


@pytest.mark.parametrize("harm", [flip, lambda path: shutil.rmtree(path.parent)], ids=["flipped", "deleted"])
def test_the_index_is_made_again_from_the_packs(archive, small_parts, days, harm):
    archive.add("0", days[0])
    before = archive.size()
    harm(archive.parts("index")[0])
    archive.add("1", days[1])
    assert before < archive.size() < before + 0.04 * len(days[1])
    assert archive.get("1") == days[1]


def test_no_chunk_is_freed_while_the_lists_of_pointers_are_away(archive, days, tmp_path):
    archive.add("0", days[0])
    away = (archive.path / "files").rename(tmp_path / "away")
    for command in (archive.damaged, lambda: archive.add("1", b"other")):
        with pytest.raises(FirstseenError, match="lost its directory `files`"):
            command()
    away.rename(archive.path / "files")
    assert archive.get("0") == days[0]


def test_get_checks_signatures_as_well_as_the_packs_checksums(archive):
    archive.add("a", b"the right bytes\n")
    with open_store(archive.path, "add") as store:
        store.packs.write(1, [b"the wrong bytes\n"])
    with pytest.raises(Damage):
        archive.get("a")


def test_whichever_byte_is_damaged_check_and_get_agree_and_adding_again_heals(archive, days):
    archive.add("a", data := days[0][:300])
    for path in archive.parts("files") + archive.parts("packs"):
        for place in range(0, path.stat().st_size, 7):
            harmed = bytearray(path.read_bytes())
            harmed[place] ^= 1 << place % 8
            path.write_bytes(harmed)
            if archive.damaged():
                with pytest.raises(Damage):
                    archive.get("a")
                assert archive.add("a", data).outcome == "healed"
            assert archive.get("a") == data


def test_a_removal_on_a_full_disk_says_what_is_left_and_can_be_repeated(archive, days, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    archive.add("whole", days[0])
    archive.add("start", start := days[0][:300_000])
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: stat.S_ISDIR(os.fstat(descriptor).st_mode) or full())
        first = archive.remove("whole")
        assert (first.removed, first.packs_left, archive.remove("whole").packs_left) == (["whole"], 1, 1)
    size, second = archive.size(), archive.remove("whole")
    assert (second.removed, second.packs_left) == ([], 0)
    assert archive.size() < size / 2
    assert archive.get("start") == start
    with pytest.raises(FirstseenError, match="no file named 'whole'"):
        archive.remove("whole")
