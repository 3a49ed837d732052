"""A host wakes a workflow for its sleeps, events and approvals; a function guest is one too."""

import asyncio

import pytest

from norma import Budget, NeedsApproval, SetupError, ask, tool, workflow
from norma.agent.workflows import waits
from norma.host import Host
from norma.testing import Scripted

paid = []


@tool
def pay(amount: int) -> str:
    paid.append(amount)
    return f"Paid {amount}."


@workflow(budget=Budget(cost=1))
async def refund(flow, most: int) -> str:
    await flow.sleep(0.05)
    return await flow.call(pay, amount=min(most, await flow.wait("amount")))


async def until(host, job, *standing):
    while ((job := await host.jobs.get(job.id)).status, job.reason)[: len(standing)] != standing:
        assert job.status != "failed", job.error
        await asyncio.sleep(0.01)
    return job


@pytest.mark.slow
async def test_a_job_is_woken_by_whichever_host_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr(waits, "NAP", 0)
    paid.clear()
    settings = {"root": tmp_path, "data": tmp_path / "data"}
    async with Host(**settings) as front:
        job = await front.start(refund, 50, id="case")
        assert await front.send_event(job, "amount", 80) is False
    async with Host(workflows=[refund], **settings) as host:
        job = await until(host, job, "waiting", "needs_approval")
        assert job.work.limits.cost == 1_000_000
    async with Host(workflows=[refund], **settings) as host:
        await host.answer(job, (await host.pending(job))[0].id, True)
        assert (await until(host, job, "done")).text == "Paid 50."
        with pytest.raises(SetupError, match="with other arguments"):
            await host.start(refund, 60, id="case")
        assert (
            await until(host, await host.start(refund, 50, id="case"), "done")
        ).text == "Paid 50."
    assert paid == [50]


async def test_a_function_guest_asks_once_and_its_reads_overlap(tmp_path):
    model, both = Scripted("7", "8"), asyncio.Barrier(2)
    paid.clear()

    @tool(read_only=True)
    async def look_up(name: str) -> str:
        await both.wait()
        return name

    async def guest(state):
        await asyncio.gather(host.call("look_up", name="a"), host.call("look_up", name="b"))
        amount = await state.flow.step(int, await ask(model, "How much?"))
        return (await host.call("pay", amount=amount)).text

    async with Host(guest, root=tmp_path, data=tmp_path / "data", tools=[look_up, pay]) as host:
        with pytest.raises(NeedsApproval) as paused:
            await host.run("Refund.")
        await host.answer("main", paused.value.calls[0].id, True)
        assert (await host.resume("main")).reply == "Paid 7."
    assert (paid, len(model.requests)) == ([7], 1)
