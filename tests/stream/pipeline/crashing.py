"""`python -m tests.stream.pipeline.crashing` is firstseen, with workers that kill -9 themselves at chosen steps.

CRASHES names a folder with an empty file for each crash still to come. Each new worker takes the first.
"""

import os
import signal
from pathlib import Path

from firstseen.cli.main import main
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka import writer
from firstseen.stream.stores.exact import ExactStore
from firstseen.stream.stores.store import RedisStore
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.publish import Publisher

STEPS = {
    "claims-sent": (ExactStore, "judge"),
    "published": (Publisher, "publish"),
    "journalled": (Ledger, "write_entry"),
    "marks-written": (Ledger, "write_marks"),
    "flushed": (writer.KafkaWriter, "flush_internal"),
    "confirmed": (Pipeline, "require_same_topics"),
    "offsets-sent": (writer, "_persist"),
    "committed": (writer.KafkaWriter, "commit"),
    "settled": (RedisStore, "settle"),
}
RESTORE_STEPS = {
    "epoch-appended": (Ledger, "append_epoch"),
    "loading": (RedisStore, "load"),
}


def die_after(crash):
    owner, name = (STEPS | RESTORE_STEPS)[crash.name]
    step, judge, judged = getattr(owner, name), ExactStore.judge, []

    def noting(*args):
        judged.append(True)
        return (dying if name == "judge" else judge)(*args)

    def dying(*args):
        result = step(*args)
        if judged or crash.name in RESTORE_STEPS:  # not in an idle transaction
            crash.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, dying)
    ExactStore.judge = noting


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__" and (crashes := sorted(Path(os.environ["CRASHES"]).iterdir())):
    die_after(crashes[0])
