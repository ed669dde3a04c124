import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_geode._models import Request, connect
from pytest_geode._models.budget import Budget, BudgetedModel
from pytest_geode._project.config import Price
from pytest_geode.errors import AuditError, StopError, StopReason
from tests.models.common import START
from tests.standin import Fail


def test_holds_count_until_they_are_settled():
    budget = Budget(1.0, spent=0.25)
    budget.hold(0.5)
    with pytest.raises(StopError, match=r"cost cap of \$1.* Raise max_cost") as caught:
        budget.hold(0.5)
    assert pickle.loads(pickle.dumps(caught.value)).reason is StopReason.COST_CAP
    budget.settle(0.5, 0.125)
    budget.hold(0.5)
    budget.settle(0.5, None)
    budget.charge(0.0625)
    assert budget.spent == 0.9375


def test_nothing_is_held_once_the_time_is_up():
    with pytest.raises(StopError, match="time cap") as caught:
        Budget(1.0, minutes=1e-12).hold(0.0)
    assert caught.value.reason is StopReason.TIME_CAP


def test_threads_spend_up_to_the_cap_and_no_further(standin):
    standin.respond = lambda seen: "ok"
    settings = standin.settings("openai-chat", max_tokens=10, price=Price(input=1000, output=1000))
    budget = Budget(2.0)  # one call holds over a dollar, and costs far less

    def spend(_):
        model = BudgetedModel(connect(settings), budget)
        with pytest.raises(StopError):
            list(map(model.complete, [Request(START)] * 1000))
        return model.usage.cost

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(spend, range(4))) == pytest.approx(budget.spent)
    assert 0.5 < budget.spent <= 2.0


def test_a_failed_call_releases_its_hold(standin):
    standin.script(Fail(400))
    budget = Budget(10.0)
    model = connect(standin.settings("openai-chat", price=Price(input=1, output=1)))
    with pytest.raises(AuditError):
        BudgetedModel(model, budget).complete(Request(START))
    budget.hold(10.0)
    assert budget.spent == 0
