"""The host's own tools: jobs, messages between sessions, and the project's history."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.failures import Failure, JournalError, ToolError
from ..core.limits import Account, Limits
from ..core.messages import Json, Message
from ..core.text import keep_ends, one_line
from ..journal.search import search
from ..tools import Context, Tool, tool
from ..tools.registry import Toolset
from .goals import report_blocked
from .jobs import MAX_DEPTH, UNFINISHED, Goal, Job
from .lifecycle import running
from .project import working_in
from .served import ServedHost

MAX_BACKLOG = 200
"""With this many jobs unfinished, only a person can add more."""
_SHOWN = 40


class HostTools(Toolset):
    """The tools with which a model queues jobs, sends messages and reads earlier sessions.

    Most runs need none of them, so a model sees only their names until it looks them up. Those that
    change something need an allow rule, such as `Actor*`.

    - `ActorSend`, `ActorAsk` and `ActorPublish` send messages. An ask waits for the answer, and is
      refused if that would close a circle.
    - `EnqueueJob` and `EnqueueGoal` queue work, always in the agent's own workspace. An agent's
      goal is judged by a validator, never by commands.
    - `ListJobs`, `SteerJob`, `CancelJob` and `PauseJobs` follow and control the queue, which has
      every workspace's jobs.
    - `SearchSessions` and `ReadSession` read the project's history.

    Sessions may belong to different people. So a guest needs an approval or an allow rule for
    `SearchSessions`, for `ReadSession` of another session, and for `ListJobs` without a job's id.
    Your own MCP client does not, unless the guest is made from a `Seat` and so may be using the
    same endpoint.

    A run or job can lead to 50 jobs, 8 deep, and agents add none while 200 are unfinished. Each job
    that an MCP client queues has the host's budget.
    """

    def __init__(self, host: ServedHost) -> None:
        self._host = host
        self._asking: list[tuple[str, str]] = []
        self._history = [
            _tool(self._search, "SearchSessions", read_only=True, approval=self._by_a_guest),
            _tool(self._read, "ReadSession", read_only=True, approval=self._reads_another),
        ]
        self._jobs = [
            _tool(self._enqueue, "EnqueueJob"),
            _tool(self._enqueue_goal, "EnqueueGoal"),
            _tool(self._list, "ListJobs", read_only=True, approval=self._lists_all),
            _tool(self._cancel, "CancelJob", exclusive=False, interruptible=True),
            _tool(self._steer, "SteerJob"),
            _tool(self._pause, "PauseJobs"),
            _tool(self._send, "ActorSend"),
            _tool(self._ask, "ActorAsk", exclusive=False, interruptible=True),
            _tool(self._publish, "ActorPublish"),
        ]

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        """The tools for history and jobs, and `ReportBlocked` while a goal's round is worked."""
        state = running.get()
        job = state.job if state else None
        tools = [*self._history, *self._jobs]
        if job is not None and job.work.goal and not job.progress.judging:
            tools.append(report_blocked)
        return tools

    async def _by_a_guest(self, context: Context[Any]) -> bool:
        """Sessions may be different people's, so only the owner's client sees them all unasked."""
        return running.get() is not None or self._host.lends_its_server

    async def _reads_another(self, context: Context[Any], session: str = "main") -> bool:
        own = context.session_id == self._host.session_id(session)
        return not own and await self._by_a_guest(context)

    async def _lists_all(self, context: Context[Any], id: str = "") -> bool:
        """An id cannot be guessed, so whoever has one was given it."""
        return not id and await self._by_a_guest(context)

    async def _lineage(self) -> Json:
        """What an agent queues is under the agent's own rules and limits."""
        if await self._host.jobs.count(UNFINISHED) >= MAX_BACKLOG:
            raise ToolError(f"{MAX_BACKLOG} jobs are unfinished: wait until some have run")
        state = running.get()
        project = working_in.get()
        if state is None or project is None:
            return {"depth": 1}
        if state.root != self._host.root:
            raise ToolError("the host has moved to another project, so this run can queue nothing")
        if isinstance(state.budget, Scope):
            raise ToolError("a job could outlast this run's budget, so it can queue none")
        # By its name alone, so that only the first of the family can raise the limit.
        family = Limits(accounts=tuple(Account(each.name) for each in project.family(state)))
        job = state.job
        if job is None:
            limits = family.over((state.budget or Budget()).limits)
            return {"depth": 1, "origin": state.id, "deny": state.deny, "limits": limits}
        if job.work.depth >= MAX_DEPTH:
            raise ToolError(f"this job is {MAX_DEPTH} jobs away from a person: do the work here")
        return {
            "depth": job.work.depth + 1,
            "origin": job.work.origin or job.id,
            "deny": state.deny,
            "limits": family.over(job.work.limits),
        }

    async def _enqueue(
        self, prompt: str, paths: Sequence[str] = (), title: str = "", session: str = ""
    ) -> str:
        """Queue work for later.

        Args:
            paths: One step for each, in order. {path} in the prompt stands for it.
            session: Leave it out for a new conversation.
        """
        options: Json = {"paths": paths, "title": title, "session": session}
        return _receipt(await self._host.submit(prompt, **options, **await self._lineage()))

    async def _enqueue_goal(self, objective: str, rounds: int = 10, title: str = "") -> str:
        """Queue work that repeats until a validator agrees that the objective is met."""
        options: Json = {"goal": Goal(rounds=min(rounds, Goal().rounds)), "title": title}
        return _receipt(await self._host.submit(objective, **options, **await self._lineage()))

    async def _list(self, id: str = "") -> Json:
        """The latest jobs and how far they are; or, given its id, one job and its answer."""
        jobs = self._host.jobs
        if id:
            job = await jobs.get(id)
            return _brief(job) | {"answer": job.text}
        latest = [*map(_brief, await jobs.list(last=_SHOWN))]
        return {"paused": await jobs.paused(), "count": await jobs.count(), "jobs": latest}

    async def _cancel(self, id: str) -> Json:
        """Stop a queued or running job."""
        return _brief(await self._host.jobs.cancel(id))

    async def _steer(self, id: str, text: str) -> str:
        """Tell a job something, without stopping it."""
        await self._host.jobs.steer(id, text)
        return "It gets this before its next turn."

    async def _pause(self, paused: bool = True) -> str:
        """Keep further jobs from starting, or lift a pause that an agent made."""
        if paused:
            await self._host.jobs.pause("agent")
            return "The queue is paused."
        await self._host.jobs.unpause("agent")
        return "The queue goes on."

    async def _send(self, session: str, text: str, delay: float = 0) -> str:
        """Send a message to the agent in a named session, after `delay` seconds."""
        options = await self._lineage()
        return _receipt(await self._host.send(session, _signed(text), delay=delay, **options))

    async def _ask(self, session: str, text: str, seconds: float = 300) -> str:
        """Send a message to the agent in a named session, and wait for its answer."""
        state = running.get()
        asker = state.session if state else ""
        if self._waits_for(session, asker):
            raise ToolError(f"{session} waits for your own answer: give that, or use ActorSend")
        self._asking.append((asker, session))
        try:
            job = await self._host.send(session, _signed(text), **await self._lineage())
            async with asyncio.timeout(seconds):
                job = await self._host.jobs.wait(job.id)
        except TimeoutError:
            raise ToolError(f"no answer yet: ListJobs will have it, under {job.id}") from None
        finally:
            self._asking.remove((asker, session))
        if job.status != "done":
            raise ToolError(f"no answer, as job {job.id} is {job.status}: {job.error}")
        return job.text

    def _waits_for(self, session: str, other: str) -> bool:
        asked = [whom for who, whom in self._asking if who == session]
        return session == other or any(self._waits_for(each, other) for each in asked)

    async def _publish(self, topic: str, text: str) -> Json:
        """Send a message to every session that follows a topic."""
        sent = await self._host.publish(topic, _signed(text), **await self._lineage())
        return {job.session: job.error or job.status for job in sent}

    async def _search(self, context: Context[Any], query: str) -> str:
        """Find this project's conversations that have all of these words."""
        lines: list[str] = []
        found: Any = search(self._host.journal, query, _project(context), lambda damaged: None)
        async with aclosing(found):
            async for each in found:
                if each.about.id != context.session_id:
                    lines.append(f"{each.about.id}, turn {each.turn}: {each.excerpt}")
                if len(lines) == _SHOWN:
                    break
        return "\n".join(lines) or "No conversation matches."

    async def _read(self, context: Context[Any], session: str = "main", last: int = 20) -> str:
        """The last messages and calls of one of this project's conversations, by name or id."""
        journal = self._host.journal
        about = await journal.about(self._host.session_id(session)) or await journal.about(session)
        if about is None or about.root != _project(context):
            raise ToolError(f"this project has no session {session!r}: SearchSessions finds them")
        lines = []
        for message in map(Message.lasting, (await journal.state(about.id)).messages):
            if message.text:
                lines.append(f"{message.role}: {keep_ends(message.text, 2400)}")
            lines += [f"{r.name} ({r.status}): {one_line(r.text, 160)}" for r in message.results]
        return "\n".join([f"[{about.status}]", *lines[-max(1, last) :]])


def _tool(method: Callable[..., Any], name: str, **options: Any) -> Tool:
    """What the host refuses is the model's to hear about, and no reason to end its run."""
    made = tool(method, name=name, deferred=True, **options)

    async def run(context: Context[Any], arguments: Json) -> Any:
        try:
            return await made.run(context, arguments)
        except JournalError:
            raise
        except Failure as failure:
            raise ToolError(str(failure)) from None

    return replace(made, run=run)


def _project(context: Context[Any]) -> str:
    """What the caller's sessions are listed under. A clone's is its repository."""
    project = working_in.get()
    return project.places.workspace if project else str(context.root)


def _signed(text: str) -> str:
    state = running.get()
    sender = f"the agent in session {state.session}" if state else "a client"
    return f"A message from {sender}, not from the user:\n\n{text}"


def _receipt(job: Job) -> str:
    return f"Queued as job {job.id}. None of it is done yet: ListJobs shows how it goes."


def _brief(job: Job) -> Json:
    steps = f"{job.progress.steps} of {len(job.work.steps)}"
    far = {"rounds": job.progress.steps} if job.work.goal else {"steps": steps}
    return {"id": job.id, "title": job.title, "status": job.status, "error": job.error} | far
