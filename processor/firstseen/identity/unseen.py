"""Warning of fields that the settings name but that no record has had, since they are likely to be typos."""

from collections.abc import Mapping
from typing import Any

from firstseen.identity.paths import Path
from firstseen.identity.values import MISSING
from firstseen.settings.values import closest


class UnseenFields:
    """Tracks the fields that have not been seen yet. Once all have been, it does no more work."""

    def __init__(self, flags: Mapping[Path, str]) -> None:
        self.flags = dict(flags)
        """The flag that names each field which is still unseen."""

    def look(self, documents: list[Any]) -> dict[str, str]:
        """Note the fields of a batch, and return a warning, by subject, for each that is still unseen."""
        self.flags = {
            path: flag for path, flag in self.flags.items() if all(each is MISSING for each in path.get_all(documents))
        }
        if not self.flags or all(document is MISSING for document in documents):
            return {}
        return {
            f"{flag} {path}": f"No record so far has the field {path} that {flag} names. {_hint(path, documents)}"
            for path, flag in self.flags.items()
        }


def _hint(path: Path, documents: list[Any]) -> str:
    *above, name = path.steps
    parents = Path(tuple(above)).get_all(documents[:10])
    names = {
        each.casefold(): each for parent in parents if type(parent) is dict for each in parent if type(each) is str
    }
    near = closest(str(name).casefold(), list(names)[:1000])
    return f"Did you mean {Path((*above, names[near]))}?" if near else "Check its spelling."
