import json
import sys
from typing import NamedTuple

import pytest
import scipy.special  # noqa: F401 (pytester unloads what a test imports, and this cannot load twice)

from pytest_geode.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def geode(capsys, monkeypatch, pytester):
    """Run the command in this process, in pytester's folder."""

    def run(*args):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["pytest-geode", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    return run
