"""From a URL to one transaction, and from a driver's errors to messages that hold no password."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from firstseen.batch.table.base import LOCK_WAIT_S, Database
from firstseen.batch.table.postgres import Postgres
from firstseen.batch.table.sqlite import SQLite
from firstseen.errors import FirstseenError, SettingsError, needing_extra

_FORMS = "sqlite:///FILE or postgresql://USER@HOST/DATABASE"
_BUSY = f"Another session kept its lock for {LOCK_WAIT_S} s. Run again once it has finished."
CLASH = "If --repoint would make two referring rows the same, merge or delete one of them first."
_REMEDIES = {
    "55P03": _BUSY,
    "SQLITE_BUSY": _BUSY,
    "user-defined function raised exception": (  # All that SQLite's driver tells of either.
        "Unless you interrupted it, a cell holds text that is not UTF-8. Convert such cells, and run again."
    ),
    **dict.fromkeys(("40P01", "40001"), "Another session changed the same rows meanwhile. Run again."),
    **dict.fromkeys(("23505", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"), CLASH),
    "42501": "Connect as a user who may see and change every row of the table, and of those that refer to it.",
}


@contextmanager
def transaction(text: str, *, commit: bool) -> Iterator[Database]:
    """Yield a database whose work is committed at the end, if `commit` is set and nothing was raised."""
    url = _parse(text)
    is_sqlite = url.drivername == "sqlite"
    options: dict[str, Any] = (
        {"timeout": LOCK_WAIT_S} if is_sqlite else {"client_encoding": "utf8", "connect_timeout": 30}
    )
    with needing_extra("table", "PostgreSQL"):
        given = {name: value for name, value in options.items() if name not in url.query}
        engine = create_engine(url, poolclass=NullPool, connect_args=given)
    outcome = "Check the URL, and that the server is running."
    try:
        with engine.connect() as connection:
            outcome = "Nothing was changed."
            yield SQLite(connection) if is_sqlite else Postgres(connection)
            if commit:
                outcome = "The changes were made whole or not at all. Run again without --yes to see which."
                connection.commit()
    except DBAPIError as error:
        # Later lines may quote users' rows.
        said = str(error.orig).partition("\n")[0].rstrip(".")
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", "")
        remedy = _REMEDIES.get(str(code)) or _REMEDIES.get(said, "")
        raise FirstseenError(f"The database says: {said}. {outcome} {remedy}".strip()) from None


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # Such a host is the rest of a password, which an error about the host would quote.
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":
        raise SettingsError(f"Cannot read the URL. Write {_FORMS}, with any @ in a password as %40.")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite":
        raise SettingsError(f"Only SQLite and PostgreSQL are supported. Write {_FORMS}.")
    if url.host or url.username or url.password or url.port:
        raise SettingsError(
            "A SQLite URL has three slashes before the path: sqlite:///shop.db or sqlite:////srv/shop.db."
        )
    if "uri" not in url.query and not Path(url.database or "").is_file():  # Connecting would create it.
        raise FirstseenError(
            f"There is no file {url.database or ''!r}. An absolute path needs sqlite:////, with four slashes."
        )
    return url.set(drivername="sqlite")
