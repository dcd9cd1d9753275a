"""One Redis server in memory, with the commands that the stores use."""

from collections import deque
from dataclasses import dataclass
from functools import cache

from redis.exceptions import NoPermissionError, OutOfMemoryError, ReadOnlyError, ResponseError

from tests.simulation import lua

_INFO = (
    "# Server\r\nrun_id:{run_id}\r\nmaster_replid:{0.replid}\r\nmaster_replid2:{0.parent}\r\n"
    "evicted_keys:{0.evicted}\r\nused_memory:{used}\r\nmaxmemory:{maxmemory}\r\nmaxmemory_policy:{policy}\r\n"
)


_BYTES_PER_KEY, _BYTES_PER_FIELD = 64, 4  # about what Redis spends beside the names and the values


@dataclass
class Memory:
    """The limit of each server of a deployment, and what other users' data takes of it."""

    maxmemory: int = 0
    others: int = 0


def needs_room(command):
    """Whether a full Redis refuses this command."""
    return command[0] == b"EVAL" and command[1].startswith(b"#!lua\n")


def writes(command):
    return command[0] == b"EVAL" and not command[1].startswith(b"#!lua flags=no-writes")


def _size(key, value):
    if type(value) is dict:
        return _BYTES_PER_KEY + len(key) + _BYTES_PER_FIELD * len(value) + sum(map(len, (*value, *value.values())))
    return _BYTES_PER_KEY + len(key) + len(value)


@cache
def _method_for(command):
    method = getattr(Server, "_" + command.decode().lower(), None)
    assert method, f"the simulation's Redis does not know {command!r}"
    return method


