"""What every Redis store shares: the epoch key, the check of the server's identity, and calls that span shards."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from redis.exceptions import NoPermissionError, ResponseError

from firstseen.model.claims import Candidates, Verdicts, stamp_of
from firstseen.ports import Begun, Progress, Span, Status
from firstseen.settings import FOREVER, Settings
from firstseen.signals import Redo, Void
from firstseen.state.formats import Entry
from firstseen.stores import shards
from firstseen.stores.address import Node
from firstseen.stores.link import Command, Link
from firstseen.stores.packing import Names
from firstseen.stores.scripts import Script, text_of

READY, RESTORING = b"ready", b"restoring"
MOST_KEYS = 3900  # in one call; ElastiCache Serverless takes 3,999 arguments
_RESTORER_LEASE_MS = 5000
_MOST_LOADING = 3  # entries that Redis works on while the next are read

_WRITABLE = Script("writable")
_STATUS = Script("status", "no-writes")
_BEGIN = Script("begin")
_SETTLE = Script("settle")
_SWEEP = Script("sweep", "allow-oom")
_ALIVE = Script("alive")
_SWEEP_OWED = b"w"
_INFO = ("INFO", "server", "replication", "stats", "memory")
_INFO_FIELDS = re.compile(rb"\n(run_id|master_replid|evicted_keys|used_memory|maxmemory|maxmemory_policy):([^\r]*)")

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
    """See `Judging` and `Restoring` in `firstseen.ports` for the meaning of the public methods."""

    def __init__(self, link: Link, namespace: bytes, settings: Settings) -> None:
        self.link, self.namespace, self.window_ms = link, namespace, settings.window
        self._ttl_ms = 0 if settings.window == FOREVER else settings.window + settings.grace
        self._identities: dict[Node, bytes] = {}  # as `status` last saw them; empty where a server does not tell
        self._status_generation = self._begun_generation = -1
        self._unanswered: deque[tuple[set[int], bytes]] = deque()  # the shards and spans of each batch being judged

    @abstractmethod
    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]: ...

    @abstractmethod
    def loader(self, epoch: int) -> Loader: ...

    @abstractmethod
    def bytes_needed(self, claims: int, key_bytes: int) -> int: ...

    def discard(self) -> None:  # noqa: B027
        """Most stores hold nothing in the worker."""

    @property
    def prefixes(self) -> list[bytes]:
        return shards.prefixes(self.namespace, self.link.clustered)

    def status(self) -> Status:
        self._unanswered.clear()
        epoch_keys = [prefix + b"e" for prefix in self.prefixes]
        nodes = [self.link.node_for(key) for key in epoch_keys]
        replies, infos = self._exchange(
            [(node, ("EVAL", text_of(_STATUS), 1, key)) for node, key in zip(nodes, epoch_keys)]
        )()
        self._identities = {node: _identity(info) for node, info in infos.items()}
        self._status_generation = self.link.generation

        clocks = [now for now, _, _ in replies]
        held = [dict(zip(fields[::2], fields[1::2])) for _, _, fields in replies]
        status = _describe_servers(min(clocks), infos, str(self.link.address))
        status.loss = self._loss(held, nodes)
        if not status.loss:
            status.epoch = int(held[0][b"epoch"])
            status.ready = all(fields[b"state"] == READY for fields in held)
            status.restorer_alive = any(now - int(f[b"alive"]) < _RESTORER_LEASE_MS for now, f in zip(clocks, held))
            status.expires = min((expires for _, expires, _ in replies if expires > 0), default=None)
            _read_marks(held, status)
        return status

    def _loss(self, held: list[dict[bytes, bytes]], nodes: list[Node]) -> str:
        """Rule *identity*: after a restart, a promotion or an eviction, the epoch key may outlast claims."""
        if not all(held) or len({fields[b"epoch"] for fields in held}) > 1:
            return "missing"
        if not all(self._identities.values()):
            return "" if self._begun_generation == self.link.generation else "unidentified"
        return (
            "" if all(fields[b"server"] == self._identities[node] for fields, node in zip(held, nodes)) else "replaced"
        )

    def reconnect(self) -> None:
        self.link.close()

    def close(self) -> None:
        self.link.close()

    def check_writable(self) -> None:
        keys = {self.link.node_for(prefix + b"e"): prefix + b"e" for prefix in self.prefixes}
        self.link.checked(
            self.link.send([(node, ("EVAL", text_of(_WRITABLE), 1, key)) for node, key in keys.items()])()
        )

    def begin(self, epoch: int, until: int) -> Begun:
        self._require_same_connection()
        # Whichever epoch wins, it was appended after this connection was made, so the connection vouches for it.
        self._begun_generation = self.link.generation
        commands = []
        for prefix in self.prefixes:
            node = self.link.node_for(prefix + b"e")
            arguments = (epoch, self._identities[node], until if self._ttl_ms else 0)
            keys = [prefix + kind for kind in (b"e", _SWEEP_OWED, shards.TABLE, *shards.GENERATION)]
            commands.append((node, ("EVAL", text_of(_BEGIN), len(keys), *keys, *arguments)))
        return Begun(sweep_owed=any(owed for (owed,) in self._trusting(epoch, commands)()))

    def sweep(self, epoch: int, waiting: Callable[[], None]) -> bool:
        prefixes = self.prefixes
        owed = [prefix + _SWEEP_OWED for prefix in prefixes]
        for node in self.link.nodes:
            if isinstance(self.link.send([(node, ("SCAN", 0, "COUNT", 1))])()[0], NoPermissionError):
                return False
            for page in self.link.scan(node, self.namespace + b"*"):
                found: dict[bytes, list[bytes]] = {prefix: [] for prefix in prefixes}
                for name in set(page).difference(owed):
                    found.get(name[: len(prefixes[0])], []).append(name)
                calls = [Call(shard, _SWEEP, names) for shard, names in enumerate(found.values()) if names]
                self.start(epoch, RESTORING, calls)()
                waiting()
        self.start(epoch, RESTORING, [Call(shard, _SWEEP, [name]) for shard, name in enumerate(owed)])()
        return True

    def load(self, epoch: int, entries: Iterable[Entry]) -> None:
        loader = self.loader(epoch)
        started: deque[Callable[[], object]] = deque()

        def drain(left: int) -> None:
            while len(started) > left:
                started.popleft()()

        for entry in entries:
            if entry.kind == "forget":
                drain(0)
                loader.forget(entry.keys)
            else:
                started.append(loader.start(entry))
                drain(_MOST_LOADING)
        drain(0)

    def keep_restoring(self, epoch: int) -> None:
        self.start(epoch, RESTORING, [Call(shard, _ALIVE) for shard in range(len(self.prefixes))])()

    def finish(self, epoch: int, progress: Mapping[int, Progress], lease: int) -> None:
        self.start(epoch, RESTORING, self.settling(progress, lease))()

    def settle(self, epoch: int, spans: Sequence[Span], progress: Mapping[int, Progress], lease: int) -> None:
        self.start(epoch, READY, self.settling(progress, lease))()

    def settling(self, progress: Mapping[int, Progress], lease: int, level_spans: bytes = b"") -> list[Call]:
        packed = pack_spans((source, *mark) for source, mark in progress.items())
        return [Call(shard, _SETTLE, (), (packed, lease, level_spans)) for shard in range(len(self.prefixes))]

    def stamp(self, epoch: int, shard: int) -> bytes:
        """What the shard's claims begin with, if they count in this epoch."""
        return stamp_of(epoch)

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
        prefixes, commands, header = self.prefixes, [], b"%d %b %d" % (epoch, state, self._ttl_ms)
        for shard, script, keys, arguments, prefix in calls:
            epoch_key = prefixes[shard] + b"e"
            names = (epoch_key, Names(prefix, keys))
            command = ("EVAL", text_of(script), len(keys) + 1, *names, header, *arguments)
            commands.append((self.link.node_for(epoch_key), command))
        return self._trusting(epoch, commands)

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
        receive = self._exchange(commands, [node for node, identity in self._identities.items() if not identity])

        def replies() -> list[Any]:
            answers, infos = receive()
            # INFO ran after the scripts, so nothing was evicted before them either.
            if any(_identity(info) != self._identities[node] for node, info in infos.items()):
                raise Redo("Redis has evicted keys, or changed its role")
            for refusal in (answer for answer in answers if isinstance(answer, bytes)):
                raise Void(epoch, "behind") if refusal == b"behind" else Redo(f"Redis said {refusal.decode()!r}")
            return answers

        return replies

    def _exchange(
        self, commands: Sequence[tuple[Node, Command]], silent: Sequence[Node] = ()
    ) -> Callable[[], tuple[list[Any], dict[Node, dict[bytes, bytes]]]]:
        """Send commands, and then INFO to each of their nodes but the silent ones."""
        nodes = [node for node in dict.fromkeys(node for node, _ in commands) if node not in silent]
        receive = self.link.send([*commands, *((node, _INFO) for node in nodes)])

        def replies() -> tuple[list[Any], dict[Node, dict[bytes, bytes]]]:
            answers = receive()
            infos = (b"" if isinstance(text, ResponseError) else text for text in answers[len(commands) :])
            return self.link.checked(answers[: len(commands)]), {
                node: dict(_INFO_FIELDS.findall(text)) for node, text in zip(nodes, infos)
            }

        return replies


