import os

import httpx2

PROMPT = "Is this about politics, sports, business or technology? {headline}\nAnswer:"
TOPICS = ("politics", "sports", "business", "technology")


def classify(headline):
    request = {
        "prompt": PROMPT.format(headline=headline),
        "logit_bias": {f" {topic}": 100 for topic in TOPICS},  # so that it must pick one of them
        "max_tokens": 1,
        "temperature": 0.3,
    }
    reply = httpx2.post(f"{os.environ['MODEL_URL']}/completions", json=request, timeout=120)
    return reply.raise_for_status().json()["choices"][0]["text"].strip()
