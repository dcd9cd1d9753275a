"""On an event bus, trouble with one topic holds only that topic. Its records wait in the input, and the others flow."""

from collections import Counter
from collections.abc import Collection, Mapping

from firstseen.errors import FirstseenError
from firstseen.model.counts import Stats
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Limits
from firstseen.stream.setup.sampling import ConflictSample, is_alarming
from firstseen.stream.signals import TopicError
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.notices import log


class HeldTopics:
    def __init__(self, settings: Settings, stats: Stats) -> None:
        self._settings, self._stats = settings, stats
        self.reasons: dict[str, str] = {}
        """By the topic's name. A topic is tried again once any topic has come or gone, or has other limits."""
        self._circumstances: tuple[Catalog, Mapping[str, Limits]] | None = None

    def hold(self, error: TopicError) -> None:
        """Raises the error unless this is an event bus, whose topics share no keys except with their mirrors."""
        if not self._settings.input_regex:
            raise FirstseenError(str(error))
        self.reasons[error.topic] = str(error)
        self._report()

    def review(self, catalog: Catalog, limits: Mapping[str, Limits]) -> None:
        if (catalog, limits) != self._circumstances:
            self.reasons, self._circumstances = {}, (catalog, limits)
            self._report()

    def require_none(self) -> None:
        """For the end of --until-caught-up, which has not caught up with them."""
        if held := self._all():
            raise FirstseenError(" ".join(f"{topic} is held. {reason}" for topic, reason in sorted(held.items())))

    def _all(self) -> dict[str, str]:
        """The held topics, and those that the catalog has left out."""
        return (self._circumstances[0].unusable if self._circumstances else {}) | self.reasons

    def _report(self) -> None:
        before, self._stats.held_topics = self._stats.held_topics, self._all()
        for topic in sorted(self._stats.held_topics.keys() - before.keys()):
            log.error("Holding %s, while the other topics go on. %s", topic, self._stats.held_topics[topic])


def require_few_conflicts(
    settings: Settings, assignment: Assignment, batch: Records, conflicts: Collection[int]
) -> None:
    """A new pipeline tries its key on a sample. A topic that joins a bus later is tried on its first records."""
    if not settings.input_regex or settings.expects_conflicts:
        return
    read = Counter(batch.topics)
    for topic, count in Counter(batch.topics[index] for index in conflicts).items():
        before = sum((Counter(mark.totals) for mark in assignment.marks.values() if mark.topic == topic), Counter())
        all_conflicts, all_read = before["conflict"] + count, before["read"] + read[topic]
        if before["read"] < ConflictSample.RECORDS and is_alarming(all_conflicts, all_read):
            raise TopicError(
                topic,
                f"{all_conflicts:,} of its first {all_read:,} records have the key of an earlier one but other "
                "content. Give it a pipeline with a key of its own or, if that is meant, roll out --on-conflict "
                "set-aside. Nothing is lost.",
            )
