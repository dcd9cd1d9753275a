"""Reading committed records from explicit offsets."""

import time
from collections.abc import Iterator, Mapping
from itertools import chain, compress
from operator import itemgetter, not_
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from firstseen.errors import Unavailable
from firstseen.model import headers
from firstseen.stream.kafka.clients import DENIED, Clients, log
from firstseen.stream.ports import Fetched, Partition
from firstseen.stream.signals import Redo

_MOST_RECORDS = 3650  # with one more part, a batch still fits into one call to Redis
_MOST_AT_ONCE = 250  # a batch is taken in parts, since what a record weighs is known only once it is in memory
_MOST_BYTES = 8 * 2**20
_HEADER_BYTES = 200  # Python's objects for one header
_MESSAGE_BYTES = 400  # the client's own for each record in its queue
_NEXT_FETCH_S = 0.1  # how long to wait for records that the brokers are known to have
_MOVED = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION)
_GONE = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError.UNKNOWN_TOPIC_ID)


class KafkaReader:
    """See `firstseen.stream.ports.Reader`.

    Its consumer is in no group, so no rebalance can move it or take records back from a batch.
    """

    def __init__(
        self, clients: Clients, *, fetch_wait_ms: int = 200, reuse: bool = False, committed: bool = True
    ) -> None:
        """Without `reuse`, a `seek` to nothing ends the consumer, and with it all it knew of a recreated topic."""
        self._clients, self._fetch_wait_ms, self._reuse = clients, fetch_wait_ms, reuse
        self._isolation = "read_committed" if committed else "read_uncommitted"
        self._consumer: Consumer | None = None
        self._topics: set[str] = set()  # that a reused consumer has looked up
        self._only_topic: str | None = None  # if so, no message need be asked for its topic
        self._count = 16  # grows once the records are known to be small
        self._fetch_size = clients.fetch_size()
        self._positions: dict[Partition, int] = {}
        self._behind = False  # whether the queue ran empty although the brokers had more

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        if not (offsets or self._reuse):
            self.close()
        topics = self._stand_at(offsets)
        if offsets and self._consumer is None:
            self._consumer, self._topics = self._connect(len(offsets)), set(topics)
        if self._consumer is not None:
            with self._clients.explaining("start reading"):
                for topic in topics - self._topics if self._reuse else ():
                    self._consumer.list_topics(topic, 5)  # or it learns of the topic only at its next scan, in 1 s
                    self._topics.add(topic)
                self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])

    def select(self, offsets: Mapping[Partition, int]) -> None:
        """The client's own `pause` would not do: it forgets the offset of a partition that has yet to give a record."""
        before = self._positions
        if self._consumer is None:
            self.seek(offsets)
        elif offsets != before:
            self._stand_at(offsets)
            with self._clients.explaining("read other partitions"):
                self._consumer.incremental_unassign([TopicPartition(*at) for at, _ in before.items() - offsets.items()])
                added = offsets.items() - before.items()
                self._consumer.incremental_assign([TopicPartition(*at, offset) for at, offset in added])

    def _stand_at(self, offsets: Mapping[Partition, int]) -> set[str]:
        """Note the new positions, and return their topics."""
        self._positions, self._behind = dict(offsets), False
        topics = {topic for topic, _ in offsets}
        self._only_topic = min(topics) if len(topics) == 1 else None
        return topics

    def _connect(self, partitions: int) -> Consumer:
        fetch_bytes = self._fetch_size.bytes
        prefetch = {
            "fetch.wait.max.ms": self._fetch_wait_ms,
            "fetch.queue.backoff.ms": 2,
            "fetch.error.backoff.ms": 100,
            "fetch.max.bytes": fetch_bytes,
            "max.partition.fetch.bytes": max(2**20, fetch_bytes // partitions),
            "queued.max.messages.kbytes": 16 * 1024,  # of values: keys and headers are bounded only by the count
            "queued.min.messages": min(max(5000, fetch_bytes // 64), 20_000),
        }
        return self._clients.consumer(prefetch, {"enable.partition.eof": True, "isolation.level": self._isolation})

    def poll(self, timeout_s: float) -> Fetched:
        consumer = self._consumer
        if consumer is None:
            time.sleep(timeout_s)
            return Fetched()
        fetched = Fetched(more=True)
        room_bytes, timeout_s = _MOST_BYTES, max(timeout_s, _NEXT_FETCH_S * self._behind)
        while fetched.more and room_bytes > 0 and len(fetched.records) < _MOST_RECORDS:
            messages = self._take(consumer, timeout_s)
            timeout_s = 0
            fetched.more = len(messages) >= self._count
            if any(errors := list(map(Message.error, messages))):
                for event in compress(messages, errors):
                    self._note_event(event, fetched)
                messages = list(compress(messages, map(not_, errors)))
            if messages:
                size = self._add(fetched, messages)
                room_bytes -= size
                self._fetch_size.note_taken(size + _MESSAGE_BYTES * len(messages))
                self._count = max(2, min(_MOST_AT_ONCE, _MOST_BYTES * len(messages) // (size + 1), 8 * self._count))
        self._note_positions(fetched)
        self._positions |= fetched.positions
        if not fetched.more:
            fetched.more = self._ran_empty(consumer)
        return fetched

    def _ran_empty(self, consumer: Consumer) -> bool:
        """Return whether more is on its way. A consumer's fetch size is fixed, so a larger one takes a new consumer."""
        self._behind = self._fetch_size.may_be_full and any(
            consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1] > position + 1  # past a marker
            for partition, position in self._positions.items()
        )
        if self._fetch_size.note_empty_queue(behind=self._behind):
            log.debug("Fetching up to %d KiB at a time.", self._fetch_size.bytes // 1024)
            self.close()
            self.seek(self._positions)
            self._behind = True
        return self._behind

    def _take(self, consumer: Consumer, timeout_s: float) -> list[Any]:
        with self._clients.explaining("read"):
            messages = consumer.consume(self._count, 0)
            # `consume` would wait for a full batch, which is the whole timeout under light load.
            if not messages and timeout_s > 0 and (first := consumer.poll(timeout_s)) is not None:
                return [first, *consumer.consume(self._count - 1, 0)]
        return messages

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _note_event(self, event: Any, fetched: Fetched) -> None:
        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            # This is how a position gets past transaction markers, and records that were aborted or compacted.
            fetched.positions[event.topic(), event.partition()] = event.offset()
        elif error.code() in _MOVED + _GONE:
            raise Redo(f"{event.topic()} no longer has the offset to read")
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            pass  # the client looks for a group's coordinator, which this reader never uses
        elif error.code() in DENIED:
            raise self._clients.explain(error, f"read {event.topic()}")
        else:
            raise Unavailable(f"Reading {event.topic()} failed ({self._clients.words(error)}).")

    def _add(self, fetched: Fetched, messages: list[Any]) -> int:
        """Add messages to the batch, and return about how much memory they take."""
        records, first = fetched.records, len(fetched.records)

        def column(method: Any) -> Iterator[Any]:
            return map(method, messages)

        records.values += column(Message.value)
        records.keys += column(Message.key)
        records.timestamps += map(itemgetter(1), column(Message.timestamp))
        records.topics += [self._only_topic] * len(messages) if self._only_topic else column(Message.topic)
        records.partitions += column(Message.partition)
        records.offsets += column(Message.offset)
        unread = column(Message.headers)
        while len(records.headers) < len(records):
            try:
                records.headers.extend(unread)
            except (SystemError, UnicodeDecodeError):
                # A header name that is not UTF-8. Asking this message again would crash the process.
                records.headers.append([(headers.UNREADABLE, records.place(len(records.headers)).encode())])
                fetched.oddities["unreadable_headers"] += 1

        pairs: list[Any] = list(chain.from_iterable(filter(None, records.headers[first:])))
        texts = chain(records.values[first:], records.keys[first:], chain.from_iterable(pairs))
        return sum(map(len, filter(None, texts))) + _HEADER_BYTES * len(pairs)

    def _note_positions(self, fetched: Fetched) -> None:
        records = fetched.records
        if topic := self._only_topic:
            last = {(topic, number): at for number, at in dict(zip(records.partitions, records.offsets)).items()}
        else:
            last = dict(zip(zip(records.topics, records.partitions), records.offsets))
        for partition, offset in last.items():
            fetched.positions[partition] = max(offset + 1, fetched.positions.get(partition, 0))
