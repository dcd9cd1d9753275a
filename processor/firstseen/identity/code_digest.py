"""Telling whether a key function's code has changed, since the keys that it made then no longer match."""

import enum
import functools
import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from xxhash import xxh3_64_hexdigest

_CONSTANTS = (str, bytes, int, float, complex, type(None), enum.Enum)


def code_digest(function: object) -> str:
    """Cover the function, the constants that it names, and the functions of its own package that it calls.

    Comments, line numbers and file names do not count. Nor does what may change while a program runs, such as a list,
    a dict or an object's attributes, or two workers with the same code would disagree.
    """
    return xxh3_64_hexdigest("\0".join(_Walk().parts(function)).encode(errors="backslashreplace"))


class _Walk:
    def __init__(self) -> None:
        self._package: str | None = None
        self._seen: set[object] = set()

    def parts(self, value: object) -> Iterator[str]:
        if isinstance(value, _CONSTANTS):
            yield repr(value)
        elif isinstance(value, re.Pattern):
            yield from self.parts((value.pattern, value.flags))
        elif isinstance(value, tuple):
            for item in value:
                yield from self.parts(item)
        elif isinstance(value, frozenset):
            yield from sorted(part for item in value for part in self.parts(item))
        elif isinstance(value, CodeType):
            yield value.co_code.hex()
            yield from self.parts((value.co_names, value.co_consts))
        elif isinstance(value, functools.partial):
            yield from self.parts((value.func, value.args, *sorted(value.keywords.items())))
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif inspect.ismethod(value):
            yield from self.parts((value.__func__, type(value.__self__)))
        elif isinstance(value, type):
            if self._is_own_and_new(value):
                yield from self.parts(tuple(it for it in vars(value).values() if isinstance(it, FunctionType)))
        elif callable(value):
            yield from self.parts(getattr(value, "__wrapped__", type(value)))

    def _function(self, function: FunctionType) -> Iterator[str]:
        if not self._is_own_and_new(function):
            return
        names = sorted(_names_in(function.__code__))
        named = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [each for each in named if isinstance(each, ModuleType) and _package(each.__name__) == self._package]
        named += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
        defaults = function.__defaults__, *sorted((function.__kwdefaults__ or {}).items())
        yield from self.parts((function.__code__, defaults, enclosed, tuple(named)))

    def _is_own_and_new(self, value: FunctionType | type) -> bool:
        """The first function or class that is met says which package is the user's own."""
        package = _package(value.__module__ or "")
        self._package = package if self._package is None else self._package
        if package != self._package or value in self._seen:
            return False
        self._seen.add(value)
        return True


def _package(module: str) -> str:
    return "__main__" if module == "__mp_main__" else module.partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))
