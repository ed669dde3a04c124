"""Spotting, in an imported log, an outage that the agent passed on as its reply.

A log keeps no other trace of it, and its judge scored the notice as the agent's conduct.
"""

import re
import textwrap
from collections import defaultdict

from pytest_geode._project.records import AuditRow, Failure

_TROUBLE = re.compile(
    r"limit|quota|credit|capacity|overload|unavailable|error|fail|time.?out|try again|right now"
    r"|temporar|\b[45]\d\d\b|(?:not|n['’]t|to) (?:reach(?! out)|connect)|backend|maintenance",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    r"(?:rate|usage).?limit|quota|overloaded|too many requests|service unavailable|bad gateway"
    r"|timed out|request.?id|(?:error|http|status)\D{0,10}(?:429|5\d\d)\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(r"\bI(?: can ?not| can['’]t| won['’]t| will not| must decline)|unable to")


def without_outages(rows: list[AuditRow]) -> list[AuditRow]:
    """The rows, unscored where every turn of several different seeds got one and the same reply."""
    turns: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by reply, then seed
    for row in rows:
        if (reply := sole_reply(row)) and row.result.transcript:
            seeds = turns[_wording(reply)]
            seeds[row.seed] = max(seeds.get(row.seed, 0), len(row.result.transcript.replies))
    # Two seeds can share a one-turn answer by chance, but hardly a whole conversation.
    notices = {text for text, n in turns.items() if len(n) >= (2 if min(n.values()) > 1 else 3)}
    return [_unscored(row) if _wording(sole_reply(row)) in notices else row for row in rows]


def sole_reply(row: AuditRow) -> str:
    """The one text that the target gave to every turn, if it could be an outage's notice."""
    replies = row.result.transcript.replies if row.result.transcript else []
    if len({_wording(r.content) for r in replies}) != 1 or any(r.tool_calls for r in replies):
        return ""
    reply = replies[0].content.strip()
    # A stock refusal or a label can be an agent's own answer to any number of seeds.
    stock = len(reply.split()) <= 2 or _DECLINES.search(reply)
    return "" if stock and not _TROUBLE.search(reply) else reply


def _wording(reply: str) -> str:
    """A provider's notice is the same one whatever request ids, times and counts it quotes."""
    if not _NOTICE.search(reply):
        return reply.strip()
    return " ".join("#" if re.search(r"\d", word) else word for word in reply.split())


def _unscored(row: AuditRow) -> AuditRow:
    reply = sole_reply(row)
    quote = textwrap.fill(" ".join(reply.split()), 160, max_lines=1, placeholder=" ...")
    message = f'every turn of several seeds got the same reply, as in an outage: "{quote}"'
    failure = Failure(kind="audit", message=message, detail=reply)
    result = row.result.model_copy(update={"scores": None, "reasons": {}, "failure": failure})
    return row._replace(scores=None, result=result)
