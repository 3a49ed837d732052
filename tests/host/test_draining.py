"""A host that closes lets its mutating calls end, and leaves nothing in doubt for the next."""

import asyncio

import pytest

from norma import Agent, Permissions, tool, workflow
from norma.agent.toolsets.subagents import Subagent, Subagents
from norma.testing import Scripted, call


class Shop:
    """Tools that note their calls, and wait for `go`."""

    def __init__(self):
        self.paid, self.go, self.busy = [], asyncio.Event(), asyncio.Event()

        @tool(approval=False, interruptible=True)
        async def pay(n: int) -> str:
            self.busy.set()
            await self.go.wait()
            self.paid.append(n)
            return "Paid."

        @tool(read_only=True)
        async def look() -> str:
            self.busy.set()
            await self.go.wait()
            return "Seen."

        self.options = {"tools": [pay, look], "permissions": Permissions()}


def statuses(model):
    return [each.status for each in model.last_request.messages[-1].results]


async def test_the_call_under_way_ends_and_the_rest_of_its_turn_is_handed_on(hosting):
    shop, model = Shop(), Scripted([call("pay", n=1), call("pay", n=2)], "Done.")
    async with hosting(model, concurrency=1, **shop.options) as host:
        job, other = await host.submit("Pay."), await host.submit("Later.")
        await shop.busy.wait()
        asyncio.get_running_loop().call_later(0.05, shop.go.set)
        await host.drain()
        assert shop.paid == [1] and (await host.jobs.cancel(other.id)).starts == 0
    async with hosting(model, **shop.options) as host:
        job = await host.jobs.wait(job.id)
    assert (job.text, job.crashes, shop.paid, statuses(model)) == ("Done.", 0, [1, 2], ["ok"] * 2)


async def test_a_read_is_not_waited_for_and_is_made_again(hosting):
    shop, model = Shop(), Scripted(call("look"), "Done.")
    async with hosting(model, grace=999, **shop.options) as host:
        job = await host.submit("Look.")
        await shop.busy.wait()
    shop.go.set()
    async with hosting(model, **shop.options) as host:
        assert (await host.jobs.wait(job.id)).text == "Done."
    assert statuses(model) == ["ok"]


async def test_a_subagents_call_ends_too(hosting):
    shop, inner = Shop(), Scripted(call("pay", n=1), "Paid up.")
    helpers = [Subagents({"p": Subagent("Pays.", model=inner)})]
    model = Scripted(call("Agent", agent_type="p", prompt="Pay."), "Done.")
    async with hosting(model, guest_tools=helpers, **shop.options) as host:
        job = await host.submit("Go.")
        await shop.busy.wait()
        asyncio.get_running_loop().call_later(0.05, shop.go.set)
    async with hosting(model, guest_tools=helpers, **shop.options) as host:
        assert (await host.jobs.wait(job.id)).text == "Done."
    assert (shop.paid, statuses(inner), statuses(model)) == ([1], ["ok"], ["ok"])


async def test_a_workflows_steps_and_calls_each_happen_once(hosting):
    shop, noted = Shop(), []
    pay = shop.options["tools"][0]

    async def note() -> None:
        noted.append(1)
        shop.busy.set()
        await shop.go.wait()

    @workflow
    async def order(flow) -> str:
        await flow.step(note)
        return await flow.call(pay, n=1) + await flow.call(pay, n=2)

    job = None
    for _ in range(2):
        async with hosting(workflows=[order]) as host:
            job = job or await host.start(order)
            await shop.busy.wait()
            asyncio.get_running_loop().call_later(0.05, shop.go.set)
        shop.go.clear()
        shop.busy.clear()
    shop.go.set()
    async with hosting(workflows=[order]) as host:
        job = await host.jobs.wait(job.id)
    assert (job.text, job.starts, noted, shop.paid) == ("Paid.Paid.", 3, [1], [1, 2])


async def test_what_a_call_does_inside_goes_on(hosting):
    shop = Shop()

    @tool(approval=False)
    async def pay_twice() -> str:
        inner = Scripted(call("pay", n=1), call("pay", n=2), "Both.")
        return (await Agent(inner, **shop.options).run("Pay.")).text

    async with hosting(call("pay_twice"), tools=[pay_twice], grace=999) as host:
        await host.submit("Go.")
        await shop.busy.wait()
        asyncio.get_running_loop().call_later(0.05, shop.go.set)
    assert shop.paid == [1, 2]


async def test_a_call_that_outlasts_the_grace_is_never_made_again(hosting):
    shop, model = Shop(), Scripted(call("pay", n=1), "Checked.")
    async with hosting(model, grace=0.01, **shop.options) as host:
        job = await host.submit("Pay.")
        await shop.busy.wait()
    shop.go.set()
    async with hosting(model, **shop.options) as host:
        await host.jobs.wait(job.id)
    assert (shop.paid, statuses(model)) == ([], ["unknown"])


@pytest.mark.slow
async def test_a_tool_that_cannot_be_interrupted_does_not_hold_a_host_for_ever(hosting):
    @tool(approval=False)
    async def hang() -> str:
        busy.set()
        await asyncio.Future()

    busy = asyncio.Event()
    async with hosting(call("hang"), tools=[hang], grace=0) as host:
        job = await host.submit("Go.")
        await busy.wait()
    async with hosting(model := Scripted("Checked."), tools=[hang]) as host:
        await host.jobs.wait(job.id)
    assert statuses(model) == ["unknown"]


async def test_a_clients_call_ends_and_a_new_one_is_refused(hosting):
    shop = Shop()
    async with hosting(**shop.options) as host:
        first = asyncio.create_task(host.call("pay", n=1))
        await shop.busy.wait()
        draining = asyncio.create_task(host.drain())
        await asyncio.sleep(0)
        assert (await host.call("pay", n=2)).status == "not_run" and not draining.done()
        shop.go.set()
        await draining
    assert ((await first).status, shop.paid) == ("ok", [1])
