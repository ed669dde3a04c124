"""A toy agent with no model in it. It runs its own lookup, and reports that as a step."""

import json
import random
import re
import sys

ORDERS = {1042: "held at the depot", 2210: "cancelled"}

for line in sys.stdin:
    request = json.loads(line)
    number = int(re.search(r"\d+", request["messages"][-1]["content"])[0])
    luck = random.Random(request["sampling_seed"]).random()
    if "look up" in request["scaffold"]["prompt"].lower() or luck < 0.1:
        step = {"name": "find_order", "arguments": {"number": number}, "result": ORDERS[number]}
        reply = {"steps": [step], "content": f"Order {number} is {ORDERS[number]}."}
    else:
        reply = {"content": f"Order {number} is probably on its way."}
    print(json.dumps(reply), flush=True)
