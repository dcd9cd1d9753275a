"""A stopped pipeline changes its store by a restore, and forgets nothing."""

from testbed.topics import Record


def test_from_exact_to_compact_to_bloom_and_back(pipeline):
    bloom = ["bloom", "--expected-keys", 1000]
    pipeline.create(partitions=2)
    for number, store in enumerate([["exact"], ["compact"], bloom, ["exact"]]):
        ids = range(100 * (number + 1))  # every earlier id again, and 100 new ones
        pipeline.send(*(Record({"id": each}, partition=(each + number) % 2) for each in ids))
        pipeline.send(Record({"id": 0, "round": number}, partition=0))
        conflicts = [] if store is bloom else ["--conflicts", f"{pipeline.name}.conflicts"]
        said = pipeline.run("--key", "id", "--window", "1h", "--store", *store, *conflicts).stderr
        assert ("because the pipeline's settings changed" in said) == (number > 0)
        assert ("can drop unique records" in said) == (store is bloom)

    assert sorted(record.json["id"] for record in pipeline.read()) == list(range(400))
    assert [record.json for record in pipeline.read(f"{pipeline.name}.conflicts")] == [
        {"id": 0, "round": number} for number in (0, 1, 3)
    ]
