"""Servers that are a network's round trip away."""

import socket
import sys
from collections.abc import Collection

from testbed import relay
from testbed.cluster import Cluster, Node
from testbed.kafka import Kafka
from testbed.ports import HOST, free_port
from testbed.process import Process, Server, scratch_directory


class Relay(Server):
    """Gives the server at `target_port` at `address`, with a delay."""

    def __init__(self, target_port: int, round_trip_ms: float, port: int | None = None) -> None:
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self._argv = [sys.executable, "-I", "-S", relay.__file__, self.port, target_port, round_trip_ms]

    def _open(self) -> None:
        self._runner = Process(self._argv, self._cleanup.enter_context(scratch_directory("relay")) / "log")
        self._cleanup.callback(self._runner.kill)
        self.start()

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex((HOST, self.port))


class DistantKafka(Kafka):
    """One broker, which `brokers_at[ms]` reaches with each of these round trips, and `brokers` with none.

    A client goes wherever the broker advertises, so each relay has a listener of its own.
    """

    def __init__(self, round_trips_ms: Collection[int], *, full_jit: bool = False) -> None:
        super().__init__(full_jit=full_jit, local=True)
        self.brokers_at, self._relays = {0: self.brokers}, []
        settings, names = self.nodes[0].settings, ["PLAINTEXT", "CONTROLLER"]
        for delay in filter(None, round_trips_ms):
            self._relays.append(each := Relay(port := free_port(), delay))
            self.brokers_at[delay] = each.address
            names.append(name := f"FAR{delay}")
            settings["listeners"] = f"{settings['listeners']},{name}://{HOST}:{port}"
            settings["advertised.listeners"] = f"{settings['advertised.listeners']},{name}://{each.address}"
        settings["listener.security.protocol.map"] = ",".join(f"{name}:PLAINTEXT" for name in names)

    def _open(self) -> None:
        super()._open()
        for each in self._relays:
            self._cleanup.enter_context(each)


class DistantCluster(Cluster):
    """A Redis Cluster whose nodes send clients to a relay."""

    def __init__(self, round_trip_ms: float) -> None:
        ports = [free_port() for _ in range(3)]
        self.nodes = [Node({"cluster-announce-port": port}) for port in ports]
        self._relays = [Relay(node.port, round_trip_ms, port) for node, port in zip(self.nodes, ports)]

    def _open(self) -> None:
        super()._open()
        for each in self._relays:
            self._cleanup.enter_context(each)
