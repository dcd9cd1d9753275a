"""Under --log-format json, turning what libraries and crashing workers write to standard error into JSON lines too."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from firstseen import logs
from firstseen.errors import FirstseenError

log = logging.getLogger("firstseen")

_END = b"\0end\n"  # multiprocessing's resource tracker holds the pipe open, so it has no end of file


@contextmanager
def relaying_stderr() -> Iterator[None]:
    """With JSON logs, make a log event of each line that this process or a child writes to file descriptor 2."""
    if not logs.as_json():
        yield
        return
    reading, writing = os.pipe()
    with open(os.dup(2), "w", encoding="utf-8") as real, logs.writing_to(real):
        os.dup2(writing, 2)
        relay = threading.Thread(target=_relay, args=(reading,), daemon=True)
        relay.start()
        try:
            yield
        except FirstseenError:
            raise
        except KeyboardInterrupt:
            log.error("Interrupted while starting.")
            sys.exit(1)
        except Exception:
            log.exception("This is a fault in firstseen or a library: please report it.")
            sys.exit(1)
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
            os.write(writing, b"\n" + _END)
            os.close(writing)
            relay.join()


def _relay(reading: int) -> None:
    with open(reading, "rb") as pipe:
        for line in iter(pipe.readline, _END):
            if text := line.decode(errors="replace").rstrip():
                log.warning("%s", text)
