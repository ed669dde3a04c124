"""Adding scores and verdicts to the JUnit file that pytest has written."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_geode._format import plain
from pytest_geode._project.runs import Run
from pytest_geode._report.findings import STANDINGS
from pytest_geode._stats.verdict import Verdict

Facts = Mapping[str, object]


def annotate(path: Path, suite: Facts, cases: Mapping[str, Facts], *, xunit2: bool) -> None:
    """Give the suite its properties, and each test case in `cases`, by name, its facts.

    The xunit2 schema allows no properties on a case, so there the facts are lines of its output.
    """
    tree = ElementTree.parse(path)
    for element in tree.iter("testsuite"):
        _add_properties(element, suite)
        # pytest leaves a nameless case for a test that an interrupt cut off, which is invalid.
        element[:] = [each for each in element if each.tag != "testcase" or each.get("name")]
    for case in tree.iter("testcase"):
        if facts := cases.get(case.get("name", "")):
            (_add_output if xunit2 else _add_properties)(case, facts)
    tree.write(path, encoding="utf-8", xml_declaration=True)


def run_facts(runs: Sequence[Run]) -> dict[str, object]:
    """The suite's properties. With several verdicts, each one's names begin with its gate's id.

    `geode.verdict` is then the least favourable.
    """
    facts: dict[str, object] = {
        "run": runs[0].id,
        "audits_paid": sum(run.paid for run in runs),
        "audits_reused": sum(run.reused for run in runs),
    }
    gates = [(run, gate, verdict) for run in runs for gate, verdict in run.verdicts.items()]
    if gates:
        run, _, worst = min(gates, key=lambda each: STANDINGS.index(each[2].outcome))
        arms = run.arms
        facts["verdict"] = worst.outcome
        facts["champion"] = arms["champion"].source if "champion" in arms else "a baseline file"
        facts["comparison"] = arms[worst.candidate].comparison_id
    for _, gate, verdict in gates:
        prefix = f"{gate}." if len(gates) > 1 else ""
        facts |= {prefix + name: value for name, value in verdict_facts(verdict).items()}
    return {f"geode.{name}": value for name, value in facts.items()}


def verdict_facts(verdict: Verdict) -> dict[str, object]:
    facts: dict[str, object] = {
        "verdict": verdict.outcome,
        "gate": verdict.kind,
        "audits": verdict.audits,
        "scored": verdict.scored,
    }
    for dim in verdict.dims:
        facts[f"{dim.name}.champion"] = f"{dim.champion:.4g}"
        facts[f"{dim.name}.candidate"] = f"{dim.candidate:.4g}"
        facts[f"{dim.name}.interval"] = f"[{dim.low:+.4g}, {dim.high:+.4g}]"
    return facts


def _add_properties(parent: Element, facts: Facts) -> None:
    properties = parent.find("properties")
    if properties is None:
        parent.insert(0, properties := Element("properties"))
    for name, value in facts.items():
        SubElement(properties, "property", name=plain(name), value=plain(str(value)))


def _add_output(case: Element, facts: Facts) -> None:
    lines = "".join(f"{name}: {value}\n" for name, value in facts.items())
    output = case.find("system-out")
    if output is None:
        output = SubElement(case, "system-out")
    output.text = plain(lines) + (output.text or "")
