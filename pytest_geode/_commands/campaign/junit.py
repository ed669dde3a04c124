"""Splitting the JUnit file of a cycle's pytest run into one for each arm."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_geode._project.files import replacing

_CONTROL = re.compile(r"-r\d+-(never|random)(?!.*-r\d+-(champion|candidate))[-\]]")
_COUNTS = {"errors": "error", "failures": "failure", "skipped": "skipped"}


def split(run: Path | None, folder: Path, cycle: int, title: str, arms: Iterable[str]) -> None:
    """Add a suite to each arm's file for the cycle. All but the controls' audits are the gate's."""
    whole = next(ElementTree.parse(run).iter("testsuite")) if run else Element("testsuite")
    arms = list(arms)
    for arm in arms:
        suite = Element("testsuite", whole.attrib | {"name": f"{arm}, {title}"})
        if arm == "gate":
            suite.extend(whole.findall("properties"))
        suite.extend(case for case in whole.findall("testcase") if _arm(case, arms) == arm)
        if arm == "gate" and suite.find("properties/property[@name='geode.verdict']") is None:
            case = SubElement(suite, "testcase", classname="campaign", name="gate", time="0")
            SubElement(case, "skipped", message="this cycle had no usable proposal")
        _add(_counted(suite), folder / f"cycle-{cycle:02}-{arm}.xml")


def _arm(case: Element, arms: list[str]) -> str:
    found = _CONTROL.search(case.get("name", ""))
    return found[1] if found and found[1] in arms else arms[-1]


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
