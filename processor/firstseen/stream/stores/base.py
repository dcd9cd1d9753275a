"""What every Redis store shares: its epoch, the checks that Redis still holds it, and calls that span shards."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from redis.exceptions import NoPermissionError

from firstseen.model.claims import Candidates, Deferred, Verdicts, source_and_offset, stamp_of
from firstseen.model.memory import Memory
from firstseen.rules.barriers import latest_below
from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.formats import Entry, Receipt
from firstseen.stream.ports import Begun, Progress, Span, Status
from firstseen.stream.redis import shards
from firstseen.stream.redis.address import Node
from firstseen.stream.redis.adoption import adoptable
from firstseen.stream.redis.chain import Chain, is_crowded
from firstseen.stream.redis.epoch_keys import READY as READY
from firstseen.stream.redis.epoch_keys import RESTORING as RESTORING
from firstseen.stream.redis.epoch_keys import Shard, loss_in, read_epoch
from firstseen.stream.redis.link import Command, Link
from firstseen.stream.redis.packing import Names
from firstseen.stream.redis.scripts import Script, text_of
from firstseen.stream.redis.servers import INFO, Info, describe
from firstseen.stream.signals import Redo, Void

MOST_KEYS = 3900  # in one call; ElastiCache Serverless takes 3,999 arguments
_MOST_LOADING = 3  # entries that Redis works on while the next are read

_WRITABLE = Script("writable")
_STATUS = Script("status", "no-writes")
# A full Redis takes these, so that a transaction can end and an epoch can begin by emptying it.
_BEGIN = Script("begin", "allow-oom")
_SETTLE = Script("settle", "allow-oom")
_SWEEP = Script("sweep", "allow-oom")
_DELETE = Script("delete", "allow-oom")
_ALIVE = Script("alive", "allow-oom")
_CALL_NUMBERS = Script("call_numbers", "allow-oom")
_FORGETTING = Script("forgetting", "allow-oom")
_OWE = Script("owe")
_ADD_BARRIERS = Script("barriers_add")
_READ_BARRIERS = Script("barriers_read")
_BARRIERS = b"x"
_SWEEP_OWED = b"w"

_Item = TypeVar("_Item")


class Call(NamedTuple):
    """One run of a script that opens its shard. Its first key is the epoch key, and its first argument the header."""

    shard: int
    script: Script
    keys: Sequence[bytes] = ()
    arguments: Sequence[bytes | int] = ()
    prefix: bytes = b""
    """What goes in front of each of the keys."""


class Loader(NamedTuple):
    """How one restore applies the journal's entries."""

    start: Callable[[Entry], Callable[[], object]]
    """Sends an entry's claims or states, and returns a function that sees the job through."""

    forget: Callable[[Sequence[bytes]], None]


def pack_spans(spans: Iterable[Sequence[int]]) -> bytes:
    return b" ".join(b"%d %d %d" % tuple(span) for span in spans)


def pick(column: Sequence[_Item], indexes: Sequence[int]) -> Sequence[_Item]:
    if isinstance(indexes, range):
        return column[indexes.start : indexes.stop]
    return [column[index] for index in indexes]


