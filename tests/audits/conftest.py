import pytest

from tests.audits.shop import Shop


@pytest.fixture
def shop(project, standin):
    return Shop(project, standin)
