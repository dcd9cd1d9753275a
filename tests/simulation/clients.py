"""The Kafka ports of `firstseen.stream.ports`, on the fake broker.

The product hands over sets, whose order differs from process to process, so nothing here may depend on that order.
"""

import zlib
from concurrent.futures import Future
from itertools import compress

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.journal.catalog import side_topics
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.ports import Fetched, Topic
from firstseen.stream.signals import Redo
from tests.simulation.broker import Message
from tests.simulation.scheduler import REFUSED, UNANSWERED


def _add(records, partition, found):
    for offset, message in found:
        records.values.append(message.value)
        records.keys.append(message.key)
        records.headers.append(message.headers and list(message.headers))
        records.timestamps.append(message.timestamp)
        records.topics.append(partition[0])
        records.partitions.append(partition[1])
        records.offsets.append(offset)
    return records


class _Client:
    def __init__(self, broker, process):
        self._broker, self._process, self._rng = broker, process, broker.scheduler.rng

    @property
    def _down(self):
        return self._broker.scheduler.now < self._broker.down_until

    def _request(self, name, writes=False):
        """Return whether the reply is to be lost. For a call that writes nothing, that is the same as a refusal."""
        failure = self._process.call(name, (REFUSED, UNANSWERED) if writes else (REFUSED,))
        if self._down or failure == REFUSED:
            self._process.sleep(0.3)
            raise Unavailable("Kafka gives no answer.")
        return failure == UNANSWERED


def _reply(lost):
    if lost:
        raise Unavailable("Kafka's reply was lost.")


class FakeCluster(_Client):
    def __init__(self, broker, process, settings):
        super().__init__(broker, process)
        self._settings = settings

    def close(self):
        """It holds nothing."""

    def topic_names(self):
        self._request("topic names")
        return sorted(self._broker.topics)

    def topics(self, names):
        self._request("topics")
        return {name: Topic(name, it.id, len(it.logs)) for name, it in self._broker.topics.items() if name in names}

    def limits(self, names):
        self._request("limits")
        if not self._broker.topics.keys() >= set(names):
            raise Unavailable("A topic does not exist.")
        return {name: self._broker.topics[name].limits for name in sorted(names)}

    def provide(self, inputs):
        lost = self._request("provide", writes=True)
        broker, internal = self._broker, InternalTopics.of(self._settings.pipeline)
        needed = dict.fromkeys(internal, 1)
        for name in sorted(broker.topics.keys() & set(inputs)):
            output = self._settings.output_for(name)
            needed[output] = max(needed.get(output, 0), len(broker.topics[name].logs))
            for side in side_topics(self._settings):
                needed[side] = max(needed.get(side, 0), len(broker.topics[name].logs))
        for name, partitions in needed.items():
            if name not in broker.topics:
                broker.create(name, partitions, compacted=name == internal.marks)
        _reply(lost)

    def offline(self, partitions):
        return set()

    def starts(self, partitions):
        return {partition: log.start for partition, log in self._logs("starts", partitions)}

    def ends(self, partitions):
        ends = {partition: log.end for partition, log in self._logs("ends", partitions)}
        misled = self._broker.old_ends and self._rng.random() < 0.7
        return {at: self._broker.old_ends.get(at, end) for at, end in ends.items()} if misled else ends

    def offsets_at(self, partitions, time_ms):
        return {partition: log.offset_at(time_ms) for partition, log in self._logs("offsets at", partitions)}

    def read(self, partition, start, end):
        while start < end:
            [(_, log)] = self._logs("read", [partition])
            if not log.start <= start <= log.end:
                raise Unavailable("Records were deleted while they were being read.")
            reach = max(min(end, log.stable_end, start + self._rng.choice((8, 1000))), start)
            records = _add(Records(), partition, log.committed(start, reach))
            if reach == start:
                self._process.sleep(0.1)
            yield records
            start = reach

    def read_many(self, ranges):
        reads = [self.read(partition, start, end) for partition, (start, end) in sorted(ranges.items())]
        while reads:
            if (records := next(read := self._rng.choice(reads), None)) is None:
                reads.remove(read)
            else:
                yield records

    def in_background(self, call):
        """The call runs at once, or only when its result is waited for. Either way, that is when it raises."""
        if self._rng.random() < 0.5:
            return call
        outcome = Future()
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
        return outcome.result

    def read_uncommitted(self, partition, start, end):
        [(_, log)] = self._logs("read", [partition])
        yield _add(Records(), partition, [(at, log.slots[at][0]) for at in range(start, end) if log.slots[at]])

    def append(self, topic, value, timestamp, key=None):
        lost = self._request("append", writes=True)
        offset = self._broker.log((topic, 0)).append(Message(value, key, timestamp=timestamp))
        self._process.call("appended")
        _reply(lost or self._broker.loses_reply())
        return offset

    def trim(self, topic, offset):
        lost, log = self._request("trim", writes=True), self._broker.log((topic, 0))
        if offset > log.end:
            raise Unavailable("The offset is out of range.")
        log.start = max(log.start, offset)
        _reply(lost)

    def members(self):
        self._request("members")
        return len(self._broker.group.members)

    def group_offsets(self):
        self._request("group offsets")
        return dict(self._broker.group.offsets)

    def _logs(self, name, partitions):
        self._request(name)
        logs = [(partition, self._broker.log(partition)) for partition in sorted(partitions)]
        if not all(log for _, log in logs):
            raise Unavailable("A partition does not exist.")
        return logs


