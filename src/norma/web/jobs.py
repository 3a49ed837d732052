"""The jobs in this project's queue."""

from contextlib import closing
from pathlib import Path

from ..host.jobs import UNFINISHED, Job
from ..host.places import Places
from ..host.queue import Queue
from ..host.table import Table
from ..journal.approvals import pending
from ..journal.store import Journal
from ..lang.problems import counted
from .frame import View
from .markup import Child, h, url
from .parts import empty, heading, money, pill, table, when

_LISTED = 100


async def jobs(journal: Journal, root: Path) -> View:
    body: list[Child] = []
    if places := _hosted(root):
        with closing(Table(places.queue)) as queue:
            pause, listed = queue.pause(), queue.having(())
        if pause:
            body.append(h("p.banner.wait", h("b", "The queue is paused. "), pause.why))
        ended = sorted(
            (job for job in listed if job.status not in UNFINISHED), key=lambda job: -job.ended
        )
        groups = {
            "In the queue": [job for job in listed if job.status in UNFINISHED],
            "Ended": ended,
        }
        for title, group in groups.items():
            if rows := [
                await _row(journal, places.session_id(job.session), job) for job in group[:_LISTED]
            ]:
                titles = [f"{title}: {len(group):,}", "Status", "Progress", "Queued", "Cost"]
                body.append(h("div.work", table(titles, rows, numbers=3)))
    nothing = empty("No jobs yet", "Work that is queued on this project's host appears here.")
    return View("Jobs", [heading("Jobs"), body or nothing], "jobs")


async def carry_on(journal: Journal, session: str) -> None:
    """Put a job that waited back in its queue, once all of its session's calls are answered."""
    about = await journal.about(session)
    places = about and about.root and Path(about.root).is_dir() and _hosted(Path(about.root))
    if places and not await pending(journal, session):
        async with Queue(places.queue, None) as queue:
            for job in await queue.list(["waiting"]):
                if places.session_id(job.session) == session:
                    await queue.retry(job.id)


def _hosted(root: Path) -> Places | None:
    """The nearest project that has a queue."""
    return next((p for p in map(Places, (root, *root.parents)) if p.queue.is_file()), None)


async def _row(journal: Journal, session: str, job: Job) -> list[Child]:
    begun, done = await journal.about(session), job.progress.steps
    title = h("a", h("b", job.title), href=begun and url("session", id=session))
    why = job.error or job.progress.lacking
    progress = counted(done, "round") if job.work.goal else f"{done} of {len(job.work.steps)}"
    named = [title, why and h("div.note.plain", why[:300])]
    return [named, pill(job.status), progress, when(job.created), money(job.cost.micros)]
