"""Jobs that wait: for a time, for a post, or for money."""

import asyncio
import time

import pytest
from provider import Reply

from norma import Budget, Price
from norma.budgets import accounts
from norma.core.failures import Waiting
from norma.core.limits import Account
from norma.core.messages import user_message
from norma.host.spending import JobSpending
from norma.journal.facts import Steer
from norma.testing import Scripted

PRICE = Price(input=3, output=15)


async def reaches(host, job, status, starts=1):
    async with asyncio.timeout(30):
        while True:
            job = await host.jobs.get(job.id)
            if job.status == status and job.starts >= starts:
                return job
            await asyncio.sleep(0.01)


async def set_budget(journal, name, dollars):
    account = Account(name, round(dollars * 1e6), "day")
    await journal.transact(lambda db: accounts.pin(journal, db, account, int(time.time())))


def waits(*times):
    """A guest that waits until each of these times in turn, and then answers."""
    left = list(times)

    async def guest(state):
        if left:
            raise Waiting("it waits", left.pop(0))
        return "Woken."

    return guest


async def test_a_job_sleeps_without_its_place_and_wakes_on_time(hosting):
    until = time.time() + 0.2
    async with hosting(guest=waits(until, None), concurrency=1) as host:
        job = await host.submit("Sleep.")
        job = await reaches(host, job, "waiting", starts=2)
        assert time.time() >= until and await host.jobs.paused() is None
        other = await host.jobs.wait((await host.submit("Other.")).id)
        assert (other.status, (await host.jobs.cancel(job.id)).status) == ("done", "cancelled")


@pytest.mark.slow
async def test_each_post_wakes_a_job_once_even_if_no_host_was_running(hosting):
    guest = waits(None, None, time.time() + 999)
    note = Steer(user_message("Hello."))
    async with hosting(guest=guest) as host:
        job = await reaches(host, await host.submit("Wait."), "waiting")
        await host.journal.post(job.waits_in, note)
        await reaches(host, job, "waiting", starts=2)
    await host.journal.post(job.waits_in, note)
    async with hosting(guest=guest) as host:
        job = await reaches(host, job, "waiting", starts=3)
        assert not await host.jobs.carry_on(job)
        await host.journal.post(job.waits_in, note)
        job = await host.jobs.wait(job.id)
    assert (job.text, job.starts, job.retries) == ("Woken.", 4, 0)


async def test_a_post_that_comes_as_the_run_ends_is_not_missed(hosting):
    async def guest(state):
        if state.resumed:
            return "Woken."
        await host.journal.post(host.session_id(state.session), Steer(user_message("Hello.")))
        raise Waiting("it waits")

    async with hosting(guest=guest) as host:
        assert (await host.jobs.wait((await host.submit("Wait.")).id)).text == "Woken."


async def test_jobs_wait_for_a_named_budget_and_go_on_once_it_is_raised(hosting):
    model = Scripted("One.", "Two.", price=PRICE)
    async with hosting(model, budget=Budget(name="team/ana", cost=5, per="day")) as host:
        await set_budget(host.journal, "team", 0)
        jobs = [await host.jobs.wait((await host.submit(name)).id) for name in "ab"]
        assert {(job.status, job.reason) for job in jobs} == {("waiting", "over_budget")}
        assert "the budget team has" in jobs[0].error and await host.jobs.paused() is None
        own = await host.submit("c", budget=Budget(cost="$0.000001"), on_failure="continue")
        assert (await host.jobs.wait(own.id)).status == "failed"
        await set_budget(host.journal, "team", 1)
        jobs = [await host.jobs.wait(job.id) for job in jobs]
    assert {(job.status, job.starts, job.retries) for job in jobs} == {("done", 2, 0)}


async def test_a_job_that_has_stopped_has_its_worst_case_without_its_session(hosting, provider):
    provider.script(Reply(then="hang"))
    async with hosting(provider.model()) as host:
        job = await host.submit("Go.", budget=Budget(cost=1))
        while not provider.in_flight:
            await asyncio.sleep(0.005)
        job = await host.jobs.cancel(job.id)
        assert await JobSpending(None).counted(job, "unread") == job
    assert 0 < job.up_to == job.cost.micros


async def test_a_job_keeps_its_hosts_named_budget_on_a_host_that_has_none(hosting):
    async with hosting("Unused.", budget=Budget(name="team", cost=0)) as host:
        await host.jobs.pause()
        job = await host.submit("Go.")
    async with hosting(Scripted("Spent.", price=PRICE)) as host:
        await host.jobs.unpause()
        assert (await host.jobs.wait(job.id)).reason == "over_budget"
    async with hosting(
        Scripted("Raised.", price=PRICE), budget=Budget(name="team", cost=1)
    ) as host:
        assert (await host.jobs.wait(job.id)).text == "Raised."
