"""The ways in which a worker's step is cut short. None of them loses anything: uncommitted work is done again."""

from firstseen.errors import FirstseenError, Unavailable


class Redo(Exception):
    """What is uncommitted can no longer be committed. Abort it, and resume at the marks."""


class Void(Redo):
    """Redis holds something that Kafka does not bear out. Redo, in a later epoch."""

    def __init__(self, epoch: int, reason: str) -> None:
        super().__init__(f"epoch {epoch} is void ({reason})")
        self.epoch, self.reason = epoch, reason


class Superseded(FirstseenError):
    """Other settings were put in force. The worker leaves its group, and a new one stands by in its place."""


class Stopping(Exception):
    """The worker was asked to stop while it waited."""


class StoreFull(Unavailable):
    """Redis has no room for more claims."""


class TopicError(FirstseenError):
    """A person must act before this input topic can go on. On an event bus, the other topics need not wait for that."""

    def __init__(self, topic: str, message: str) -> None:
        super().__init__(message)
        self.topic = topic
