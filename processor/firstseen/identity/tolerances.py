"""Which tolerance applies to which number of a payload."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from firstseen.errors import SettingsError
from firstseen.identity.parts import parse_field
from firstseen.identity.paths import Path


@dataclass
class Scope:
    """A node in the tree of --tolerance paths. `limit` is the index of its tolerance, which its children inherit."""

    limit: int
    inner: dict[str | int, "Scope"] = field(default_factory=dict)

    def at(self, steps: Sequence[str | int]) -> "Scope":
        scope = self
        for step in steps:
            scope = scope.inner.get(step) or Scope(scope.limit)
        return scope


class Tolerances:
    """The values of --tolerance: `X` for every number, or `PATH=X` for those at or below a path."""

    def __init__(self, given: Sequence[str], *, table: bool) -> None:
        self.general = Decimal(0)
        fields: dict[Path, Decimal] = {}
        for text in given:
            name, _, number = text.rpartition("=")
            if not name:
                self.general = Decimal(number)
            elif fields.setdefault(parse_field(name, "--tolerance", table=table), Decimal(number)) != Decimal(number):
                raise SettingsError(f"--tolerance gives {name} two values. Keep one.")
        # They are sorted, so that reordering the flags changes no stored reading.
        self.fields = dict(sorted(fields.items(), key=lambda pair: (len(pair[0].steps), str(pair[0]))))
        self.limits = [self.general, *self.fields.values()]
        self.root = Scope(0)
        for limit, path in enumerate(self.fields, 1):
            scope = self.root
            for step in path.steps:
                scope = scope.inner.setdefault(step, Scope(scope.limit))
            scope.limit = limit
        self._table = table

    def __bool__(self) -> bool:
        return any(self.limits)

    @property
    def stored(self) -> str | list[str]:
        """The tolerances, in the form in which key settings store them."""
        fields = [f"{path.steps[0] if self._table else path}={_spell(limit)}" for path, limit in self.fields.items()]
        return [_spell(self.general), *fields] if fields else _spell(self.general)


def _spell(limit: Decimal) -> str:
    return f"{limit.normalize():f}"
