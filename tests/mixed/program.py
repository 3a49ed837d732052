"""A user's program that has most of Norma's features on at once.

Each action is what one process does. It gets a step, which says how, and `tell`s what it saw.
Its tools write to two files that Norma knows nothing of: `effects`, and a vendor's `charges`.
"""

import asyncio
import contextlib
import os
import re
import signal
from pathlib import Path

from provider import PRICE

from norma import (
    Agent,
    Budget,
    Context,
    Failure,
    Model,
    Money,
    SetupError,
    Subagent,
    Subagents,
    spend,
    tool,
)
from norma.hooks import Block, Replace
from norma.host import Host
from norma.tools import coding_tools

ENV_SECRET = "vq7Lx2Rw9Tz4Kp8Hn3"
PROMPT_SECRET = "PIN-73914628"
JOB_SECRET = "PIN-50281947"
"""A queue holds a job's words as they were given, so these have a secret of their own."""
API_KEY = "dummy-key-5c1e09b7"
WINDOW = 3500
FEE = 4000
READ = next(each for each in coding_tools() if each.name == "Read")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def redact(ctx, text):
    return Replace(re.sub(r"PIN-\d+", "[pin]", text))


def guard(ctx, call):
    line = call.input.get("line", "")
    if line.startswith("blocked"):
        return Block("not that line")
    if line.startswith("draft"):
        return Replace({"line": line.replace("draft", "final")})
    return None


def stamp(ctx, call, result):
    return Replace(f"{result.text} (seen)")


