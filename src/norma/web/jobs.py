"""The jobs in this project's queue, and in those of a cluster."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..core.text import one_line
from ..host.jobs import UNFINISHED, Job, JobStatus
from ..host.places import Places, digest, session_id
from ..host.rows import Rows
from ..host.spending import JobSpending
from ..host.table import OwnedRows, Table
from ..journal.holders import Holder
from ..journal.store import Journal
from ..lang.problems import counted
from .frame import View
from .markup import Markup, h, url
from .parts import empty, fold, heading, output, pill, project_folders, spent, table, when

_LISTED = 100
_LAST_LINES = 12
_GROUPS: dict[str, tuple[JobStatus, ...]] = {
    "Under way": ("running", "waiting"),
    "Queued": ("queued",),
    "Stopped short": ("failed", "blocked"),
    "Ended": ("done", "cancelled"),
}


class _Queue(NamedTuple):
    workspace: str
    look: Callable[[Callable[[Any], Any]], Awaitable[Any]]
    orphans: Callable[[Any], set[str]]
    """The jobs that the queue calls running, though their host is dead."""
    command: str
    """What works its jobs."""


async def jobs(journal: Journal, spending: JobSpending, root: Path) -> View:
    """The page of the nearest queue at or above `root`, and of the journal's own if it has any."""
    body: list[Markup] = []
    hosted = (each for each in map(Places, project_folders(root)) if each.queue.is_file())
    places = next(hosted, None)
    if places is not None:
        with closing(Table(places.queue)) as file:
            orphans = partial(_orphans, places)
            queue = _Queue(places.workspace, file.look, orphans, "norma serve")
            body += await _drawn(journal, spending, queue, "")
    if journal.remote:
        body += await _clusters(journal, spending)
    how = "Work that is queued on this project's host appears here:"
    commands = [
        "norma serve --addr off  # Leave it running.",
        'norma jobs add "What is in this folder?"',
    ]
    return View("Jobs", [heading("Jobs"), body or empty("No jobs yet", how, commands)], "jobs")


async def _clusters(journal: Journal, spending: JobSpending) -> list[Markup]:
    from ..host.cluster.rows import SharedRows
    from ..host.cluster.shared_queue import SharedQueue
    from ..host.cluster.status import cluster_status
    from ..journal.postgres.journal import PostgresJournal

    assert isinstance(journal, PostgresJournal)
    body: list[Markup] = []
    for status in await cluster_status(journal):
        workers = [
            f"{each.id} on {each.machine}, {each.state}, {each.running} of {each.concurrency} jobs"
            for each in status.workers
        ]
        body.append(h("h2", status.name))
        body.append(h("p.note", f"Workers: {'; '.join(workers) or 'none'}."))
        look = SharedQueue(journal, status.name).look
        queue = _Queue(status.name, look, SharedRows.orphans, "norma worker")
        body += await _drawn(journal, spending, queue, f"-{digest(status.name)}")
    return body


async def _drawn(
    journal: Journal, spending: JobSpending, queue: _Queue, id_ending: str
) -> list[Markup]:
    body: list[Markup] = []
    if pause := await queue.look(Rows.paused):
        body.append(h("p.banner.wait", h("b", "The queue is paused. "), pause.why))
    orphans = await queue.look(queue.orphans)
    for title, (count, listed) in (await queue.look(_groups)).items():
        sessions = [
            session_id(job.session, job.work.workspace or queue.workspace) for job in listed
        ]
        begun = await journal.tips(sessions)
        rows = {}
        for job, session in zip(listed, sessions, strict=True):
            link = url("session", id=session) if session in begun else None
            rescuer = queue.command if job.id in orphans else ""
            rows[job.id] = _row(await spending.counted(job, session), link, rescuer)
        if rows:
            titles = [f"{title}: {count:,}", "Status", "Progress", "Queued", "Cost"]
            drawn = table(titles, rows, numbers=3)
            body.append(h("div.work", drawn, id=_GROUPS[title][0] + id_ending))
    return body


def _groups(rows: Rows) -> dict[str, tuple[int, list[Job]]]:
    """How many each has, with the first of those to come or the last of those that are over."""
    groups = {}
    for title, statuses in _GROUPS.items():
        over = statuses[0] not in UNFINISHED
        listed = rows.having(statuses, _LISTED, last=over)
        groups[title] = rows.count(statuses), listed[::-1] if over else listed
    return groups


def _orphans(places: Places, rows: OwnedRows) -> set[str]:
    running = {owner: rows.running(owner) for owner in rows.owners()}
    if not any(running.values()):
        return set()
    with closing(Holder(places.queue)) as holder:
        return {id for owner, ids in running.items() if not holder.is_alive(owner) for id in ids}


def _row(job: Job, link: str | None, rescuer: str) -> list[Markup]:
    """`rescuer` is the command that takes the job up again, if its host has died."""
    status: str = job.status
    said = _why_stopped(job) if job.status not in ("queued", "running") else ""
    notes: list[Markup] = [job.work.workspace]
    if rescuer:
        status = "crashed"
        notes.append(["Its host died. ", h("code", rescuer), " takes it up again."])
    elif job.status in ("queued", "running") and job.retries and job.error:
        status = "retrying"
        said = f"Attempt {job.retries} failed: {_why_stopped(job)}"
    done = job.progress.steps
    return [
        [
            h("a", h("b", job.title), href=link),
            h("code.id", job.id),
            [h("div.note.plain", each) for each in (*notes, said) if each],
            _lacking(job.progress.lacking),
        ],
        pill(status),
        counted(done, "round") if job.work.goal else f"{done} of {len(job.work.steps)}",
        when(job.created),
        spent(job.cost.micros, job.up_to),
    ]


def _why_stopped(job: Job) -> str:
    """A goal's error ends in a one-line copy of what it lacks, which is shown apart."""
    lacking = one_line(job.progress.lacking)[:40]
    return job.error.partition(lacking)[0] if lacking else job.error


def _lacking(text: str) -> Markup:
    """The check's command, and the end of its output, which is where it says what failed."""
    lines = text.splitlines()
    if len(lines) <= _LAST_LINES + 1:
        return bool(text) and output(text)
    ends = "\n".join([lines[0], "⋯", *lines[-_LAST_LINES:]])
    return [output(ends), fold("More of its output", output(text))]
