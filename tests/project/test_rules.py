"""docs/rules.md lists just the rules that the source names, each with a test that exists."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
ROWS = re.findall(r"^\| \*([a-z-]+)\* \|.+\|.+\| \[`(\w+)`\]\((.+)\) \|$", (ROOT / "docs/rules.md").read_text(), re.M)


def test_the_table_has_each_rule_of_the_source_once():
    sources = [path.read_text() for kind in ("py", "lua") for path in (ROOT / "processor").rglob(f"*.{kind}")]
    mentions = re.findall(r"\b[Rr]ules? ((?:\*[a-z-]+\*(?:, | and )?)+)", "\n".join(sources))
    named = set(re.findall(r"\*([a-z-]+)\*", " ".join(mentions)))
    assert {name for name, *_ in ROWS} == named
    assert len(ROWS) == len(named)


def test_each_rule_has_its_test():
    assert [name for name, test, path in ROWS if f"def {test}(" not in (ROOT / "docs" / path).read_text()] == []
