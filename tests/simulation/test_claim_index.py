"""The index of shed claims, against a plain list of them."""

import random
import tempfile

import pytest

from firstseen.errors import Unavailable
from firstseen.model.claims import UNKNOWN_PARTITION, Claim
from firstseen.settings import FOREVER
from firstseen.stream.worker.memory import claim_index
from firstseen.stream.worker.memory.claim_index import ClaimIndex


@pytest.mark.parametrize("window", [1, 10, FOREVER])
def test_it_finds_just_the_standing_claims_within_a_window(window, monkeypatch):
    monkeypatch.setattr(claim_index, "SEGMENT_CLAIMS", 50)
    rng, index, held = random.Random(window), ClaimIndex(window), []

    def draw(count):
        return [b"k%d" % rng.randrange(30) for _ in range(count)], [rng.randint(-40, 40) for _ in range(count)]

    for step in range(60):
        keys, times = draw(rng.randint(1, 12))
        rows = [Claim(1, 0, 100 * step + n, time, 0).packed for n, time in enumerate(times)]
        index.add(keys, rows, step)
        held += zip(keys, times, rows)
        if step % 7 == 0:
            index.forget(keys[:1])
            held = [claim for claim in held if claim[0] != keys[0]]
        keys, times = draw(20)
        asked = list(zip(keys, times))
        assert index.near(keys, times) == {
            (row, key)
            for key, time, row in held
            if any(key == other and abs(time - at) < window for other, at in asked)
        }


def test_keys_that_share_a_row_are_all_found():
    index, row = ClaimIndex(10), Claim(1, UNKNOWN_PARTITION, 0, 5, 0).packed
    index.add([b"a", b"b"], [row, row], 0)
    assert index.near([b"a", b"b"], [5, 5]) == {(row, b"a"), (row, b"b")}


def test_claims_expire_only_with_the_newest_beside_them():
    index, rows = ClaimIndex(10), [Claim(1, 0, offset, 5, 0).packed for offset in range(2)]
    index.add([b"old"], rows[:1], made_at=1)
    index.add([b"new"], rows[1:], made_at=2)
    index.expire(made_before=2)
    assert index.near([b"new"], [5]) == {(rows[1], b"new")}
    index.expire(made_before=3)
    assert (len(index), index.near([b"new"], [5])) == (0, set())


def test_a_folder_that_cannot_be_written_means_wait_and_loses_no_claim(monkeypatch, tmp_path):
    monkeypatch.setattr(claim_index, "SEGMENT_CLAIMS", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    index, rows = ClaimIndex(10), [Claim(1, 0, offset, 5, 0).packed for offset in range(2)]
    index.add([b"a"], rows[:1], 0)
    with pytest.raises(Unavailable, match="set TMPDIR"):
        index.add([b"b"], rows[1:], 0)
    (tmp_path / "missing").mkdir()
    index.add([b"b"], rows[1:], 0)
    assert index.near([b"a", b"b"], [5, 5]) == {(rows[0], b"a"), (rows[1], b"b")}
