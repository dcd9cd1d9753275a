"""`python -m tests.stream.admin.dying STEP N ...` is firstseen, killing itself once it has taken a step N times."""

import os
import signal
import sys

from firstseen.cli.main import main
from firstseen.stream.admin.recover import publishing
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka.writer import KafkaWriter

STEPS = {
    "fenced": (Ledger, "fence"),
    "entry-appended": (Ledger, "append_entry"),
    "options-written": (Ledger, "write_options"),
    "epoch-appended": (Ledger, "append_epoch"),
    "published": (KafkaWriter, "write"),
    "journalled": (Ledger, "write_entry"),
    "receipt-written": (Ledger, "write_marks"),
    "flushed": (KafkaWriter, "flush"),
    "committed": (KafkaWriter, "commit"),
}


def die_after(step, times):
    owner, name = STEPS[step]
    take, taken = getattr(owner, name), []

    def dying(*args):
        result = take(*args)
        taken.append(step)
        if len(taken) == times:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, dying)


if __name__ == "__main__":
    publishing.MOST_RECORDS = 5
    die_after(sys.argv[1], int(sys.argv[2]))
    main(sys.argv[3:])
