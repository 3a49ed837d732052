"""Where a workflow's features meet: branches, errors, races, budgets, rules and other callers."""

import asyncio
import time
from contextlib import suppress

import pydantic
import pytest
from flows import paying, through_a_wait

from norma import (
    Agent,
    Budget,
    Cancelled,
    NeedsApproval,
    OutcomeUnknown,
    OverBudget,
    Permissions,
    SessionBusy,
    SetupError,
    Waiting,
    handoff,
    spend,
    workflow,
)
from norma.agent.workflows import waits
from norma.hooks import Block
from norma.testing import Scripted, call

ALLOWED = Permissions(allow=["pay"])


async def test_steps_at_once_that_a_replay_could_mix_up_are_refused():
    @workflow
    async def balances(flow):
        return await asyncio.gather(*(flow.step(lambda n=n: n) for n in "ab"))

    with pytest.raises(SetupError, match="could not tell the two apart"):
        await balances.run()


async def test_equal_steps_go_back_to_their_own_branches(at):
    made, seen = iter(range(99)), []

    async def fresh():
        return next(made)

    async def branch(flow, count):
        return [await flow.step(fresh) for _ in range(count)]

    @workflow
    async def both(flow):
        seen.append(await asyncio.gather(branch(flow, 3), branch(flow, 2)))
        await flow.wait("go")

    await through_a_wait(both, **at)
    assert seen[0] == seen[1]


async def test_errors_of_any_class_are_caught_again(at):
    class Local(Exception):
        pass

    class Count(pydantic.BaseModel):
        n: int

    def fail():
        raise ExceptionGroup("some", [Local("a")])

    seen = []

    @workflow
    async def careful(flow):
        try:
            await flow.step(lambda: Count(n="x"))
        except pydantic.ValidationError as invalid:
            seen.append(invalid.errors()[0]["loc"])
        try:
            await flow.step(fail)
        except* Local as group:
            seen.append(str(group.exceptions[0]))
        await flow.wait("go")

    await through_a_wait(careful, **at)
    assert seen == [("n",), "a"] * 2


async def test_a_bug_in_a_replay_loses_nothing(at):
    @workflow
    async def case(flow):
        try:
            await flow.step(int, "x")
        except ValueError:
            assert not is_broken
        await flow.wait("go")

    is_broken = False
    with pytest.raises(Waiting):
        await case.run(**at)
    is_broken = True
    with pytest.raises(AssertionError):
        await case.run(**at)
    is_broken = False
    await through_a_wait(case, **at)


async def test_branches_that_share_a_wait_let_the_workflow_stop():
    @workflow
    async def ship(flow):
        approval = asyncio.create_task(flow.wait("ok"))

        async def parcel():
            await approval

        await asyncio.gather(parcel(), parcel())

    with pytest.raises(Waiting):
        await ship.run()


