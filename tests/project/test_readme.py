"""The README's commands work as they are printed, and the manual's links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.command import Command, firstseen
from testbed.waiting import wait_until

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
LINES = [line for block in BLOCKS for line in block.replace("\\\n", "").splitlines()]


def test_every_command_is_covered():
    """Installing is in test_install.py, the demo has its own test, and `make test` is this run."""
    words = [" ".join(shlex.split(line.split("|")[-1], comments=True)[:2]) for line in LINES]
    subcommands = [f"firstseen {name}" for name in ("run", "pipe", "profile", "explain", "verify")]
    assert sorted(words) == sorted(["pip install", "make demo", "make test", *subcommands])


def test_the_pipe_example():
    (line,) = [line for line in LINES if "firstseen pipe" in line]
    line = line.replace("firstseen", f"{shlex.quote(sys.executable)} -m firstseen")
    assert subprocess.run(line, shell=True, capture_output=True, check=True).stdout == b'{"id":1}\n{"id":2}\n'


def test_the_kafka_examples(pipeline):
    ours = {"localhost:9092": pipeline.brokers, "redis://localhost:6379": pipeline.redis_url}
    ours |= {"orders": pipeline.name, "orders.raw": pipeline.input}
    commands = [shlex.split(line, comments=True)[1:] for line in LINES if line.startswith("firstseen ")]
    shown = {words[0]: [ours.get(word, word) for word in words] for words in commands}
    pipeline.send(*({"event_id": number % 200, "total": number % 200 % 7} for number in range(300)))

    assert "event_id" in firstseen(*shown["profile"]).stdout
    with Command(*shown["run"]) as run:
        run.wait_for("read_committed")
        wait_until(lambda: len(pipeline.read(pipeline.name)) == 200, 120, "the unique orders")
        explained, verified = firstseen(*shown["explain"]), firstseen(*shown["verify"])
        assert run.stop().returncode == 0
    assert (explained.returncode, f"{pipeline.input}:0:123" in explained.stdout) == (0, True)
    assert verified.returncode == 0, verified.output


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
