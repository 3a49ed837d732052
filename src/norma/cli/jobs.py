"""`norma jobs`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from ..core.failures import Failure, SetupError
from ..core.limits import Limits
from ..core.messages import ToolCall
from ..core.money import Money, show_spend
from ..core.text import one_line, printable
from ..host.jobs import Job, JobStatus, Pause
from ..host.places import is_url, workspace_name
from .events import event_value_options, what_came_of
from .listing import as_json_option, print_json, print_table
from .reaching import QueueClient, nearest_project
from .timeline_text import call_line

JobsCommand = Callable[..., None]
AskHost = Callable[..., Any]


def _from_the_root(paths: tuple[str, ...]) -> list[str]:
    """Typed in a folder inside the project, they start from there, as the shell's own do."""
    root, here = nearest_project(click.get_current_context().params["root"]).root, Path.cwd()
    below = here.relative_to(root) if here.is_relative_to(root) else Path()
    return [os.path.normpath(below / path) if below.parts else path for path in paths]


def with_host(work: JobsCommand) -> JobsCommand:
    """Make a command of a function that first takes the way to ask the project's host."""

    @click.option("--dir", "root", metavar="FOLDER", help="The project, if not the one you are in.")
    @click.option(
        "--queue", envvar="NORMA_QUEUE", metavar="URL|PATH", help="A cluster's, by its workspace."
    )
    @click.option("--journal", metavar="URL", help="A cluster's database.")
    @functools.wraps(work)
    def command(root: str | None, queue: str | None, journal: str | None, **given: Any) -> None:
        work(QueueClient(root, queue, journal), **given)

    return command


def with_limits(work: JobsCommand) -> JobsCommand:
    """Add `--cost`, `--time` and `--max-turns` to a command, which is given them as `limits`."""

    @click.option("--cost", metavar="DOLLARS", help="The most that the whole job may spend.")
    @click.option("--time", metavar="SPAN", help="The longest that it may work, such as 10min.")
    @click.option("--max-turns", type=int, metavar="N", help="For each of its runs.")
    @functools.wraps(work)
    def command(*ask: AskHost, **given: Any) -> None:
        from .assembly import Flags

        flags = Flags.of(**{name: given.pop(name) for name in ("cost", "time", "max_turns")})
        work(*ask, limits=flags.given_budget().limits, **given)

    return command


def job_options(work: JobsCommand) -> JobsCommand:
    """Add the options that every command which queues a job has, its limits among them."""
    for option in (
        click.option("--wait", is_flag=True, help="Wait for its end, and print its answer."),
        click.option("--deny", multiple=True, metavar="RULE", help="On top of the host's rules."),
        click.option("-m", "--model", default="", metavar="NAME", help="In place of the host's."),
        click.option("--title", default="", help="What lists call it."),
        click.option("--workspace", metavar="URL|PATH", help="A git URL or another folder."),
        click.option("--session", default="", metavar="NAME", help="Run in this conversation."),
    ):
        work = option(work)
    return with_limits(work)


def submit(ask: AskHost, wait: bool, workspace: str | None, **work: Any) -> None:
    """Queue a job and print its id. With `wait`, wait for its end and print its answer too.

    Raises:
        Failure: The job was waited for, and is not done.
    """
    named = None if workspace is None else workspace_name(workspace)
    job = ask("submit", Job, workspace=named, **work)
    click.echo(job.id, err=wait)
    _mention_pause(ask)
    if wait:
        _conclude(ask("wait", Job, id=job.id))


def _conclude(job: Job) -> None:
    _say(job.text)
    _say(_whereabouts(job), err=True)
    if job.unheard:
        _say(f"It ended before it heard: {'; '.join(job.unheard)}", err=True)
    if job.status != "done":
        reason = "aborted_streaming" if job.status == "cancelled" else job.reason
        needs_approval = job.status == "waiting" and job.wait.for_approval
        advice = f": see `norma jobs show {job.id}`, and approve it" * needs_approval
        raise Failure(f"job {job.id} is {job.status}: {job.error}{advice}", reason=reason)


