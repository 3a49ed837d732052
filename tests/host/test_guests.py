"""Guests of one's own, and the terms that hold for them."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest
from host.test_jobs import finish, retry

from norma import (
    Agent,
    Budget,
    Context,
    Invalid,
    NeedsApproval,
    OutOfTurns,
    PastDeadline,
    Permissions,
    Price,
    SetupError,
    Stopped,
    ask,
    tool,
)
from norma.hooks import Block, Replace
from norma.testing import Scripted, call
from norma.tools import coding_tools


@tool(read_only=True)
def who(ctx: Context[object]) -> str:
    return f"{ctx.value} in {ctx.session_id}"


@tool(read_only=True)
async def spend() -> str:
    return await ask(Scripted("Paid.", price=Price(0, 0, request=0.01)), "Go.") and "Paid."


@pytest.fixture(params=["guest", "phase", "gate"])
def thinking(request, hosting):
    """A host on which `think(host, state)` runs, in each place where code can be part of a run."""

    def make(think, **options):
        async def body(state):
            state.values["said"] = state.reply = await think(host, state)

        guest = body if request.param == "guest" else Scripted(*["Done."] * 9)
        host = hosting(guest=guest, tools=[*coding_tools(), who, spend], **options)
        if request.param == "phase":
            host.lifecycle.replace("run_guest", body)
        elif request.param == "gate":
            host.lifecycle.on("before", "run_guest", lambda at: body(at.state))
        return host

    return make


async def test_a_call_in_a_run_has_its_rules(thinking, root):
    async def think(host, state):
        return (await host.call("Write", file_path=state.prompt, content="x")).status

    async with thinking(think) as host:
        runs = await asyncio.gather(
            host.run("a", session="a", read_only=True),
            host.run("b", session="b", deny="Edit(b)"),
            host.run("c", session="c"),
        )
        assert [run.values["said"] for run in runs] == ["denied", "denied", "ok"]
        assert (await finish(host, "d", read_only=True)).status == "done"
        assert (await finish(host, "e", deny=["Edit(e)"])).status == "done"
    assert [path.name for path in root.iterdir()] == ["c"]


async def test_calls_in_a_run_have_its_context_and_share_its_budget(thinking):
    async def think(host, state):
        said.clear()
        for name in state.prompt.split():
            said.append((await host.call(name)).text)
        return "Done."

    said = []
    async with thinking(think) as host:
        await host.run("who", context="ana")
        assert said[0].startswith("ana in")
        await host.run("spend " * 5, budget=Budget(cost=0.025))
        assert said.count("Paid.") == 2 and "OverBudget" in said[2]
        with suppress(OutOfTurns):
            await host.run("who who who", budget=Budget(turns=2))
        assert sum(each.startswith("None in") for each in said) == 2
        assert (await host.call("who")).text.startswith("None in")


async def test_a_gates_calls_and_the_guest_share_one_cap(hosting):
    async def gate(at):
        await host.call("spend")

    model = Scripted(call("spend"), call("spend"), "Done.", price=Price(0, 0))
    async with hosting(model, tools=[spend]) as host:
        host.lifecycle.on("before", "run_guest", gate)
        run = await host.run("Go.", budget=Budget(cost=0.025))
    assert [each.status for each in run.result.calls] == ["ok", "error"]


async def test_an_async_function_is_a_guest_whose_work_is_recorded(hosting):
    async def guest(state):
        seen = await asyncio.gather(host.call("who"), host.call("spend"))
        return f"{state.prompt} {state.feedforward} {seen[0].text}"

    events = []
    async with hosting(guest=guest, tools=[who, spend]) as host:
        run = await host.run("Hi.", feedforward="Open.", on_event=events.append)
        assert run.reply == f"Hi. Open. None in {host.session_id()}"
        assert [each.text for each in await host.history()] == ["Hi.", run.reply]
        assert ([each.name for each in run.result.calls], run.result.cost) == (
            ["who", "spend"],
            0.01,
        )
        assert [type(each).__name__ for each in events[-2:]] == ["Text", "Done"]
        job = await finish(host, ["One.", "Two."])
        assert job.text.startswith("Two.  None") and job.cost == 0.02
        await host.set(guest=(model := Scripted("Taken over.")))
        await host.chat("And now?")
    assert run.reply in [each.text for each in model.last_request.messages]


async def test_a_function_is_held_to_the_hooks_the_deadline_and_the_output(hosting):
    @dataclass
    class Count:
        n: int

    class Guest:
        async def __call__(self, state):
            await asyncio.sleep(state.values.get("sleep", 0))
            return state.values.get("answer", f"{state.prompt} 555")

    hooks = {
        "UserPromptSubmit": lambda ctx, text: Replace(text.replace("4111", "#")),
        "Reply": lambda ctx, text: Replace(text.replace("555", "#")),
        "Stop": lambda ctx, messages: Block("No.") if "stop" in messages[-1].text else None,
    }
    async with hosting(guest=Guest(), hooks=hooks) as host:
        assert await host.chat("4111") == "# #"
        assert [each.text for each in await host.history()] == ["#", "# #"]
        run = await host.run("Count.", output=Count, values={"answer": Count(2)})
        assert run.result.output == Count(2)
        for failure, options in [
            (Invalid, {"output": Count}),
            (Stopped, {"values": {"answer": "stop"}}),
            (PastDeadline, {"values": {"sleep": 30}, "budget": Budget(time=0.05)}),
        ]:
            with pytest.raises(failure):
                await host.chat("Go.", **options)


async def test_a_function_that_paused_or_failed_repeats_no_call(hosting):
    paid, tries = [], []

    @tool(approval=lambda ctx, amount: amount > 5)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return f"{len(paid)}{(await host.call('who')).status}"

    async def guest(state):
        said = []
        for amount in (1, 1, 9, 2):
            try:
                said.append((await host.call("pay", amount=amount)).text)
            except NeedsApproval:
                said.append("swallowed")
        tries.append(state.feedforward)
        return " ".join(said) if len(tries) > 1 else 1 / 0

    async with hosting(guest=guest, tools=[pay, who]) as host:
        job = await finish(host, "Pay.", feedforward="Kept.")
        assert (job.status, paid) == ("waiting", [1, 1])
    async with hosting(guest=guest, tools=[pay, who]) as host:
        await host.answer(job, (await host.pending(job))[0].id, True)
        assert "ZeroDivisionError" in (await host.jobs.wait(job.id)).error
        assert (await retry(host, job)).text == "1ok 2ok 3ok 4ok"
    assert (paid, tries) == ([1, 1, 9, 2], ["Kept."] * 2)


async def test_a_call_that_a_function_gives_up_on_is_closed(hosting):
    @tool(read_only=True)
    async def slow() -> None:
        await asyncio.sleep(30)

    async def guest(state):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(host.call("slow"), 0.02)
        state.values["left"] = asyncio.create_task(host.call("slow"))
        await asyncio.sleep(0.02)
        return "Done."

    async with hosting(guest=guest, tools=[slow]) as host:
        run = await host.run("Go.")
    assert (run.reply, [each.status for each in run.result.calls]) == ("Done.", ["unknown"] * 2)


async def test_a_guest_made_from_a_seat_has_the_hosts_hooks_and_system_or_is_refused(hosting):
    from norma.protocols.acp import AcpAgent

    model, hooks = Scripted(call("LS"), "Done."), {"PreToolUse": lambda ctx, call: Block("No.")}

    def whole(seat):
        return Agent(model, tools=seat.tools, **seat.settings)

    def bare(seat):
        return Agent(model, **seat.settings | {"hooks": {}})

    def other(seat):
        return AcpAgent([sys.executable], **seat.settings)

    async with hosting(guest=whole, system="Be brief.", hooks=hooks) as host:
        assert [each.status for each in (await host.run("Go.")).result.calls] == ["denied"]
        assert model.last_request.system.startswith("Be brief.")
        for words, changes in [
            ("drops the host's PreToolUse", {"guest": bare}),
            (
                "must take the host's .*system=",
                {"guest": lambda s: Agent(model, system="Mine.", **s.settings)},
            ),
            ("must take the host's .*hooks=", {"guest": other}),
            ("as text", {"guest": other, "hooks": {}, "system": lambda ctx: "Made."}),
            ("passes on", {"guest": Agent(model, permissions=Permissions())}),
        ]:
            with pytest.raises(SetupError, match=words):
                await host.set(**changes)