class FakeReader(_Client):
    def __init__(self, broker, process):
        super().__init__(broker, process)
        self._positions = {}

    def seek(self, offsets):
        self._positions = dict(sorted(offsets.items()))

    select = seek

    def poll(self, timeout_s):
        self._process.call("poll")
        fetched = self._fetch()
        if not fetched.positions and timeout_s > 0:
            self._broker.waiting[self._process] = None
            try:
                self._process.sleep(timeout_s)
            finally:
                del self._broker.waiting[self._process]
            fetched = self._fetch()
        if fetched.records:
            self._process.call("fetched")
        return fetched

    def _fetch(self):
        """Topics are read by name, so a recreated one is noticed only where the offset does not exist in it."""
        fetched, moving = Fetched(), []
        for partition, position in () if self._down else self._positions.items():
            log = self._broker.log(partition)
            if log is None or not log.start <= position <= log.end:
                raise Redo(f"{partition[0]} no longer has the offset to read")
            if position < log.stable_end:
                moving.append((partition, position, log))
        if self._broker.one_partition_at_a_time:
            moving, fetched.more = moving[:1], len(moving) > 1
        self._rng.shuffle(moving)
        for partition, position, log in moving:
            reach = min(log.stable_end, position + self._rng.choice(self._broker.fetch_sizes))
            _add(fetched.records, partition, log.committed(position, reach))
            fetched.positions[partition] = self._positions[partition] = reach
            fetched.more |= reach < log.stable_end
        return fetched

    def close(self):
        self._positions = {}


class FakeWriter(_Client):
    def __init__(self, broker, process, transactional_id):
        super().__init__(broker, process)
        self._id = transactional_id
        self._usable = False
        self._transaction = None
        self._queue = []
        self._internal = set()
        self.timeout_s = broker.transaction_timeout_s

    def ready(self, topics, max_bytes):
        if self._usable:
            return
        lost = self._request("init", writes=True)
        self._broker.producers[self._id] = self
        if left := self._broker.transactions.get(self._id):
            self._broker.decide(left, "aborted")
        self._await_markers()
        _reply(lost)
        self._usable = True

    def fits(self, records, index, max_bytes):
        return False

    def compress_harder(self):
        raise AssertionError("No record fits only compressed here.")

    def write(self, records, chosen=None):
        self._process.call("write")
        if not self._usable:
            raise Redo("the producer must be replaced")
        messages = map(Message, records.values, records.keys, records.headers, records.timestamps)
        rows = zip(records.topics, records.partitions, messages)
        self._queue += rows if chosen is None else compress(rows, chosen)
        if self._queue and self._rng.random() < 0.3:  # the client may send at any time before the flush
            self._deliver(self._rng.choice(self._queue)[0])

    def write_internal(self, records):
        self._internal.update(records.topics)
        self.write(records)

    def flush_internal(self):
        while any(topic in self._internal for topic, _, _ in self._queue):
            self._deliver(self._rng.choice(self._queue)[0])

    def flush(self):
        while self._queue:
            self._deliver(self._rng.choice(self._queue)[0])

    def send_offsets(self, offsets, metadata):
        transaction, lost = self._enlist("send offsets")
        if not self._broker.group.accepts(metadata):
            raise Redo("the transaction failed (the member was replaced)")
        self._broker.group.add_offsets(transaction, offsets)
        _reply(lost)

    def commit(self):
        broker = self._broker
        self.flush()
        transaction, lost = self._enlist("commit")
        self._transaction = None
        if broker.loses_reply():
            # The request has arrived, is still on its way, or is lost. A new producer aborts whatever is undecided.
            broker.scheduler.after(
                self._rng.choice((0, self._rng.random(), 60)), broker.decide, transaction, "committed"
            )
            self._usable = False
            raise Unavailable("Kafka did not finish a transaction.")
        broker.decide(transaction, "committed")
        _reply(lost)
        self._process.call("committed offsets")

    def abort(self):
        transaction, self._transaction, self._queue = self._transaction, None, []
        if transaction:
            if self._process.call("abort", (REFUSED,)) or self._down or transaction.state != "open":
                self._usable = False
            else:
                self._broker.decide(transaction, "aborted")

    def close(self):
        self.abort()
        self._usable = False

    def _deliver(self, topic):
        transaction, lost = self._enlist("produce")
        logs = self._broker.topics[topic].logs
        for name, number, message in self._queue:
            if name == topic:
                logs[number if number >= 0 else zlib.crc32(message.key) % len(logs)].append(message, transaction)
        self._queue = [row for row in self._queue if row[0] != topic]
        _reply(lost)

    def _enlist(self, name):
        """Make a request in the transaction, which begins at the broker with the first one."""
        usable, self._usable = self._usable, False
        if self._transaction is None:
            self._await_markers()
        lost = self._request(name, writes=True)
        if not usable or self._broker.producers[self._id] is not self:
            raise Redo("the transaction failed (the producer is fenced)")
        if self._transaction is None:
            self._transaction = self._broker.transactions[self._id] = self._broker.begin()
        if self._transaction.state != "open":
            raise Redo("the transaction failed (it timed out)")
        self._usable = not lost
        return self._transaction, lost

    def _await_markers(self):
        last = self._broker.transactions.get(self._id)
        while last and last.state != "open" and last.unmarked:
            self._process.sleep(0.02)
