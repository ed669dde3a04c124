import pytest

from tests.audit.shop import Shop


@pytest.fixture
def shop(project, standin):
    return Shop(project, standin)
