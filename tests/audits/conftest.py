import pytest

from tests.audits.shop import Shop
from tests.tables.conftest import geode

__all__ = ["geode"]


@pytest.fixture
def shop(project, standin):
    return Shop(project, standin)
