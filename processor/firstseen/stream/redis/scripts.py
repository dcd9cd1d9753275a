"""The Lua scripts in `lua/`. Redis has no `require`, so each is sent with what it uses of `lua/modules/`."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from firstseen.model.claims import LUA_LAYOUT
from firstseen.rules.barriers import BARRIER_BYTES

DIGEST_BYTES = 16
"""The size of the digest that stands for a key in the stores `compact` and `bloom`."""

_FOLDER = files(__package__).joinpath("lua")
_REQUIRE = re.compile(r"require\('(\w+)'\)")
_UNREAD = re.compile(r"(?m)^ +| *-- .*$")


class Script(NamedTuple):
    name: str
    flags: str = ""
    """With none, Redis refuses the script up front when full or read-only, and not part of the way through.

    `allow-oom` is had without the flag, which Kvrocks refuses.
    """


@cache
def text_of(script: Script) -> bytes:
    """It is sent whole with each call, which costs microseconds a batch and leaves no cache to lose in a failover."""
    body = _FOLDER.joinpath(f"{script.name}.lua").read_text()
    names, allow_oom = dict.fromkeys(_required(body)), script.flags == "allow-oom"
    modules = [f"local _{name} = (function()\n{module(name)}\nend)()\n" for name in names]
    if "shard" in names:
        first = "_shard.allow_oom(KEYS[1])\n" if allow_oom else ""
        body = f"{first}return _shard.close((function()\n{body}\nend)())"
    text = _REQUIRE.sub(r"_\1", _UNREAD.sub("", "".join([*modules, body])))
    header = "" if allow_oom else f"#!lua flags={script.flags}\n" if script.flags else "#!lua\n"
    return re.sub(r"\n+", "\n", header + text).encode()


def module(name: str) -> str:
    """A module's source. That of `layout` is made from the sizes that Python uses."""
    if name == "layout":
        constants = LUA_LAYOUT | {"DIGEST_BYTES": DIGEST_BYTES, "BARRIER_BYTES": BARRIER_BYTES}
        return f"return {{{', '.join(f'{constant} = {value!r}' for constant, value in constants.items())}}}"
    return _FOLDER.joinpath("modules", f"{name}.lua").read_text()


def script_commands() -> list[str]:
    """The Redis commands that any store's scripts need, so that changing --store needs no new permission."""
    sources = [*_FOLDER.iterdir(), *_FOLDER.joinpath("modules").iterdir()]
    text = "".join(source.read_text() for source in sources if source.is_file())
    return sorted({name.lower() for name in re.findall(r"\bcall\(\s*'([A-Z_]+)'", text)})


def _required(source: str) -> Iterator[str]:
    """The modules that this source needs, each after those that it needs itself."""
    for name in _REQUIRE.findall(source):
        yield from _required(module(name))
        yield name