def _identity(info: dict[bytes, bytes]) -> bytes:
    if b"run_id" not in info:
        return b""
    return b" ".join(info.get(field, b"") for field in (b"run_id", b"master_replid", b"evicted_keys"))


def _describe_servers(now: int, infos: dict[Node, dict[bytes, bytes]], address: str) -> Status:
    def total(field: bytes) -> int:
        return sum(int(info.get(field, 0)) for info in infos.values())

    run_ids = "+".join(sorted(info.get(b"run_id", b"")[:8].decode() for info in infos.values())).strip("+")
    status = Status(now, f"{address} ({run_ids})" if run_ids else address)
    status.evicted, status.used_bytes, status.max_bytes = map(total, (b"evicted_keys", b"used_memory", b"maxmemory"))
    policies = [info.get(b"maxmemory_policy") for info in infos.values()]
    if all(policies):
        status.policy = next(
            (policy.decode() for policy in policies if policy and policy != b"noeviction"), "noeviction"
        )
    return status


def _read_marks(held: list[dict[bytes, bytes]], status: Status) -> None:
    highest: dict[bytes, int] = {}
    for fields in held:
        for name, value in fields.items():
            if name[1:].isdigit():
                highest[name] = max(int(value), highest.get(name, 0))
    for name, number in highest.items():
        if name.startswith(b"o"):
            status.progress[int(name[1:])] = Progress(number, highest[b"t" + name[1:]])
        elif name.startswith(b"j"):
            status.judged[int(name[1:])] = number
