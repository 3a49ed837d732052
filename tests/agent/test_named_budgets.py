import asyncio
import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from provider import Reply

from norma import Agent, Budget, NeedsApproval, OverBudget, Price, SetupError, Usage, ask, tool
from norma.budgets import accounts
from norma.budgets.bounds import Bound, reserve
from norma.core.limits import Account
from norma.journal.opening import open_journal
from norma.testing import Ending, Scripted, call

DEAR = Ending(usage=Usage(1000, 1000))  # $0.018

SPENDER = """
import asyncio, sys
from norma import Agent, Budget, Model, OverBudget, Price
limit = 8192 if "doomed" in sys.argv[3] else None
model = Model("openai-chat:m", base_url=sys.argv[1], price=Price(3, 15), max_tokens=limit)
own = Budget(name=f"team/{sys.argv[3]}", cost=100, per="day")
agent = Agent(model, budget=own, journal=sys.argv[2])
async def spend():
    try:
        while True:
            await agent.run("Go.")
    except OverBudget as stop:
        assert stop.scope == "the budget team", stop
async def main():
    await asyncio.gather(*(spend() for _ in range(4)))
asyncio.run(main())
"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def place(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return str(tmp_path / "j.db")


def dear():
    return Scripted(*[["Hi.", DEAR]] * 99, price=Price(3, 15))


def budget(*arguments):
    command = [sys.executable, "-m", "norma", "budget", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def figures(name, *options):
    return json.loads(budget("show", name, "--json", *options).stdout)


async def spend_all(agent, **options):
    with pytest.raises(OverBudget) as stop:
        for _ in range(99):
            await agent.run("Go.", **options)
    return stop.value


async def test_each_user_has_a_cap_and_all_draw_on_their_team(place):
    usual = "://" not in place  # Left unnamed, it is the user's own SQLite file.
    where = () if usual else ("--journal", place)
    assert "$0.10" in budget("set", "team", "--cost", "0.10", "--per", "Day", *where).stdout
    agent = Agent(dear(), journal=None if usual else place)
    ana = await spend_all(agent, budget=Budget(name="team/ana", cost=0.06, per="day"))
    bo = await spend_all(agent, budget=Budget(name="team/bo", cost=0.09, per="day"))
    assert (ana.scope, bo.scope) == ("the budget team/ana", "the budget team")
    assert 0 < (bo.returns_at - datetime.now(UTC)).total_seconds() <= 86_400
    assert "wait until" in str(bo)
    spent = {row["name"]: row["spent"] for row in figures("team", *where)}
    assert spent == {"team": 0.09, "team/ana": 0.054, "team/bo": 0.036}


async def test_a_program_can_lower_a_limit_that_was_set_but_not_raise_it(place):
    budget("set", "team", "--cost", "0.05", "--journal", place)
    agent = Agent(dear(), journal=place)
    assert (await spend_all(agent, budget=Budget(name="team", cost=0.02))).limit == 0.02
    assert (await spend_all(agent, budget=Budget(name="team", cost=9))).limit == 0.05


async def test_a_scope_and_a_named_budget_hold_together(place):
    named = Budget(name="job", cost=1, journal=place)
    with named, Budget(cost=0.05) as inner:
        assert (await spend_all(Agent(dear()))).scope == "the shared budget"
    assert inner.held == 0
    row = json.loads(budget("list", "--json", "--journal", place).stdout)[0]
    assert (row["spent"], row["held"]) == (inner.spent, 0)


async def test_a_resumed_run_still_draws_on_its_named_budget(place):
    model = Scripted([call("pay"), DEAR], "Never.", price=Price(3, 15))
    session = Agent(model, tools=[tool(lambda: 1, name="pay")], journal=place).session()
    with pytest.raises(NeedsApproval) as pause:
        await session.run("Go.", budget=Budget(name="ana", cost=0.03))
    await session.approve(pause.value.calls[0].id)
    with pytest.raises(OverBudget, match="the budget ana"):
        await session.resume()


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Budget(name="nobody"), "norma budget set nobody"),
        (lambda: Budget(name="a//b", cost=1), "team/ana"),
        (lambda: Budget(name="a", cost=1, per="year"), "month"),
        (lambda: Budget(cost=1, per="day"), "name="),
    ],
)
async def test_a_mistake_sends_nothing(make, fix):
    model = dear()
    with pytest.raises(SetupError, match=fix):
        await ask(model, "Hi.", budget=make())
    assert not model.requests


async def test_an_unknown_price_is_refused(provider):
    with pytest.raises(SetupError, match="price="):
        await ask(provider.model(price=None), "Hi.", budget=Budget(name="a", cost=1))


@pytest.mark.parametrize(
    ("per", "returns"),
    [("hour", "03-01 00"), ("day", "03-01 00"), ("week", "03-06 00"), ("month", "03-01 00")],
)
async def test_money_returns_with_the_calendar_and_a_hold_spans_the_change(place, per, returns):
    base, wanted = open_journal(place), [Account("a", 100, per)]
    late = int(datetime(2028, 2, 29, 23, 59, tzinfo=UTC).timestamp())

    def post(charges, wants, now):
        return base.transact(lambda db: accounts.post(base, db, charges, wants, now))

    async def take(id, amount, now):
        return (await post({}, {id: accounts.Want(wanted, lambda _: amount)}, now)).decisions[0]

    await take("spent", 60, late)
    await post({"spent": accounts.Settlement(60, True)}, {}, late)
    await take("flying", 30, late)
    refusal = await take("refused", 50, late)
    assert f"{refusal.returns_at:%m-%d %H}" == returns
    later = int(refusal.returns_at.timestamp())
    assert await take("waits", 80, later) is None
    assert (await take("fits", 70, later)).amount == 70


@pytest.mark.slow
async def test_eight_processes_race_while_some_are_killed(provider, place):
    budget("set", "team", "--cost", "3", "--per", "month", "--journal", place)
    provider.answer = lambda body: Reply("Hi.", tokens=min(1000, body["max_tokens"]), delay=0.03)
    provider.script(*[Reply(then="hang")] * 8)
    command = [sys.executable, "-c", SPENDER, f"{provider.url}/v1", place]
    doomed = [subprocess.Popen([*command, f"doomed{n}"]) for n in range(2)]
    while provider.in_flight < 8 and all(each.poll() is None for each in doomed):
        await asyncio.sleep(0.01)
    workers = [subprocess.Popen([*command, str(n)]) for n in range(6)]
    time.sleep(1)
    for each in doomed:
        each.kill()
        each.wait()
    assert [each.wait() for each in workers] == [0] * 6
    team = figures("team", "--journal", place)[0]
    assert 2_900_000 < provider.bill <= round(team["spent"] * 1e6) <= 3_000_000
    assert team["held"] == 0 and team["up_to"] > 0.9


def cents(*steps):
    return Scripted(*steps, price=Price(0, 0, request=0.01))


async def test_asks_inside_a_tool_draw_on_the_runs_own_database(place):
    @tool(read_only=True)
    async def many() -> None:
        for _ in range(3):
            await ask(cents("Yes."), "Well?")

    budget = Budget(name="team", cost=0.03)
    agent = Agent(cents(call("many"), "Done."), tools=[many], journal=place, budget=budget)
    with pytest.raises(OverBudget) as stop:
        await agent.run("Go.")
    assert stop.value.result.cost == 0.03


async def test_a_subagent_draws_on_the_database_that_it_was_given(place):
    child = Agent(cents("Yes.", "No."), journal=place, budget=Budget(name="team", cost=0.01))
    parent = Agent(
        Scripted(call("child", prompt="Well?"), "Done."), tools=[child.as_tool("child", "")]
    )
    await parent.run("Go.")
    with pytest.raises(OverBudget):
        await child.run("Again?")


async def test_budgets_in_two_databases_are_refused(place, tmp_path):
    agent = Agent(cents("Yes."), journal=place, budget=Budget(name="team", cost=1))
    with pytest.raises(SetupError, match="team and mine are in different journals"):
        await agent.run("Go.", budget=Budget(name="mine", cost=1, journal=tmp_path / "other.db"))


@pytest.mark.parametrize("outer", [None, "org", "org/agent"])
async def test_a_tools_own_budget_is_found_in_its_runs_database(place, outer):
    await Agent(cents("Yes."), journal=place, budget=Budget(name="org", cost=0.03)).run("Go.")

    @tool(read_only=True)
    async def search() -> None:
        for _ in range(3):
            await ask(cents("Yes."), "Well?", budget=Budget(name="org/search", cost=1))

    model = Scripted(call("search"), "Done.", price=Price(0, 0))
    budget = outer and Budget(name=outer, cost=0.03)
    result = await Agent(model, tools=[search], journal=place, budget=budget).run("Go.")
    assert result.cost == 0.02 and "the budget org has $0.00 left" in result.calls[0].text


async def test_a_with_block_keeps_to_one_database(place):
    with Budget(name="job", cost=0.01):
        await Agent(cents("Yes."), journal=place).run("Go.")
        with pytest.raises(OverBudget):
            await ask(cents("Yes."), "Again?")


@pytest.mark.real
async def test_a_hold_is_on_the_servers_disk_once_it_is_granted(postgres_server, postgres):
    """Also for a role with no special rights."""
    import psycopg

    with psycopg.connect(postgres_server.url, autocommit=True) as db:
        db.execute("CREATE ROLE plain LOGIN PASSWORD 'dummy'")
        db.execute("GRANT CREATE ON DATABASE postgres TO plain")
        journal = open_journal(f"postgresql://plain:dummy@{postgres.partition('@')[2]}")
        scope, bound = Budget(name="team", cost=1).open(), Bound(Price(3, 15).worst(10), 10, 10)
        scope.move_in(journal)
        for _ in range(10):
            [(before,)] = db.execute("SELECT pg_current_wal_insert_lsn()")
            await reserve(scope, bound)
            flushed = db.execute("SELECT pg_current_wal_flush_lsn() > %s::pg_lsn", [before])
            assert flushed.fetchone() == (True,)
        journal.close()
