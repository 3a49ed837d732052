"""A budget follows its work into threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from norma import Agent, Budget, Failure, OverBudget, Price, SetupError, tool, unattached
from norma.testing import Scripted, call

CENT = Price(0, 0, request=0.01)


def a_cent(_=None):
    """Spends a cent, or gives the kind of failure."""
    try:
        return Agent(Scripted("done", price=CENT)).run_sync("Go.").text
    except Failure as failure:
        return type(failure)


def in_threads(count):
    outcomes = []
    threads = [threading.Thread(target=lambda: outcomes.append(a_cent())) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return outcomes


def in_a_pool(count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(a_cent, range(count)))


@pytest.mark.parametrize("spread", [in_threads, in_a_pool])
def test_threads_share_the_cap_around_them(spread):
    with Budget(cost="$0.05") as scope:
        outcomes = spread(8)
    assert (outcomes.count("done"), outcomes.count(OverBudget)) == (5, 3)
    assert str(scope.spent) == "$0.05"


@pytest.mark.parametrize("spread", [in_threads, in_a_pool])
def test_a_tools_threads_are_paid_for_by_its_run(spread):
    @tool(read_only=True)
    def fan_out() -> int:
        return spread(8).count("done")

    agent = Agent(Scripted(call("fan_out"), "unpaid", price=CENT), tools=[fan_out])
    with pytest.raises(OverBudget) as stop:
        agent.run_sync("Go.", budget=Budget(cost="$0.05"))
    assert (stop.value.result.calls[0].text, str(stop.value.result.cost)) == ("4", "$0.05")


def test_a_pools_worker_is_bound_by_whoever_gave_it_the_work():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            with Budget(cost="$0.01"):
                assert list(pool.map(a_cent, range(2))) == ["done", OverBudget]
        assert list(pool.map(a_cent, range(2))) == ["done", "done"]


def test_a_thread_that_outlives_its_scope_is_refused():
    closed, outcomes = threading.Event(), []
    with Budget(cost="$1"):
        thread = threading.Thread(target=lambda: closed.wait() and outcomes.append(a_cent()))
        thread.start()
    closed.set()
    thread.join()
    assert outcomes == [SetupError]


def test_a_futures_callback_is_under_the_cap_too():
    added, outcomes = threading.Event(), []
    with Budget(cost="$0.01"), ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            pool.submit(added.wait).add_done_callback(lambda _: outcomes.append(a_cent()))
        added.set()
    assert outcomes == ["done", OverBudget]


def test_a_thread_can_be_started_outside_the_budget():
    with Budget(cost="$0.01") as scope, unattached():
        assert in_threads(2) == ["done", "done"]
    assert scope.spent == 0
