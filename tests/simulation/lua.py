"""Running the product's scripts as Redis does: in Lua 5.1, with its conversions and its `struct` library."""

import re
from functools import cache, lru_cache

from lupa import lua51
from redis.exceptions import ResponseError

_LUA = lua51.LuaRuntime(encoding=None, unpack_returned_tuples=True)
_FIELD = re.compile(rb"([<>])|([iIc])(\d*)|([bBhH])")
_COMPILE = _LUA.eval(
    """
    function(text, call, pack, unpack_struct)
      local provided = {
        redis = {call = call, pcall = function(...) return select(2, pcall(call, ...)) end},
        struct = {pack = pack, unpack = unpack_struct},
        string = string, table = table, math = math, unpack = unpack, select = select, type = type, next = next,
        pairs = pairs, ipairs = ipairs, tonumber = tonumber, tostring = tostring, error = error, assert = assert,
      }
      local run = setfenv(assert(loadstring(text)), setmetatable(provided, {
        __index = function(_, name) error('no such global: ' .. name) end,
        __newindex = function(_, name) error('a script may not set the global ' .. name) end,
      }))
      return function(keys, arguments)
        rawset(provided, 'KEYS', keys)
        rawset(provided, 'ARGV', arguments)
        return (run())
      end
    end
    """
)
_executing = []


def evaluate(text, keys, arguments, execute):
    """Run a script whose commands go to `execute`, and return its reply."""
    _executing[:] = [execute]
    try:
        return _from_lua(_compiled(text)(_LUA.table_from(keys), _LUA.table_from(arguments)))
    except (lua51.LuaError, TypeError) as error:  # the second is what `struct` here makes of a wrong argument
        raise ResponseError(f"the script failed: {error}") from None


@cache
def _compiled(text):
    return _COMPILE(re.sub(rb"^#!.*", b"", text), _call, _pack, _unpack)


def _call(*command):
    return _to_lua(_executing[0](*[word if type(word) is bytes else b"%.17g" % word for word in command]))


def _to_lua(reply):
    if type(reply) is list:
        return _LUA.table_from([False if item is None else item for item in reply])  # no command's reply is nested
    return False if reply is None else reply


def _from_lua(value):
    if value is None or value is False:
        return None
    if type(value) is bytes:
        return value
    if type(value) in (int, float, bool):
        return int(value)
    items = []
    while (item := value[len(items) + 1]) is not None:  # an array ends at its first nil
        items.append(_from_lua(item))
    return items


@cache
def _fields(layout):
    """Each field's size, whether it is text, and how an integer is held."""
    assert not _FIELD.sub(b"", layout).strip(), f"the simulation's struct does not know the layout {layout!r}"
    fields, order = [], "little"
    for endian, sized, size, small in _FIELD.findall(layout):
        if endian:
            order = "little" if endian == b"<" else "big"
        else:
            length = int(size or {b"i": 4, b"c": 1, b"b": 1, b"h": 2}[(sized or small).lower()])
            fields.append((length, sized == b"c", {"byteorder": order, "signed": (sized or small).islower()}))
    return fields


@lru_cache(4096)
def _unpack(layout, data, position=1):
    at, values = int(position) - 1, []
    for size, is_text, form in _fields(layout):
        if at + size > len(data):
            raise ResponseError("data string too short")
        values.append(data[at : at + size] if is_text else float(int.from_bytes(data[at : at + size], **form)))
        at += size
    return (*values, at + 1)


def _pack(layout, *values):
    return b"".join(
        value[:size] if is_text else (int(value) % 256**size).to_bytes(size, form["byteorder"])
        for (size, is_text, form), value in zip(_fields(layout), values, strict=True)
    )
