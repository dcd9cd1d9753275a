"""Replacing one named function of the product, in Python or in a Lua module."""

from functools import cache

from firstseen.stream.redis import scripts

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
        self._undo = monkeypatch.undo

    def require_breach(self, breaches_of, wanted, most_seeds=20):
        """Some seed must now have a wanted kind of breach. With the rule put back, the same seeds have none."""
        last = next((seed for seed in range(most_seeds) if breaches_of(seed) & wanted), None)
        assert last is not None, "nothing goes wrong without the rule"
        self._undo()
        assert {seed: found for seed in range(last + 1) if (found := breaches_of(seed))} == {}

    def lua(self, name, replacement="function() end"):
        """Replace `module.function`. The replacement may use `module`, and the old function as `original`."""
        module, function = name.split(".")
        source_of = scripts.module
        changed = _REPLACING.format(source=source_of(module), function=function, replacement=replacement)
        self.replace(scripts, "module", lambda wanted: changed if wanted == module else source_of(wanted))
        self.replace(scripts, "text_of", cache(scripts.text_of.__wrapped__))
