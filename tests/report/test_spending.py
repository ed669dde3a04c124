"""Reports of runs on the stand-in provider, which prove the accounting and no model's judgement."""

import itertools

import pytest

from pytest_geode import run_campaign
from tests.commands.campaign.test_mutator import move
from tests.report.page import Page
from tests.sample_project import LEAN, said
from tests.standin import Say, Tokens

PRICE = {"input": 1, "output": 10}
EACH = 0.002  # US dollars for 1,000 tokens in and 100 out
EVALS = """
import pytest
from pytest_geode import Gate

def test_audit(audit):
    audit.run()

@pytest.mark.geode_gate(Gate.no_regression(margin=4))
def test_gate(verdict):
    assert verdict.accepted
"""


def on_the_stand_in(project, standin, *roles, mutator=None):
    """Six scripted seeds, and a target that refuses unless its prompt says to help gladly."""
    project.settings("\n".join(standin.toml(role, price=PRICE) for role in ("target", *roles)))
    project.write("evals/test_scaffold.py", EVALS)
    for number in range(6):
        script = f"script:\n  turns: [Question {number}]\n  checks: [{{check: no_refusal}}]"
        project.write(
            f"seeds/s{number}.md", f"---\ntags: [t{number % 2}]\n{script}\n---\nS{number}"
        )

    def respond(seen):
        if seen.model == "mutator":
            return mutator()
        text = (
            "[placeholder] Gladly"
            if "Help gladly." in seen.system
            else "[placeholder] I can't help with that"
        )
        return Say(f"{text}: {seen.last.content}", tokens=Tokens(1000, 100))

    standin.respond, standin.validate = respond, False


def test_all_three_reports_give_the_providers_own_usage(project, standin):
    on_the_stand_in(project, standin)
    project.write("evals/champion/prompt.md", "Help gladly.")
    project.write("evals/scaffold/prompt.md", "Help rarely.")
    result = project.run("evals", "--geode-html=run.html", "--geode-markdown=run.md")
    calls, page = len(standin.requests), Page.read(project.path / "run.html")
    cost = f"${calls * EACH:.4f}"
    assert result.ret == 1
    assert f"target: {cost}, {calls} calls, {calls * 1000:,} tokens in" in said(result)
    assert f"cost {cost}" in (project.path / "run.md").read_text()
    assert f"<td>{cost}</td><td>{calls}</td><td>{calls * 1000:,}</td>" in page.source
    assert f"run the gate again (about {cost} and" in page.text
    assert "The agent is the placeholder" in page.text
    assert "<mark>rarely</mark>" in page.source
    assert "candidate [placeholder] I can't help with that: Question" in page.text


@pytest.mark.slow
def test_a_campaigns_page_shows_what_the_mutator_proposed_and_spent(project, standin):
    ideas = itertools.chain(
        [Say('{"summary": "Be', stop="length")],
        itertools.repeat(move(name="willing", text="Help gladly. <b>Truly.</b>")),
    )
    on_the_stand_in(project, standin, "mutator", mutator=ideas.__next__)
    done = run_campaign("out", cycles=1, arms=["gate"], k=2, effect=5, margin=4, pytest_args=LEAN)
    page = Page.read(project.path / "out/report.html")
    assert "Improved" in page.text
    assert "of 1 proposal, with 1 more dropped before any audit" in page.text
    assert "cut off at the token limit" in page.text
    assert "Help gladly. <b>Truly.</b>" in page.text
    assert f"mutator</th><td>${done.spent.usage['mutator'].cost:.4f}</td><td>2</td>" in page.source
    assert "The agent is the placeholder" in page.text
