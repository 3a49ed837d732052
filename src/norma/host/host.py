"""`Host`: what an application embeds."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from ..agent.workflows.workflow import Args, Workflow
from ..budgets.budget import Budget, scopes_around
from ..core.durations import parse_duration
from ..core.failures import SessionBusy, SetupError
from ..core.limits import Limits
from ..core.messages import Json, Message, ToolCall, ToolResult
from ..core.text import choices
from ..journal import approvals, erasing, sending, writer
from ..journal.store import About, Journal, check_id
from ..protocols.mcp import ToolServer
from ..system.threads import in_thread
from . import http, workflows
from .checkout import Checkout, checked_out
from .control import taking_commands
from .goals import pursue
from .guests import GuestSetting
from .handing_on import RunningJobs
from .interface import Jobs
from .jobs import UNFINISHED, Job, Ticket, Work, Worker, make_work
from .lifecycle import Lifecycle, RunState, running
from .money import check_budgets
from .notices import FilesChanged, Workspace
from .places import Places, is_url, workspace_name
from .project import PHASES, HostProject, HostSettings, working_in
from .queue import Queue
from .spending import JobSpending
from .tools import HostTools
from .working import JobAttempt, take_steps

OpenQueue = Callable[
    [Places, Journal, Worker | None, Callable[[Job], None]], AbstractAsyncContextManager[Jobs]
]
"""It gets no worker from a host without a guest. It calls the last with each job that changed."""

GRACE_SECONDS = 25
"""Supervisors commonly kill a process 30 seconds after they have asked it to stop."""

_SETTINGS = [each.name for each in dataclasses.fields(HostSettings)]
_OPTIONS = [each.name for each in dataclasses.fields(RunState) if each.init]

_log = logging.getLogger("norma")


class Host:
    """A project's tools, sessions and jobs, with a guest to work them. Open it with `async with`.

    To code that runs as part of a job, its root, sessions and tools are those of the job's
    workspace, and so is what that code queues.

    Two hosts of one project share its jobs. A job runs on the host that accepted it. Once that one
    is gone, another takes the job under its own rules and the first one's named budgets.

    The host adds deny rules that keep tools and sandboxed commands from its queue, token and
    socket, and from a journal inside the project.

    Args:
        guest: A model or its name, an async function of the `RunState`, or a function that makes an
            agent from a `Seat`. Without one, the host only serves tools.
        root: The project's folder.
        data: The folder for its queue, token and journal, in place of the user's data folder.
        journal: A file or a PostgreSQL URL, in place of `journal.db` in that folder.
        concurrency: How many jobs run at once.
        grace: For how long a host that closes lets mutating calls go on, as 25 or "10min".
        topics: The sessions that follow each topic, for `publish`.
        commands: Whether it takes the command line's requests over a socket.
        queue: Opens another subclass of `Jobs`, to use in place of the embedded queue.
        settings: The other fields of `HostSettings`, which `set` changes.

    Raises:
        SetupError: A setting is unknown, or `root` is not a folder.
    """

    _url = ""
    """The repository in which its jobs work, in place of its folder."""

    def __init__(
        self,
        guest: GuestSetting | None = None,
        *,
        root: str | os.PathLike[str] = ".",
        data: str | os.PathLike[str] | None = None,
        journal: str | os.PathLike[str] | None = None,
        concurrency: int = 2,
        grace: float | str = GRACE_SECONDS,
        topics: Mapping[str, Sequence[str]] | None = None,
        commands: bool = False,
        queue: OpenQueue | None = None,
        **settings: Any,
    ) -> None:
        _check_names("a host", settings, _SETTINGS)
        self._places = Places(root, data)
        self._journal = journal
        self._settings = HostSettings(guest, **settings)
        self._commands = commands
        self._grace = parse_duration(grace)
        self._running = RunningJobs()
        self._open_queue = queue or partial(_embedded, concurrency)
        self.topics = dict(topics or {})
        """The sessions that follow each topic."""
        self.lifecycle = Lifecycle(PHASES)
        """The phases that every run passes, a job's too, and again when it is resumed.

        - `begin_task` does nothing. It is there for gates and watchers.
        - `assemble_context` adds the `paths`, their skills and lessons, and your memory's text to
          the feedforward.
        - `run_guest` is the run itself, with its hooks.
        - `persist_turn` hands a reply to your memory's `ingest`.
        - `end_task` does nothing.
        """
        self._tools = HostTools(self)
        self._watchers: list[Callable[[Job | FilesChanged], object]] = []
        self._opened: HostProject | None = None
        self._server: ToolServer | None = None
        self._mcp_servers: Json = {}
        self._listeners = AsyncExitStack()
        self._stack = AsyncExitStack()
        self._queue = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.use(self._places.root)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """`drain`, and stop listening. The project's next host resumes the jobs that ran."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._stack.aclose)
            stack.push_async_callback(self._listeners.aclose)
            await self.drain()

    async def drain(self) -> None:
        """Take no new work, and stop each running job once its mutating calls have ended.

        No further mutating call starts, and an MCP client's is refused. Those under way end and are
        recorded, as do workflow steps. Asks and reads are cut off, and the next host makes them
        again. Background commands end with the host, and an ACP guest's calls are not waited for.

        Calls that outlast the host's `grace`, or a cancel of this, are cut off, and their outcome
        is unknown. Only the first drain waits.
        """
        if self._opened is None or not self._jobs.is_taking:
            return
        self._jobs.stop_taking()
        outside = self._opened.outside.drain
        outside.has_begun = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._grace):
                    await asyncio.gather(self._running.hand_on(), outside.until_idle())
        finally:
            await self._running.cut_off()

    async def use(self, root: str | os.PathLike[str]) -> None:
        """Move tools, sessions, jobs and the MCP endpoint to another project, all together."""
        places = Places(root, self._places.data, self._url)
        project = HostProject(places, self._journal, [self._tools], self._settings)
        project.mcp_servers = self._mcp_servers
        await self.drain()
        await self._stack.aclose()
        self._places = places
        self._opened = project
        self.journal = project.journal
        self.spending = JobSpending(project.journal)
        self.workspace = Workspace(project.root, project.journal, self._tell)
        """Tells the agent's changes to files from anyone else's."""
        if self._server:
            self._server.outside = project.outside
        async with AsyncExitStack() as stack:
            stack.callback(setattr, self, "_opened", None)
            writer.watchers.append(self.workspace.recorded)
            stack.callback(writer.watchers.remove, self.workspace.recorded)
            for close in (project.close, self._queue.aclose):
                stack.push_async_callback(close)
            await self._start_queue()
            for socket in self._sockets() if self._commands else ():
                await stack.enter_async_context(taking_commands(self, socket))
            self._stack = stack.pop_all()

    def _sockets(self) -> list[Path]:
        return [self._places.socket]

    async def set(self, **changes: Any) -> None:
        """Swap the `guest`, `memory`, `skills`, `tools` or another setting, for later runs."""
        _check_names("a host", changes, _SETTINGS)
        before = self._settings
        after = dataclasses.replace(before, **changes)
        project = self._project()
        project.outside.harness = project.equip(after)
        self._settings = after
        await project.outside.tools()
        if before.takes_jobs != after.takes_jobs:
            await self._queue.aclose()
            await self._start_queue()

    def _project(self) -> HostProject:
        if self._opened is None:
            raise SetupError("the host is not open: write `async with Host(...) as host:`")
        return self._opened

    def _here(self) -> HostProject:
        """The workspace of the job that this code is part of, or else the host's own project."""
        project = self._project()
        here = working_in.get()
        return here if here and here.home is project else project

    @property
    def lends_its_server(self) -> bool:
        """Whether a call over MCP may be a guest's."""
        return self._project().lends_its_server

    @property
    def root(self) -> Path:
        """The project's folder or, to code that is part of a job, that of its workspace."""
        return self._here().root if self._opened else self._places.root

    @property
    def jobs(self) -> Jobs:
        """The project's queue. Raises `SetupError` unless the host is open."""
        self._project()
        return self._jobs

    async def _start_queue(self) -> None:
        project = self._project()
        around = [each for scope in scopes_around() for each in scope.accounts]
        await check_budgets(project.journal, [*project.named_budgets(), *around])
        self._running = RunningJobs()
        worker = partial(self._work, project) if project.settings.takes_jobs else None
        queue = self._open_queue(project.places, project.journal, worker, self._tell)
        self._jobs = await self._queue.enter_async_context(queue)

    async def _work(self, project: HostProject, ticket: Ticket) -> None:
        async with self._running.working(), AsyncExitStack() as stack:
            workspace = ticket.job.work.workspace or self._url
            if workspace:
                root: str | Path = workspace
                if is_url(workspace):
                    checkout = await stack.enter_async_context(self._cloned(workspace, ticket))
                    root = checkout.root
                project = await project.abroad(root, workspace)
                stack.push_async_callback(project.close)
            attempt = JobAttempt(project, ticket, partial(project.play, self.lifecycle))
            await attempt.work(pursue if ticket.job.work.goal else take_steps)

    def _cloned(self, url: str, ticket: Ticket) -> AbstractAsyncContextManager[Checkout]:
        return checked_out(url, ticket.job, shared=False)

    async def run(self, prompt: str, **options: Any) -> RunState:
        """Take a prompt through the lifecycle. Runs in one session take turns.

        `options` are the fields of `RunState`. Unlike a job, such a run is not resumed if its host
        is killed in the middle of it.

        Raises:
            NeedsApproval: `answer` the calls that are `pending`, and then `resume`.
        """
        _check_names("a run", options, _OPTIONS)
        return await self._run(RunState(prompt, **options))

    async def resume(self, session: str = "main", **options: Any) -> RunState:
        """Carry on a `run` that paused, failed, ran out or was cancelled.

        It keeps the options that it was given, unless you give `budget`, `context`, `output`,
        `on_event` or `values` again. The project's next host on this machine can resume it too,
        under the same rules, model and limits. That host needs `context`, `values` and `on_event`
        again, and `budget` if it was an open scope.
        """
        _check_names("a resume", options, ["budget", "context", "output", "on_event", "values"])
        given = {name: value for name, value in options.items() if value is not None}
        return await self._run(await self._here().stopped.resumed(session, given))

    async def _run(self, state: RunState) -> RunState:
        project = self._here()
        outer = running.get()
        if outer and outer.session == state.session and working_in.get() is project:
            raise SessionBusy(f"this is part of a run in {state.session!r}: name another session=")
        async with project.lock(state.session):
            await project.play(self.lifecycle, state)
        return state

    async def chat(self, message: str, **options: Any) -> str:
        """`run`, for the reply alone."""
        return (await self.run(message, **options)).reply

    async def call(self, tool: str, /, **input: Any) -> ToolResult:
        """Use a tool, through the hooks and rules.

        From a gate, watcher, phase or tool, the call has that run's `read_only`, `deny`, `context`
        and `budget`, and shares one cost cap with the guest. It is journalled outside the
        conversation, and is denied if it needs approval. From a guest that is a function, it is a
        step and a turn of the run, which pauses for an approval.
        """
        project = self._project()
        state = running.get()
        here = working_in.get()
        if state and here and project in (here, here.home):
            return await here.call(state, tool, input)
        return await project.outside.call(tool, input)

    def session_id(self, session: str | Job = "main") -> str:
        """What the journal calls one of this project's sessions, or that of a job."""
        if isinstance(session, Job):
            return self._places.session_id(session.session, session.work.workspace)
        places = self._here().places if self._opened else self._places
        return places.session_id(session)

    async def sessions(self) -> list[About]:
        """The project's sessions, the last used first. Each `id` is the name that it has here."""
        found = await self._project().journal.sessions()
        ending = self.session_id("")
        ours = [each for each in found if each.id.endswith(ending)]
        return [each._replace(id=each.id.removesuffix(ending)) for each in ours]

    async def delete(self, session: str) -> None:
        """Erase a session, and forget its jobs.

        Raises:
            SessionBusy: It has a run or an unfinished job.
        """
        project = self._here()
        id = self.session_id(session)
        jobs = [job for job in await self.jobs.list() if self.session_id(job) == id]
        lock = project.lock(session)
        if lock.locked() or any(job.status in UNFINISHED for job in jobs):
            raise SessionBusy(f"session {session!r} has a run or job: wait for it, or cancel it")
        async with lock:
            if not jobs or await project.journal.about(id):
                await erasing.delete(project.journal, id)
            project.stopped.forget(session)
            await project.release(session)
            for job in jobs:
                await self.jobs.delete(job.id)

    async def history(self, session: str | Job = "main") -> list[Message]:
        """A session's prompts and replies, without feedforward.

        Each workspace has its own sessions, so name a job's session by the job.
        """
        messages = (await self._project().journal.state(self.session_id(session))).messages
        return [m.lasting() for m in messages if m.text and not m.synthetic]

    async def pending(self, session: str | Job = "main") -> list[ToolCall]:
        """The calls that wait for an `answer` in a session, or that a job waits on."""
        found = await approvals.pending(self._project().journal, self._waiting(session))
        return [each.call for each in found]

    async def answer(self, session: str | Job, call_id: str, allow: bool, why: str = "") -> None:
        """Approve or deny a call. A job that waited goes on once all of its calls are answered."""
        id = self._waiting(session)
        await approvals.answer(self._project().journal, id, call_id, allow, why)
        jobs = [session] if isinstance(session, Job) else await self.jobs.list(["waiting"])
        for job in jobs:
            if job.waits_in == id:
                await self.jobs.carry_on(job)

    def _waiting(self, session: str | Job) -> str:
        if isinstance(session, Job) and session.status == "waiting" and session.waits_in:
            return session.waits_in
        return self.session_id(session)

    async def submit(
        self,
        prompt: str | Sequence[str],
        *,
        paths: Sequence[str] = (),
        budget: Budget | None = None,
        workspace: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Job:
        """Queue a job. Each of its steps is a run in the job's session.

        Args:
            prompt: One prompt, or one for each step.
            paths: The steps are repeated for each. The model is told the path, which also replaces
                any `{path}` in the prompt.
            budget: It goes over the host's. Money and time cover the whole job, across crashes, and
                turns cover each run.
            workspace: A folder or a git URL to work in, in place of the host's. It is the root of
                the job's tools, sandbox and verify commands, and the host's extra `roots` are
                outside it. Its memory and skills are used, unless the host was given others. Of its
                config only the deny and ask rules are, and its `.env` and MCP servers are not.

                A URL is cloned with git's own credentials, and is refused if it holds a password.
                When the job stops, its files are pushed to the branch `norma/SESSION`, where the
                session's next job starts. A name that is not plain lower case becomes a digest.
                Ignored files, submodules and inner repositories are not pushed. A remote that is
                away is tried for 15 minutes, or for 30 seconds if it has never answered. After a
                crash or a failed push the clone is kept, and the job goes on in it.
            options: The fields of `Work`, from `session` to `when_full`.

        Raises:
            SetupError: The job has over 1,000 steps, 1,000 deny rules or 4 MiB of text.
            MailboxFull: 100 jobs are queued for its session, or 100,000 in all.
        """
        work = self._work_of(prompt, paths=paths, budget=budget, workspace=workspace, **options)
        self._check(work)
        return await self.jobs.submit(work)

    def _work_of(
        self,
        prompt: str | Sequence[str],
        *,
        paths: Sequence[str] = (),
        budget: Budget | None,
        workspace: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Work:
        if budget is not None:
            options["limits"] = budget.limits
        named = self._here().places.workspace if workspace is None else workspace_name(workspace)
        options["workspace"] = "" if named == self._places.workspace else named
        prompts = [prompt] if isinstance(prompt, str) else prompt
        work = make_work(prompts, [paths] if isinstance(paths, str) else paths, options)
        check_id(self.session_id(work.session))
        return self._with_own_terms(work)

    def _check(self, work: Work) -> None:
        self._project().guest(work.model, work.read_only, work.deny)

    def _with_own_terms(self, work: Work) -> Work:
        """A job draws on its host's named budgets, whichever host comes to work it."""
        budgets = self._project().travelling_limits().accounts
        return replace(work, limits=work.limits.over(Limits(accounts=budgets)))

    async def start(
        self,
        workflow: Workflow[Any, *Args],
        *arguments: *Args,
        id: str | None = None,
        budget: Budget | None = None,
        **options: Any,
    ) -> Job:
        """Queue a run of a workflow, for a host that has it among its `workflows`.

        That host wakes it for its sleeps, events and approvals. To give it a context, set
        `state.context` in a gate before `run_guest`. A failure does not pause the queue, and a
        retry goes on from the last step.

        Args:
            workflow: A function that is marked `@workflow`.
            arguments: For the function, after its `Flow`.
            id: The name of its session. A second job of the same id carries on the same run.
            budget: For all of it. It replaces those of the workflow's limits that it names.
            options: Those of `submit`.

        Raises:
            SetupError: The arguments cannot be stored, or the id has begun with others.
        """
        options = workflows.job_options(workflow, arguments, id) | options
        work = self._work_of(budget=workflows.with_usual_limits(workflow, budget), **options)
        session = self._places.session_id(work.session, work.workspace)
        await workflows.make_room(workflow, work, self._project().journal, session)
        return await self.jobs.submit(work)

    async def send_event(self, session: str | Job, event: str, value: object = None) -> bool:
        """Send an event to the workflow of a job or a session, as `Session.send` does."""
        return await sending.send(self._project().journal, self.session_id(session), event, value)

    async def send(self, session: str, text: str, **options: Any) -> Job:
        """Put a message in a session's mailbox. If it fails it is a dead letter, and no more."""
        if not session.strip():
            raise SetupError("a message needs a session to go to: name one")
        options.setdefault("on_failure", "continue")
        return await self.submit(text, session=session, **options)

    async def publish(self, topic: str, text: str, **options: Any) -> list[Job]:
        """`send` to all who follow a topic. A full mailbox makes a dead letter of its copy."""
        if topic not in self.topics:
            raise SetupError(f"{topic!r} is not a topic: {choices(topic, self.topics)}")
        options.setdefault("when_full", "drop_newest")
        return [await self.send(session, text, **options) for session in self.topics[topic]]

    def watch(self, watcher: Callable[[Job | FilesChanged], object]) -> None:
        """Have `watcher` called on the event loop, with each change to a job or to files.

        It gets a `FilesChanged` after each call of a file tool in the host's folder. What a command
        changes is not announced.
        """
        self._watchers.append(watcher)

    def _tell(self, news: Job | FilesChanged) -> None:
        for watcher in self._watchers:
            try:
                watcher(news)
            except Exception:
                _log.warning("%r raised", watcher, exc_info=True)

    @property
    def mcp(self) -> ToolServer:
        """The host's tools as an MCP server. It follows the host from project to project.

        Set its `name` and `description` before it is served, to change what clients see. It offers
        tools only, with no resources, prompts, logging, sampling or elicitation.
        """
        if self._server is None:
            outside = self._project().outside
            self._server = ToolServer(())
            self._server.outside = outside
        return self._server

    async def endpoint(
        self, token: str | bool = True, hosts: Sequence[str] = ()
    ) -> http.McpEndpoint:
        """`mcp` as an ASGI application, which answers inside `async with endpoint.running()`.

        It refuses a request without the token (401), with an `Origin` (403) or a `Host` (421) that
        is not on loopback, or with a body of over 4 MiB (413). It sends no CORS headers.
        `GET /health` needs no token.

        Args:
            token: As for `listen`.
            hosts: Further names that it may be reached by, such as "tools.example:*".
        """
        server = self.mcp
        if token is True:
            token = await in_thread(http.kept_token, self._places.token)
        return await in_thread(
            http.McpEndpoint, server, None if token is False else str(token), hosts
        )

    async def listen(self, address: str | None = None, token: str | bool = True) -> Json:
        """Serve `mcp` over HTTP until the host closes, and give what an editor's config needs.

        Args:
            address: A loopback host and port, or "off". Left out, it is `NORMA_MCP_ADDR` or
                127.0.0.1:51020. If the port is taken, a free one is used.
            token: The bearer token. True is one that is made once for the project, and False is
                none.
        """
        address = address or os.environ.get("NORMA_MCP_ADDR") or http.ADDRESS
        if http.is_off(address):
            return {"mcpServers": {}}
        listening = (await self.endpoint(token)).listening(address)
        self._mcp_servers[self.mcp.name] = await self._listeners.enter_async_context(listening)
        return {"mcpServers": dict(self._mcp_servers)}


def _check_names(what: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise SetupError(f"{what} has no option {name}: {choices(name, known)}")


def _embedded(
    concurrency: int,
    places: Places,
    journal: Journal,
    worker: Worker | None,
    changed: Callable[[Job], None],
) -> Queue:
    return Queue(places.queue, worker, changed, journal=journal, concurrency=concurrency)
