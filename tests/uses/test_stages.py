import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from firstseen.settings import Settings, load_pipelines
from firstseen.stream.journal.catalog import input_names
from firstseen.stream.running.stages import awaited, in_stages


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"input": "a", "output": "b"}, {"input": "b", "output": "c"}),
        ({"input": "a", "output": "b", "duplicates": "d"}, {"input": "d", "output": "c"}),
        ({"input_regex": "a.", "output": "{topic}.clean"}, {"input": "a1.clean", "output": "c"}),
        ({"input": "a", "output": "b1"}, {"input_regex": "b.", "output": "{topic}.clean"}),
    ],
)
def test_a_stage_follows_the_one_that_feeds_it_however_they_are_listed(first, second):
    first, second, apart = (
        Settings(name=name, until_caught_up=True, **given)
        for name, given in {"first": first, "second": second, "apart": {"input": "x", "output": "y"}}.items()
    )
    stages = in_stages([second, apart, first])
    assert stages.index(first) < stages.index(second)
    assert awaited(stages) == {"second": {"first"}}


def test_pipelines_that_feed_each_other_do_not_wait_for_ever():
    ring = [Settings(name=a, input=a, output=b, until_caught_up=True) for a, b in ("ab", "ba")]
    assert awaited(in_stages(ring)) == {"b": {"a"}}


def test_stages_that_run_on_start_together():
    assert not awaited([Settings(input="a", output="b"), Settings(input="b", output="c")])


def test_the_event_bus_page_lists_pipelines_that_share_no_topic(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "examples.md").read_text()
    (tmp_path / "bus.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    payments, rest = load_pipelines(tmp_path / "bus.yaml", environ={})
    assert not re.fullmatch(rest.input_regex, payments.input[0])
    assert re.fullmatch(rest.input_regex, "events.payments-eu")


def test_two_patterns_that_match_each_others_outputs_make_no_endless_topics(tmp_path):
    file = tmp_path / "bus.yaml"
    file.write_text("input_regex: e.*\npipelines: [{name: a, output: '{topic}.a'}, {name: b, output: '{topic}.b'}]")
    apart = [load_pipelines(file, {"name": name}, environ={})[0] for name in "ab"]
    for pipelines in (load_pipelines(file, environ={}), apart):
        topics = {"e"}
        for settings in pickle.loads(pickle.dumps(pipelines)) * 3:  # as workers get them
            topics.update(map(settings.output_for, input_names(settings, SimpleNamespace(topic_names=topics.copy))))
        assert topics == {"e", "e.a", "e.b", "e.a.b"}
