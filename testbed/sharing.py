"""One Kafka for several processes, started when the first of them asks."""

import contextlib
import functools
import os
import threading
from multiprocessing.connection import Client, Listener

from testbed.errors import SetupError
from testbed.kafka import Endpoint, Kafka
from testbed.process import Resource, scratch_directory


class SharedKafka(Resource):
    """Owns the broker, and tells its address to whoever calls `borrow` with this object's `path`."""

    def _open(self) -> None:
        self.path = str(self._cleanup.enter_context(scratch_directory("shared")) / "socket")
        listener = self._cleanup.enter_context(Listener(self.path, backlog=64))
        threading.Thread(target=self._serve, args=(listener,), daemon=True).start()

    @functools.cached_property
    def _answer(self) -> Endpoint | SetupError:
        if brokers := os.environ.get("TESTBED_BROKERS"):  # one that is left running, for a quick test loop
            return Endpoint(brokers)
        try:
            return Endpoint(self._cleanup.enter_context(Kafka()).brokers)
        except Exception as error:  # Every borrower must hear of it, or it would wait for ever.
            return SetupError(str(error))

    def _serve(self, listener: Listener) -> None:
        while True:
            try:
                connection = listener.accept()
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                connection.send(self._answer)


def borrow(path: str) -> Endpoint:
    with Client(path) as connection:
        answer = connection.recv()
    if isinstance(answer, SetupError):
        raise answer
    return answer
