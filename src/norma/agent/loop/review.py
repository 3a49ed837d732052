"""Whether a reply is the answer: the call that was required, its type, a check, and Stop hooks."""

from dataclasses import dataclass
from typing import Any

from ...core.answers import Answer
from ...core.failures import Failure, Invalid, Stopped
from ...core.messages import WEB_SEARCH, note, since_the_prompt
from ...core.shapes import Misfit
from ...core.text import one_line
from ...gateway.gateway import Gateway
from ...gateway.hooks import stopped
from ...journal.facts import Said
from ...models.request import ANY_TOOL
from ...system.threads import invoke
from ..run.request import Check

MAX_IDLE_BLOCKS = 3
"""How often Stop hooks may send the model back without its using a tool in between."""


def call_reminder(name: str) -> str:
    """What tells a model to make the call that `tool_choice` requires."""
    return "Call one of your tools now." if name == ANY_TOOL else f"Call the tool {name} now."


@dataclass(kw_only=True)
class Review:
    """Judges one run's final replies. One that it rejects is voided, and the model is told why."""

    gateway: Gateway
    answer: Answer | None
    check: Check[Any] | None
    tries: int
    output: Any = None
    """The answer, once a reply has passed."""
    is_misfit: bool = False
    """Whether the last reply lacked only the right form, which takes no tool to mend."""
    idle_blocks: int = 0
    _tried: int = 0

    @property
    def call_due(self) -> str | None:
        """The tool that `tool_choice` still requires a call of, or `ANY_TOOL`."""
        run = self.gateway.state.run
        choice = run.terms.tool_choice
        if choice in ("", "none") or (run.turns and not run.all_calls):
            return None
        was_made = any(choice in (call.name, ANY_TOOL) for call in run.calls)
        if not was_made and choice in (WEB_SEARCH, ANY_TOOL):  # The provider may have made it.
            was_made = any(each.searches for each in since_the_prompt(self.gateway.state.messages))
        return None if was_made else choice

    async def passes(self) -> bool:
        """Whether the last reply is the answer.

        Raises:
            Invalid: It is not, and there are no tries left.
            Stopped: A Stop hook ended the run, or the model has given up on one.
        """
        text = self.gateway.state.run.text
        if due := self.call_due:
            await self._send_back("did not make the call that is required", call_reminder(due))
            return False
        try:
            self.output = text if self.answer is None else self.answer.read(text)
        except Misfit as misfit:
            problem = one_line(str(misfit), 1000)
            said = f"That does not fit the schema: {problem}. Give only the JSON again."
            advice = "simplify the type, or use a stronger model"
            await self._send_back("did not fit its type", said, problem, advice)
            self.is_misfit = True
            return False
        return await self._passes_check() and await self._passes_stop_hooks()

    async def _reject(self, why: str, failure: Failure | None = None) -> None:
        """Void the last reply. With a `failure`, which is raised, nothing takes its place."""
        await self.gateway.void(why, gives_up=failure is not None)
        if failure is not None:
            raise failure

    async def _send_back(self, fault: str, said: str, detail: str = "", advice: str = "") -> None:
        self._tried += 1
        failure = None
        if self._tried >= self.tries:
            tries = "1 try" if self._tried == 1 else f"{self._tried} tries"
            why = f"the answer {fault} in {tries}" + f" ({one_line(detail, 200)})" * bool(detail)
            text = self.gateway.state.run.text
            failure = Invalid(why, text, advice=advice or "raise tries=, or use a stronger model")
        await self._reject(f"the answer {fault}", failure)
        await self.gateway.record(Said(note(said)))

    async def _passes_check(self) -> bool:
        if self.check is None:
            return True
        try:
            verdict = await invoke(self.check, self.gateway.context(), self.output)
        except ValueError as error:
            if isinstance(error, Failure):
                raise
            problem = one_line(str(error), 4000)
        else:
            if verdict is not False:
                return True
            problem = "it is not acceptable"
        said = f"That answer was rejected: {problem}\nMend that, and give the whole answer again."
        await self._send_back("did not pass its check", said, problem)
        return False

    async def _passes_stop_hooks(self) -> bool:
        gateway = self.gateway
        if "Stop" not in gateway.hooks.at:
            return True
        verdict = await gateway.hooks.fire("Stop", gateway.context(), list(gateway.state.messages))
        if verdict.end is not None:
            raise stopped("Stop", verdict.end)
        if not verdict.blocks:
            return True
        self.idle_blocks += 1
        failure = None
        if self.idle_blocks > MAX_IDLE_BLOCKS:
            gist = verdict.blocks[0].strip().partition("\n\n")[0]
            why = f"the model stopped without mending this: {one_line(gist)}"
            failure = Stopped(why, reason="stop_hook_prevented")
        await self._reject("the reply did not pass a check", failure)
        await gateway.record(Said(note("\n\n".join(verdict.blocks)), new_turn=True))
        return False
