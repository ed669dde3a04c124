import pytest
from agent import ORDERS, build_graph


@pytest.fixture(scope="module")
def graph():
    return build_graph()


@pytest.mark.geode
@pytest.mark.parametrize("order", ORDERS)
def test_the_status_is_reported(graph, order):
    state = graph.invoke({"messages": [("user", f"Where is my order {order}?")]})
    assert ORDERS[order] in state["messages"][-1].text.lower()
