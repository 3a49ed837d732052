"""The chat: one line after another, each a command or a prompt."""

import asyncio
import math
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

from ...agent.run.stream import Run
from ...agent.session import Session
from ...agent.toolsets.planning import PlanMode
from ...budgets.budget import Budget
from ...config import remember_rule
from ...core.failures import (
    Cancelled,
    Failure,
    ModelError,
    OutOfTurns,
    OverBudget,
    PastDeadline,
    SetupError,
)
from ...core.messages import Json, Media, Message, Text, Usage
from ...core.money import MICRO, Money, show_spend
from ...core.text import one_line
from ...gateway.gateway import Gateway, current
from ...gateway.screening import Approval
from ...journal.facts import Remembered
from ...journal.state import State
from ...permissions import Allow, Deny, Permissions
from ...protocols.mcp import Elicitation, Servers
from ...system.threads import in_thread
from ...tools import Context, Question, Tool, question_tool
from ...tools.registry import Toolset
from ...tools.shell.tasks import NOTICE, Tasks
from ..assembly import Flags
from ..main import EXIT_CODES
from . import dialogs, forms
from .budget import ChatBudget
from .faces import Face, TerminalFace
from .mentions import attachments
from .paint import Indented, marked, short, span, text

T = TypeVar("T")


class _Tap(Toolset):
    """Keeps the gateway of the run under way, whose state is shown and whose mode is switched."""

    gateway: Gateway | None = None
    prompts = 0
    """How many of the run's have been shown."""
    wanted_mode: str | None = None
    """Chosen by the user, and not in the journal yet."""

    async def tools(self, context: Context[Any]) -> Sequence[Tool]:
        self.gateway = current.get()
        self.heard()
        await self.switch()
        return ()

    async def switch(self) -> None:
        """Put the wanted mode in force, if a run is under way."""
        gateway, mode = self.gateway, self.wanted_mode
        if gateway is not None and mode is not None and gateway.state.run.reason is None:
            await gateway.switch(mode)
            self.switched(mode)

    def switched(self, mode: str) -> None:
        if self.wanted_mode == mode:  # Else the user has chosen again meanwhile.
            self.wanted_mode = None

    def heard(self) -> int:
        now = len(self.gateway.state.run.prompts) if self.gateway else self.prompts
        more, self.prompts = now - self.prompts, now
        return more


