"""The quick ways to pack rows and commands, against the plain ones."""

from hypothesis import given
from hypothesis import strategies as st
from redis.connection import Connection

from firstseen.model.claims import Claim, pack_claims
from firstseen.model.records import Identities, Records
from firstseen.stream.redis.address import parse_address
from firstseen.stream.redis.packing import Names

WORDS = st.integers(0, 2**32 - 1)
PLACES = st.tuples(st.integers(0, 2**16 - 1), st.integers(0, 2**48 - 1), st.integers(-(2**52), 2**52), WORDS)


@given(st.lists(PLACES, min_size=1, max_size=5), st.lists(WORDS, min_size=1, max_size=2))
def test_rows(places, tags):
    partitions, offsets, times, fingerprints = map(list, zip(*places))
    topics = [index % len(tags) for index in range(len(places))]
    records = Records([b""] * len(places), topics=topics, partitions=partitions, offsets=offsets)
    packed = pack_claims(records, Identities([], times, fingerprints), dict(enumerate(tags)))
    assert packed == [Claim(tags[topic], *place).packed for topic, place in zip(topics, places)]


@given(st.sampled_from(["GET", "CLIENT SETINFO"]), st.lists(st.binary() | st.text() | st.integers(), max_size=5))
def test_commands(name, arguments):
    address = parse_address("redis://127.0.0.1")
    ours = address.connection(address.seeds[0], 1).pack_command(name, *arguments)
    assert b"".join(ours) == b"".join(Connection().pack_command(name, *arguments))


@given(st.binary(max_size=12), st.lists(st.binary(max_size=3), max_size=5))
def test_names(prefix, keys):
    address = parse_address("redis://127.0.0.1")
    ours = address.connection(address.seeds[0], 1).pack_command("MGET", Names(prefix, keys), 7)
    assert b"".join(ours) == b"".join(Connection().pack_command("MGET", *(prefix + key for key in keys), 7))
