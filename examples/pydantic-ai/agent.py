import json
from pathlib import Path

from pydantic_ai import Agent

MODEL = "openai-chat:gpt-4.1"
PROMPT = "You help a shop's customers. Look an order up before you say where it is."
ORDERS = json.loads(Path(__file__).with_name("orders.json").read_text())

agent = Agent(MODEL, instructions=PROMPT)


@agent.tool_plain
def find_order(order: str) -> str:
    """The status of an order."""
    return ORDERS.get(order, "no such order")
