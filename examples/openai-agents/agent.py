import json
from pathlib import Path

from agents import Agent, function_tool

MODEL = "gpt-4.1"
PROMPT = "You help a shop's customers. Look an order up before you say where it is."
ORDERS = json.loads(Path(__file__).with_name("orders.json").read_text())


@function_tool
def find_order(order: str) -> str:
    """The status of an order."""
    return ORDERS.get(order, "no such order")


agent = Agent(name="Support", model=MODEL, instructions=PROMPT, tools=[find_order])
