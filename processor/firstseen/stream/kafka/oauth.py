"""Fetching OAUTHBEARER tokens from the user's callback."""

import pkgutil
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from firstseen.errors import SettingsError, Unavailable

_LONGEST_LIFE_S = 10 * 365 * 86_400


class Tokens:
    """One process's tokens. Its clients share each one for the first half of its life.

    Asking here before a client is made turns a failing callback into a message, at once. Left to itself, the client
    would wait ten seconds and then say only that it has no token.
    """

    def __init__(self, name: str, config: str | None) -> None:
        self._flag, self._config = f"--oauth-callback {name}", config
        self._lock = threading.Lock()  # each client asks from a thread of its own
        self._token: tuple[Any, ...] = ()
        self._renew_at = 0.0
        try:
            self._callback: Callable[[str | None], Any] = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise SettingsError(f"{self._flag} cannot be loaded ({error}). Is its folder on PYTHONPATH?") from None
        except Exception as error:
            raise SettingsError(f"{self._flag} cannot be loaded: its module {_raised(error)}.") from None
        if not callable(self._callback):
            raise SettingsError(f"{self._flag} is not a function.")

    def fetch(self, _config: object = None) -> tuple[Any, ...]:
        """Return a token as librdkafka wants it. While the callback fails, the last one serves until it expires."""
        with self._lock:
            now = time.time()
            if now < self._renew_at:
                return self._token
            try:
                answer = self._callback(self._config)
            except Exception as error:
                if self._token and self._token[1] > now + 1:
                    return self._token
                raise Unavailable(
                    f"{self._flag} {_raised(error)}. Call it by hand, with one argument, to see why."
                ) from None
            self._token = self._checked(answer, now)
            self._renew_at = (now + self._token[1]) / 2
            return self._token

    def _checked(self, answer: object, now: float) -> tuple[Any, ...]:
        match answer:
            case (str(token), int(expiry) | float(expiry), *more) if token:
                if not now < expiry < now + _LONGEST_LIFE_S:
                    raise SettingsError(
                        f"{self._flag} gave a token that expires at {expiry:.0f}, and it is now {now:.0f}. "
                        "Return the expiry in seconds since 1970, not in milliseconds or as a lifetime."
                    )
                return token, float(expiry), *more
        raise SettingsError(
            f"{self._flag} must return a pair: the token as text, and its expiry in seconds since 1970."
        )


def _raised(error: Exception) -> str:
    """The error's own words are left out, since they may quote a request with its credentials."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"raised {type(error).__name__}" + (
        "" if frame.filename == __file__ else f" at {frame.filename}:{frame.lineno}"
    )