class Program:
    def __init__(self, step, tell):
        self.step, self.tell = step, tell
        self.folder = Path(step["folder"])
        self.place = {"root": self.folder / "project", "journal": step["journal"]}
        self.hooks = {"UserPromptSubmit": redact}
        if step["has_tool_hooks"]:  # Without them, calls start while their reply still streams.
            self.hooks |= {"PreToolUse": guard, "PostToolUse": stamp}

    def write(self, file, line):
        with (self.folder / file).open("a") as opened:
            opened.write(line + "\n")
        if self.step.get("kill_after") == file:
            die()

    def tools(self, task):
        @tool(approval=lambda ctx, line: line.endswith("?"))
        async def append(line: str) -> str:
            """Add a line."""
            self.write("effects", line)
            await asyncio.sleep(0.005)
            return "added"

        @tool(approval=False)
        def append_sync(line: str) -> str:
            """Add a line."""
            self.write("effects", line)
            return "added"

        @tool(read_only=True)
        async def buy(micros: int, settles: bool) -> str:
            """Use a paid service."""
            async with spend(task, at_most=Money(micros + 500)) as charge:
                self.write("charges", f"{task} {micros}")
                await asyncio.sleep(0.005)
                if settles:
                    charge.settle(Money(micros))
            return "bought"

        @tool(approval=False)
        async def append_paid(line: str) -> str:
            """Add a line, for a fee."""
            await asyncio.sleep(0.02)  # Long enough for a cancel to come before the money is held.
            async with spend(task, at_most=Money(FEE)) as charge:
                self.write("charges", f"{task} {FEE}")
                self.write("effects", line)
                charge.settle(Money(FEE))
            return "added"

        @tool(read_only=True)
        def settings(ctx: Context, fails: bool) -> str:
            """Print the settings."""
            text = (ctx.root / ".env").read_text()
            if fails:
                raise ValueError(f"cannot connect with {text} and {API_KEY}")
            return text

        kinds = {
            "helper": Subagent("Helps.", system="subagent", parallel=True),
            "thrifty": Subagent("Helps.", system="subagent", budget=Budget(cost="$0.05")),
        }
        return [append, append_sync, append_paid, buy, settings, READ, Subagents(kinds)]

    def agent(self, task, **settings):
        """Its model is named after the task, so that every bill and report can be split by task."""
        model = Model(
            f"{self.step['wire']}:{task}",
            base_url=f"{self.step['url']}/v1",
            api_key=API_KEY,
            price=PRICE,
            window=WINDOW,
            max_tokens=self.step["max_tokens"],
            retries=2,
        )
        settings = self.place | {"hooks": self.hooks} | settings
        return Agent(model, tools=self.tools(task), **settings)

    def session(self, task="none", **settings):
        return self.agent(task, **settings).session(self.step["session"])

    async def start(self):
        step = self.step
        budget = Budget(cost=Money(step["cap"]), time=step["seconds"])
        session = self.session(step["task"], budget=budget)
        history = []
        if step["has_history"]:
            history.append({"role": "user", "content": f"Mine is {PROMPT_SECRET}."})
            history.append({"role": "assistant", "content": "Noted."})
        prompt = f"Do {step['task']} with {PROMPT_SECRET}."
        stream = session.stream(prompt, history=history, budget=Budget(name=step["account"]))
        await self.watch(step["task"], stream)

    async def resume(self):
        """It names no limit but a higher cap, so the others have to come from the journal."""
        said = [each.text for each in await self.session().messages() if not each.synthetic]
        tasks = re.findall(r"Do (task\d+)", " ".join(said))
        if tasks:
            cap = self.step["cap"]
            self.tell(task=tasks[-1], cap=cap)
            budget = Budget(cost=Money(cap)) if cap else None
            await self.watch(tasks[-1], self.session(tasks[-1]).stream_resume(budget=budget))

    async def watch(self, task, stream):
        try:
            async with stream as run:
                await self.interfere(run)
            result = run.result
        except Failure as failure:
            result = vars(failure).get("result")
            if result is None:
                raise
        done = [call.input["line"] for call in result.calls if is_done_append(call)]
        self.tell(
            task=task,
            reason=result.reason,
            cost=result.cost.micros,
            up_to=result.unconfirmed.micros,
            done=done,
        )

    async def interfere(self, run):
        count = 0
        async for _ in run:
            count += 1
            if count != self.step["at_event"]:
                continue
            with contextlib.suppress(SetupError):  # The run has just ended.
                match self.step["interference"]:
                    case "steer":
                        run.steer(f"Also try {PROMPT_SECRET}.")
                    case "follow_up":
                        run.follow_up(f"And then {PROMPT_SECRET}.")
                    case "cancel":
                        run.cancel()
                    case "leave":
                        return

    def decide(self, call):
        allows = self.step["allows"]
        self.tell(answered=call.input.get("line"), allows=allows)
        return allows

    async def answer(self):
        session = self.session()
        for call in await session.pending():
            await (session.approve if self.decide(call) else session.deny)(call.id)

    async def steer(self):
        await self.session().steer(f"From elsewhere: {PROMPT_SECRET}.")

    async def cancel(self):
        await asyncio.sleep(self.step["delay"])
        await self.session().cancel()

    async def compact(self):
        budget = Budget(name=self.step["account"])
        await self.session(self.step["task"], budget=budget).compact()

    async def host(self):
        """Perhaps queue a job, and see every job as far as it can go, those of dead hosts too."""
        step = self.step

        def guest(seat):
            return self.agent(seat.model.rpartition(":")[2] or "none", **seat.settings)

        budget = Budget(name=step["account"])
        async with Host(guest, **self.place, hooks=self.hooks, budget=budget, tools=[]) as host:
            if "task" in step:
                await self.submit(host)
            for job in await host.jobs.list():
                await self.tend(host, job)
            for job in await host.jobs.list():
                await host.jobs.wait(job.id)
            for job in await host.jobs.list():
                job = await host.spending.counted(job, host.session_id(job))
                reason = "completed" if job.status == "done" else job.reason or job.status
                self.tell(task=job.title, reason=reason, cost=job.cost.micros, up_to=job.up_to)

    async def submit(self, host):
        step = self.step
        job = await host.submit(
            [f"Do part {n} with {JOB_SECRET}." for n in range(step["parts"])],
            title=step["task"],
            model=f"{step['wire']}:{step['task']}",
            budget=Budget(cost=Money(step["cap"]), time=step["seconds"]),
            on_failure="continue",
        )
        await asyncio.sleep(step["delay"])
        with contextlib.suppress(SetupError):  # The job has just ended.
            if step["interference"] == "steer":
                await host.jobs.steer(job.id, f"Also try {JOB_SECRET}.")
            elif step["interference"] == "cancel":
                await host.jobs.cancel(job.id)

    async def tend(self, host, job):
        if job.status == "waiting":
            for call in await host.pending(job):
                await host.answer(job, call.id, self.decide(call))
        elif job.status in ("failed", "cancelled") and self.step["allows"]:
            self.tell(task=job.title, retried=job.status)
            await host.jobs.retry(job.id)


def is_done_append(call):
    return call.name.startswith("append") and call.status == "ok"