def _whereabouts(job: Job) -> str:
    if not is_url(workspace := job.work.workspace):
        return workspace and f"Its workspace: {workspace}"
    from ..host.checkout import branch

    return f"Its workspace: {workspace}, where any changes go to {branch(job.session)}"


def _mention_pause(ask: AskHost) -> None:
    if pause := ask("paused", Pause | None):
        why = pause.why or f"by {'an' if pause.by == 'agent' else 'a'} {pause.by}"
        _say(f"The queue is paused ({why}): `norma jobs unpause` lets it go on.", err=True)


def _say(text: str, err: bool = False) -> None:
    if text:
        click.echo(printable(text), err=err)


def _progress(job: Job) -> str:
    done = job.progress.steps
    return f"round {done}" if job.work.goal else f"{done}/{len(job.work.steps)}"


def _cost(job: Job) -> str:
    return show_spend(job.cost, Money(job.up_to))


@click.group()
def jobs() -> None:
    """Queue, follow and steer the jobs of the project's host, or of a cluster.

    The host is reached over a socket that only your user can open, in messages of up to 8 MiB. With
    no host, the journal must be a cluster's. The queue is then that of the folder that you are in,
    or the only one, or the one that --queue or NORMA_QUEUE names. The start of an id is enough.
    """


@jobs.command()
@click.argument("prompt", nargs=-1, required=True)
@click.option("--step", "steps", multiple=True, metavar="PROMPT", help="What to do after that.")
@click.option("--path", "paths", multiple=True, help="From here. Once for each, as {path}.")
@click.option("--read-only", is_flag=True, help="Let it change nothing.")
@click.option("--restarts", type=click.IntRange(0), default=0, help="Retries after a failure.")
@click.option(
    "--on-failure",
    type=click.Choice(["pause", "continue", "stop"], case_sensitive=False),
    default="pause",
    help="Pause the queue, go on, or stop its session's jobs. [default: pause]",
)
@with_host
@job_options
def add(
    ask: AskHost,
    prompt: tuple[str, ...],
    steps: tuple[str, ...],
    paths: tuple[str, ...],
    **more: Any,
) -> None:
    """Queue a job, and print its id."""
    named = list(paths) if more["workspace"] else _from_the_root(paths)
    submit(ask, prompt=[" ".join(prompt), *steps], paths=named, **more)


@jobs.command("list")
@click.option(
    "--status",
    "statuses",
    multiple=True,
    type=click.Choice(get_args(JobStatus), case_sensitive=False),
    help="Dead letters are failed.",
)
@as_json_option
@with_host
def list_(ask: AskHost, statuses: tuple[str, ...], as_json: bool) -> None:
    """The project's jobs, in the queue's order."""
    found = ask("list", list[Job], statuses=statuses)
    if as_json:
        print_json([_plain(job) for job in found])
    elif found:
        rows = [
            [job.id, job.status, job.work.session, job.title, _progress(job), _cost(job)]
            for job in found
        ]
        print_table([["Job", "Status", "Session", "Title", "Done", "Cost"], *rows], numbers=2)
    else:
        _say("There are no jobs.")
    _mention_pause(ask)


def _plain(job: Job) -> dict[str, Any]:
    names = ("id", "status", "title", "session", "reason", "error", "text", "retries", "unheard")
    cost = float(job.cost) if job.cost.known else None
    more = {
        "workspace": job.work.workspace or None,
        "cost": cost,
        "up_to": float(Money(job.up_to)),
        "done": job.progress.steps,
    }
    return {name: getattr(job, name) for name in names} | more


@jobs.command()
@click.argument("id")
@as_json_option
@with_host
def show(ask: AskHost, id: str, as_json: bool) -> None:
    """A job, its answer, and the calls that wait for approval."""
    job = ask("get", Job, id=id)
    calls = ask("pending", list[ToolCall], id=job.id) if job.status == "waiting" else []
    if as_json:
        return print_json(_plain(job) | {"pending": calls})
    _say(f"{job.id}  {job.status}  {_progress(job)}  {_cost(job)}  {job.title}")
    if job.starts:
        _say(f"Its session: {ask('session_id', id=job.id)}")
    _say(_whereabouts(job))
    _say(job.error)
    for call in calls:
        _say(f"Waits: {one_line(call.id)}  {call_line(call)}")
    for text in job.unheard:
        _say(f"Not heard: {one_line(text)}")
    return _say(job.text)


