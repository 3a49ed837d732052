"""A replay sees what the first run saw, and a run that fails or waits loses nothing."""

import asyncio
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from flows import paying, through_a_wait

from norma import (
    Agent,
    NeedsApproval,
    SetupError,
    Waiting,
    WorkflowChanged,
    ask,
    workflow,
)
from norma.agent.workflows import waits
from norma.hooks import Replace
from norma.testing import Scripted, call


@pytest.mark.parametrize("by_agent", [False, True])
@pytest.mark.parametrize("in_time", [True, False])
async def test_an_approval_and_a_timer_are_heard_as_they_came(at, monkeypatch, in_time, by_agent):
    monkeypatch.setattr(waits, "NAP", 0)
    paid = []
    pay = paying(paid)
    clerk = Agent(Scripted(call("pay", amount=5), "Paid."), tools=[pay])

    @workflow
    async def case(flow):
        paying = asyncio.create_task(clerk.run("Pay.") if by_agent else flow.call(pay, amount=5))
        timer = asyncio.create_task(flow.sleep("1h"))
        await asyncio.wait([paying, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        return "too late" if paying.cancel() else "paid"

    with pytest.raises(NeedsApproval) as paused:
        await case.run(**at)
    due = paused.value.until
    monkeypatch.setattr("time.time", lambda: due + (-60 if in_time else 60))
    await case.session(at["id"], journal=at["journal"]).approve(paused.value.calls[0].id)
    monkeypatch.setattr("time.time", lambda: due + 120)
    assert ((await case.run(**at)).output, paid) == (("paid", [5]) if in_time else ("too late", []))


async def test_a_failed_gather_keeps_its_other_steps_and_tries_the_failed_one_again(at):
    done, errors = [], [OSError("down")]

    async def slow(name):
        await asyncio.sleep(0.05)
        done.append(name)

    async def flaky():
        await asyncio.sleep(0.01)
        if errors:
            raise errors.pop()

    async def failing(flow):
        try:
            await flow.step(flaky)
        finally:
            await asyncio.sleep(0.06)

    async def other(flow):
        await flow.step(slow, "first")
        await flow.step(slow, "second")

    @workflow
    async def both(flow):
        await asyncio.gather(failing(flow), other(flow))
        return "ended"

    with pytest.raises(OSError, match="down"):
        await both.run(**at)
    assert (await both.run(**at)).output == "ended"
    assert done == ["first", "second"]


async def test_lambdas_that_change_places_are_noticed(at):
    steps = [lambda: "buyer", lambda: "seller"]

    @workflow
    async def trade(flow):
        names = [await flow.step(each) for each in steps]
        await flow.wait("go")
        return names

    with pytest.raises(Waiting):
        await trade.run(**at)
    steps.reverse()
    with pytest.raises(WorkflowChanged):
        await trade.run(**at)


async def test_a_step_may_not_change_its_arguments():
    @workflow
    async def collect(flow):
        found = []
        await flow.step(list.append, found, "one")
        return found

    with pytest.raises(SetupError, match="its arguments changed as it ran"):
        await collect.run()


async def test_the_first_run_gets_what_a_replay_will(at):
    seen = []

    class Refusal(Exception):
        pass

    def now() -> datetime:
        return datetime(2027, 3, 27, 12, tzinfo=ZoneInfo("Europe/Oslo"))

    def refuse():
        error = Refusal("no")
        error.body = {"codes": [4, 2]}
        raise error

    @workflow
    async def case(flow):
        when = await flow.step(now)
        with pytest.raises(FileNotFoundError) as missing:
            await flow.step(open, "absent.txt")
        with pytest.raises(Refusal) as refusal:
            await flow.step(refuse)
        seen.append((repr(when), missing.value.filename, missing.value.errno, refusal.value.body))
        await flow.wait("go")

    await through_a_wait(case, **at)
    assert seen[0] == seen[1]
    assert seen[0][1:] == ("absent.txt", 2, {"codes": [4, 2]})


async def test_a_type_can_gain_fields_wherever_its_values_are_passed(at):
    def written_for(order_type):
        def show(order: order_type) -> str:
            return f"order {order.id}"

        @workflow(name="case")
        async def case(flow, order: order_type):
            shown = await flow.step(show, order)
            await flow.wait("go")
            return shown

        return case

    @dataclass
    class Order:
        id: int

    with pytest.raises(Waiting):
        await written_for(Order).run(Order(7), **at)
    fields = [("id", int), ("unit", str, "kg"), ("tags", list[str], field(default_factory=list))]
    wider = make_dataclass("Order", fields)
    assert (await through_a_wait(written_for(wider), wider(7), **at)).output == "order 7"
    with pytest.raises(SetupError, match="with other arguments"):
        await written_for(wider).run(wider(7, "g"), **at)


async def test_an_agent_cannot_take_over_its_session(at):
    @workflow
    async def case(flow):
        return await flow.wait("go")

    with pytest.raises(Waiting):
        await case.run(**at)
    with pytest.raises(SetupError, match="is a run of the workflow case"):
        await Agent(Scripted("Hi."), journal=at["journal"]).session(at["id"]).run("Hello.")
    assert (await through_a_wait(case, **at)).reason == "completed"


async def test_its_hooks_on_prompts_and_replies_guard_its_asks():
    model = Scripted("a secret", "a secret")

    def redact(ctx, text):
        return Replace(text.replace("secret", "[hidden]"))

    @workflow(hooks={"UserPromptSubmit": redact, "Reply": redact})
    async def case(flow):
        return [await ask(model, "my secret"), (await Agent(model).run("my secret")).text]

    assert (await case.run()).output == ["a [hidden]"] * 2
    assert [each.messages[0].text for each in model.requests] == ["my [hidden]"] * 2
