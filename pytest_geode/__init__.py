"""Tell whether a change to an LLM agent's scaffold helped, hurt, or was noise."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_geode.analysis.agreement import agreement as agreement
    from pytest_geode.analysis.compare import compare as compare
    from pytest_geode.analysis.export import export as export
    from pytest_geode.analysis.measure import measure_baseline as measure_baseline
    from pytest_geode.analysis.plan import plan as plan
    from pytest_geode.analysis.rank import rank as rank
    from pytest_geode.analysis.rejudge import rejudge as rejudge
    from pytest_geode.campaign.run import run_campaign as run_campaign
    from pytest_geode.dims import Dim as Dim
    from pytest_geode.errors import AuditError as AuditError
    from pytest_geode.errors import GeodeError as GeodeError
    from pytest_geode.gate import Gate as Gate
    from pytest_geode.ledger import read_campaign as read_campaign
    from pytest_geode.plugin.audit import Audit as Audit
    from pytest_geode.pools.calibrate import calibrate_seeds as calibrate_seeds
    from pytest_geode.pools.check import check_seeds as check_seeds
    from pytest_geode.pools.generate import generate_seeds as generate_seeds
    from pytest_geode.verdict import Verdict as Verdict

# pytest imports this package in every project that has it installed, so names load on first use.
_HOMES = {
    "Audit": "plugin.audit",
    "AuditError": "errors",
    "Dim": "dims",
    "Gate": "gate",
    "GeodeError": "errors",
    "Verdict": "verdict",
    "agreement": "analysis.agreement",
    "calibrate_seeds": "pools.calibrate",
    "check_seeds": "pools.check",
    "compare": "analysis.compare",
    "export": "analysis.export",
    "generate_seeds": "pools.generate",
    "measure_baseline": "analysis.measure",
    "plan": "analysis.plan",
    "rank": "analysis.rank",
    "read_campaign": "ledger",
    "run_campaign": "campaign.run",
    "rejudge": "analysis.rejudge",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
