"""CONTRIBUTING.md's map of the code stays whole and true."""

import ast
import re
from collections import Counter

from tests.snippets import ROOT

PAGE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
PACKAGE = ROOT / "pytest_geode"


def mapped():
    """The files in the tables' first columns, each under the folder that its heading names."""
    folder = ""
    for line in PAGE.splitlines():
        if heading := re.match(r"### `(\w+/)`", line):
            folder = heading[1]
        elif row := re.match(r"\| `([\w/]+\.py)` \|", line):
            yield folder + row[1]


def has_job(path):
    """A package's `__init__.py` has none if it only holds a docstring and imported names."""
    body = ast.parse(path.read_bytes()).body
    defines = any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body)
    return defines or path.name != "__init__.py"


def test_each_source_file_has_one_row():
    files = [
        path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py") if has_job(path)
    ]
    assert sorted(mapped()) == sorted(files)


def test_the_paths_in_the_text_exist():
    paths = re.findall(r"`((?:_\w+|tests)/[\w/.]*)`", PAGE)
    assert paths
    assert [p for p in paths if not ((PACKAGE / p).exists() or (ROOT / p).exists())] == []


def test_no_two_classes_share_a_name():
    sources = (path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^ *class (\w+)", text, re.M))
    assert [name for name, times in names.items() if times > 1] == []
