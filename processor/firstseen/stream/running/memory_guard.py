"""Ending a worker whose large fetches have met input that unpacks thousandfold.

Nothing can interrupt the client while it unpacks an answer, and a large one can come to many gigabytes. So the worker
ends itself before the system does, and its replacement keeps its fetches small until it is well past that place.
"""

import os
import resource
import threading
import time
from collections import deque
from itertools import count

import psutil

EXIT_STATUS = 75
SMALL_FETCHES_S = 600
UNGUARDED_SMALL_FETCHES_S = 2
"""For a process that nothing would replace. It is time to sample the input, or to commit. If larger fetches then
exhaust the memory, each restart is nearer to the input at fault, and one that starts there never grows them."""

_MOST_BYTES = 380 * 10**6
_SUDDEN_BYTES = 200 * 10**6
_SUDDEN_S = 3
_INTERVAL_S = 0.01
_TICKS_A_SAMPLE = 25


class MemoryGuard:
    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def _watch(self) -> None:
        process = psutil.Process()
        recent: deque[int] = deque(maxlen=int(_SUDDEN_S / _INTERVAL_S))
        for tick in count():
            # The peak is far cheaper to ask for than the present size. Linux gives it in KiB, and macOS in bytes.
            if tick % _TICKS_A_SAMPLE == 0 or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 > _MOST_BYTES:
                resident = process.memory_info().rss
            recent.append(resident)
            if resident > _MOST_BYTES and resident - min(recent) > _SUDDEN_BYTES:
                os._exit(EXIT_STATUS)  # like any crash, this loses nothing
            time.sleep(_INTERVAL_S)
