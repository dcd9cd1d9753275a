"""SASL over TLS, with exactly the rights that `plan` lists."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from firstseen.stream.admin.plan import FOR_REBUILDS, make_plan
from firstseen.stream.kafka.layout import TopicSpec
from testbed.command import Command, firstseen
from testbed.pipeline import Pipeline
from testbed.redis import Redis, TlsRedis
from testbed.secure_kafka import SecureKafka
from testbed.topics import Record, Topics, results
from testbed.waiting import wait_until
from tests.stream.deployments.helpers import findings, having, invoke, settings_of, worker_here
from tests.stream.pipeline.test_upgrade import CASES, released_code

pytestmark = pytest.mark.xdist_group("secure-kafka")

SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def secure():
    with SecureKafka() as kafka:
        yield kafka


@pytest.fixture
def pipeline(secure, name, redis):
    with Pipeline(name, Topics(secure.config), redis.url) as pipeline:
        yield pipeline
        for command in pipeline.commands:
            print(command.output)


def planned(*args):
    return json.loads(invoke("plan", "--json", *args).stdout)


def grant(secure, user, acls, but=None):
    for acl in acls:
        operations = [each for each in acl["operations"] if (acl["name"], acl["resource"], each) != but]
        if operations := [each.replace("Configs", "_Configs") for each in operations]:
            secure.allow(user, acl["resource"], acl["name"], *operations, prefixed=acl["prefixed"])


def create(pipeline, plan):
    for topic in plan["topics"]:
        pipeline.topics.create(topic["name"], topic["partitions"], topic["config"])


def test_scram_with_only_what_plan_lists(secure, pipeline, redis):
    name, journal = pipeline.name, f"firstseen.{pipeline.name}.journal"
    flags = ["--key", "id", "--window", "3s", "--grace", "2s", "--duplicates", f"{name}.copies"]
    pipeline.create(2)
    plan = planned(*pipeline.args(*flags))
    create(pipeline, plan)
    grant(secure, name, plan["acls"])
    pipeline.redis_url = redis.add_user("worker", " ".join(plan["redis_rules"]))
    login = secure.add_user(name)
    pipeline.brokers = login.brokers
    flags += login.flags
    found = findings(*pipeline.args(*flags))
    assert having("ok", found).keys() == found.keys() - {"Key"}

    def send(*ids):
        pipeline.send(*(Record({"id": n}, timestamp=1000) for n in ids))
        run.wait_until(lambda: pipeline.topics.committed(name, pipeline.input) == pipeline.topics.ends(pipeline.input))

    run = pipeline.start(*flags)
    send(1, 2, 1)
    redis.call("FLUSHALL")
    run.wait_for("Restored [0-9]+ keys")
    send(3, 3)
    request = {TopicPartition(journal, 0): OffsetSpec.earliest()}
    run.wait_until(lambda: [at.offset for at in results(pipeline.topics.admin.list_offsets(request)).values()] > [0])
    send(4)
    assert run.stop().returncode == 0
    assert sorted(record.json["id"] for record in pipeline.read()) == [1, 2, 3, 4]
    assert len(pipeline.read(f"{name}.copies")) == 2


def test_an_upgrade_and_a_recovery_need_only_the_rights_that_plan_lists(secure, pipeline, tmp_path):
    release = released_code() or pytest.skip("this clone lacks the released commit")
    name, (flags, old, new) = pipeline.name, CASES["cloudevents"]
    pipeline.send(*old, new[0])  # the release takes the second for a copy
    flags = [*flags, "--conflicts", f"{name}.conflicts"]
    plan = json.loads(firstseen("plan", "--json", *pipeline.args(*flags), env=release).stdout)
    create(pipeline, plan)
    grant(secure, name, plan["acls"])
    plan = planned(*pipeline.args(*flags))
    login = secure.add_user(name)
    pipeline.brokers = login.brokers
    flags += login.flags
    pipeline.run(*flags, env=release)
    refused = pipeline.run(
        *flags, check=False
    )  # the rebuild reads the output, which that release's plan does not grant
    assert "`firstseen plan`" in refused.stderr
    assert "Taking over" not in refused.stderr
    grant(secure, name, plan["acls"])
    pipeline.send(*old, new[1])
    pipeline.run(*flags)
    assert [record.json for record in pipeline.read()] == [old[0].value, new[1].value]

    assert "`firstseen plan`" in invoke("recover", *pipeline.args(*flags)).output
    grant(secure, name, plan["operator_acls"])
    assert "Published 1 of the 1" in invoke("recover", "--yes", *pipeline.args(*flags)).output


def test_the_operators_rights_are_enough_for_every_command(secure, pipeline, redis):
    name, flags = pipeline.name, ["--key", "id", "--dead-letters", f"{pipeline.name}.dead"]
    pipeline.send({"id": 1}, {"id": 2}, {"id": 1})
    plan = planned(*pipeline.args(*flags))
    grant(secure, name, daily(plan["acls"]) + plan["create_acls"])
    pipeline.redis_url = redis.add_user("operator", " ".join(plan["redis_rules"]))
    login = secure.add_user(name)
    pipeline.brokers = login.brokers
    pipeline.run(*flags, *login.flags)
    args = pipeline.args(*flags, *login.flags)
    for command in (["verify"], ["reset", "--yes"]):
        assert "`firstseen plan`" in invoke(*command, *args).output

    grant(secure, name, plan["operator_acls"])
    redis.call("ACL", "SETUSER", "operator", *plan["operator_redis_rules"])
    assert "error" not in json.loads(invoke("status", "--json", "--interval", "100ms", *args).stdout)
    reading = ("profile", "verify", "expand", "keys", "explain 1", f"explain --at {pipeline.input}:0:2")
    for command in (*reading, "forget 1", "purge --match 2 --yes", "rekey --fold-case --yes", "reset --yes"):
        result = invoke(*command.split(), *args)
        assert result.exit_code == 0, (command, result.output)
    wait_until(lambda: f"firstseen.{name}.epochs" not in pipeline.topics.names())


def test_profile_needs_only_to_read_the_input(secure, pipeline):
    pipeline.send({"id": 1}, {"id": 1})
    secure.allow(pipeline.name, "topic", pipeline.input, "read")
    login = secure.add_user(pipeline.name)
    result = invoke("profile", "--brokers", login.brokers, "--input", pipeline.input, "--key", "id", *login.flags)
    assert result.exit_code == 0, result.output


def daily(acls):
    """The ACLs that workers need while no setting changes."""
    return [acl for acl in acls if acl["purpose"] != FOR_REBUILDS]


def rights_in(plan):
    return [(acl["name"], acl["resource"], each) for acl in daily(plan["acls"]) for each in acl["operations"]]


def lacking(secure, pipeline, user, plan, right, **timing):
    """Require that `check` finds just this right missing, and that a worker stops for want of it."""
    name, resource, operation = right
    grant(secure, user, plan["acls"], but=right)
    login = secure.add_user(user)
    pipeline.brokers = login.brokers
    pipeline.send({"id": user}, {"id": user, "a": "conflict"})
    failed = having("failed", findings(*pipeline.args("--key", "id", *login.flags)))
    if resource == "transactional_id":
        assert "did not allow this user" in failed["Transactions"]
    else:
        [said, _] = failed["Kafka permissions"].splitlines()
        assert operation in said
        assert f"on the {resource} {name}" in said

    refusal = pytest.raises(FirstseenError, match=r"did not allow this user.*`firstseen plan`")
    with refusal, worker_here(settings_of(pipeline, **timing, kafka=login.security)) as worker:
        worker.run()


@pytest.fixture(scope="module")
def started(secure):
    """A pipeline with claims in its journal, which each test's empty Redis must be restored from."""
    with Redis() as redis, Pipeline("least", Topics(secure.config), redis.url) as pipeline:
        pipeline.send({"id": 0})
        pipeline.run("--key", "id")
        yield pipeline


