"""Functions that treat a whole batch at once give what the plain way gives for each record."""

import random

from firstseen.model.claims import OFFSET_MASK, UNKNOWN_PARTITION, Candidates, Claim, undecided
from firstseen.model.copies import Outermost, prolonging


def test_undecided_reads_every_source_and_offset():
    claims = [
        Claim(checksum, partition, offset, -1, 7)
        for checksum in (0, 5, 2**32 - 1)
        for partition in (0, 1, 2**15, UNKNOWN_PARTITION)
        for offset in (0, 9, 10, OFFSET_MASK)
    ]
    marks = {claim.source: 10 for claim in claims if claim.topic_checksum}
    expected = [claim.offset >= marks.get(claim.source, 0) for claim in claims]
    assert undecided([claim.packed for claim in claims], marks) == expected
    assert undecided([], marks) == []


def test_the_copies_for_the_journal_are_the_outermost_whether_or_not_keys_repeat():
    rng = random.Random(1)
    for _ in range(200):
        keys, times = [b"%d" % rng.randrange(8) for _ in range(8)], [rng.randrange(30) for _ in range(8)]
        claims = [Claim(1, 0, offset, time, 0).packed for offset, time in enumerate(times)]
        originals = {at: Claim(1, 1, int(keys[at]), 0, 0).packed for at in range(8) if rng.random() < 0.6}
        plain = Outermost(20)
        plain.add((keys[at], claims[at], times[at], original) for at, original in originals.items())
        assert prolonging(Candidates(keys, claims, times), originals, 20) == plain.stored()
