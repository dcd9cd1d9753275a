"""Matching many keys against several patterns at once."""

import fnmatch
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from firstseen.errors import SettingsError
from firstseen.identity import describe_key
from firstseen.identity.keys import LITERAL, SEPARATOR, SHOWN_SEPARATOR

_SHOW_SEPARATOR = bytes.maketrans(SEPARATOR, SHOWN_SEPARATOR.encode())


class Patterns:
    """A glob must match a whole text. A regular expression may match anywhere in it, as in grep."""

    def __init__(self, globs: Sequence[str] = (), regexes: Sequence[str] = (), *, fold_case: bool = False) -> None:
        if not (globs or regexes):
            raise SettingsError("Say which keys are meant, with --match GLOB or --regex RE.")
        if not all([*globs, *regexes]):  # most likely a shell variable that is not set
            raise SettingsError("A pattern is empty. For every key, use the glob '*'.")
        self.globs, self.regexes = globs, regexes
        flags = re.IGNORECASE if fold_case else 0
        self._tests = []
        if globs:
            # Redis spells "none of these" as [^a], which fnmatch would take for "one of these".
            either = "|".join(fnmatch.translate(glob.replace("[^", "[!")) for glob in globs)
            self._tests.append(re.compile(either, flags).match)
        for regex in regexes:  # each on its own, so that its flags and group numbers stay its own
            try:
                self._tests.append(re.compile(regex, flags).search)
            except (re.error, OverflowError, RecursionError) as error:
                raise SettingsError(
                    f"--regex {regex[:200]!r} is not a regular expression ({error}). For a glob, use --match."
                ) from None

    def keys(self, keys: list[bytes]) -> list[bytes]:
        """The logical keys that match, as `describe_key` shows them."""
        return self._select(keys, describe_keys(keys))

    def names(self, names: list[bytes]) -> list[bytes]:
        """The Redis key names that match."""
        return self._select(names, [name.decode(errors="surrogateescape") for name in names])

    def _select(self, items: list[bytes], texts: list[str]) -> list[bytes]:
        found: list[bytes] = []
        for test in self._tests:
            found += compress(items, map(test, texts))
        return list(dict.fromkeys(found))


def describe_keys(keys: list[bytes]) -> list[str]:
    """`describe_key` of each key. Keys of plain text and numbers are done all at once, which is ten times as fast."""
    with suppress(UnicodeDecodeError):  # a digest, or bytes
        text = b"\n".join(keys).translate(_SHOW_SEPARATOR, LITERAL).decode()
        texts = text.split("\n")
        if len(texts) == len(keys) and "".join(texts).isprintable():
            return texts
    return list(map(describe_key, keys))