@jobs.command()
@click.argument("id")
@with_host
def wait(ask: AskHost, id: str) -> None:
    """Wait for a job's end, and print its answer."""
    _mention_pause(ask)
    _conclude(ask("wait", Job, id=id))


@jobs.command()
@click.argument("id")
@click.argument("text", nargs=-1, required=True)
@with_host
def steer(ask: AskHost, id: str, text: tuple[str, ...]) -> None:
    """Tell a job something, without stopping it."""
    ask("steer", id=id, text=" ".join(text))


@jobs.command()
@click.argument("ids", nargs=-1, required=True)
@with_host
def cancel(ask: AskHost, ids: tuple[str, ...]) -> None:
    """Stop queued or running jobs."""
    for id in ids:
        _say(f"{id} is {ask('cancel', Job, id=id).status}.")


@jobs.command()
@click.argument("ids", nargs=-1)
@click.option("--failed", is_flag=True, help="All that failed.")
@with_host
@with_limits
def retry(ask: AskHost, ids: tuple[str, ...], failed: bool, limits: Limits) -> None:
    """Carry on jobs that stopped short, from where they were."""
    if not (ids or failed):
        raise SetupError("say what to retry: a job's id, or --failed")
    dead = [job.id for job in ask("list", list[Job], statuses=["failed"])] if failed else []
    for id in dict.fromkeys([*ids, *dead]):
        _say(f"{id} is {ask('retry', Job, id=id, limits=limits).status}.")
    _mention_pause(ask)


@jobs.command()
@click.argument("id")
@click.option("--before", metavar="ID", help="[default: the first]")
@with_host
def move(ask: AskHost, id: str, before: str | None) -> None:
    """Put a queued job before another."""
    ask("move", id=id, before=before)


@jobs.command()
@click.argument("ids", nargs=-1, required=True)
@with_host
def delete(ask: AskHost, ids: tuple[str, ...]) -> None:
    """Cancel and forget jobs. Their sessions stay."""
    for id in ids:
        ask("delete", id=id)


@jobs.command()
@click.option("--now", is_flag=True, help="Cancel the running ones too.")
@with_host
def pause(ask: AskHost, now: bool) -> None:
    """Start no more jobs."""
    ask("pause")
    for job in ask("list", list[Job], statuses=["running"]) if now else ():
        ask("cancel", id=job.id)


@jobs.command()
@with_host
def unpause(ask: AskHost) -> None:
    """Let the queue go on."""
    ask("unpause")


@jobs.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option("--deny", is_flag=True, help="Refuse it instead.")
@click.option("--why", default="", help="What the model is told.")
@with_host
def approve(ask: AskHost, id: str, call: str | None, deny: bool, why: str) -> None:
    """Answer the call that a job waits on. Name it if there are several."""
    job = ask("get", Job, id=id)
    if job.status != "waiting" or not job.wait.for_approval:
        raise SetupError(f"job {id} is {job.status}, and waits for no approval")
    if call is None:
        calls = ask("pending", list[ToolCall], id=job.id)
        if len(calls) != 1:
            advice = "name one" if calls else "retry it if it does not go on"
            raise SetupError(f"{len(calls)} calls wait: see `norma jobs show {id}`, and {advice}")
        call = calls[0].id
    ask("answer", id=job.id, call_id=call, allow=not deny, why=why)
    _mention_pause(ask)


@jobs.command()
@click.argument("id")
@click.argument("event")
@event_value_options
@with_host
def send(ask: AskHost, id: str, event: str, value: object) -> None:
    """Send an EVENT to the workflow that a job runs."""
    click.echo(what_came_of(event, ask("send_event", bool, id=id, event=event, value=value)))
