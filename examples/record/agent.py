"""A toy agent with no model in it. It looks an order up if told to, and else only rarely."""

import random


def answer(prompt, question, sampling_seed):
    """The names of the tools that it called."""
    careful = "look up" in prompt.lower() or random.Random(sampling_seed).random() < 0.1
    return ["find_order"] if careful and "order" in question else []