class Server:
    """`identity` is "shown", "zero" as behind some proxies, or "denied" where INFO is.

    With `memory`, it counts the bytes of its keys. Past its `maxmemory`, it then evicts or refuses as Redis does.
    """

    jump_ms = 0

    def __init__(self, scheduler, data=(), *, skew_ms=0, identity="shown", evicts=False, memory=None, parent="0" * 40):
        self._scheduler, self._skew_ms, self.identity, self.evicts = scheduler, skew_ms, identity, evicts
        self.memory = memory
        self.run_id, self.replid = (f"{scheduler.rng.getrandbits(160):040x}" for _ in range(2))
        self.parent = parent
        self.data = dict(data)
        """Each key's value and expiry. A value is never changed in place, so a shallow copy is a snapshot."""
        self.recent = deque([dict(data)], 12)
        """The data after each of the last scripts that wrote. A replica holds one of these."""
        self.on_script = None
        """Called once, with the data after each command of the next script that writes more than once."""
        self.evicted = 0
        self.crowded = False
        """Whether it reports being near its limit, which it does until it is scanned for keys to delete."""
        self.running, self.full, self.read_only = True, False, False

    @property
    def now(self):
        return self._scheduler.now_ms + self._skew_ms + self.jump_ms

    @property
    def used(self):
        now = self.now
        live = (_size(key, value) for key, (value, expiry) in self.data.items() if expiry is None or expiry >= now)
        return self.memory.others + sum(live)

    def _has_room(self):
        while self.memory and 0 < self.memory.maxmemory < self.used:
            if not (volatile := self.evicts and sorted(key for key, (_, expiry) in self.data.items() if expiry)):
                return False
            del self.data[self._scheduler.rng.choice(volatile)]
            self.evicted += 1
        return not self.full

    def execute(self, name, *arguments):
        return _method_for(name)(self, *arguments)

    def _eval(self, text, count, *rest):
        keys = rest[: int(count)]
        flags = text.partition(b"\n")[0] if text.startswith(b"#!") else None
        assert flags in (None, b"#!lua", b"#!lua flags=no-writes"), "Kvrocks refuses other flags"
        may_write, steps = flags != b"#!lua flags=no-writes", []
        if may_write and self.read_only:
            raise ReadOnlyError("You can't write against a read only replica.")
        if flags == b"#!lua" and not self._has_room():
            raise OutOfMemoryError("command not allowed when used memory > 'maxmemory'.")

        def declared_only(name, *arguments):
            assert name in (b"INFO", b"TIME") or arguments[0] in keys, (
                f"{name!r} uses the undeclared key {arguments[0]!r}"
            )
            reply = _method_for(name)(self, *arguments)
            if self.on_script and self.data != (steps[-1] if steps else before):
                steps.append(dict(self.data))
            return reply

        before = self.on_script and dict(self.data)
        reply = lua.evaluate(text, keys, rest[int(count) :], declared_only)
        if may_write:
            self.recent.append(dict(self.data))
        if len(steps) > 1:
            notify, self.on_script = self.on_script, None
            notify(steps)
        return reply

    def _info(self, *_):
        if self.identity == "denied":
            raise NoPermissionError("this user has no permissions to run the 'info' command")
        run_id = self.run_id if self.identity == "shown" else 0
        maxmemory, policy = (2**30, "volatile-lru") if self.evicts else (0, "noeviction")
        used, maxmemory = (self.used, self.memory.maxmemory or maxmemory) if self.memory else (1_000_000, maxmemory)
        if self.crowded:
            used, maxmemory = 85 * 2**30 // 100, 2**30
        return _INFO.format(self, used=used, run_id=run_id, maxmemory=maxmemory, policy=policy).encode()

    def _scan(self, _cursor, *options):
        self.crowded &= b"MATCH" not in options
        return [b"0", sorted(self.data)]

    def _time(self):
        return [b"%d" % (self.now // 1000), b"%d" % (self.now % 1000 * 1000)]

    def _held(self, key, kind=object, default=None):
        value, expiry = self.data.get(key, (default, None))
        if expiry is not None and expiry < self.now:
            del self.data[key]
            return default, None
        if value is not None and not isinstance(value, kind):
            raise ResponseError("WRONGTYPE Operation against a key holding the wrong kind of value")
        return value, expiry

    def _get(self, key):
        return self._held(key, bytes)[0]

    def _mget(self, *keys):
        return list(map(self._get, keys))

    def _set(self, key, value, *options):
        assert {word for word in options if not word.isdigit()} <= {b"NX", b"GET", b"PXAT", b"KEEPTTL"}, options
        old, expiry = self._held(key, bytes)
        if b"KEEPTTL" not in options:
            expiry = int(options[options.index(b"PXAT") + 1]) if b"PXAT" in options else None
        refused = b"NX" in options and old is not None
        if not refused:
            self.data[key] = value, expiry
        return old if b"GET" in options else None if refused else b"OK"

    def _exists(self, *keys):
        return sum(self._held(key)[0] is not None for key in keys)

    def _del(self, *keys):
        found = self._exists(*keys)
        for key in keys:
            self.data.pop(key, None)
        return found

    _unlink = _del

    def _pexpireat(self, key, at):
        """With no options, since Kvrocks has none."""
        value, _ = self._held(key)
        if value is None:
            return 0
        self.data[key] = value, int(at)
        if int(at) <= self.now:
            del self.data[key]
        return 1

    def _pexpiretime(self, key):
        value, expiry = self._held(key)
        return -2 if value is None else expiry or -1

    def _hgetall(self, key):
        return [word for pair in self._held(key, dict, {})[0].items() for word in pair]

    def _hget(self, key, name):
        return self._held(key, dict, {})[0].get(name)

    def _hmget(self, key, *names):
        return list(map(self._held(key, dict, {})[0].get, names))

    def _hset(self, key, *pairs):
        old, expiry = self._held(key, dict, {})
        new = old | dict(zip(pairs[::2], pairs[1::2], strict=True))
        self.data[key] = new, expiry
        return len(new) - len(old)

    def _hincrby(self, key, name, change):
        total = int(self._hget(key, name) or 0) + int(change)
        self._hset(key, name, b"%d" % total)
        return total

    def _hlen(self, key):
        return len(self._held(key, dict, {})[0])

    def _hdel(self, key, *names):
        old, expiry = self._held(key, dict, {})
        new = {name: value for name, value in old.items() if name not in names}
        self.data[key] = new, expiry
        if not new:
            del self.data[key]
        return len(old) - len(new)
