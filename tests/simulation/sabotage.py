"""Replacing one named function of the product, in Python or in a Lua module."""

from functools import cache

from firstseen.stream.redis import scripts
from firstseen.stream.stores import base

_REPLACING = """
local module = (function()
{source}
end)()
local original = assert(module.{function}, 'there is no function {function}')
module.{function} = {replacement}
return module
"""


class Saboteur:
    def __init__(self, monkeypatch):
        self.replace = monkeypatch.setattr

    def lua(self, name, replacement="function() end"):
        """Replace `module.function`. The replacement may use `module`, and the old function as `original`."""
        module, function = name.split(".")
        source_of = scripts.module
        changed = _REPLACING.format(source=source_of(module), function=function, replacement=replacement)
        self.replace(scripts, "module", lambda wanted: changed if wanted == module else source_of(wanted))
        self.replace(base, "text_of", cache(scripts.text_of.__wrapped__))
