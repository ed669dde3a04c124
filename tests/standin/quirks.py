"""What single providers do, by their SDKs and their users' reports. Add one to `standin.quirks`.

Each gives the provider's answer to a request that it treats in its own way, or else None.
"""

import json

from tests.standin.neutral import Fail, Raw


def openai_reasoning_model(seen):
    if "max_tokens" in seen.body:
        message = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return Fail(400, message, "unsupported_parameter")
    return None


def openai_unverified_organization(seen):
    if "summary" in seen.body.get("reasoning", {}):
        return Fail(400, "Your organization must be verified to generate reasoning summaries.")
    return None


def openai_model_without_reasoning(seen):
    if "reasoning" in seen.body:
        return Fail(400, "Unsupported parameter: 'reasoning.summary'.", "unsupported_parameter")
    if "include" in seen.body:
        return Fail(400, "Encrypted content is not supported with this model.")
    return None


def no_cache_breakpoints(seen):
    if "prompt_cache_breakpoint" in seen.text:
        return Fail(400, "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.")
    return None


def anthropic_grammar_limit(seen):
    if len(json.dumps(seen.schema)) > 100:
        return Fail(400, "The compiled grammar is too large, which would cause performance issues.")
    return None


def bedrock(seen):
    if "cache_control" in seen.body:
        return Fail(400, "cache_control: Extra inputs are not permitted")
    return Fail(400, "Input is too long for requested model.") if seen.size > 50_000 else None


def ollama(seen):
    """It reads `max_tokens` alone, and keeps half of its window of a prompt that overflows it."""
    prompt = seen.size // 4 if seen.size // 4 <= 4096 else 2050
    usage = {"prompt_tokens": prompt, "completion_tokens": seen.body.get("max_tokens", 9999)}
    return Raw({"choices": [{"message": {"content": "On and on"}}], "usage": usage})


def gemini_thinking(seen):
    usage = {"prompt_tokens": 20, "completion_tokens": 151, "total_tokens": 553}
    return Raw({"choices": [{"message": {"content": "Hi"}}], "usage": usage})


def gemini_filter(seen):
    return Raw({"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]})


def gemini_quota(period):
    """A 429 for requests per "Minute" or per "Day". Both name a wait, and only in the body."""
    details = [
        {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]},
        {"retryDelay": "37s"},
    ]
    error = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return Raw([{"error": error}], 429)
