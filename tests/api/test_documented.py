"""The examples of docs/python.md, run as they stand there but for the servers' addresses."""

import asyncio
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

import firstseen
from testbed.command import Command
from testbed.topics import results
from testbed.waiting import wait_until

PAGE = Path(__file__).parents[2] / "docs" / "python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
RUN, CONSUMER, IN_MEMORY, ASYNCIO, FAUST, EXPAND = EXAMPLES


@pytest.fixture
def local(pipeline):
    """Points an example at the test's servers, and its topics and groups at the test's name."""

    def point(example):
        example = example.replace("localhost:9092", pipeline.brokers)
        example = example.replace("redis://localhost:6379", pipeline.redis_url)
        return re.sub(r'"(signups|mailer|billing)', f'"{pipeline.name}', example)

    return point


def test_run_and_a_consumer(pipeline, topics, local, capsys):
    emails = ["ann@example.com", "bob@Example.com", " Ann@example.com", "ann@example.org"]
    pipeline.send(*({"email": email} for email in emails))
    exec(local(RUN), {})
    assert capsys.readouterr().out == "2 domains in 4 sign-ups\n"
    assert [record.json["email"] for record in pipeline.read(pipeline.name)] == [emails[0], emails[3]]

    names, handled, stop = {}, [], threading.Event()
    exec(local(CONSUMER), names)
    with ThreadPoolExecutor() as pool:
        consuming = pool.submit(names["consume"], lambda message: handled.append(message.offset()), stop)
        try:
            wait_until(lambda: consuming.done() or topics.committed(pipeline.name, pipeline.input) == {0: 4})
        finally:
            stop.set()
        consuming.result()
    assert handled == [0, 1, 3]


def test_expand(pipeline, topics, local):
    pipeline.send(b'{"id": 1}', b'{"id":1}', b'{"id": 2}')
    where = {"brokers": pipeline.brokers, "redis": pipeline.redis_url, "input": pipeline.input}
    firstseen.run(**where, output=pipeline.output, key="id", on_duplicate="token", until_caught_up=True)
    names, messages = {}, list(topics.scan(pipeline.output))
    exec(local(EXPAND), names)
    assert pipeline.input.encode() in messages[1].value()
    assert names["values"](messages) == [b'{"id": 1}', b'{"id": 1}', b'{"id": 2}']
    results(topics.admin.delete_records([TopicPartition(pipeline.input, 0, 1)]))
    with pytest.raises(firstseen.NoOriginal, match="aged out"):
        names["values"](messages)


def test_asyncio():
    names, handled = {}, asyncio.Queue()
    exec(ASYNCIO, names)
    asyncio.run(names["handle_batch"](firstseen.Deduplicator("id"), [{"id": 1}, {"id": 1}, {"id": 2}], handled.put))
    assert handled.qsize() == 2


def test_in_memory():
    names = {}
    exec(IN_MEMORY, names)
    assert names["seen"].summary.kept == 2


def test_faust(pipeline, topics, local, tmp_path):
    orders, invoices = f"{pipeline.name}.orders", f"{pipeline.name}.invoices"
    pipeline.send(*({"event_id": n} for n in (1, 1, 2)), topic=orders)
    pipeline.create(topic=invoices)
    (tmp_path / "billing.py").write_text(local(FAUST))
    with Command("-A", "billing", "worker", "--without-web", module="faust", cwd=tmp_path) as app:
        app.wait_until(lambda: topics.committed(pipeline.name, orders) == {0: 3})
    assert [record.json["event_id"] for record in pipeline.read(invoices)] == [1, 2]


def test_run_stops_when_asked_and_at_a_failing_function_and_goes_on_from_there(pipeline):
    def run(key, **more):
        where = {"brokers": pipeline.brokers, "redis": pipeline.redis_url}
        more["on_conflict"] = "set-aside"  # or sampling would call the key function before any worker does
        return firstseen.run(input=pipeline.input, output=pipeline.output, key=key, **where, **more)

    def asking(to_stop):
        calls = [to_stop]  # In a list it is no part of the function's code, whose change would be tried at start-up.
        return lambda record: calls[0]() or record.payload.get("id")

    stop, handler = threading.Event(), signal.getsignal(signal.SIGTERM)
    pipeline.send({"id": "a"})
    assert run(asking(stop.set), stop=stop).kept == 1
    pipeline.send({"id": "a"})
    assert run(asking(lambda: os.kill(os.getpid(), signal.SIGTERM))).duplicate == 1
    assert signal.getsignal(signal.SIGTERM) == handler

    pipeline.send({"x": 1})
    with pytest.raises(firstseen.FirstseenError, match=f"{pipeline.input}:0:2 with KeyError"):
        run(lambda record: record.payload["id"])
    assert run(lambda record: record.payload.get("id"), until_caught_up=True).keyless == 1
    assert [record.json for record in pipeline.read()] == [{"id": "a"}, {"x": 1}]