@pytest.mark.parametrize(
    ("happenings", "winner"),
    [("no yes", "no"), ("yes no", "yes"), ("yes -", "yes"), ("- yes", "-")],
)
async def test_a_race_of_waits_goes_to_what_happened_first(at, happenings, winner, monkeypatch):
    monkeypatch.setattr(waits, "NAP", 0)

    @workflow(journal=at["journal"])
    async def race(flow):
        steps = {"-": flow.sleep("1h"), "yes": flow.wait("yes"), "no": flow.wait("no")}
        tasks = [asyncio.create_task(step, name=name) for name, step in steps.items()]
        (first,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return first.get_name()

    with pytest.raises(Waiting):
        await race.run(id="case")
    for each in happenings.split():
        if each == "-":
            monkeypatch.setattr(time, "time", lambda now=time.time: now() + 7200)
        else:
            await race.session("case").send(each)
    assert (await race.run(id="case")).output == winner


@pytest.mark.slow
async def test_an_event_outlives_a_wait_that_is_cancelled_at_any_moment(at):
    @workflow(journal=at["journal"])
    async def hasty(flow, seconds):
        await flow.wait("begin")
        with suppress(TimeoutError):
            return await asyncio.wait_for(flow.wait("word"), seconds)
        return await flow.wait("word")

    for n in range(30):
        with pytest.raises(Waiting):
            await hasty.run(n * 0.0004, id=f"case-{n}")
        for event in ("word", "begin"):
            await hasty.session(f"case-{n}").send(event, "hello")
        assert (await hasty.run(n * 0.0004, id=f"case-{n}")).output == "hello"


async def test_a_budget_inside_it_holds_across_replays(at):
    bought = []

    async def buy(n):
        async with spend("data", at_most=1) as charge:
            charge.settle(1)
            bought.append(n)

    @workflow(journal=at["journal"])
    async def shop(flow):
        with Budget(cost=2):
            for n in range(5):
                await flow.step(buy, n)
                await flow.wait("go")

    for _ in range(2):
        with pytest.raises(Waiting):
            await shop.run(id="case")
        await shop.session("case").send("go")
    for _ in range(2):
        with pytest.raises(OverBudget):
            await shop.run(id="case")
    assert bought == [0, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"permissions": Permissions(deny=["pay"])},
        {"permissions": Permissions("plan")},
        {"hooks": {"PreToolUse": lambda ctx, call: Block("No.") if call.name == "pay" else None}},
    ],
)
async def test_its_rules_reach_an_agent_inside_a_step_and_behind_a_handoff(settings):
    paid = []
    payer = Agent(Scripted(call("pay", amount=5), "No."), tools=[paying(paid)], permissions=ALLOWED)
    desk = Agent(Scripted(call("on")), tools=[handoff(payer, "on", "All.")], permissions=ALLOWED)
    await desk.session("named").switch("default")

    async def inner():
        return (await desk.session("named").run("Pay.")).calls[-1].status

    @workflow(**settings)
    async def case(flow):
        return await flow.step(inner)

    assert ((await case.run()).output, paid) == ("denied", [])


@pytest.mark.parametrize("is_finished", [True, False])
async def test_a_named_session_that_has_moved_on_is_not_asked_again(at, is_finished):
    paid = []
    steps = [call("pay", amount=5), *["Paid."] * is_finished, "Hello."]
    agent = Agent(Scripted(*steps), tools=[paying(paid)], journal=at["journal"])

    @workflow(journal=at["journal"])
    async def case(flow):
        try:
            return (await agent.session("customer").run("Pay.")).text
        except OutcomeUnknown:
            return "Unknown."

    with pytest.raises(NeedsApproval) as paused:
        await case.run(id="case")
    await case.session("case").approve(paused.value.calls[0].id)
    if is_finished:
        await agent.session("customer").resume()
    await agent.session("customer").run("Hi.")
    expected = ("Paid.", [5]) if is_finished else ("Unknown.", [])
    assert ((await case.run(id="case")).output, paid) == expected


async def test_a_session_and_a_set_from_outside_are_the_same_each_time(at):
    notes = Agent(Scripted("Noted.")).session("notes")

    @workflow
    async def case(flow, tags: set[int]):
        await notes.run("Hi.")
        await flow.wait("go")

    with pytest.raises(Waiting):
        await case.run({0, 8}, **at)
    await through_a_wait(case, {8, 0}, **at)


async def test_a_cancel_reaches_one_that_waits(at):
    @workflow(journal=at["journal"])
    async def case(flow):
        await flow.wait("go")

    with pytest.raises(Waiting):
        await case.run(id="case")
    await case.session("case").cancel()
    await case.session("case").send("go")
    with pytest.raises(Cancelled):
        await case.run(id="case")


async def test_one_that_stays_gets_the_result_that_another_caller_brought_about(at):
    @workflow(journal=at["journal"])
    async def case(flow):
        return await flow.wait("go")

    staying = asyncio.create_task(case.run(id="case", wait=True))
    session = case.session("case")
    while not (about := await session.agent.journal.about("case")) or about.status != "waiting":
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    await session.send("go", 1)
    with suppress(SessionBusy):
        await session.resume()
    assert (await staying).output == 1
