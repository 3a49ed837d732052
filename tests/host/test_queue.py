"""The embedded queue, with plain functions for workers."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from norma import Failure, SetupError
from norma.host.jobs import JobProgress, JobStep, MailboxFull, Work
from norma.host.queue import Queue
from norma.host.table import Table


def work(prompt, **options):
    return Work((JobStep(prompt),), **options)


class Crew:
    """A job named "hold..." waits for `go`, and one named "fail..." fails."""

    def __init__(self):
        self.began, self.go, self.holding = [], asyncio.Event(), asyncio.Event()

    async def __call__(self, ticket):
        self.began.append(prompt := ticket.job.title)
        if prompt.startswith("hold"):
            self.holding.set()
            await self.go.wait()
        if prompt.startswith("fail"):
            raise RuntimeError("no luck")
        await ticket.save(JobProgress(text=prompt.upper()))


@pytest.fixture
def opened(tmp_path):
    @asynccontextmanager
    async def open(**options):
        crew = Crew()
        async with Queue(tmp_path / "jobs.db", crew, **options) as queue:
            yield queue, crew

    return open


async def test_a_sessions_jobs_run_in_order_while_others_overlap(opened):
    async with opened() as (queue, crew):
        await queue.submit(work("hold", session="a"))
        second = await queue.submit(work("second", session="a"))
        await crew.holding.wait()
        other = await queue.submit(work("other"))
        assert (await queue.wait(other.id)).text == "OTHER"
        assert crew.began == ["hold", "other"]
        crew.go.set()
        assert (await queue.wait(second.id)).status == "done"


async def test_queued_jobs_are_reordered_cancelled_and_deleted(opened):
    async with opened(concurrency=1) as (queue, crew):
        await queue.pause()
        a, b, c, d, e = [await queue.submit(work(name)) for name in "abcde"]
        await queue.move(c.id)
        await queue.move(a.id, before=e.id)
        assert (await queue.cancel(b.id)).status == "cancelled"
        await queue.delete(d.id)
        with pytest.raises(SetupError, match="only queued jobs"):
            await queue.move(b.id)
        await queue.unpause()
        await queue.wait(e.id)
        assert crew.began == ["c", "a", "e"]
        assert [job.title for job in await queue.list()] == ["c", "b", "a", "e"]


async def test_only_a_person_lifts_their_own_pause(opened):
    async with opened() as (queue, crew):
        await queue.pause()
        await queue.pause("agent")
        job = await queue.submit(work("x"))
        with pytest.raises(SetupError, match="only a person"):
            await queue.unpause("agent")
    async with opened() as (queue, crew):
        await asyncio.sleep(0.02)
        assert (await queue.paused()).by == "person" and not crew.began
        await queue.unpause()
        assert (await queue.wait(job.id)).status == "done"


async def test_a_failure_pauses_the_queue_until_that_job_is_dealt_with(opened):
    async with opened(concurrency=1) as (queue, crew):
        other = await queue.cancel((await queue.submit(work("other", delay=999))).id)
        failing = await queue.submit(work("fail"))
        assert (await queue.wait(failing.id)).error == "RuntimeError: no luck"
        later = await queue.submit(work("later"))
        await queue.retry(other.id)
        assert "no luck" in (await queue.paused()).why and crew.began == ["fail"]
        await queue.delete(failing.id)
        assert (await queue.wait(later.id)).status == "done"


async def test_restarts_keep_their_place_and_then_the_rest_become_dead_letters(opened):
    async with opened() as (queue, crew):
        await queue.submit(work("fail", session="a", restarts=1, on_failure="stop"))
        behind = await queue.submit(work("behind", session="a"))
        assert (await queue.wait(behind.id)).reason == "session_stopped"
        assert crew.began == ["fail", "fail"] and len(await queue.list(["failed"])) == 2
        await queue.retry(behind.id)
        assert (await queue.wait(behind.id)).text == "BEHIND"


async def test_a_full_mailbox_refuses_drops_or_waits(opened):
    async with opened(mailbox=1) as (queue, crew):
        await queue.pause()
        await queue.submit(work("old", session="a"))
        with pytest.raises(MailboxFull):
            await queue.submit(work("refused", session="a"))
        await queue.submit(work("dropped", session="a", when_full="drop_newest"))
        await queue.submit(work("new", session="a", when_full="drop_oldest"))
        patient = asyncio.create_task(queue.submit(work("patient", session="a", when_full="wait")))
        await asyncio.sleep(0)
        await queue.unpause()
        await queue.wait((await patient).id)
        assert crew.began == ["new", "patient"]
        assert [job.title for job in await queue.list(["failed"])] == ["old", "dropped"]


async def test_ids_steering_and_lists_have_their_bounds(opened):
    async with opened() as (queue, _):
        await queue.pause(why="\0\ud800" * 10**5)
        first, last = await queue.submit(work("a")), await queue.submit(work("b"))
        for wrong in ("", "a\0", "\ud800", "%", "x" * 10**6):
            with pytest.raises(SetupError, match="^there is no job .{,120}$"):
                await queue.find(wrong)
        assert await queue.find(first.id[:9]) == first and await queue.list(last=1) == [last]
        await queue.steer(first.id, "x" * 2**19)
        with pytest.raises(SetupError, match="1 MiB of steering"):
            await queue.steer(first.id, "x" * 2**19)
        assert len((await queue.paused()).why) < 2000 and await queue.count(["queued"]) == 2


async def test_a_full_queue_refuses(opened, monkeypatch):
    monkeypatch.setattr("norma.host.rows.MAX_QUEUED", 3)
    async with opened() as (queue, _):
        await queue.pause()
        jobs = [await queue.submit(work(name)) for name in "abc"]
        with pytest.raises(MailboxFull, match="3 jobs are queued"):
            await queue.submit(work("d"))
        await queue.cancel(jobs[0].id)
        await queue.submit(work("d"))


async def test_a_host_without_a_guest_cancels_the_job_of_one_that_died(tmp_path):
    with closing(Table(tmp_path / "jobs.db")) as table:
        table.owner = "dead"
        job, _ = await table.change(lambda rows: rows.start(rows.add(work("x"), 1)))
    async with Queue(tmp_path / "jobs.db", None) as queue:
        assert (await queue.cancel(job.id)).status == "cancelled"


async def test_a_delayed_job_lets_later_ones_pass(opened):
    async with opened() as (queue, crew):
        late = await queue.submit(work("late", session="a", delay=0.2))
        await queue.submit(work("prompt", session="a"))
        await queue.wait(late.id)
        assert crew.began == ["prompt", "late"]


async def test_two_hosts_keep_to_their_own_jobs_until_one_is_gone(opened):
    async with opened() as (second, idle):
        async with opened(concurrency=1) as (first, busy):
            held = await first.submit(work("hold 1"))
            queued = await first.submit(work("hold 2"))
            await busy.holding.wait()
            await asyncio.sleep(0.3)
            assert [job.status for job in await second.list()] == ["running", "queued"]
            assert (await second.cancel(held.id)).status == "cancelled" and not idle.began
        idle.go.set()
        assert (await second.wait(queued.id)).text == "HOLD 2"
        assert idle.began == ["hold 2"]


async def test_a_failure_that_mentions_cancelling_is_still_a_failure(tmp_path):
    async def worker(ticket):
        raise Failure("the order was cancelled: context canceled")

    async with Queue(tmp_path / "jobs.db", worker) as queue:
        assert (await queue.wait((await queue.submit(work("x"))).id)).status == "failed"
