"""The transactional producer."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress, islice, repeat, starmap
from typing import Any, NamedTuple

import zstandard
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from firstseen.errors import FirstseenError, Unavailable
from firstseen.model.records import Records
from firstseen.stream.kafka.clients import DENIED, Clients
from firstseen.stream.ports import Partition
from firstseen.stream.signals import Redo

_TRANSACTION_TIMEOUT_MS = 10_000
_CALL_TIMEOUT_S = 5
_PATIENCE_S = 15  # longer than the transaction timeout
_FLUSH_STEP_S = 0.001  # one long flush would look only every 10 ms
_WRITES_HELD = 6  # enough for all of a small transaction
_BATCH_BYTES = 1_000_000
_FRAMING_BYTES = 256
_SQUEEZE_LEVEL = 12  # librdkafka's highest for zstd
_SQUEEZE_FOR_S = 60
_MOST_FAILURES = 3
_REMEMBER_S = 120
_REJECTED = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_RECORD,
)
_REBALANCED = (KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.STALE_MEMBER_EPOCH)


class _Write(NamedTuple):
    records: Records
    chosen: Sequence[bool] | None
    on_delivery: Callable[[object, object], None] | None = None

    def calls(self) -> Iterator[Any]:
        """The arguments of `produce` for each chosen record."""
        records = self.records
        columns = (records.topics, records.values, records.keys, records.partitions)
        rows = zip(*columns, repeat(self.on_delivery), repeat(None), records.timestamps, records.headers)
        return rows if self.chosen is None else compress(rows, self.chosen)


class KafkaWriter:
    """See `firstseen.stream.ports.Writer`.

    After any failure but a rebalance it replaces its producer. The new one's `init_transactions` makes the broker
    decide the old one's transaction and refuse anything more from it, which settles even a commit that timed out.
    """

    def __init__(self, clients: Clients, transactional_id: str) -> None:
        self._clients, self._id = clients, transactional_id
        self._producer: Producer | None = None
        self._tuning: dict[str, Any] = {}
        self._topics: set[str] = set()
        self._open = False
        self._squeeze_until = float("-inf")
        self._failures: list[tuple[float, int]] = []
        self._thread = ThreadPoolExecutor(1)
        self._held: list[_Write] | None = None
        """A transaction's first writes. Made in one go, they add their partitions to it in one round trip."""
        self._internal_written = 0
        self._internal_reports: list[None] = []
        self._flushing: Future[None] | None = None
        given = clients.given.get("transaction.timeout.ms", "")
        self.timeout_s = (int(given) if given.isdecimal() else _TRANSACTION_TIMEOUT_MS) / 1000

    def ready(self, topics: Collection[str], max_bytes: int) -> None:
        tuning: dict[str, Any] = {"batch.size": max(min(_BATCH_BYTES, max_bytes - _FRAMING_BYTES), 1)}
        if time.monotonic() < self._squeeze_until:
            tuning |= {"compression.codec": "zstd", "compression.level": _SQUEEZE_LEVEL}
        if tuning != self._tuning:
            self.close()
        with self._clients.explaining("start a transaction"):
            if self._producer is None:
                defaults = {
                    "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
                    "linger.ms": 200,  # a commit does not wait for it
                    "queue.buffering.max.kbytes": 128 * 1024,
                    "queue.buffering.max.messages": 400_000,  # hundreds of partitions need that to fill their requests
                    "retry.backoff.ms": 10,
                }
                fixed = {"transactional.id": self._id, "delivery.report.only.error": False}
                producer = self._clients.producer(defaults, fixed | tuning)
                producer.list_topics(min(topics), _CALL_TIMEOUT_S)  # or finding the coordinator takes half a second
                producer.init_transactions(2 * _CALL_TIMEOUT_S)
                self._producer, self._tuning, self._topics = producer, tuning, set()
            for topic in set(topics) - self._topics:
                self._producer.list_topics(topic, _CALL_TIMEOUT_S)  # or its first record waits for a periodic look-up
                self._topics.add(topic)

    def fits(self, records: Records, index: int, max_bytes: int) -> bool:
        parts = [records.keys[index], records.values[index]]
        for name, value in records.headers[index] or ():
            parts += [b"\0\0" + name.encode(), value]
        size = len(zstandard.compress(b"".join(filter(None, parts)), _SQUEEZE_LEVEL))
        return size * 1.01 + _FRAMING_BYTES <= max_bytes

    def compress_harder(self) -> None:
        """Such records are rare, and lz4 may not do. So the producer compresses as hard as it can while they come."""
        self._squeeze_until = time.monotonic() + _SQUEEZE_FOR_S
        if "compression.level" not in self._tuning:
            raise Redo("a record needs stronger compression")

    def write(self, records: Records, chosen: Sequence[bool] | None = None) -> None:
        with self._writing() as producer:
            self._add(producer, _Write(records, chosen))

    def write_internal(self, records: Records) -> None:
        with self._writing() as producer:
            reports = self._internal_reports  # a late report must not count for the next transaction
            self._internal_written += len(records)
            self._add(producer, _Write(records, None, lambda _error, _message: reports.append(None)))

    @contextmanager
    def _writing(self) -> Iterator[Producer]:
        with self._transacting() as producer:
            if not self._open:
                self._begin(producer)
            yield producer

    def _add(self, producer: Producer, write: _Write) -> None:
        if self._held is not None and len(self._held) < _WRITES_HELD:
            self._held.append(write)
        else:
            self._produce(producer, write)

    def _produce(self, producer: Producer, *writes: _Write) -> None:
        """Hand the client what was held, and these. Internal records go first, since they are waited for first."""
        held, self._held = self._held or (), None
        for write in sorted((*held, *writes), key=lambda write: write.on_delivery is None):
            done: list[None] = []
            while True:
                try:
                    done.extend(starmap(producer.produce, islice(write.calls(), len(done), None)))
                    break
                except BufferError:  # the record was not taken
                    self._wait_for_room(producer, write.records)
        producer.poll(0)  # frees the records that have been delivered

    def _begin(self, producer: Producer) -> None:
        if "compression.level" in self._tuning and time.monotonic() > self._squeeze_until:
            raise Redo("strong compression is no longer needed")
        producer.begin_transaction()
        self._open, self._held, self._internal_written, self._internal_reports = True, [], 0, []

    def _wait_for_room(self, producer: Producer, records: Records) -> None:
        if not len(producer):
            largest = max(len(value or b"") for value in records.values)
            raise FirstseenError(
                f"A record of {largest:,} bytes is larger than the producer's queue. "
                "Raise -X queue.buffering.max.kbytes."
            )
        producer.flush(0.02)

    def send_offsets(self, offsets: Mapping[Partition, int], metadata: object) -> None:
        """That takes two round trips, so the records are flushed meanwhile."""
        positions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        with self._transacting() as producer:
            self._produce(producer)
            send = partial(producer.send_offsets_to_transaction, positions, metadata, _CALL_TIMEOUT_S)
            sending = self._thread.submit(_persist, send)
            try:
                while not sending.done() and producer.flush(_FLUSH_STEP_S):
                    pass
            finally:
                sending.result()

    def flush(self) -> None:
        with self._transacting() as producer:
            self._produce(producer)
            self._flush(producer)

    def flush_internal(self) -> None:
        with self._transacting() as producer:
            self._produce(producer)
            self._flush(producer, lambda: len(self._internal_reports) >= self._internal_written)
            if len(producer):  # unless it is being flushed, the client lets records linger
                self._flushing = self._thread.submit(self._flush, producer, lambda: not self._open)

    @staticmethod
    def _flush(producer: Producer, is_enough: Callable[[], bool] = lambda: False) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not is_enough() and producer.flush(_FLUSH_STEP_S):
            if time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def _await_flushing(self) -> None:
        flushing, self._flushing = self._flushing, None
        if flushing:
            flushing.result()

    def commit(self) -> None:
        with self._transacting() as producer:
            self._await_flushing()
            self._produce(producer)
            _persist(lambda: producer.commit_transaction(_CALL_TIMEOUT_S))
        self._open = False

    def abort(self) -> None:
        if self._producer is not None and self._open:
            self._open, self._held = False, None
            try:
                self._await_flushing()
                self._producer.abort_transaction(_CALL_TIMEOUT_S)
            except KafkaException:
                self.close()

    def close(self) -> None:
        self.abort()
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(KafkaException):
                producer.purge(blocking=False)

    @contextmanager
    def _transacting(self) -> Iterator[Producer]:
        if self._producer is None:
            raise Redo("the producer must be replaced")
        try:
            yield self._producer
        except KafkaException as failure:
            error = _cause_of(failure.args[0], self._producer)
            if not (error.txn_requires_abort() and error.code() in _REBALANCED):
                self.close()
            raise self._signal_for(error) from None

    def _signal_for(self, error: KafkaError) -> Exception:
        words = self._clients.words(error)
        if error.code() in DENIED:
            return self._clients.explain(error, "write in a transaction")
        # Not failures in a row: an idle transaction may well commit between two that hold the record at fault.
        now = time.monotonic()
        self._failures = [*(each for each in self._failures if now - each[0] < _REMEMBER_S), (now, error.code())]
        recurs = sum(code == error.code() for _, code in self._failures) >= _MOST_FAILURES
        if recurs and error.code() in _REJECTED:
            # Resuming reads the topics' limits again. If that does not help, the same record would fail for ever.
            return FirstseenError(
                f"Kafka keeps refusing a record ({words}). Compare the output's settings with the input's, "
                "look for a -X property that lowers a limit, and check the clocks. Nothing is lost."
            )
        if error.code() in (KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT) or error.retriable():
            return Unavailable(f"Kafka at {self._clients.settings.brokers} did not finish a transaction ({words}).")
        if recurs and error.code() not in _REBALANCED:
            return Unavailable(f"Kafka keeps failing this worker's transactions ({words}). See the brokers' logs.")
        return Redo(f"the transaction failed ({words})")


def _cause_of(error: KafkaError, producer: Producer) -> KafkaError:
    """In a failed transaction, a call says only that the state is wrong. Beginning another one gives the cause."""
    try:
        if error.code() == KafkaError._STATE:
            producer.begin_transaction()
    except KafkaException as cause:
        error = cause.args[0]
    return error


def _persist(call: Callable[[], None]) -> None:
    """A call that timed out is still running, and only the same call can take it up again."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return call()
        except KafkaException as failure:
            error = failure.args[0]
            if error.txn_requires_abort() or not error.retriable() or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
