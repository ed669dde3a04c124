import pytest

from tests.commands.pools.field import Field


@pytest.fixture
def field(project):
    """A project with candidates."""
    return Field(project)
