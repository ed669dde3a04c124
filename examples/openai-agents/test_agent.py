import pytest
from agent import ORDERS, agent
from agents import RunConfig, Runner


@pytest.mark.geode
@pytest.mark.asyncio(loop_scope="session")  # the SDK keeps one HTTP client for all runs
@pytest.mark.parametrize("order", ORDERS)
async def test_the_status_is_reported(order):
    untraced = RunConfig(tracing_disabled=True)
    result = await Runner.run(agent, f"Where is my order {order}?", run_config=untraced)
    assert ORDERS[order] in result.final_output.lower()
