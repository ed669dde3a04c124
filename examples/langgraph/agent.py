import json
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

MODEL = "gpt-4.1"
PROMPT = "You help a shop's customers. Look an order up before you say where it is."
ORDERS = json.loads(Path(__file__).with_name("orders.json").read_text())


def find_order(order: str) -> str:
    """The status of an order."""
    return ORDERS.get(order, "no such order")


def build_graph():
    model = ChatOpenAI(model=MODEL).bind_tools([find_order])

    def reply(state):
        return {"messages": [model.invoke([("system", PROMPT), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("reply", reply)
    graph.add_node("tools", ToolNode([find_order]))
    graph.add_edge(START, "reply")
    graph.add_conditional_edges("reply", tools_condition)
    graph.add_edge("tools", "reply")
    return graph.compile()
