"""Tell whether a change to an LLM agent's scaffold helped, hurt, or was noise."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_geode._audit import public_scorers as scorers
    from pytest_geode._commands.campaign.ledger import read_campaign as read_campaign
    from pytest_geode._commands.campaign.run import run_campaign as run_campaign
    from pytest_geode._commands.pools.calibrate import calibrate_seeds as calibrate_seeds
    from pytest_geode._commands.pools.check import check_seeds as check_seeds
    from pytest_geode._commands.pools.freeze import freeze_seeds as freeze_seeds
    from pytest_geode._commands.pools.generate import generate_seeds as generate_seeds
    from pytest_geode._commands.scores.compare import compare as compare
    from pytest_geode._commands.scores.judging import agreement as agreement
    from pytest_geode._commands.scores.judging import rejudge as rejudge
    from pytest_geode._commands.scores.measure import measure_baseline as measure_baseline
    from pytest_geode._commands.scores.plan import plan as plan
    from pytest_geode._commands.scores.rank import rank as rank
    from pytest_geode._commands.scores.sources import export as export
    from pytest_geode._plugin.audit import Audit as Audit
    from pytest_geode._project.records import AuditRow as AuditRow
    from pytest_geode._project.records import Message as Message
    from pytest_geode._project.records import Tool as Tool
    from pytest_geode._project.records import ToolCall as ToolCall
    from pytest_geode._project.records import Transcript as Transcript
    from pytest_geode._project.scaffold import Scaffold as Scaffold
    from pytest_geode._project.seeds import Seed as Seed
    from pytest_geode._stats.dims import Dim as Dim
    from pytest_geode._stats.gate import Gate as Gate
    from pytest_geode._stats.verdict import Verdict as Verdict
    from pytest_geode.errors import AuditError as AuditError
    from pytest_geode.errors import GeodeError as GeodeError
    from pytest_geode.protocols import Proposal as Proposal
    from pytest_geode.protocols import Proposer as Proposer
    from pytest_geode.protocols import Scorer as Scorer
    from pytest_geode.protocols import Target as Target

# pytest imports this package in every project that has it installed, so names load on first use.
_HOMES = {
    "Audit": "_plugin.audit",
    "AuditError": "errors",
    "AuditRow": "_project.records",
    "Dim": "_stats.dims",
    "Gate": "_stats.gate",
    "GeodeError": "errors",
    "Message": "_project.records",
    "Proposal": "protocols",
    "Proposer": "protocols",
    "Scaffold": "_project.scaffold",
    "Scorer": "protocols",
    "Seed": "_project.seeds",
    "Target": "protocols",
    "Tool": "_project.records",
    "ToolCall": "_project.records",
    "Transcript": "_project.records",
    "Verdict": "_stats.verdict",
    "agreement": "_commands.scores.judging",
    "calibrate_seeds": "_commands.pools.calibrate",
    "check_seeds": "_commands.pools.check",
    "compare": "_commands.scores.compare",
    "export": "_commands.scores.sources",
    "freeze_seeds": "_commands.pools.freeze",
    "generate_seeds": "_commands.pools.generate",
    "measure_baseline": "_commands.scores.measure",
    "plan": "_commands.scores.plan",
    "rank": "_commands.scores.rank",
    "read_campaign": "_commands.campaign.ledger",
    "run_campaign": "_commands.campaign.run",
    "rejudge": "_commands.scores.judging",
}
__all__ = [*_HOMES, "scorers"]


def __getattr__(name: str) -> Any:
    if name == "scorers":
        return import_module(f"{__name__}._audit.public_scorers")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
