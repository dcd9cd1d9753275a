"""What an instance does about workers that keep dying."""

from testbed.topics import Record


def test_it_exits_and_names_the_place_though_an_idle_partition_commits(pipeline):
    pipeline.create(2)
    pipeline.send(Record(b"poison", partition=1))
    result = pipeline.start("--key", "id", "--grace", "2s", module="tests.stream.running.poisoned").wait()
    assert result.returncode == 1
    assert f"ended with status 70, 5 times in a row, in the records from {pipeline.input}:1:0 on" in result.stderr