class RedisStore(ABC):
    """See `Judging` and `Restoring` in `firstseen.stream.ports` for the meaning of the public methods."""

    def __init__(self, link: Link, namespace: bytes, settings: Settings) -> None:
        self.link, self.namespace, self.window_ms = link, namespace, settings.window
        self._ttl_ms = 0 if settings.window == FOREVER else settings.window + settings.grace
        self._shards: list[Shard] = []  # as `status` last saw them
        self._infos: dict[Node, Info] = {}  # as of the last reply
        self._status_generation = -1
        self._chain: Chain | None = None
        self._unanswered: deque[tuple[set[int], bytes]] = deque()  # the shards and spans of each batch being judged

    @abstractmethod
    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]: ...

    @abstractmethod
    def loader(self, epoch: int, state: bytes = RESTORING) -> Loader: ...

    @abstractmethod
    def bytes_needed(self, claims: int, key_bytes: int) -> int: ...

    @property
    def prefixes(self) -> list[bytes]:
        return shards.prefixes(self.namespace, self.link.clustered)

    def status(self) -> Status:
        self._unanswered.clear()
        self._shards = self._read_shards()
        self._status_generation = self.link.generation
        status = describe(min(shard.now for shard in self._shards), self._infos.values(), str(self.link.address))
        status.identified = self._identified
        status.loss = (
            loss_in(self._shards, by_slot=self.link.clustered and not self.link.proxied) or self._loss_of_calls()
        )
        if not status.loss:
            read_epoch(self._shards, status)
        return status

    def _read_shards(self) -> list[Shard]:
        names = [prefix + b"e" for prefix in self.prefixes]
        nodes = [self.link.node_for(name) for name in names]
        commands = [(node, ("EVAL", text_of(_STATUS), 1, name)) for node, name in zip(nodes, names)]
        replies, self._infos = self._exchange(commands)()
        # A proxy in front of several shards speaks for them all in INFO, and may move keys between them unseen.
        identified = not self.link.proxied and all(info.run_id for info in self._infos.values())
        identified = identified and all(server for *_, server, _ in replies)
        return [
            Shard(name, node, self._infos[node], now, expires, _paired(held), server if identified else b"", parent)
            for name, node, (now, expires, held, server, parent) in zip(names, nodes, replies)
        ]

    @property
    def _identified(self) -> bool:
        return bool(self._shards[0].server)

    def _loss_of_calls(self) -> str:
        if self._chain and self._chain.epoch == self._shards[0].epoch:
            self._chain.drop_unanswered()
            if self._chain.is_broken_in(self._shards):
                return "rolled_back"
        return "unidentified" if is_crowded(self._shards) else ""

    def reconnect(self) -> None:
        self.link.close()

    def close(self) -> None:
        self.link.close()

    def check_writable(self) -> None:
        keys = {self.link.node_for(prefix + b"e"): prefix + b"e" for prefix in self.prefixes}
        self.link.checked(
            self.link.send([(node, ("EVAL", text_of(_WRITABLE), 1, key)) for node, key in keys.items()])()
        )

    def begin(self, epoch: int, until: int, void: int | None = None) -> Begun:
        self._require_same_connection()
        commands = []
        kept = adoptable(self.link, self._shards, epoch if void is None else void)
        for prefix, shard, keep in zip(self.prefixes, self._shards, kept):
            keys = [
                prefix + kind for kind in (b"e", _SWEEP_OWED, *shards.table(self.link.clustered), *shards.GENERATION)
            ]
            server = (shard.server, shard.address, shard.info.evicted, int(shard.info.may_evict))
            arguments = (epoch, until if self._ttl_ms else 0, *server, shard.fields[b"server"] if keep else b"")
            commands.append((shard.node, ("EVAL", text_of(_BEGIN), len(keys), *keys, *arguments)))
        sweep_owed = any(owed for (owed,) in self._trusting(epoch, commands)())
        if self.status().epoch != epoch:
            raise Redo("Redis has lost the epoch")
        numbered = list(enumerate(self._shards))
        lost = [number for number, shard in numbered if shard.stamp == epoch]
        return Begun(sweep_owed, lost, {number: shard.checkpoint() for number, shard in numbered if number not in lost})

    def sweep(self, epoch: int, waiting: Callable[[], None]) -> bool:
        return self._clear(epoch, _SWEEP, waiting)

    def empty(self, epoch: int, waiting: Callable[[], None]) -> bool:
        return self._clear(epoch, _DELETE, waiting)

    def _clear(self, epoch: int, script: Script, waiting: Callable[[], None]) -> bool:
        """Run a script that deletes over all of the pipeline's keys but the epoch keys. Either settles a sweep."""
        prefixes = self.prefixes
        owed = [prefix + _SWEEP_OWED for prefix in prefixes]
        spared = {*owed, *(shard.name for shard in self._shards)}
        for node in self.link.nodes:
            if isinstance(self.link.send([(node, ("SCAN", 0, "COUNT", 1))])()[0], NoPermissionError):
                return False
            for page in self.link.scan(node, self.namespace + b"*", MOST_KEYS // 2):
                found: dict[bytes, list[bytes]] = {prefix: [] for prefix in prefixes}
                size = len(prefixes[0])
                for name in page:
                    if name not in spared:
                        found.get(name[:size], []).append(name)
                calls = [Call(shard, script, names) for shard, names in enumerate(found.values()) if names]
                self.start(epoch, RESTORING, calls)()
                waiting()
        self.start(epoch, RESTORING, [Call(shard, script, [name]) for shard, name in enumerate(owed)])()
        return True

    def memory(self) -> list[Memory]:
        return [info.memory for info in self._infos.values()]

    def put_back(self, epoch: int, claims: Entry) -> None:
        self.loader(epoch, READY).start(claims)()

    def load(self, epoch: int, entries: Iterable[Entry], into: Collection[int] | None = None) -> int:
        loader, loaded = self.loader(epoch), 0
        started: deque[Callable[[], object]] = deque()

        def drain(left: int) -> None:
            while len(started) > left:
                started.popleft()()

        for entry in entries if into is None else self._within(into, entries):
            loaded += len(entry.rows)
            if entry.kind == "forget":
                drain(0)
                loader.forget(entry.keys)
            elif entry.kind == "barriers":
                started.append(self._adding(epoch, RESTORING, dict(zip(entry.keys, entry.rows)), {}))
                drain(_MOST_LOADING)
            else:
                if entry.borrowed and entry.kind == "claims":
                    owing = [
                        Call(at, _OWE, (), [b"".join(pick(entry.rows, some))])
                        for at, _, some in self.pieces(entry.keys)
                    ]
                    started.append(self.start(epoch, RESTORING, owing))
                started.append(loader.start(entry))
                drain(_MOST_LOADING)
        drain(0)
        return loaded

    def _within(self, chosen: Collection[int], entries: Iterable[Entry]) -> Iterator[Entry]:
        """The parts of the entries that belong to these shards."""
        count = len(self.prefixes)
        for entry in entries:
            if len(chosen) < count:
                spread = shards.spread(entry.keys, count)
                entry = entry.only([index for shard in chosen for index in spread[shard]])
            if entry.keys:
                yield entry

    def require_epoch(self, epoch: int) -> None:
        """Rule *confirm-twice*: a restore begins in Redis too, in case a deposed leader answered for Kafka."""
        self.start(epoch, READY, [Call(0, _ALIVE, (), [100])])()

    def latest_barriers(self, epoch: int, names: Sequence[bytes], spans: Sequence[Span]) -> dict[bytes, bytes]:
        pieces, starts = list(self.pieces(names)), {span.source: span.start for span in spans}
        calls = [
            Call(shard, _READ_BARRIERS, pick(names, some), (), prefix + _BARRIERS) for shard, prefix, some in pieces
        ]
        found = {}
        for (shard, _, some), lists in zip(pieces, self.start(epoch, READY, calls)()):
            stamp = self.stamp(epoch, shard)
            for index, stored in zip(some, lists):
                if stored and stored.startswith(stamp) and (barrier := latest_below(stored[len(stamp) :], starts)):
                    found[names[index]] = barrier
        return found

    def add_barriers(self, epoch: int, barriers: Mapping[bytes, bytes], spans: Sequence[Span]) -> int:
        replies = self._adding(epoch, READY, barriers, {span.source: span.start for span in spans})()
        return min(int(now) for (now,) in replies)

    def _adding(
        self, epoch: int, state: bytes, barriers: Mapping[bytes, bytes], floors: Mapping[int, int]
    ) -> Callable[[], list[Any]]:
        """A barrier whose source has no floor here is committed, and so is all before it."""
        names, calls = list(barriers), []
        for shard, prefix, indexes in self.pieces(names):
            additions: list[bytes] = []
            for name in pick(names, indexes):
                source, offset = source_and_offset(barriers[name])
                additions += floors.get(source, offset + 1).to_bytes(8, "little"), barriers[name]
            arguments = self.stamp(epoch, shard), b"".join(additions)
            calls.append(Call(shard, _ADD_BARRIERS, pick(names, indexes), arguments, prefix + _BARRIERS))
        return self.start(epoch, state, calls)

    def keep_restoring(self, epoch: int, percent: int = 0) -> None:
        self.start(epoch, RESTORING, self._on_every_shard(_ALIVE, percent))()

    def finish(self, epoch: int, progress: Mapping[int, Progress], lease: int, journal_end: int = 0) -> None:
        self.start(epoch, RESTORING, self.settling(progress, lease, journal_end))()

    def settle(
        self,
        epoch: int,
        spans: Sequence[Span],
        progress: Mapping[int, Progress],
        lease: int,
        journal_end: int = 0,
        deferred: Sequence[Deferred] = (),
    ) -> None:
        self.start(epoch, READY, self.settling(progress, lease, journal_end))()

    def settling(
        self, progress: Mapping[int, Progress], lease: int, journal_end: int, level_spans: bytes = b""
    ) -> list[Call]:
        packed = pack_spans((source, *mark) for source, mark in progress.items())
        evictable = [int(self._infos[shard.node].may_evict) for shard in self._shards]
        return [
            Call(shard, _SETTLE, (), (packed, lease, journal_end, may_evict, level_spans))
            for shard, may_evict in enumerate(evictable)
        ]

    def receipt(self, epoch: int) -> Receipt | None:
        chain = self._chain_of(epoch)
        return chain.receipt() if chain else None

    def require_calls(self, epoch: int, receipts: Iterable[Receipt]) -> None:
        if chain := self._chain_of(epoch):
            fields = chain.expect(receipts)
            replies = self.start(epoch, READY, self._on_every_shard(_CALL_NUMBERS, *fields))()
            if not chain.is_held_by([dict(zip(fields, numbers)) for numbers in replies]):
                raise Redo("Redis has lost another worker's claims")
            chain.note_found()

    @contextmanager
    def forgetting(self, epoch: int, journal_end: int) -> Iterator[None]:
        """Rule *forget-first*: around a `forget`'s entry and its deletions, hold every checkpoint below that entry."""
        self.start(epoch, READY, self._on_every_shard(_FORGETTING, 1, journal_end))()
        yield
        self.start(epoch, READY, self._on_every_shard(_FORGETTING, -1, journal_end))()

    def stamp(self, epoch: int, shard: int) -> bytes:
        """What the shard's claims begin with, if they count in this epoch."""
        return stamp_of(self._stamp_epoch(epoch, shard))

    def _stamp_epoch(self, epoch: int, shard: int) -> int:
        """Where `status` did not see this epoch, a wrong guess only has Redis refuse the call."""
        seen = self._shards[shard : shard + 1]
        return seen[0].stamp if seen and seen[0].epoch == epoch else epoch

    def _chain_of(self, epoch: int) -> Chain | None:
        if self._identified:
            return None
        if self._chain is None or self._chain.epoch != epoch:
            self._chain = Chain(epoch, len(self._shards))
        return self._chain

    def _on_every_shard(self, script: Script, *arguments: bytes | int) -> list[Call]:
        return [Call(shard, script, (), arguments) for shard in range(len(self.prefixes))]

    def pieces(self, keys: Sequence[bytes], most: int = MOST_KEYS) -> Iterator[tuple[int, bytes, Sequence[int]]]:
        """Split keys into calls. Yields each one's shard, key prefix and indexes, which keep their order."""
        prefixes = self.prefixes
        groups: Sequence[Sequence[int]] = (
            shards.spread(keys, len(prefixes)) if len(prefixes) > 1 else [range(len(keys))]
        )
        for shard, indexes in enumerate(groups):
            for first in range(0, len(indexes), most):
                yield shard, prefixes[shard], indexes[first : first + most]

    def start(self, epoch: int, state: bytes, calls: Sequence[Call]) -> Callable[[], list[Any]]:
        """Send calls to all their nodes at once, and return a function that waits for the replies."""
        self._require_same_connection()
        chain, commands, numbers = self._chain_of(epoch), [], []
        for shard, script, keys, arguments, prefix in calls:
            header = b"%d %b %d %d" % (epoch, state, self._stamp_epoch(epoch, shard), self._ttl_ms)
            if chain:
                number, numbering = chain.next_call(shard)
                numbers.append((shard, number))
                header += numbering
            names = (self._shards[shard].name, Names(prefix, keys))
            command = ("EVAL", text_of(script), len(keys) + 1, *names, header, *arguments)
            commands.append((self._shards[shard].node, command))
        receive = self._trusting(epoch, commands)

        def replies() -> list[Any]:
            answers = receive()
            if chain:
                for shard, number in numbers:
                    chain.note_answer(shard, number)
            return answers

        return replies

    def start_judging(self, epoch: int, calls: Sequence[Call], spans: bytes) -> Callable[[], list[Any]]:
        """Like `start`, for scripts whose next arguments are the batch's spans and those of the batches ahead."""
        ordered = []
        for call in calls:
            ahead = b" ".join(earlier for used, earlier in self._unanswered if call.shard in used)
            ordered.append(call._replace(arguments=(spans, ahead, *call.arguments)))
        receive = self.start(epoch, READY, ordered)
        self._unanswered.append(({call.shard for call in calls}, spans))

        def replies() -> list[Any]:
            self._unanswered.popleft()
            return receive()

        return replies

    def _require_same_connection(self) -> None:
        if not self.link.nodes or self.link.generation != self._status_generation:
            raise Redo("the connection to Redis is new")

    def _trusting(self, epoch: int, commands: Sequence[tuple[Node, Command]]) -> Callable[[], list[Any]]:
        receive = self._exchange(commands, [node for node, info in self._infos.items() if not info.fields])
        evicted = {shard.node: shard.info.evicted for shard in self._shards}

        def replies() -> list[Any]:
            answers, infos = receive()
            self._infos |= infos
            # INFO ran after the scripts, so nothing was evicted before them either.
            if any(info.evicted != evicted[node] for node, info in infos.items()):
                raise Redo("Redis has evicted keys")
            for refusal in (answer for answer in answers if isinstance(answer, bytes)):
                raise Void(epoch, "behind") if refusal == b"behind" else Redo(f"Redis said {refusal.decode()!r}")
            return answers

        return replies

    def _exchange(
        self, commands: Sequence[tuple[Node, Command]], silent: Sequence[Node] = ()
    ) -> Callable[[], tuple[list[Any], dict[Node, Info]]]:
        """Send commands, and then INFO to each of their nodes but the silent ones."""
        nodes = [node for node in dict.fromkeys(node for node, _ in commands) if node not in silent]
        receive = self.link.send([*commands, *((node, INFO) for node in nodes)])

        def replies() -> tuple[list[Any], dict[Node, Info]]:
            answers = receive()
            infos = dict(zip(nodes, map(Info.of, answers[len(commands) :])))
            return self.link.checked(answers[: len(commands)]), infos

        return replies


def _paired(words: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(words[::2], words[1::2]))
