import hashlib
import json
import random
import resource
import stat
import subprocess
import sys

import pytest

from firstseen.batch.archive.store import open_store
from testbed.command import Command, firstseen
from testbed.waiting import wait_until

ARCHIVE = [sys.executable, "-m", "firstseen", "archive"]
# The process dies by SIGKILL just before its nth rename or deletion, which are all the steps that others can see.
KILLED_AT_STEP = """
import itertools, os, sys
from firstseen.cli.main import main
steps, last = itertools.count(1), int(sys.argv.pop(1))
def hook(event, arguments):
    seen = event == "os.rename" or (event == "os.remove" and not str(arguments[0]).endswith(".unfinished"))
    if seen and next(steps) == last:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
main()
"""


def test_a_file_goes_in_and_out(archive, days, tmp_path):
    store, file, copy = archive.path, tmp_path / "monday.csv", tmp_path / "copy"
    file.write_bytes(days[0])
    assert firstseen("archive", "add", store, file).stdout.startswith("Added monday.csv: 2.")
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    added = json.loads(firstseen("archive", "add", store, "-", "--as", "tuesday", "--json", stdin=days[1]).stdout)
    assert (added["outcome"], added["sha256"]) == ("added", hashlib.sha256(days[1]).hexdigest())
    listed = json.loads(firstseen("archive", "list", store, "--json").stdout)
    assert [(f["name"], f["size"]) for f in listed["files"]] == [
        ("monday.csv", len(days[0])),
        ("tuesday", len(days[1])),
    ]
    assert listed["stored_bytes"] == archive.size()
    assert firstseen("archive", "get", store, "monday.csv", "--json").stdout_bytes == days[0]
    assert firstseen("archive", "remove", store, "monday.csv").returncode == 0
    assert firstseen("archive", "get", store, "tuesday", "-o", copy).returncode == 0
    assert copy.read_bytes() == days[1]


def test_damage_fails_check_and_get_and_spares_the_output_file(archive, days, tmp_path):
    archive.add("a", days[0])
    archive.parts("packs")[1].unlink()
    checked = firstseen("archive", "check", archive.path, "--json")
    assert (checked.returncode, json.loads(checked.stdout)) == (1, {"files": 1, "damaged": ["a"]})
    (output := tmp_path / "output").write_text("before")
    got = firstseen("archive", "get", archive.path, "a", "-o", output)
    assert (got.returncode, output.read_text()) == (1, "before")
    assert "add it again" in got.stderr
    assert firstseen("archive", "get", archive.path, "a", "--json").stdout == ""


def test_only_an_archive_of_this_format_is_touched(archive, tmp_path):
    archive.add("a", b"1")
    assert "is no archive" in firstseen("archive", "add", tmp_path, archive.input).stderr
    assert "no archive at" in firstseen("archive", "list", tmp_path / "typo").stderr
    (archive.path / "format").write_text("firstseen archive 2\n")
    assert "upgrade" in firstseen("archive", "remove", archive.path, "a").stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input", "store"]
    assert len(archive.parts("files")) == 1


def killed_at(step, *args):
    ran = subprocess.run([sys.executable, "-c", KILLED_AT_STEP, str(step), "archive", *args], capture_output=True)
    assert ran.returncode in (0, -9), ran.stderr
    return ran.returncode == -9


def test_kill_9_at_each_step_of_add(archive, days):
    archive.add("0", days[0])
    for step in range(1, 20):
        archive.input.write_bytes(days[1])
        if not killed_at(step, "add", archive.path, archive.input, "--as", "1"):
            break
        assert (archive.damaged(), archive.get("0")) == ([], days[0])
        assert archive.add("1", days[1]).outcome == "added"
        assert [archive.get(name) for name in "01"] == days[:2]
        assert not list(archive.path.rglob("*.unfinished"))
        archive.remove("1")
    assert 4 < step < 19


def test_kill_9_at_each_step_of_remove(archive, days):
    old, new = days[0][:1_200_000], days[1][:1_200_000]
    for step in range(1, 20):
        archive.add("old", old)
        archive.add("new", new)
        killed = killed_at(step, "remove", archive.path, "old")
        assert (archive.damaged(), archive.get("new")) == ([], new)
        archive.add("old", old)
        assert archive.get("old") == old
        archive.remove("old", "new")
        assert archive.parts() == []
        if not killed:
            break
    assert 4 < step < 19


def test_a_refused_write_leaves_the_store_as_it_was(archive, days):
    archive.add("0", days[0])
    before = archive.parts()
    archive.input.write_bytes(random.Random(1).randbytes(3_000_000))
    ran = subprocess.run(
        [*ARCHIVE, "add", archive.path, archive.input],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, "Make room" in ran.stderr) == (1, True)
    assert archive.parts() == before


def test_a_full_disk_harms_nothing_and_remove_makes_room_on_it(days, tmp_path):
    mount = "mkdir -p disk && mount -t tmpfs -o size=3m tmpfs disk"
    if subprocess.run(f"unshare -rm sh -c '{mount}'", shell=True, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("A small disk needs Linux's mount namespaces.")
    noise = random.Random(1).randbytes
    for name, data in {"day": days[0], "medium": noise(1_000_000), "large": noise(4_000_000)}.items():
        (tmp_path / name).write_bytes(data)
    script = f"""set -e; {mount}
        "$@" add disk/store day
        "$@" add disk/store large && exit 9
        "$@" add disk/store medium
        cat large > disk/filler || true
        "$@" remove disk/store medium
        "$@" check disk/store
        "$@" get disk/store day | cmp - day"""
    ran = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "-", *ARCHIVE], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert "Error: No space left on device" in ran.stderr
    assert "Checked 1 file: no damage" in ran.stdout


def test_a_second_writer_waits_and_a_reader_does_not(archive, days):
    archive.add("0", days[0])
    with subprocess.Popen([*ARCHIVE, "add", archive.path, "-", "--as", "1"], stdin=subprocess.PIPE) as first:
        first.stdin.write(days[1][:-100])
        wait_until(lambda: list(archive.path.rglob("*.unfinished")))
        with Command("archive", "add", archive.path, "-", "--as", "2", stdin=days[2]) as second:
            second.wait_for("Waiting for another")
            assert archive.get("0") == days[0]
            first.communicate(days[1][-100:])
            assert second.wait().returncode == 0
    assert [archive.get(name) for name in "012"] == days


def test_remove_waits_for_a_reader(archive):
    archive.add("a", b"1")
    with Command("archive", "list", archive.path) as other, open_store(archive.path, "read"):
        assert other.wait().returncode == 0
        with Command("archive", "remove", archive.path, "a") as removing:
            removing.wait_for("Waiting for another")
            assert archive.get("a") == b"1"


def test_a_missing_extra_is_named(archive):
    program = "import sys; sys.modules['fastcdc'] = None; from firstseen.cli.main import main; main()"
    argv = [sys.executable, "-c", program, "archive", "add", archive.path, __file__]
    assert "pip install 'firstseen[archive]'" in subprocess.run(argv, capture_output=True, text=True).stderr
