"""The program that asks a group's coordinator on behalf of `coordinator.py`: one line of JSON in, and one out.

It imports nothing of firstseen's, so that it starts quickly.
"""

import json
import sys
from concurrent.futures import Future
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

TIMEOUT_S = 30


def members(admin: AdminClient, group: str) -> list[Any]:
    described = _answer(admin.describe_consumer_groups([group], request_timeout=TIMEOUT_S))
    return [
        {
            "id": member.group_instance_id or member.member_id,
            "client_id": member.client_id,
            "host": member.host.lstrip("/"),
            "partitions": sorted((at.topic, at.partition) for at in getattr(member.assignment, "topic_partitions", ())),
        }
        for member in described.members
    ]


def offsets(admin: AdminClient, group: str) -> list[Any]:
    found = _answer(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT_S))
    return [(at.topic, at.partition, at.offset) for at in found.topic_partitions if at.offset >= 0]


def commit(admin: AdminClient, group: str, topic: str, partition: int, offset: int) -> list[Any]:
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition, offset)])
    for at in _answer(admin.alter_consumer_group_offsets([request], request_timeout=TIMEOUT_S)).topic_partitions:
        if at.error:
            raise KafkaException(at.error)
    return []


def delete(admin: AdminClient, group: str) -> list[Any]:
    _answer(admin.delete_consumer_groups([group], request_timeout=TIMEOUT_S))
    return []


def _answer(futures: dict[Any, "Future[Any]"]) -> Any:
    [future] = futures.values()
    try:
        return future.result(TIMEOUT_S + 10)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None


def main() -> None:
    calls: dict[str, Any] = {call.__name__: call for call in (members, offsets, commit, delete)}
    request: dict[str, Any] = {}
    admin = None
    for line in sys.stdin:
        request.update(json.loads(line))
        try:
            if admin is None:
                oauth = {"oauth_cb": lambda _: tuple(request["token"])} if request["token"] else {}
                admin = AdminClient(request["config"] | oauth)
            admin.poll(0)
            reply: dict[str, Any] = {"answer": calls[request["call"]](admin, *request["arguments"])}
        except KafkaException as failure:
            reply = {"code": failure.args[0].code(), "reason": failure.args[0].str()}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
