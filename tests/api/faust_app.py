"""A Faust app that copies its unique events, and misbehaves where an event tells it to."""

import os
import signal

import faust

from firstseen import Deduplicator
from firstseen.faust import unique

NAME = os.environ["NAME"]
app = faust.App(
    NAME,
    broker=f"kafka://{os.environ['BROKERS']}",
    consumer_group_instance_id=NAME,  # so that a restart need not wait for the killed member's session
    broker_commit_interval=0.3,
    stream_recovery_delay=0,
    producer_linger=0.2,  # so that a kill takes sent events with it
    topic_disable_leader=True,
)
output = app.topic(f"{NAME}.unique")
seen = Deduplicator(
    lambda record: record.payload["id"], ignore=["copy", "kill", "raise"], redis=os.environ["REDIS"], name=NAME
)


@app.agent(app.topic(f"{NAME}.raw"))
async def copy(events):
    async for event in unique(events.filter(lambda event: "noise" not in event), seen):
        if event.get("raise"):
            raise ValueError("the body failed")
        if event.get("kill") and os.environ.get("MORTAL"):
            os.kill(os.getpid(), signal.SIGKILL)
        await output.send(value=event)


@app.timer(0.1)
async def tick():
    print("tick", flush=True)


if __name__ == "__main__":
    app.main()
