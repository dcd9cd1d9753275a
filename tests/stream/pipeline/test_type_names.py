"""Avro events of two types with equal fields, in a pipeline that release 0.2.0 began without knowing them apart."""

from functools import partial

import pytest

from testbed.accounts import account_event
from testbed.registry import MockRegistry


@pytest.mark.parametrize("rule", ["--key account", "--key account --mode changes"])
def test_after_release_0_2_a_copy_is_dropped_and_another_type_is_not(pipeline, release_0_2, rule):
    with MockRegistry() as registry:
        event = partial(account_event, registry, f"{pipeline.input}-value")
        flags = [*rule.split(), "--format", "avro", "--schema-registry", registry.url]
        old, unlocked, new = [event("Locked", "a"), event("Locked", "b")], event("Unlocked", "a"), event("Locked", "c")
        pipeline.send(*old)
        pipeline.run(*flags, env=release_0_2)
        pipeline.send(*old, unlocked, new, new)
        pipeline.run(*flags)
    published = [record.value for record in pipeline.read()]
    if rule == "--key account":
        assert [record.value for record in pipeline.read(f"firstseen.{pipeline.name}.conflicts")] == [unlocked]
        assert published == [*old, new]
    else:
        assert published == [*old, unlocked, new]
