"""The `firstseen` logger: one line an event on standard error, for a person or as JSON."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TextIO

_CONTEXT = ("pipeline", "worker")
_logger = logging.getLogger("firstseen")


def printable(text: str) -> str:
    """Spell out control and invisible characters, so that a user's data cannot forge a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def a_few(names: Sequence[str], most: int = 5) -> str:
    """Name the first few, and count the rest."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        context = "/".join(str(value) for value in _context(record).values())
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {context and f'[{context}] '}{level}{record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).splitlines()]
        return "\n".join(map(printable, lines))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_context(record),
        }
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        return json.dumps(event, default=str)


class _Handler(logging.Handler):
    """Looks standard error up for each line, since a progress bar replaces it while it is shown."""

    instead: TextIO | None = None

    def emit(self, record: logging.LogRecord) -> None:
        stream = self.instead or sys.stderr
        try:
            stream.write(self.format(record) + "\n")
            stream.flush()
        except Exception:
            self.handleError(record)


def _context(record: logging.LogRecord) -> dict[str, object]:
    return {name: value for name in _CONTEXT if (value := getattr(record, name, None)) is not None}


def configure(log_format: str = "text", verbose: bool = False) -> None:
    """Set the logger up, replacing an earlier call's set-up. Each process calls this once."""
    handler = _Handler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    _logger.handlers = [*(other for other in _logger.handlers if not isinstance(other, _Handler)), handler]
    _logger.setLevel(logging.DEBUG if verbose else logging.INFO)


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Log to this stream, while standard error leads elsewhere."""
    _Handler.instead = stream
    try:
        yield
    finally:
        _Handler.instead = None


def as_json() -> bool:
    """Whether standard error is being read as JSON lines."""
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in _logger.handlers)
