import pytest
from agent import ORDERS, agent

pytestmark = pytest.mark.anyio


@pytest.mark.geode
@pytest.mark.parametrize("order", ORDERS)
async def test_the_status_is_reported(order):
    result = await agent.run(f"Where is my order {order}?")
    assert ORDERS[order] in result.output.lower()
