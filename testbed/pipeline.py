"""One named pipeline on given servers: its topics, its flags and its processes."""

from collections.abc import Mapping
from typing import Any

from testbed.command import TIMEOUT_S, Command, Result, firstseen
from testbed.process import Resource
from testbed.topics import Record, Topics


class Pipeline(Resource):
    """On leaving, it kills its commands and deletes every topic that has its name in it.

    `brokers` and `redis_url` are what the commands are given, and may be changed between them.
    """

    def __init__(self, name: str, topics: Topics, redis_url: str) -> None:
        self.name = name
        self.topics = topics
        self.brokers: str = topics.config["bootstrap.servers"]
        self.redis_url = redis_url
        self.input = f"{name}.raw"
        self.output = f"{name}.unique"
        self.commands: list[Command] = []

    def _open(self) -> None:
        self._cleanup.callback(lambda: self.topics.delete(*(t for t in self.topics.names() if self.name in t)))

    def create(self, partitions: int = 1, config: Mapping[str, object] | None = None, topic: str | None = None) -> None:
        """Create the input, or another topic."""
        self.topics.create(topic or self.input, partitions, config)

    def send(self, *records: Any, topic: str | None = None) -> None:
        """Send `Record`s or bare values to the input, or another topic, creating it with one partition if need be."""
        topic = topic or self.input
        if topic not in self.topics.names():
            self.create(topic=topic)
        self.topics.send(topic, records)

    def read(self, topic: str | None = None) -> list[Record]:
        """The committed records of the output, or another topic, by partition and then offset."""
        return self.topics.read(topic or self.output)

    def args(self, *flags: object) -> list[str]:
        """The flags that name this pipeline and its servers, unless they are among the given ones, then those."""
        own = {"--name": self.name, "--brokers": self.brokers, "--redis": self.redis_url, "--output": self.output}
        named = [word for pair in own.items() if pair[0] not in flags for word in pair]
        return [*named, "--input", self.input, *map(str, flags)]

    def run(
        self, *flags: object, check: bool = True, env: Mapping[str, str] | None = None, timeout: float = TIMEOUT_S
    ) -> Result:
        """Run until caught up. With `check`, any exit status but 0 is an error."""
        result = firstseen("run", *self.args("--until-caught-up", *flags), env=env, timeout=timeout)
        if check and result.returncode != 0:
            raise ChildProcessError(f"firstseen run ended with status {result.returncode}:\n{result.output}")
        return result

    def start(self, *flags: object, env: Mapping[str, str] | None = None, module: str = "firstseen") -> Command:
        """Run in the background."""
        command = self._cleanup.enter_context(Command("run", *self.args(*flags), env=env, module=module))
        self.commands.append(command)
        return command
