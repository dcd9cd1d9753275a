"""Deduplicate Kafka topics through Redis: nothing lost, nothing repeated inside the window.

docs/python.md describes the names here. Each is imported on first use, so that the command line starts without them.
"""

from importlib import import_module

TYPE_CHECKING = False  # type checkers take it as true, and importing `typing` takes time

if TYPE_CHECKING:
    from firstseen.api.deduplicator import Deduplicator as Deduplicator
    from firstseen.api.fresh import Fresh as Fresh
    from firstseen.api.messages import Message as Message
    from firstseen.api.pipeline import run as run
    from firstseen.api.tokens import expand as expand
    from firstseen.batch.files.tokens import expand_file as expand_file
    from firstseen.errors import FirstseenError as FirstseenError
    from firstseen.errors import SettingsError as SettingsError
    from firstseen.errors import Unavailable as Unavailable
    from firstseen.identity.key_function import KeyFunction as KeyFunction
    from firstseen.identity.key_function import Record as Record
    from firstseen.model.summary import Summary as Summary
    from firstseen.settings import Settings as Settings
    from firstseen.stream.admin.expand import Expander as Expander
    from firstseen.stream.admin.expand import NoOriginal as NoOriginal

_MODULES = {
    "Deduplicator": "api.deduplicator",
    "Expander": "stream.admin.expand",
    "FirstseenError": "errors",
    "Fresh": "api.fresh",
    "KeyFunction": "identity.key_function",
    "Message": "api.messages",
    "NoOriginal": "stream.admin.expand",
    "Record": "identity.key_function",
    "Settings": "settings",
    "SettingsError": "errors",
    "Summary": "model.summary",
    "Unavailable": "errors",
    "expand": "api.tokens",
    "expand_file": "batch.files.tokens",
    "run": "api.pipeline",
}

if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a mistyped name
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
