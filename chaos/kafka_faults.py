"""A broker that dies, an input that changes, and offsets that are moved."""

from chaos.fault import fault
from chaos.load import NUMBER_HEADER
from chaos.stage import Stage

_NEW_PARTITION = "Reading the new partition"


@fault("`kill -9` of one broker in three", brokers=3, slow=True)
def kill_broker(stage: Stage) -> str:
    def leaders() -> dict[tuple[str, int], int]:
        topics = stage.topics.admin.list_topics(timeout=30).topics
        return {(name, it.id): it.leader for name, topic in topics.items() for it in topic.partitions.values()}

    before = leaders()
    victim = next(node for node in stage.kafka.nodes if node.id == before["__transaction_state", 0])
    stage.mid_batch()
    with stage.recovering():
        victim.kill()
    moved = sum(before[partition] == victim.id != leader for partition, leader in leaders().items())
    stage.require(moved, "no leader moved")
    victim.start()
    stage.topics.wait_in_sync(stage.pipeline.output)
    stage.flow()
    return f"it coordinated the transactions, and {moved} partitions changed their leader"


@fault("Partitions are added to the input")
def add_partitions(stage: Stage) -> str:
    before = stage.load.partitions
    with stage.recovering(), stage.noticed(_NEW_PARTITION), stage.load.paused():
        stage.topics.grow(stage.pipeline.input, before + 3)
    return f"records flow through {stage.load.partitions} partitions, where there were {before}"


@fault("The input is deleted and created again")
def recreate_input(stage: Stage) -> str:
    """Not owed: what was uncommitted when the topic went, and its copies in the old topic."""
    topic, workers = stage.pipeline.input, stage.workers()
    stage.mid_batch()
    # Held for a moment, the workers wake with claims for records that no longer exist.
    for worker in workers:
        worker.suspend()
    with stage.load.paused():
        committed, ends = stage.committed(), stage.topics.ends(topic)
        deleted = stage.waive({at: range(committed[at], end) for at, end in ends.items()})
        stage.topics.delete(topic)
        stage.topics.create(topic, len(ends))
        stage.load.life += 1
    stage.require(deleted, "everything was committed already")
    with stage.recovering(), stage.noticed(_NEW_PARTITION):
        for worker in workers:
            worker.resume()
    return f"{deleted:,} uncommitted records went with the old topic, and are not owed"


@fault(
    "The input is compacted under killed workers",
    input_config={"cleanup.policy": "compact", "segment.ms": 1000, "min.cleanable.dirty.ratio": 0},
    slow=True,
)
def compaction(stage: Stage) -> str:
    """Not owed: a record that compaction removed. The later copy that replaced it is."""

    def removed() -> set[int]:
        acknowledged = {number for number, sent in enumerate(stage.load.sent) if sent.offset is not None}
        return acknowledged - {int(dict(it.headers())[NUMBER_HEADER]) for it in stage.topics.scan(stage.pipeline.input)}

    def removed_unread() -> int:
        committed, sent = stage.committed(), stage.load.sent
        return sum(sent[number].offset >= committed[sent[number].partition] for number in removed())

    stage.mid_batch()
    stage.kill_all()
    stage.wait_for_members(0)
    unread = stage.wait(removed_unread, "compaction to remove an uncommitted record")
    with stage.recovering():
        stage.start_all()
    stage.waivers.removed = removed()
    return f"{unread:,} uncommitted records were compacted away"


@fault("The group's offsets are rewound")
def rewind(stage: Stage) -> str:
    stage.stop_all()
    stage.wait_for_members(0)
    committed = stage.committed()
    stage.topics.move_group(stage.pipeline.name, stage.pipeline.input, dict.fromkeys(committed, 0))
    with stage.recovering(), stage.noticed("was moved to 0"):
        stage.start_all()
    return f"the group went back by {sum(committed.values()):,} offsets"


@fault("The group's offsets are skipped forward", slow=True)
def skip(stage: Stage) -> str:
    """Not owed: the skipped records, and copies that were dropped in their favour before the skip. Later copies are."""
    stage.mid_batch()
    stage.kill_all()
    stage.wait_for_members(0)
    with stage.load.paused():
        committed, ends = stage.committed(), stage.topics.ends(stage.pipeline.input)
        # Not far, so that the stream after the gap has copies of records that were claimed and then skipped.
        gaps = {at: range(committed[at], min(committed[at] + 200, end)) for at, end in ends.items()}
        skipped = stage.waive(gaps)
    stage.topics.move_group(stage.pipeline.name, stage.pipeline.input, {at: gap.stop for at, gap in gaps.items()})
    with stage.recovering(), stage.noticed("Skipping .* offset was moved forward"):
        stage.start_all()
    return f"{skipped:,} records were skipped, and are not owed"
