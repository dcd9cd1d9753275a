"""`firstseen plan`."""

import shlex
import textwrap
from collections.abc import Iterator

import click

from firstseen.cli.options import IN_REDIS, json_option, pipelines_options
from firstseen.cli.printing import print_json, safe, say
from firstseen.settings import Settings
from firstseen.stream.admin.plan import Acl, Plan, make_plans
from firstseen.stream.kafka.layout import TopicSpec

_SHAPING = (
    "input", "input_regex", "key", "preset", "mode", "window", "sliding", "keep", "hold", "store", "start",
    "on_duplicate", "on_conflict", "duplicates", "conflicts", "dead_letters",
)  # fmt: skip
"""The settings that decide which topics and rights a pipeline needs."""


@click.command()
@pipelines_options(*IN_REDIS, *_SHAPING)
@click.option("--principal", metavar="User:NAME", help="Whom the ACLs are for. By default -X sasl.username.")
@click.option(
    "--partitions",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Do not ask Kafka: take each input to have N partitions and the broker's default settings.",
)
@json_option
def command(pipelines: list[Settings], principal: str | None, partitions: int | None, as_json: bool) -> None:
    """Print the topics, ACLs and Redis permissions that a pipeline needs, as a shell script for an administrator.

    It changes nothing, and only asks Kafka what the inputs are like. With --json it prints a line for each pipeline.

    \b
    firstseen plan --input orders.raw --output orders > plan.sh
    REDIS_PASSWORD=... sh plan.sh --command-config admin.properties
    """
    for settings in pipelines:
        settings.require_pipeline(needs_key=False)
    for settings, plan in zip(pipelines, make_plans(pipelines, partitions, principal)):
        if as_json:
            print_json(plan)
        else:
            say("\n".join(_script(plan, settings.brokers)))


def _script(plan: Plan, brokers: str) -> Iterator[str]:
    def granting(acls: list[Acl]) -> Iterator[str]:
        for acl in acls:
            yield f"{_acl_command(acl, plan.principal, brokers)}  # {acl.purpose}"

    yield f"# What pipeline {plan.pipeline} needs. Arguments, such as --command-config, go to Kafka's tools."
    for note in plan.notes:
        yield from textwrap.wrap(f"Note: {note}", 118, initial_indent="# ", subsequent_indent="# ")
    yield "\n# Topics"
    yield from (_topic_command(topic, brokers) for topic in plan.topics)
    yield "\n# Tuning. A managed service may refuse it, and the pipeline then runs without."
    yield from (_tuning_command(topic, brokers) for topic in plan.topics if topic.tuning)
    yield "\n# ACLs for workers"
    yield from granting(plan.acls)
    yield "\n# The Redis user for workers. Add it on every server, replicas too, and keep it with ACL SAVE."
    user = ["redis-cli", "ACL", "SETUSER", safe(plan.redis_user)]
    yield f'{shlex.join(user)} on ">${{REDIS_PASSWORD:?}}" {shlex.join(plan.redis_rules)}'
    yield "\n# Optional: instead of the topics above, the right to create them"
    yield from (f"# {line}" for line in granting(plan.create_acls))
    yield "\n# Optional: what the operator's commands need beyond a worker's rights"
    yield from (f"# {line}" for line in granting(plan.operator_acls))
    if plan.operator_redis_rules:
        yield f"# {shlex.join([*user, *plan.operator_redis_rules])}  # for keys, purge and reset"
    yield ""


def _tool(name: str, brokers: str) -> str:
    return f'{name} --bootstrap-server {shlex.quote(brokers)} "$@"'


def _topic_command(topic: TopicSpec, brokers: str) -> str:
    words = ["--create", "--if-not-exists", "--topic", topic.name, "--partitions", str(topic.partitions)]
    if topic.replicas > 0:
        words += ["--replication-factor", str(topic.replicas)]
    settings = " ".join(shlex.join(["--config", f"{name}={value}"]) for name, value in sorted(topic.config.items()))
    return f"{_tool('kafka-topics.sh', brokers)} {shlex.join(words)} \\\n  {settings}"


def _tuning_command(topic: TopicSpec, brokers: str) -> str:
    settings = ",".join(f"{name}={value}" for name, value in sorted(topic.tuning.items()))
    words = ["--alter", "--entity-type", "topics", "--entity-name", topic.name]
    return (
        f"{_tool('kafka-configs.sh', brokers)} {shlex.join(words)} \\\n  --add-config {shlex.quote(settings)} || true"
    )


def _acl_command(acl: Acl, principal: str, brokers: str) -> str:
    # `safe`, because a line break in a name would end the comment that an optional command stands in.
    words = ["--add", "--allow-principal", safe(principal), f"--{acl.resource.replace('_', '-')}", acl.name]
    if acl.prefixed:
        words += ["--resource-pattern-type", "prefixed"]
    words += [word for operation in acl.operations for word in ("--operation", operation)]
    return f"{_tool('kafka-acls.sh', brokers)} {shlex.join(words)}"
