"""`python -m tests.stream.running.poisoned` is firstseen, with workers that die of the record `"poison"`."""

import os

from firstseen.cli.main import main
from firstseen.stream.kafka.reader import KafkaReader
from firstseen.stream.kafka.writer import KafkaWriter
from firstseen.stream.ports import Fetched

poll, commit, commits = KafkaReader.poll, KafkaWriter.commit, []


def committing(writer):
    commit(writer)
    commits.append(True)


def polling(reader, *args):
    """The record is held back until the worker has made an idle commit, and has had the time to report it."""
    fetched = poll(reader, *args)
    poisoned.extend(value for value in fetched.records.values if value == b"poison")
    if poisoned and commits:
        os._exit(70)
    return Fetched() if b"poison" in fetched.records.values else fetched


poisoned = []

if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    KafkaReader.poll, KafkaWriter.commit = polling, committing
