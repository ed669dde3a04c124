"""A JUnit file for each arm of a cycle."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_geode._commands.campaign.bench import Audits, Outcome
from pytest_geode._format import plain
from pytest_geode._project.files import replacing
from pytest_geode._project.runs import Run
from pytest_geode._report.junit import run_facts
from pytest_geode._report.terminal import headline
from pytest_geode._stats.verdict import Verdict

_COUNTS = {"errors": "error", "failures": "failure", "skipped": "skipped"}


def write(
    run: Run | None, outcome: Outcome, folder: Path, cycle: int, title: str, arms: Iterable[str]
) -> None:
    """Add a suite to each arm's file for the cycle. All but the controls' audits are the gate's."""
    arms = list(arms)
    for arm in arms:
        suite = Element("testsuite", name=f"{arm}, {title}")
        if arm == "gate" and run and run.verdicts:
            properties = SubElement(suite, "properties")
            for name, value in run_facts([run]).items():
                SubElement(properties, "property", name=plain(name), value=plain(str(value)))
        for name, audits in outcome.audits.items():
            if arm == (name if name in arms else arms[-1]):
                suite.extend(_cases(name, audits))
        if arm == "gate":
            suite.append(_gate_case(outcome.verdict))
        _add(_counted(suite), folder / f"cycle-{cycle:02}-{arm}.xml")


def _cases(arm: str, audits: Audits) -> Iterator[Element]:
    replicates = Counter[str]()
    for seed, scores in audits:
        replicates[seed] += 1
        name = plain(f"test_audit[{seed}-r{replicates[seed]}-{arm}]")
        case = Element("testcase", classname="campaign", name=name, time="0")
        if scores is None:
            SubElement(case, "skipped", message="unscored")
        lines = "".join(f"{dim}: {score}\n" for dim, score in (scores or {}).items())
        SubElement(case, "system-out").text = plain(lines)
        yield case


def _gate_case(verdict: Verdict | None) -> Element:
    case = Element("testcase", classname="campaign", name="test_gate", time="0")
    if verdict is None:
        SubElement(case, "skipped", message="this cycle had no usable proposal")
    elif not verdict.accepted:
        SubElement(case, "failure", message=headline(verdict))
    return case


def _counted(suite: Element) -> Element:
    cases = suite.findall("testcase")
    tags = Counter(child.tag for case in cases for child in case)
    suite.attrib |= {name: str(tags[tag]) for name, tag in _COUNTS.items()}
    seconds = sum(float(case.get("time", 0)) for case in cases)
    suite.attrib |= {"tests": str(len(cases)), "time": f"{seconds:.3f}"}
    return suite


def _add(suite: Element, path: Path) -> None:
    """A confirmation joins its cycle's file, and a repeated step replaces its earlier suite."""
    earlier = list(ElementTree.parse(path).getroot()) if path.exists() else []
    root = Element("testsuites", name="pytest-geode campaign")
    root.extend([*(other for other in earlier if other.get("name") != suite.get("name")), suite])
    with replacing(path) as file:
        file.write(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode())