LEAST = asdict(
    make_plan(Settings(name="least", input="least.raw", output="least.unique"), [TopicSpec("least.raw", 1, 1, {})])
)


@pytest.mark.parametrize("right", [right for right in rights_in(LEAST) if right[2] != "Delete"], ids="-".join)
def test_each_acl_is_needed_and_check_misses_none(secure, started, redis, name, right):
    started.redis_url = redis.url
    lacking(secure, started, name, LEAST, right)


def test_the_right_to_trim_is_needed_too(secure, pipeline):
    pipeline.create()
    plan = planned(*pipeline.args())
    create(pipeline, plan)
    [right] = [right for right in rights_in(plan) if right[2] == "Delete"]
    lacking(secure, pipeline, pipeline.name, plan, right, window="1s", grace="2s")


def test_oauth_with_a_pattern_and_tokens_that_expire(secure, pipeline, tmp_path):
    """The user creates the topics, and one that matches later is read under the same ACLs."""
    name, outage = pipeline.name, tmp_path / "outage"
    (tmp_path / "issuer.py").write_text(
        "import os, time\n"
        "from testbed.tokens import unsigned_token\n"
        "def token(user):\n"
        f"    if os.path.exists({str(outage)!r}):\n"
        f"        os.truncate({str(outage)!r}, 1)\n"
        f"        raise OSError({SECRET!r})\n"
        "    return unsigned_token(user)[0], time.time() + 2\n"
    )
    first, later = f"{name}.raw.a", f"{name}.raw.b"
    pipeline.send({"id": 1}, {"id": 1}, topic=first)
    flags = ["--name", name, "--input-regex", rf"{name}\.raw\..*", "--output", "clean.{topic}", "--key", "id"]
    flags += ["--redis", pipeline.redis_url, "--grace", "8s"]
    plan = planned(*flags, "--brokers", pipeline.brokers)
    grant(secure, name, plan["acls"] + plan["create_acls"])
    login = secure.oauth(name)
    flags += ["--brokers", login.brokers, "--oauth-callback", "issuer:token"]
    flags += ["-X", f"ssl.ca.location={secure.certificates.ca}", "-X", f"sasl.oauthbearer.config={name}"]

    with Command("run", *flags, env={"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}) as run:
        run.wait_until(lambda: pipeline.topics.committed(name, first) == {0: 2})
        outage.touch()
        run.wait_until(lambda: outage.stat().st_size, what="a renewal to fail")
        pipeline.send({"id": 1}, {"id": 1}, topic=later)  # reading it takes a new client, and so a token
        run.wait_for("issuer:token raised OSError.* Waiting")
        os.kill(run.workers()[0], signal.SIGKILL)  # and its replacement can make no client at all
        run.wait_for("Starting another(?s:.*)issuer:token raised OSError.* Waiting")
        outage.unlink()
        run.wait_until(lambda: pipeline.topics.committed(name, later) == {0: 2})
        result = run.stop()
    assert result.returncode == 0
    assert SECRET not in result.output
    assert "Traceback" not in result.output
    assert [len(pipeline.read(f"clean.{topic}")) for topic in (first, later)] == [1, 1]


def test_a_wrong_login_gets_one_message(secure, pipeline):
    login = secure.add_user(pipeline.name)
    pipeline.brokers = login.brokers
    with TlsRedis() as stranger:
        mistakes = {
            f"sasl.password={SECRET}": "invalid credentials",
            f"ssl.ca.location={stranger.certificates.ca}": "certificate verify failed",
            "ssl.ca.location=absent.pem": "ssl.ca.location",
            "security.protocol=PLAINTEXT": "security.protocol",
            "client.id=no-rights": "`firstseen plan` lists the ACLs",
        }
        with ThreadPoolExecutor(len(mistakes)) as pool:
            runs = pool.map(lambda each: pipeline.run("--key", "id", *login.flags, "-X", each, check=False), mistakes)
            for expected, result in zip(mistakes.values(), runs):
                assert result.returncode in (1, 2)
                assert expected in result.output
                assert result.output.count("\n") == 1, result.output
                assert SECRET not in result.output
                assert login.security["sasl.password"] not in result.output


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "cannot be loaded"),
        ("token = 1", "is not a function"),
        (f"raise ValueError({SECRET!r})", "its module raised ValueError at "),
        (f"def token(_): raise KeyError({SECRET!r})", "raised KeyError at "),
        ("def token(): pass", "with one argument"),
        (f"def token(_): return {SECRET!r}", "must return a pair"),
        (f"def token(_): return {SECRET!r}, 2e12", "not in milliseconds"),
        (f"def token(_): return {SECRET!r}, 900", "or as a lifetime"),
    ],
)
def test_a_bad_callback_gets_one_message(redis, name, tmp_path, monkeypatch, source, expected):
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    flags = ["--input", "a", "--output", "b", "--key", "id", "--redis", redis.url, "--oauth-callback", f"{name}:token"]
    result = invoke("run", *flags)
    assert result.exit_code in (1, 2)
    assert expected in result.output
    assert result.output.count("\n") == 1
    assert SECRET not in result.output