class Chat:
    """An agent and its current session, at work for a user who is met through `face`.

    Call `move_to` before the first prompt. `tools` come on top of the usual ones.
    """

    session: Session

    def __init__(self, face: Face, flags: Flags, tools: Sequence[Any]) -> None:
        self.face, self.flags, self._tap = face, flags, _Tap()
        self._plan_mode = PlanMode()
        own = [self._plan_mode, question_tool(self._question), self._tap]
        self.agent = flags.make_agent(self._approve, [*own, *tools])
        self.budget = ChatBudget(flags.make_budget().limits)
        self.agent.budget = self.budget.for_a_prompt()
        self.state, self.usage = State(), Usage()
        self.exit_code = 0
        self.typed_commands: list[str] = []
        """What the user ran with `!` since the last prompt, and what came of it."""
        self._beside: list[asyncio.Task[None]] = []
        self._turn = asyncio.Lock()
        """Subagents may have questions at once, and the user takes one at a time."""
        self._forms: set[asyncio.Task[Json | None]] = set()
        for servers in self.toolsets(Servers):
            servers.elicit = self._elicit
        if isinstance(face, TerminalFace):
            face.view.heard = self._tap.heard

    @property
    def now(self) -> State:
        """Where the session stands, during a run too."""
        return self._tap.gateway.state if self._tap.gateway else self.state

    @property
    def mode(self) -> str:
        """The permission mode of the next call, which the user or a run may have switched."""
        return self._tap.wanted_mode or self.now.mode or self.agent.permissions.mode

    def set_mode(self, mode: str) -> None:
        """Change this session's mode from its next call on. Raises `SetupError` if unknown."""
        self._tap.wanted_mode = Permissions(mode).mode
        if self._tap.gateway is not None:
            self.beside(self._tap.switch())

    async def record_mode(self) -> None:
        """Between runs, put a mode that the user has chosen in the journal."""
        if (mode := self._tap.wanted_mode) is not None:
            await self.session.switch(mode)
            await self.refresh()
            self._tap.switched(mode)

    def change_rules(self, **rules: Sequence[str]) -> None:
        """Replace the `allow` or `deny` rules of this chat, and of the run under way."""
        changed = self.agent.permissions.replace(**rules)
        gateway = self._tap.gateway
        if gateway is not None:
            gateway.permissions = gateway.permissions.replace(**rules)
        self.agent.permissions = changed

    async def always_allow(self, rules: Sequence[str]) -> None:
        """Allow these from now on, and save them for the project."""
        self.change_rules(allow=list(dict.fromkeys([*self.agent.permissions.allow, *rules])))
        try:
            for rule in rules:
                await in_thread(remember_rule, self.agent.root, rule)
        except SetupError as error:
            self.note(f"Allowed in this chat only: {error}")

    async def attempt(self, work: Awaitable[None]) -> None:
        """Do something, and report its failure instead of raising it."""
        try:
            await work
        except Failure as failure:
            self.report(failure)

    def beside(self, work: Awaitable[None]) -> None:
        """`attempt` something while a run goes on. The run's end waits for it."""
        self._beside.append(asyncio.create_task(self.attempt(work)))

    async def news(self) -> None:
        """Wait until the end of a background command is there for the model to be told of.

        After a run that did not complete, it waits for ever: the next word is the user's.
        """
        kit = self.session.kit
        tasks = kit.get(Tasks)
        if self.state.run.reason != "completed":
            await asyncio.Event().wait()
        while True:
            running = tasks.running()  # First, so that no end can slip between the two.
            if kit.notices:
                return
            await tasks.first_end(running)

    async def wake(self) -> None:
        """Start a run with the `news`."""
        notices = self.session.kit.notices
        news = "\n".join(notices)
        notices.clear()
        self.note("A background command has ended.")
        await self.work([news])

    async def close_session(self) -> None:
        """End the session's processes, and name the background commands that this stops."""
        for task in self.session.kit.get(Tasks).running():
            self.note(f"Stopped in the background: {one_line(task.command.line, 100)}")
        await self.session.close()

    def toolsets(self, kind: type[T]) -> list[T]:
        """List the agent's toolsets of one class, including those inside others."""
        return [one for each in self.agent.equipment.toolsets for one in each.within(kind)]

    def note(self, words: str) -> None:
        """Show a remark of the chat's own, dimmed."""
        self.face.show(Indented(text(words, "dim")))

    def report(self, failure: Failure) -> None:
        """Show a failure. The first one sets the chat's exit code."""
        self.exit_code = self.exit_code or EXIT_CODES.get(failure.reason, 1)
        self.face.show(marked("✗", text(str(failure)), "red"))

    async def move_to(self, session: Session) -> None:
        """Go on in this session, and close the one that is left."""
        if hasattr(self, "session") and session.id != self.session.id:
            await self.close_session()
        self.session = session
        await self.refresh()

    async def refresh(self) -> None:
        """Read where the session stands, between runs."""
        self._tap.gateway = None
        self.state = await self.agent.journal.state(self.session.id)

    async def prompt(self, line: str) -> None:
        """Run a line as a prompt, with the files that it names by `@` attached."""
        parts: list[str | Media] = [line]
        for note, content in await in_thread(lambda: list(attachments(line, self.agent))):
            self.note(note)
            parts += [] if content is None else [content]
        ran, self.typed_commands = self.typed_commands, []
        await self.work([*parts, *ran])

    async def work(self, prompt: Sequence[str | Media] | None) -> None:
        """Run a prompt, or with None carry on, until it ends and the user wants no more."""
        while True:
            await self.record_mode()
            if prompt is None:
                run = self.session.stream_resume(budget=self.budget.to_go_on(self.state.run))
            else:
                run = self.session.stream(prompt)
            try:
                return await self._follow(run, resumed=prompt is None)
            except Cancelled:
                self.exit_code = self.exit_code or 130
                return self.note("Interrupted. Say what to do instead, or /continue.")
            except (OverBudget, PastDeadline, OutOfTurns) as limit:
                if not await self._may_go_on(limit):
                    return None
            except ModelError as error:
                self.report(error)
                return self.note("/continue tries again.") if self.face.attended else None
            prompt = None

    async def _follow(self, run: Run[Any], resumed: bool) -> None:
        before = self.state.run if resumed else State().run
        try:
            with self.budget.open():
                await self.face.follow(run)
        finally:
            while self._beside:
                await self._beside.pop()
            gateway, self._tap.gateway = self._tap.gateway, None
            if open_forms := [each for each in self._forms if each.cancel()]:
                await asyncio.wait(open_forms)
            if gateway is None:
                await self.refresh()
            else:
                self.state = gateway.state
                now, was = self.state.run.spend.usage, before.spend.usage
                self.usage += Usage(
                    now.input - was.input, now.output - was.output, now.cache_read - was.cache_read
                )
            if isinstance(self.face, TerminalFace):
                self._return_unheard(self.face, len(before.prompts) if resumed else 1)

    def _return_unheard(self, face: TerminalFace, earlier: int) -> None:
        if unheard := face.steered[max(0, len(self.state.run.prompts) - earlier) :]:
            if self.state.run.reason == "completed":
                face.screen.lines.extendleft(reversed(unheard))
            else:
                face.hand_back("\n".join(unheard))

    async def _may_go_on(self, limit: OverBudget | PastDeadline | OutOfTurns) -> bool:
        self.report(limit)
        if not self.face.attended:
            return False
        if not isinstance(limit, OverBudget):
            return await dialogs.confirm(self.face, "Carry on for as long again?")
        if not self.budget.can_raise(limit):
            return False
        least = self.budget.known + 2 * (limit.needed.micros or 0)
        cents = math.ceil(max(2 * (self.budget.limits.cost or 0), least) / (MICRO // 100))
        offer = Money(cents * (MICRO // 100))
        question = f"Raise the limit to {offer} and carry on? [y/N]  or give another amount"
        while (answer := (await self.face.ask(question) or "n").lower()) not in ("n", "no"):
            try:
                self.limit(Budget(cost=offer if answer in ("y", "yes") else answer))
            except SetupError as error:
                self.report(error)
            else:
                return True
        return False

    def limit(self, budget: Budget) -> None:
        """Replace the limits that `budget` sets, and keep the others."""
        self.budget.limits = budget.limits.over(self.budget.limits)
        self.agent.budget = self.budget.for_a_prompt()

    async def _approve(self, call: Approval) -> Allow | Deny:
        root = self.agent.root
        async with self._turn:
            await asyncio.sleep(0)  # The text that led to the call is shown first.
            if call.name == "ExitPlanMode":
                then = self._plan_mode.mode_after(self.agent.permissions.mode)
                answer = await dialogs.plan_approval(self.face, call, root, then)
            else:
                offer = dialogs.offer(call, self.mode)
                answer = await dialogs.approval(self.face, call, root, offer)
        if isinstance(answer, Deny):
            return answer
        if isinstance(self.face, TerminalFace):
            self.face.view.previewed.add(call.id)
        if answer.all_edits:
            self.set_mode("acceptEdits")
            await self._tap.switch()
        if not answer.rules:
            return Allow()
        await self.always_allow(answer.rules)
        if (gateway := self._tap.gateway) is not None:
            for rule in answer.rules[1:]:
                await gateway.record(Remembered(rule))
        return Allow(remember=answer.rules[0])

    async def _question(self, question: Question) -> str | list[str] | None:
        async with self._turn:
            await asyncio.sleep(0)
            return await dialogs.question(self.face, question)

    async def _elicit(self, asked: Elicitation) -> Json | None:
        """A server outlasts a run, but its question is heard only during one, and ends with it."""

        async def in_turn() -> Json | None:
            async with self._turn:
                return await forms.fill_in(self.face, asked)

        if self._tap.gateway is None:
            return None
        self._forms.add(form := asyncio.create_task(in_turn()))
        try:
            await asyncio.wait([form])
            return None if form.cancelled() else form.result()
        finally:
            form.cancel()
            self._forms.discard(form)

    def status(self, width: int, seconds: float) -> str:
        """On a narrow terminal the spend and the mode go last."""
        gateway = self._tap.gateway
        state, model = self.now, gateway.model if gateway else self.agent.model
        used = state.anchor.tokens if state.anchor else 0
        context = (
            f"{used / model.window:.0%} of context" if model.window else f"{short(used)} tokens"
        )
        spent, cap = self.budget.spent, self.budget.cap
        cost = _in_four_places(spent, self.budget.up_to) if spent.known else "cost unknown"
        parts = [
            (1, model.name),
            (4, self.mode),
            (2, context if used or not state.messages else ""),
            (3, cost if cap is None else f"{cost} of {cap}"),
            (0, span(seconds)),
        ]
        lines = (" · ".join(p for rank, p in parts if p and rank >= least) for least in range(5))
        return next((f"  {line}" for line in lines if len(line) + 2 <= width), cost)


def typed(message: Message) -> str | None:
    """What the user wrote, without what was attached to it."""
    first = message.blocks[0] if message.blocks else None
    is_own = message.role == "user" and not (message.synthetic or message.text.startswith(NOTICE))
    return first.text if is_own and isinstance(first, Text) else None


def _in_four_places(spent: Money, up_to: Money) -> str:
    """Rounded up, so that the status line keeps its width and never shows too little."""

    def rounded(amount: Money) -> str:
        return f"${math.ceil((amount.micros or 0) / 100) / 1e4:.4f}"

    return show_spend(spent, up_to, rounded)
