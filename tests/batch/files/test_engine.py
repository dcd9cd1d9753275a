"""The engine's rules on each state that lives in memory."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstseen.batch.engine.lookup import Lookup
from firstseen.batch.engine.packed import PackedState
from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import RecentState
from firstseen.model.claims import Claim
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings


class Stream:
    """Feeds a state whose clock the test moves. Unless it is packed, claims are retained for 11 s."""

    def __init__(self, packed=False, **settings):
        self.now = self.offset = 0
        self.rule = Rule.of(Settings(window="10s", **settings))
        self.state = PackedState() if packed else RecentState(11_000, renew=True, clock=lambda: self.now)

    def judge(self, *sent):
        """Return the claim that each dropped record met, by the record's index."""
        keys, times, count = [key for key, _ in sent], [time for _, time in sent], len(sent)
        rows = [Claim(1, 0, self.offset + index, time, 0).packed for index, time in enumerate(times)]
        self.offset += count
        records = Records([b""] * count, [None] * count, timestamps=times)
        found = Identities(keys, times, [0] * count, [b"on"] * count)
        outcome = Lookup(self.state, self.rule, records, found, rows).judge(range(count))
        self.state.save(outcome.to_save)
        return {index: Claim.of(row) for index, row in outcome.originals.items()}


RECORDS = st.tuples(st.sampled_from([b"a", b"b"]), st.integers(-25, 25).map(lambda n: n * 2000))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("sliding", [False, True])
@given(st.lists(st.lists(RECORDS, max_size=8), max_size=10))
def test_the_window_rule_in_any_order(packed, sliding, batches):
    stream, owners = Stream(packed, sliding=sliding), []
    stream.now = 6  # The generations turn over half way.
    for batch in batches:
        stream.now += 1
        dropped = stream.judge(*batch)
        for index, (key, time) in enumerate(batch):
            near = [owner for other, then, owner in owners if other == key and abs(then - time) < 10_000]
            assert (index in dropped) == bool(near)
            if not near:
                owners.append((key, time, stream.offset - len(batch) + index))
                continue
            assert dropped[index].offset in near
            if sliding:
                owners.append((key, time, dropped[index].offset))


@pytest.mark.parametrize("mode", ["first", "changes"])
def test_an_endless_stream_is_forgotten_but_never_early(mode):
    stream = Stream(mode=mode)
    for second in range(500):
        stream.now = second
        assert stream.judge((b"%d" % second, 0)) == {}
        if second >= 10:
            assert stream.judge((b"%d" % (second - 10), 1))[0].time == 0
        assert len(stream.state) <= 33


def test_a_hot_keys_old_claims_go_and_one_that_is_met_stays():
    stream = Stream()
    stream.judge((b"hot", 0), (b"met", 0))
    for second in range(1, 60):
        stream.now = second
        assert list(stream.judge((b"met", 5), (b"hot", second * 10_000))) == [0]
    assert stream.judge((b"hot", 5)) == {}


def test_a_redelivery_is_kept():
    stream = Stream()
    assert list(stream.judge((b"a", 0), (b"a", 0))) == [1]
    stream.offset = 0
    assert list(stream.judge((b"a", 0), (b"a", 0))) == [1]


def test_a_packed_state_agrees_with_a_dict_as_it_grows():
    draw, state, held = random.Random(1), PackedState(), {}
    for _ in range(12):
        slots = [(b"%d" % draw.randrange(30_000), draw.randrange(-2, 3)) for _ in range(draw.choice([1, 9000]))]
        near = {(key, bucket + step) for key, bucket in slots for step in (0, 1)}
        assert state.find(*zip(*slots), (0, 1)) == {slot: held[slot] for slot in near if slot in held}
        longest = 300 if held else 24
        values = {slot: draw.randbytes(draw.choice([0, 5, 23, longest - 1])) + b"\0" for slot in slots}
        state.save(values)
        held |= values
    assert len(held) > 40_000
