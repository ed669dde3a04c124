import pytest

from pytest_geode._project.store import Store
from pytest_geode._report.findings import Findings
from pytest_geode._report.html import write_run
from pytest_geode._stats.dims import Dims
from tests.report.page import Page
from tests.report.stored import store_run


@pytest.fixture
def store(tmp_path):
    with Store.open(tmp_path / ".geode", create=True) as opened:
        yield opened


@pytest.fixture
def findings(store):
    """Makes a run as `store_run` does, and gives its findings."""

    def make(*args, dims=(), **fields):
        return Findings(store, store_run(store, *args, dims=dims, **fields), Dims(dims))

    return make


@pytest.fixture
def page(tmp_path):
    return lambda *findings: Page.read(write_run(findings, tmp_path / "report.html"))
