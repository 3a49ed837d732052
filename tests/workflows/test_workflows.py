"""A workflow's steps are recorded, and replayed when it is run again."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import pydantic
import pytest
from flows import paying, through_a_wait

from norma import (
    Agent,
    Budget,
    CallFailed,
    Invalid,
    NeedsApproval,
    OverBudget,
    Permissions,
    SetupError,
    Waiting,
    WorkflowChanged,
    ask,
    events,
    spend,
    workflow,
)
from norma.hooks import Block
from norma.testing import Scripted, call


@dataclass
class Order:
    id: int
    total: Decimal


class Note(pydantic.BaseModel):
    text: str


class Declined(Exception):
    def __init__(self, code, why):
        super().__init__(why)
        self.code = code


async def test_what_was_approved_is_what_is_paid_and_nothing_is_done_twice(at):
    paid, loaded = [], []
    model = Scripted("80", "90")

    def load(id: int) -> Order:
        loaded.append(id)
        return Order(id, Decimal("1.50"))

    @workflow
    async def refund(flow, ticket: Order) -> Note:
        order = await flow.step(load, ticket.id)
        amount = await ask(model, f"How much of {order.total}?", output=int)
        return Note(text=await flow.call(paying(paid), amount=amount))

    ticket = Order(7, Decimal(0))
    for _ in range(2):
        with pytest.raises(NeedsApproval) as paused:
            await refund.run(ticket, **at)
    session = refund.session(at["id"], journal=at["journal"])
    assert await session.pending() == paused.value.calls
    await session.approve(paused.value.calls[0].id)
    results = [await session.resume(), await refund.run(ticket, **at), await session.resume()]
    assert [each.output for each in results] == [Note(text="Paid 80.")] * 3
    assert (loaded, paid, len(model.requests)) == ([7], [80], 1)
    assert [each.name for each in results[0].calls] == ["pay"]


async def test_values_come_back_as_they_were(at):
    def annotated() -> list[Order]:
        return [Order(1, Decimal("2.10"))]

    values = [None, 1.0, {"a": [1]}, (1, 2), b"\xff", {1}, Note(text="a"), Order(1, Decimal(1))]
    seen = []

    @workflow
    async def collect(flow):
        made = [await flow.step(lambda each=each: each) for each in values]
        seen.append([*made, *[await flow.step(f) for f in (annotated, uuid.uuid4, datetime.now)]])
        await flow.wait("go")

    await through_a_wait(collect, **at)
    assert repr(seen[0]) == repr(seen[1])


@pytest.mark.parametrize(
    "value", [object(), float("nan"), [Order(1, Decimal(1))], {1: 2}, "\ud800"]
)
async def test_a_value_that_would_not_come_back_stops_it_and_loses_nothing(at, value):
    ran = []

    @workflow
    async def keep(flow):
        await flow.step(ran.append, "first")
        with suppress(Exception):
            await flow.step(lambda: value)
        return "done"

    with pytest.raises(SetupError, match="step <lambda> cannot be stored") as refused:
        await keep.run(**at)
    assert refused.value.value is value
    value = 1
    assert ((await keep.run(**at)).output, ran) == ("done", ["first"])


async def test_an_id_is_for_one_workflow_and_its_arguments(at):
    @workflow
    async def echo(flow, data):
        return data

    await echo.run({"a": 1, "b": 2}, **at)
    with pytest.raises(SetupError, match=r"began as echo\(.*with other arguments"):
        await echo.run({"a": 2}, **at)
    with pytest.raises(SetupError, match="and not as other"):
        await workflow(name="other")(echo.function).run({"a": 1, "b": 2}, **at)
    assert (await echo.run({"b": 2, "a": 1}, **at)).output == {"a": 1, "b": 2}


async def test_a_handled_error_is_replayed_and_one_that_gets_out_is_tried_again(at, virtual_clock):
    tries = []

    async def flaky(name, good_from):
        tries.append(name)
        if tries.count(name) < good_from:
            raise Declined(51, "no funds")
        return name

    @workflow
    async def charge(flow):
        try:
            first = await flow.step(flaky, "a", 2)
        except Declined as declined:
            first = f"{declined.code} {declined}"
        return [first, await flow.step(flaky, "b", 4, retries=1)]

    with pytest.raises(Declined):
        await charge.run(**at)
    assert (await charge.run(**at)).output == ["51 no funds", "b"]
    assert tries == ["a", "b", "b", "b", "b"]


@pytest.mark.parametrize("order", ["abc", "cab", "bca"])
async def test_branches_run_side_by_side_and_replay_in_the_order_that_they_ended(at, order):
    gates = {name: asyncio.Event() for name in "abc"}
    seen = []

    async def slow(name):
        await gates[name].wait()
        return name

    @workflow
    async def race(flow):
        heard = []

        async def branch(name):
            heard.append(await flow.step(slow, name))
            gates[order[len(heard) % 3]].set()
            await flow.step(uuid.uuid4)
            return await flow.step(len, "".join(heard[:1]))

        async with asyncio.TaskGroup() as group:
            for name in "abc":
                group.create_task(branch(name))
            gates[order[0]].set()
        seen.append("".join(heard))
        await flow.wait("go")

    await through_a_wait(race, **at)
    assert seen == [order, order]


async def test_the_winner_of_a_race_and_a_timeout_stay_so(at):
    delays = {"hare": 0, "tortoise": 60}

    async def run(name):
        await asyncio.sleep(delays[name])
        return name

    @workflow
    async def race(flow):
        tasks = [asyncio.create_task(flow.step(run, name)) for name in delays]
        (won,), (lost,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        lost.cancel()
        try:
            late = await asyncio.wait_for(flow.step(run, "tortoise"), 0.02)
        except TimeoutError:
            late = "late"
        await flow.step(str, late)
        delays.update(hare=60, tortoise=0)
        await flow.wait("go")
        return [won.result(), late]

    assert (await through_a_wait(race, **at)).output == ["hare", "late"]


async def test_a_wait_does_not_stop_a_branch_that_can_get_on(at):
    done = []
    limit = None

    async def busy(flow):
        await asyncio.sleep(0.05)
        await flow.step(done.append, 1)

    async def limited(flow):
        async with limit:
            return await flow.wait("go")

    @workflow
    async def both(flow):
        nonlocal limit
        limit = asyncio.Semaphore(1)
        await asyncio.gather(busy(flow), limited(flow), limited(flow))

    with pytest.raises(Waiting):
        await both.run(**at)
    assert done == [1]


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ("a X b", "comes to the step X without the step b"),
        ("a", "ends without the step b"),
        ("b a", "without the step a"),
        ("a a b", "comes to the step a without the step b"),
        ("a b!", "gives the step b other arguments"),
    ],
)
async def test_changed_code_is_stopped_before_it_does_anything(at, now, said):
    ran = []

    @workflow
    async def work(flow):
        for word in plan.split():

            def step(argument):
                ran.append(argument)

            step.__name__ = word[0]
            with suppress(Exception):
                await flow.step(step, word)
        if "b" in plan:
            await flow.wait("go")

    plan = "a b"
    with pytest.raises(Waiting):
        await work.run(**at)
    plan = now
    with pytest.raises(WorkflowChanged, match=said):
        await work.run(**at)
    assert ran == ["a", "b"]


async def test_steps_can_be_added_at_the_end_or_under_a_mark(at):
    ran = []

    async def before(flow):
        await flow.step(ran.append, "a")
        await flow.wait("go")

    async def after(flow):
        if await flow.has_change("check"):
            await flow.step(ran.append, "check")
        await before(flow)
        await flow.step(ran.append, "end")

    old, new = (workflow(name="case")(each) for each in (before, after))
    with pytest.raises(Waiting):
        await old.run(**at)
    await through_a_wait(new, **at)
    await through_a_wait(new, **at | {"id": "next"})
    assert ran == ["a", "end", "check", "a", "end"]


async def test_events_come_before_or_after_and_each_serves_one_wait(at):
    @workflow(journal=at["journal"])
    async def talk(flow):
        return [(await flow.wait("note", output=Note)).text, *[await flow.wait("n") for _ in "ab"]]

    session = talk.session("case")
    with pytest.raises(SetupError, match="no session 'case'"):
        await session.send("note")
    with pytest.raises(Waiting) as waiting:
        await talk.run(id="case")
    assert waiting.value.until is None
    assert [await session.send("n", n) for n in (1, 2)] == [False, False]
    with pytest.raises(SetupError, match="not what the wait for 'note' takes"):
        await session.send("note", {"txt": "a"})
    assert await session.send("note", Note(text="a"))
    assert (await talk.run(id="case")).output == ["a", 1, 2]
    with pytest.raises(SetupError, match="has completed, so nothing would take the event 'n'"):
        await session.send("n", 3)


async def test_the_virtual_clock_skips_sleeps_and_time_limits(virtual_clock):
    @workflow(budget=Budget(time="1min"))
    async def patient(flow):
        await flow.sleep("30d")
        with suppress(TimeoutError):
            return await flow.wait("reply", timeout="3d")
        return "no reply"

    assert (await patient.run()).output == "no reply"
    assert virtual_clock.skipped == pytest.approx(33 * 86_400, abs=60)
    virtual_clock.stops_for_events = True
    with pytest.raises(Waiting, match="'reply'"):
        await patient.run(id="answered")
    await patient.session("answered").send("reply", "Yes.")
    assert (await patient.run(id="answered")).output == "Yes."


async def test_with_wait_it_stays_through_events_and_approvals(at):
    paid = []

    @workflow(journal=at["journal"])
    async def case(flow):
        return await flow.call(paying(paid), amount=await flow.wait("amount"))

    with pytest.raises(Waiting):
        await case.run(id="case")
    staying = asyncio.create_task(case.run(id="case", wait=True))
    session = case.session("case")
    await session.send("amount", 5)
    while not (pending := await session.pending()):
        await asyncio.sleep(0.01)
    await session.approve(pending[0].id)
    assert (await staying).output == "Paid 5."


async def test_one_budget_covers_it_across_runs_and_cannot_be_caught(at):
    async def buy(n):
        async with spend("data", at_most=1) as charge:
            charge.settle(1)

    @workflow
    async def shop(flow):
        for n in range(3):
            with suppress(Exception):
                await flow.step(buy, n)
            await flow.wait("go")

    with pytest.raises(Waiting):
        await shop.run(**at, budget=Budget(cost=2))
    for _ in range(3):
        await shop.session("case", journal=at["journal"]).send("go")
    with pytest.raises(OverBudget, match="the workflow's budget") as over:
        await shop.run(**at)
    assert float(over.value.result.cost) == 2
    assert float((await shop.run(**at, budget=Budget(cost=3))).cost) == 3


async def test_calls_meet_rules_and_hooks_and_so_do_its_agents(at):
    paid = []
    pay = paying(paid)
    agent = Agent(
        Scripted(call("pay", amount=500), "Could not."),
        tools=[pay],
        permissions=Permissions(allow=["pay"]),
    )

    @workflow(
        permissions=Permissions(allow=["pay"]),
        hooks={"PreToolUse": lambda ctx, call: Block("No.") if call.input["amount"] > 99 else None},
    )
    async def case(flow):
        await flow.call(pay, amount=5)
        with pytest.raises(CallFailed, match="Blocked: No") as failed:
            await flow.call(pay, amount=500)
        return [failed.value.status, (await agent.run("Pay.")).calls[0].status]

    assert ((await case.run(**at)).output, paid) == (["denied", "denied"], [5])


async def test_an_agent_in_it_pauses_and_keeps_its_conversation(at):
    paid, seen = [], []
    model = Scripted("Hello.", call("pay", amount=5), "Paid.", *["No JSON."] * 3, "Streamed.")
    agent = Agent(model, tools=[paying(paid)])

    @workflow(journal=at["journal"])
    async def case(flow):
        talk = agent.session()
        await talk.run("Hi.")
        result = await talk.run("Pay.")
        try:
            await agent.run("Count.", output=int)
        except Invalid as invalid:
            said = invalid.result.text
        async with agent.stream("More.") as run:
            streamed = "".join([each.text async for each in run if isinstance(each, events.Text)])
        seen.append((len(result.messages), result.calls[0].text, said, streamed, run.result.text))
        await flow.wait("go")

    with pytest.raises(NeedsApproval) as paused:
        await case.run(id="case")
    await case.session("case").approve(paused.value.calls[0].id)
    await through_a_wait(case, **at)
    assert seen == [(6, "Paid 5.", "No JSON.", "Streamed.", "Streamed.")] * 2
    assert (paid, len(model.requests)) == ([5], 7)


async def test_what_could_not_be_replayed_is_refused():
    @workflow
    async def inner(flow):
        return 1

    @workflow
    async def outer(flow):
        with pytest.raises(SetupError, match=r"give that to flow\.step"):
            await spend("data", at_most=1).__aenter__()
        with pytest.raises(SetupError, match=r"await inner\(flow"):
            await inner.run()
        with pytest.raises(SetupError, match=r"use flow\.call"):
            await flow.step(paying([]), amount=1)
        with pytest.raises(SetupError, match="inside another step"):
            await flow.step(flow.sleep, 0)
        return await inner(flow)

    assert (await outer.run()).output == 1
