"""One fault against one variant, from empty servers to a row of the table."""

import json
import re
import secrets
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, replace

# Importing these fills FAULTS, in the order of the table.
from chaos import worker_faults, rollout_faults, redis_faults, memory_faults, kvrocks_faults, kafka_faults  # noqa: F401  # isort: skip
from chaos.fault import FAULTS, Fault
from chaos.load import Load
from chaos.oracle import Counts, Oracle
from chaos.stage import Failure, Stage, Variant
from testbed.command import firstseen
from testbed.kafka import Kafka
from testbed.kvrocks import Kvrocks
from testbed.pipeline import Pipeline
from testbed.proxy import Proxy
from testbed.topics import Topics

PARTITIONS = 6
_STREAM_S = 15  # how long the records last, unless the fault lasts longer
_MOST_WEAKER = 0.02  # a stop, or a busy machine, cuts a few holds short; with no hold it would be two thirds
_SLOWEST_RATE = 400


@dataclass(frozen=True)
class Scenario:
    fault: str
    variant: Variant
    records: int
    seed: int = 0


@dataclass
class Row:
    scenario: Scenario
    records: int = 0
    counts: Counts | None = None
    seconds: float | None = None
    evidence: str = ""
    failure: str = ""
    log: str = ""


def play(scenario: Scenario, brokers: str) -> Row:
    """Whatever goes wrong is this row's failure, and the other rows still run."""
    row = Row(scenario)
    with ExitStack() as stack:
        stage = None
        try:
            stage = _set_up(scenario, FAULTS[scenario.fault], brokers, stack)
            _perform(stage, FAULTS[scenario.fault], row)
            _judge(stage, FAULTS[scenario.fault], row)
        except Exception as error:
            row.failure = str(error).partition("\n")[0] or repr(error)
            row.log = (stage.log[-6000:] if stage else "") + traceback.format_exc()
    return row


def _flags(variant: Variant, fault: Fault) -> list[str]:
    return [*variant.flags, "--window", f"{variant.window_s(fault.window_s)}s", "--grace", f"{fault.grace_s}s"]


def _set_up(scenario: Scenario, fault: Fault, brokers: str, stack: ExitStack) -> Stage:
    kafka = stack.enter_context(Kafka(nodes=fault.brokers)) if fault.brokers > 1 else None
    topics = Topics({"bootstrap.servers": kafka.brokers if kafka else brokers})
    redis = stack.enter_context(Kvrocks() if scenario.variant.kvrocks else fault.redis())
    proxy = stack.enter_context(Proxy(redis)) if fault.proxied else None
    pipeline = stack.enter_context(Pipeline(f"chaos-{secrets.token_hex(3)}", topics, (proxy or redis).url))
    pipeline.create(PARTITIONS, fault.input_config)
    pipeline.create(PARTITIONS, topic=pipeline.output)  # never compacted, so that it shows all that was published
    rate = max(scenario.records // _STREAM_S, _SLOWEST_RATE)
    load = Load(
        topics, pipeline.input, rate, scenario.seed, stream=scenario.variant.stream, keyed=bool(fault.input_config)
    )
    flags = _flags(scenario.variant, fault)
    return stack.enter_context(Stage(pipeline, scenario.variant, flags, fault.machines, load, redis, proxy, kafka))


def _perform(stage: Stage, fault: Fault, row: Row) -> None:
    load, records = stage.load, row.scenario.records
    stage.wait_for_members()
    with load:
        stage.wait(lambda: len(load.sent) >= records // 3, "the first records")
        stage.flow()
        row.evidence = fault.strike(stage)
        row.seconds = max(stage.recoveries_s)
        enough = max(records, len(load.sent) + records // 6)
        stage.wait(lambda: len(load.sent) >= enough, "the last records")
        load.finish()
    row.records = len(load.sent)
    ends = stage.topics.ends(stage.pipeline.input)
    stage.wait(lambda: stage.committed() == ends, "the pipeline to catch up")
    stage.stop_all()


def _judge(stage: Stage, fault: Fault, row: Row) -> None:
    variant, window_ms = stage.variant, 1000 * stage.variant.window_s(fault.window_s)
    oracle = Oracle(
        stage.load.sent, window_ms, window_ms * (2 if variant.store == "bloom" else 1), stage.waivers, variant.sliding
    )
    row.counts = counts = oracle.count(output := stage.pipeline.read(), variant.mode)
    if variant.best and (weaker := oracle.share_of_weaker(output)) > _MOST_WEAKER:
        raise Failure(f"{weaker:.0%} of the published copies were not the strongest")
    if counts != Counts() and not variant.textbook:
        raise Failure(f"the promise is broken: {counts}")
    if crash := re.search(r"Worker \d+ (ended with|was killed by (?!SIGKILL)).*", stage.log):
        raise Failure(f"a worker crashed: {crash[0]}")

    result = firstseen("verify", *stage.pipeline.args(*_flags(variant, fault), "--json"), timeout=600)
    said = json.loads(result.stdout or "{}")
    if "lost" not in said:
        raise Failure(f"`firstseen verify` failed: {result.output}")
    verified = Counts(said["lost"], said["repeated"], said["altered"])
    if variant.textbook:  # a record that it publishes twice is out of order too, and the two count that differently
        verified = replace(verified, altered=counts.altered)
    if verified != counts:
        raise Failure(f"`firstseen verify` counts {verified}, and the oracle {counts}: {said['findings'][:3]}")
