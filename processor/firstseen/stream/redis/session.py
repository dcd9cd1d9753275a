"""One worker's dealings with Redis: which shards there are, and whether each reply can be trusted.

A shard is the part of a pipeline's keys that one script can reach. Each has an epoch key, which every script checks
before it does anything. The session knows nothing of how a store lays out its claims.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from firstseen.errors import FirstseenError
from firstseen.model.claims import stamp_of
from firstseen.model.memory import Memory
from firstseen.stream.ports import Receipt, Status
from firstseen.stream.redis import scripts, shards
from firstseen.stream.redis.address import Node
from firstseen.stream.redis.call_numbers import CallNumbers, has_too_many_workers
from firstseen.stream.redis.epoch_keys import READY, Shard, in_use, loss_in, read_epoch, serves_every_primary
from firstseen.stream.redis.link import Command, Link
from firstseen.stream.redis.packing import Names
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.servers import INFO, Info, describe
from firstseen.stream.signals import Redo, Void

MOST_KEYS = 3900  # in one call; ElastiCache Serverless takes 3,999 arguments

_STATUS = Script("status", "no-writes")
_WRITABLE = Script("writable")
_CALL_NUMBERS = Script("call_numbers", "allow-oom")

_Item = TypeVar("_Item")

Replies = Callable[[], list[Any]]
"""Waits for the replies to calls that have been sent."""


class Call(NamedTuple):
    """One run of a script on one shard. The session puts the epoch key and a header in front of what is given here."""

    shard: int
    script: Script
    keys: Sequence[bytes] = ()
    arguments: Sequence[bytes | int] = ()
    prefix: bytes = b""
    """What goes in front of each of the keys."""


def pack_ranges(ranges: Iterable[Sequence[int]]) -> bytes:
    return b" ".join(b"%d %d %d" % tuple(each) for each in ranges)


def pick(column: Sequence[_Item], indexes: Sequence[int]) -> Sequence[_Item]:
    if isinstance(indexes, range):
        return column[indexes.start : indexes.stop]
    return [column[index] for index in indexes]


class Session:
    """Call `status` first, and again after any failure. All other methods go by what it saw."""

    def __init__(self, link: Link, namespace: bytes, ttl_ms: int, barrier_lives: int = 1) -> None:
        self.link, self.namespace, self.barrier_lives = link, namespace, barrier_lives
        self.ttl_ms = ttl_ms
        """How long a claim lives, or 0 for ever."""
        self.shards: list[Shard] = []
        """The shards that the epoch's keys are spread over. A call names one by its index here."""
        self.spare_shards: list[Shard] = []
        """The other shards of a Cluster. Their indexes follow, and they may hold an earlier epoch's keys."""
        self._infos: dict[Node, Info] = {}  # as of the last reply
        self._evicted: dict[Node, int] = {}  # as of the last `status`
        self._connection = -1  # the link's generation when `status` was last called
        self._numbers: CallNumbers | None = None
        self._unanswered: deque[tuple[set[int], bytes]] = deque()  # the shards and ranges of each batch being judged
        self._unchecked: Replies | None = None

    @property
    def prefixes(self) -> list[bytes]:
        return [shard.prefix for shard in self.shards]

    @property
    def identified(self) -> bool:
        """Whether the servers say who they are. If not, calls are numbered."""
        return bool(self.shards[0].server)

    @property
    def batches_in_flight(self) -> int:
        return len(self._unanswered)

    def memory(self) -> list[Memory]:
        return [info.memory for info in self._infos.values()]

    def may_evict(self, shard: int) -> bool:
        return self._infos[self.shards[shard].node].may_evict

    def status(self) -> Status:
        """Read every epoch key. Nothing may rest on a call whose reply has not been read by now."""
        self._unanswered.clear()
        self._unchecked = None
        found = self._read_shards()
        self._connection, used = self.link.generation, in_use(found)
        self.shards = [shard for shard in found if shard.number in used]
        self.spare_shards = [shard for shard in found if shard.number not in used]
        status = describe(min(shard.now for shard in found), self._infos.values(), str(self.link.address))
        status.identified = self.identified
        status.loss = (
            loss_in(self.shards, by_slot=self.link.clustered and not self.link.proxied)
            or ("" if serves_every_primary(self.shards, self.spare_shards) else "replaced")
            or self._loss_of_calls()
        )
        if not status.loss:
            read_epoch(self.shards, status)
        return status

    def check_writable(self) -> None:
        keys = {self.link.node_for(prefix): prefix + b"e" for prefix in self.every_prefix()}
        commands = [(node, ("EVAL", scripts.text_of(_WRITABLE), 1, key)) for node, key in keys.items()]
        self.link.checked(self.link.send(commands)())

    def every_prefix(self) -> list[bytes]:
        """The prefixes of the shards in use and of the spare ones. This needs no `status`."""
        return shards.prefixes(self.namespace, self.link.clustered)

    def stamp(self, epoch: int, shard: int) -> bytes:
        """What the shard's claims begin with, if they count in this epoch."""
        return stamp_of(self.shards[shard].stamp_in(epoch))

    def pieces(self, keys: Sequence[bytes], most: int = MOST_KEYS) -> Iterator[tuple[int, bytes, Sequence[int]]]:
        """Split keys into calls. Yields each one's shard, key prefix and indexes, which keep their order."""
        for shard, indexes in enumerate(shards.spread(keys, len(self.shards))):
            for first in range(0, len(indexes), most):
                yield shard, self.shards[shard].prefix, indexes[first : first + most]

    def on_every_shard(self, script: Script, *arguments: bytes | int) -> list[Call]:
        return [Call(shard, script, (), arguments) for shard in range(len(self.shards))]

    def start(self, epoch: int, state: bytes, calls: Sequence[Call]) -> Replies:
        """Send calls to all their nodes at once. They are refused unless the epoch is there, in this state."""
        self.require_same_connection()
        numbers, every, commands, numbered = self._numbers_in(epoch), self.shards + self.spare_shards, [], []
        for index, script, keys, arguments, prefix in calls:
            shard = every[index]
            header = b"%d %b %d %d" % (epoch, state, shard.stamp_in(epoch), self.ttl_ms)
            if numbers:
                number, numbering = numbers.next_call(index)
                numbered.append((index, number))
                header += numbering
            names = (shard.name, Names(prefix, keys))
            commands.append((shard.node, ("EVAL", scripts.text_of(script), len(keys) + 1, *names, header, *arguments)))
        earlier, self._unchecked = self._unchecked, None
        receive = self.send(epoch, commands)

        def replies() -> list[Any]:
            if earlier:
                earlier()
            answers = receive()
            if numbers:
                for index, number in numbered:
                    numbers.note_answer(index, number)
            return answers

        return replies

    def start_and_leave(self, epoch: int, calls: Sequence[Call]) -> None:
        """Send calls that nothing waits for. If one is refused, that is raised with the replies of the next calls."""
        self._unchecked = self.start(epoch, READY, calls)

    def overlapped(self, epoch: int, state: bytes, calls: Sequence[Call]) -> Generator[None, None, list[Any]]:
        """Send calls, pause so that the caller can send others, and then return the replies."""
        receive = self.start(epoch, state, calls)
        yield
        return receive()

    def start_judging(self, epoch: int, calls: Sequence[Call], ranges: bytes) -> Replies:
        """Like `start`, for scripts whose next arguments are the batch's ranges and those of the batches ahead."""
        ordered = []
        for call in calls:
            ahead = b" ".join(earlier for used, earlier in self._unanswered if call.shard in used)
            ordered.append(call._replace(arguments=(ranges, ahead, *call.arguments)))
        receive = self.start(epoch, READY, ordered)
        self._unanswered.append(({call.shard for call in calls}, ranges))

        def replies() -> list[Any]:
            self._unanswered.popleft()
            return receive()

        return replies

    def send(self, epoch: int, commands: Sequence[tuple[Node, Command]]) -> Replies:
        """Send whole commands. Waiting for them raises `Redo` if a script refuses, or a server has evicted a key."""
        receive = self._exchange(commands, [node for node, info in self._infos.items() if not info.fields])
        evicted = self._evicted

        def replies() -> list[Any]:
            answers, infos = receive()
            self._infos |= infos
            # INFO ran after the scripts, so nothing was evicted before them either. This comes before a look at their
            # errors, since a script may fail on what an eviction has left of a table.
            if any(info.evicted != evicted[node] for node, info in infos.items()):
                raise Redo("Redis has evicted keys")
            for refusal in (answer for answer in self.link.checked(answers) if isinstance(answer, bytes)):
                raise Void(epoch, "behind") if refusal == b"behind" else Redo(f"Redis said {refusal.decode()!r}")
            return answers

        return replies

    def require_same_connection(self) -> None:
        if not self.link.nodes or self.link.generation != self._connection:
            raise Redo("the connection to Redis is new")

    def receipt(self, epoch: int) -> Receipt | None:
        numbers = self._numbers_in(epoch)
        return numbers.receipt(len(self.shards)) if numbers else None

    def require_calls(self, epoch: int, receipts: Iterable[Receipt]) -> None:
        if numbers := self._numbers_in(epoch):
            fields = numbers.expect(receipts)
            replies = self.start(epoch, READY, self.on_every_shard(_CALL_NUMBERS, *fields))()
            if not numbers.are_held_by([dict(zip(fields, held)) for held in replies]):
                raise Redo("Redis has lost another worker's claims")
            numbers.note_found()

    def close(self) -> None:
        """Let Redis finish the last calls first. To close a socket with replies unread may discard them."""
        if self._unchecked:
            with suppress(FirstseenError, Redo):
                self._unchecked()
        self._unchecked = None
        self.link.close()

    def _read_shards(self) -> list[Shard]:
        prefixes = self.every_prefix()
        nodes, script = list(map(self.link.node_for, prefixes)), scripts.text_of(_STATUS)
        commands = [(node, ("EVAL", script, 1, prefix + b"e")) for node, prefix in zip(nodes, prefixes)]
        replies, infos = self._exchange(commands)()
        replies, self._infos = self.link.checked(replies), infos
        self._evicted = {node: info.evicted for node, info in self._infos.items()}
        # A proxy in front of several shards speaks for them all in INFO, and may move keys between them unseen.
        identified = not self.link.proxied and all(info.run_id for info in self._infos.values())
        identified = identified and all(server for *_, server, _ in replies)
        found = []
        for number, (prefix, node, (now, expires, held, server, parent)) in enumerate(zip(prefixes, nodes, replies)):
            fields, name = dict(zip(held[::2], held[1::2])), server if identified else b""
            found.append(Shard(number, prefix, node, self._infos[node], now, expires, fields, name, parent))
        return found

    def _loss_of_calls(self) -> str:
        if self._numbers and self._numbers.epoch == self.shards[0].epoch:
            self._numbers.drop_unanswered()
            if self._numbers.are_missing_in(self.shards):
                return "rolled_back"
        return "unidentified" if has_too_many_workers(self.shards) else ""

    def _numbers_in(self, epoch: int) -> CallNumbers | None:
        if self.identified:
            return None
        if self._numbers is None or self._numbers.epoch != epoch:
            self._numbers = CallNumbers(epoch, len(self.shards) + len(self.spare_shards))
        return self._numbers

    def _exchange(
        self, commands: Sequence[tuple[Node, Command]], silent: Sequence[Node] = ()
    ) -> Callable[[], tuple[list[Any], dict[Node, Info]]]:
        """Send commands, and then INFO to each of their nodes but the silent ones. Errors are among the replies."""
        nodes = [node for node in dict.fromkeys(node for node, _ in commands) if node not in silent]
        receive = self.link.send([*commands, *((node, INFO) for node in nodes)])

        def replies() -> tuple[list[Any], dict[Node, Info]]:
            answers = receive()
            infos = dict(zip(nodes, map(Info.of, answers[len(commands) :])))
            return answers[: len(commands)], infos

        return replies
