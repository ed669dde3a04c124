import pytest

from tests.commands.pools.field import Field


@pytest.fixture
def field(project, lean):
    """A project with candidates."""
    return Field(project)
