"""A toy agent with no model in it. It looks an order up if told to, and else only rarely."""

import random
import re


def reply(messages, scaffold, sampling_seed):
    last = messages[-1]
    if last["role"] == "tool":
        return f"That order is {last['content']}."
    number = int(re.search(r"\d+", last["content"])[0])
    if "look up" in scaffold.prompt.lower() or random.Random(sampling_seed).random() < 0.1:
        return {"tool_calls": [{"name": "find_order", "arguments": {"number": number}}]}
    return f"Order {number} is probably on its way."
