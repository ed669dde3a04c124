"""A plan as a person reads it in a terminal."""

from pytest_geode._commands.scores.plan import Forecast, Plan
from pytest_geode._format import dollars, duration, table, wrapped


def plan_text(plan: Plan) -> str:
    good, bad = ("true gain", "no gain")
    if plan.kind == "no-regression":
        good, bad = ("no change", "true regression")
    rows = [
        _row("fixed K", plan.fixed),
        _row(f"sequential, {good}", plan.if_accepted, "about "),
        _row(f"sequential, {bad}", plan.if_rejected, "about "),
        *([_row("your budget", plan.budget)] if plan.budget else []),
    ]
    time = "time" if plan.workers == 1 else f"time at -n {plan.workers}"
    lines = [
        "K counts runs of the pool per arm. Figures are by the normal approximation, for this dim "
        "alone and without pairing or history.",
        *([_budget(plan)] if plan.budget else []),
        *plan.notes,
    ]
    forecasts = table(("", "K", "audits", time, "cost"), rows)
    return "\n\n".join([_question(plan), forecasts, "\n".join(map(wrapped, lines))])


def _question(plan: Plan) -> str:
    aim = "detect a gain" if plan.kind == "improvement" else "rule out a regression"
    where = f" on {plan.pool.dim}" if plan.pool.dim else ""
    which = ", the noisiest guard" if where and plan.kind == "no-regression" else ""
    return (
        f"To {aim} of {plan.effect:.3g}{where}{which} "
        f"(alpha {plan.alpha:g}, power {plan.power:g})\n"
        f"with {plan.pool.seeds} seeds whose mean has an sd of {plan.pool.sd:.3g} from run to run:"
    )


def _row(name: str, forecast: Forecast, about: str = "") -> tuple[str, ...]:
    time = "unknown" if forecast.seconds is None else duration(forecast.seconds)
    return (
        name,
        f"{about}{round(forecast.k, 1):g}",
        f"{forecast.audits:,}",
        time,
        dollars(forecast.cost),
    )


def _budget(plan: Plan) -> str:
    if plan.detectable is None:
        return "Your budget is too small for a gate ever to accept."
    what = "gain that it detects" if plan.kind == "improvement" else "margin that it rules out"
    return f"Your budget: the smallest {what} is {plan.detectable:.2f}."
