"""A stand-in for a managed Redis: a proxy whose connections outlive a failover, with a primary and a replica behind."""

import re
import socketserver
import threading
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.crc import key_slot

from testbed.ports import HOST, free_port
from testbed.process import Resource
from testbed.redis import Redis
from testbed.waiting import wait_until


class Managed(Resource):
    """With `hidden`, INFO gives `run_id:0`. With `sharded`, CLUSTER is refused, and a script has one slot."""

    def __init__(self, *, hidden: bool = True, sharded: bool = False) -> None:
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self._hidden, self._sharded = hidden, sharded
        self._lock = threading.Lock()

    def call(self, *command: object) -> Any:
        return self.primary.call(*command)

    def client(self, **options: Any) -> redis.Redis:
        return self.primary.client(**options)

    def lag(self) -> None:
        """The replica gets nothing more from now on."""
        self._replica.call("REPLICAOF", "NO", "ONE")

    def failover(self) -> None:
        """Send every connection to the replica from its next command on."""
        with self._lock:
            old, self.primary = self.primary, self._replica
        old.kill()

    def _open(self) -> None:
        self.primary = self._cleanup.enter_context(Redis(local=True))
        self._replica = self._cleanup.enter_context(Redis({"replicaof": f"{HOST} {self.primary.port}"}, local=True))
        wait_until(lambda: self._replica.call("INFO", "replication")["master_link_status"] == "up", what="the replica")
        serve = self._serve

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError, redis.ConnectionError):
                    serve(self.request)

        class Server(socketserver.ThreadingTCPServer):
            daemon_threads = True

        server = self._cleanup.enter_context(Server((HOST, self.port), Handler))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._cleanup.callback(server.shutdown)

    def _serve(self, client: Any) -> None:
        requests, upstreams = hiredis.Reader(), {}
        try:
            while data := client.recv(2**16):
                requests.feed(data)
                replies = []
                while words := requests.gets():
                    with self._lock:
                        port = self.primary.port
                        if port not in upstreams:
                            upstreams[port] = redis.Connection(HOST, port, protocol=2)
                        replies.append(self._answer(upstreams[port], words))
                client.sendall(b"".join(replies))
        finally:
            for upstream in upstreams.values():
                upstream.disconnect()

    def _answer(self, upstream: redis.Connection, words: list[bytes]) -> bytes:
        name = words[0].upper()
        if self._sharded and name == b"CLUSTER":
            return b"-ERR command is not allowed\r\n"
        if self._sharded and name == b"EVAL" and len(set(map(key_slot, words[3 : 3 + int(words[2])]))) > 1:
            return b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
        upstream.send_command(*words)
        try:
            reply = upstream.read_response()
        except redis.ResponseError as refusal:
            return f"-ERR {refusal}\r\n".encode()
        return _spelled(re.sub(rb"run_id:\w+", b"run_id:0", reply) if self._hidden and name == b"INFO" else reply)


def _spelled(reply: Any) -> bytes:
    if isinstance(reply, list):
        return b"*%d\r\n%b" % (len(reply), b"".join(map(_spelled, reply)))
    if isinstance(reply, int):
        return b":%d\r\n" % reply
    return b"$-1\r\n" if reply is None else b"$%d\r\n%b\r\n" % (len(reply), reply)
