"""The arms' processes pay once for each call that both make."""

from collections import Counter
from itertools import count

import pytest

SEED = """\
---
script:
  turns: [Where is order {number}?]
  tools: [{{name: {tool}, description: Look something up., results: [{{result: shipped}}]}}]
  checks: [no_refusal]
---
"""


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_change_to_one_tool_is_paid_twice_only_where_it_is_offered(project, standin, concurrency):
    references = count()
    standin.validate, standin.respond = False, lambda seen: f"It is in van {next(references)}."
    project.settings(standin.toml("target"))
    project.write("evals/test_scaffold.py", "def test_audit(audit):\n    audit.run()\n")
    project.write("evals/scaffold/prompt.md", "5 old")
    project.write("evals/scaffold/tools/find_order.md", "Find an order.")
    for number in range(6):
        tool = "find_invoice" if number else "find_order"
        project.write(f"seeds/s{number}.md", SEED.format(number=number, tool=tool))
    project.run("--geode-k=2", "--geode-margin=5", f"--geode-concurrency={concurrency}")
    calls = Counter(seen.last.content for seen in standin.requests)
    assert calls == {f"Where is order {number}?": 2 if number else 4 for number in range(6)}
    assert (project.last_run.reached, project.last_run.usage["target"].calls) == (("s0",), 14)


def test_an_aa_check_shares_none_since_it_is_to_show_the_noise(project, standin):
    project.settings(standin.toml("target"), champion="evals/scaffold")
    project.write("evals/test_scaffold.py", "def test_audit(audit):\n    audit.run()\n")
    for number in range(6):
        project.write(f"seeds/s{number}.md", SEED.format(number=number, tool="find_order"))
    project.run("--geode-aa", "--geode-k=1", "--geode-margin=5")
    assert len(standin.requests) == 12
