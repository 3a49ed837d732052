"""A budget for each owner, its state, and being told when it passes a share."""

import asyncio
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from norma import Agent, Budget, NeedsApproval, OverBudget, Price, SetupError, spend, tool
from norma.testing import Scripted, call

PRICE = Price(input=3, output=15)
EACH = {"name": "customers/{owner}", "cost": "$1", "per": "day"}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def place(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "journal.db"
    return request.getfixturevalue("postgres")


async def pay(budget, dollars):
    async with spend("thing", at_most=dollars, budget=budget) as charge:
        charge.settle(dollars)


async def test_each_owner_has_a_budget_which_is_erased_with_them(place):
    agent = Agent(Scripted(*["ok"] * 3, price=PRICE), budget=Budget(**EACH), journal=place)
    await pay(Budget(name="customers", cost="$10", journal=place), 1)
    first = await agent.session(owner="ana").run("Hi.")
    second = await agent.session(owner="ana/b").run("Hi.")
    [state] = await agent.budgets(owner="ana")
    assert (state.name, state.spent, state.limit) == ("customers/ana", first.cost, 1)
    assert state.left.micros == 1_000_000 - first.cost.micros
    assert time.time() < state.returns_at.timestamp()

    await agent.erase(owner="ana")
    above, other = await agent.budgets("customers")
    assert (other.name, other.owner) == ("customers/ana%2Fb", "ana/b")
    assert above.spent.micros == 1_000_000 + first.cost.micros + second.cost.micros


async def test_a_budget_for_each_owner_refuses_work_that_has_none(tmp_path):
    agent = Agent(Scripted("ok", price=PRICE), budget=Budget(**EACH), journal=tmp_path / "j.db")
    with pytest.raises(SetupError, match="needs an owner"):
        await agent.run("Hi.")
    with pytest.raises(SetupError, match="fixed part first"):
        Budget(name="{owner}", cost=1)


async def test_an_operators_resume_draws_on_the_owners_budget(tmp_path):
    @tool
    def refund() -> str:
        """Pay back."""
        return "Paid."

    model = Scripted(call("refund"), "Done.", price=PRICE)
    agent = Agent(model, tools=[refund], budget=Budget(**EACH), journal=tmp_path / "j.db")
    with pytest.raises(NeedsApproval) as paused:
        await agent.session("chat", owner="ana").run("Hi.")
    await agent.session("chat").approve(paused.value.calls[0].id)
    result = await agent.session("chat").resume()
    assert [(each.owner, each.spent) for each in await agent.budgets()] == [("ana", result.cost)]


async def test_an_agents_alert_names_the_owner(tmp_path):
    told = []
    budget = Budget(**EACH, alerts={1e-6: told.append})
    agent = Agent(Scripted(*["ok"] * 3, price=PRICE), budget=budget, journal=tmp_path / "j.db")
    for owner in ("ana", "bob", "ana"):
        await agent.session(owner=owner).run("Hi.")
    assert [state.owner for state in told] == ["ana", "bob"]


async def test_a_share_is_told_once_for_each_period_and_limit(place, monkeypatch):
    told = []

    async def full(state):
        told.append("full")

    def budget(cost=1):
        alerts = {1: full, 0.5: lambda state: told.append(float(state.spent))}
        return Budget(name="team", cost=cost, per="day", journal=place, alerts=alerts)

    await pay(budget(), 0.4)
    assert told == []
    await asyncio.gather(pay(budget(), 0.2), pay(budget(), 0))
    await pay(budget(), 0.2)
    for _ in range(2):
        with pytest.raises(OverBudget):
            await pay(budget(), 0.3)
    assert told == [0.6, "full"]
    await pay(budget(2), 0.1)
    await pay(budget(2), 0.1)
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    await pay(budget(2), 1.5)
    assert told == [0.6, "full", 1.0, 1.5]


async def test_an_alert_that_fails_is_logged_and_the_work_goes_on(tmp_path, caplog):
    await pay(Budget(name="a", cost=1, journal=tmp_path / "j.db", alerts={0.1: lambda _: 1 / 0}), 1)
    assert "an alert of the budget a failed" in caplog.text


@pytest.mark.parametrize("alerts", [{80: print}, {0: print}, {0.5: None}, print])
def test_alerts_that_cannot_be_used_are_refused(alerts):
    with pytest.raises(SetupError, match="alerts= takes"):
        Budget(name="team", cost=1, alerts=alerts)


SPENDER = """
import sys
from norma import Budget, spend

budget = Budget(name="team", cost=1, journal=sys.argv[1], alerts={0.5: lambda _: print("told")})
for _ in range(30):
    with spend("thing", at_most=0.01, budget=budget) as charge:
        charge.settle(0.01)
"""


@pytest.mark.slow
def test_of_several_processes_one_is_told(place):
    command = [sys.executable, "-c", SPENDER, str(place)]
    spenders = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert "".join(each.communicate()[0] for each in spenders) == "told\n"
    assert [each.returncode for each in spenders] == [0, 0, 0]


async def test_nothing_of_an_erased_owner_is_left_in_the_file(tmp_path):
    file = tmp_path / "j.db"
    agent = Agent(Scripted(*["ok"] * 3, price=PRICE), budget=Budget(**EACH), journal=file)
    await agent.session("hush-1", owner="hush-ana").run("hush")
    await agent.expire("0s")
    await agent.session("hush-2", owner="hush-ana", labels={"town": "hush"}).run("hush")
    await agent.session("kept", owner="bob").run("Hi.")
    await agent.erase(owner="hush-ana")
    grep = subprocess.run(["grep", "-c", "hush", file, f"{file}-wal"], capture_output=True)
    assert grep.returncode == 1
    with closing(sqlite3.connect(file)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
