"""Whether a call may run: validate, hooks, permit."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from ..core.failures import Failure, SetupError
from ..core.messages import Json, Status, ToolCall
from ..core.text import choices
from ..journal.facts import Paused, Remembered
from ..permissions import Action, Allow, Decision, Deny, check_rule
from ..system.threads import in_thread, invoke
from ..tools.definition import Tool
from .gateway import Gateway
from .hooks import HookFailed, stopped

_LONG_LINE = 300
"""Characters of shell, past which judging them could hold up the event loop. So can git."""
_STRICTEST_FIRST = ("deny", "ask", "allow")


@dataclass(slots=True)
class Cleared:
    """A call that may run."""

    call: ToolCall
    """As it will run: a hook or an approver may have rewritten it."""
    tool: Tool
    arguments: Json
    notes: tuple[str, ...] = ()


@dataclass(slots=True)
class Unapproved:
    """A call that needs an approval which nobody here can give."""

    call: ToolCall
    decision: Decision


@dataclass(frozen=True)
class Approval:
    """What an `approve` callback is asked about."""

    id: str
    name: str
    input: Json
    why: str
    """Why it is asked."""
    rules: tuple[str, ...]
    """The narrowest allow rules that would let such a call through unasked."""


class Rejected(Exception):
    """A call that will not run. The model is told why."""

    def __init__(self, why: str, status: Status = "error") -> None:
        super().__init__(why)
        self.status = status


async def screen(gateway: Gateway, call: ToolCall) -> Cleared | Unapproved:
    """Decide on a call. One that has to wait for an approval is recorded as paused.

    Raises:
        Rejected: It is invalid, blocked or denied, or needs an approval that cannot be waited for.
        Stopped: A hook ended the run.
    """
    target = gateway.tools.target(call)
    await _require_available(gateway, target)
    ready = _validate(gateway, target)
    if "PreToolUse" in gateway.hooks.at:
        ready = await _hooks(gateway, ready)
    asks = await _asks(gateway, ready)
    if _is_slow_to_judge(ready):
        decision, decider = await in_thread(_judge, gateway, ready, asks)
    else:
        decision, decider = _judge(gateway, ready, asks)
    answer = gateway.state.turn.answers.get(call.id)
    if decision.verdict == "deny":
        raise _denied(f"{decision.why}.")
    if answer is not None and not answer.allow:
        raise _denied(answer.why)
    if answer is not None and answer.input is not None:
        return await _rewritten(gateway, _lineage(gateway)[0], ready, answer.input)
    if decision.verdict == "allow" or (answer is not None and answer.call == ready.call):
        return ready
    for approver in reversed(_lineage(decider)):
        if approver.permissions.approve is not None:
            return await _approve(gateway, approver, ready, decision)
    if not gateway.can_pause:
        rules = ", ".join(decision.rules)
        advice = f" The allow rule {rules} would let it through." if rules else ""
        raise _denied(f"{decision.why}, and nobody can be asked.{advice}")
    await gateway.record(Paused(ready.call))
    return Unapproved(ready.call, decision)


def screen_at_once(gateway: Gateway, call: ToolCall) -> Cleared | None:
    """For a call whose reply is still streaming: it changes nothing, and nobody has a say."""
    try:
        ready = _validate(gateway, gateway.tools.target(call))
        tool = ready.tool
        if "PreToolUse" in gateway.hooks.at or callable(tool.approval) or tool.resumable:
            return None
        if not tool.read_only or tool.exclusive or tool.available or _is_slow_to_judge(ready):
            return None
        decision, _ = _judge(gateway, ready, tool.approval)
        return ready if decision.verdict == "allow" else None
    except Rejected:
        return None


async def _require_available(gateway: Gateway, call: ToolCall) -> None:
    tool = gateway.tools.tools.get(call.name)
    if tool is None or tool.available is None:
        return
    try:
        is_available = await invoke(tool.available, gateway.context(call.id))
    except Exception as error:
        raise _denied(f"whether it is available is unclear ({error!r}).") from error
    if not is_available:
        raise Rejected(f"{call.name} is not available just now.", "denied")


def _is_slow_to_judge(ready: Cleared) -> bool:
    """Whether that could hold up the event loop: a long line of shell, or the user's own code."""
    line = ready.arguments.get("command")
    touches = ready.tool.touches
    if isinstance(line, str) and (len(line) > _LONG_LINE or "git" in line):
        return True
    return touches is not None and not getattr(touches, "__module__", "").startswith("norma.")


def _validate(gateway: Gateway, call: ToolCall) -> Cleared:
    tool = gateway.tools.tools.get(call.name)
    if tool is None:
        raise Rejected(f"There is no tool {call.name!r}: {choices(call.name, gateway.tools.tools)}")
    if call.fault is not None:
        raise Rejected(call.fault)
    try:
        return Cleared(call, tool, tool.read(call.input))
    except Exception as error:  # A type's own checks may raise anything.
        raise Rejected(f"The input does not fit {call.name}, which did not run. {error}") from None


def _with_input(call: ToolCall, input: Any) -> ToolCall:
    return replace(call, input=msgspec.convert(msgspec.to_builtins(input), Json))


async def _hooks(gateway: Gateway, ready: Cleared) -> Cleared:
    call = ready.call
    try:
        verdict = await gateway.hooks.fire(
            "PreToolUse", gateway.context(call.id), call, put=_with_input
        )
    except HookFailed as failure:
        raise Rejected(f"Blocked: {failure}.", "denied") from failure
    if verdict.end is not None:
        raise stopped("PreToolUse", verdict.end)
    if verdict.blocks:
        raise Rejected(f"Blocked: {verdict.blocks[0]}", "denied")
    ready = _validate(gateway, verdict.subject)
    ready.notes = tuple(verdict.notes)
    return ready


async def _asks(gateway: Gateway, ready: Cleared) -> bool | None:
    """The tool's own view of whether this call needs approval."""
    approval = ready.tool.approval
    if not callable(approval):
        return approval
    try:
        return bool(await approval(gateway.context(ready.call.id), ready.arguments))
    except Exception as error:
        raise _denied(f"its approval rule failed ({error!r}).") from error


def _action(ready: Cleared, approval: bool | None) -> Action:
    tool = ready.tool
    try:
        touches = tool.touches(ready.arguments) if tool.touches else None
    except Exception as error:
        raise _denied(f"what it touches is unclear ({error!r}).") from error
    return Action(tool.name, tool.read_only, approval, touches)


def _lineage(gateway: Gateway) -> list[Gateway]:
    """From the top agent down to this one."""
    return [*gateway.lineage, gateway]


def _judge(gateway: Gateway, ready: Cleared, approval: bool | None) -> tuple[Decision, Gateway]:
    """The strictest verdict of this agent and those above it, and the highest that gave it."""
    action = _action(ready, approval)
    rules: list[str] = []
    verdicts = []
    for each in _lineage(gateway):
        rules += each.state.rules
        if each.parent is None or not each.inherits or each.state.mode == "plan":
            permissions = each.permissions
            if gateway.narrow is not None and each is not gateway:
                permissions = gateway.narrow(permissions)
            verdicts.append((permissions.judge(action, each.root, rules), each))
    return min(verdicts, key=lambda pair: _STRICTEST_FIRST.index(pair[0].verdict))


def _denied(why: str) -> Rejected:
    return Rejected(f"Denied: {why or 'the user said no.'}", "denied")


async def _approve(
    gateway: Gateway, approver: Gateway, ready: Cleared, decision: Decision
) -> Cleared:
    call = ready.call
    approve = approver.permissions.approve
    assert approve is not None
    try:
        said = await invoke(
            approve, Approval(call.id, call.name, call.input, decision.why, decision.rules)
        )
    except Failure:
        raise
    except Exception as error:
        raise _denied(f"asking for approval failed ({error!r}).") from error
    match said:
        case True:
            return ready
        case False | None:
            raise _denied("")
        case Deny(why):
            raise _denied(why)
        case Allow(input, remember):
            if input is not None:
                ready = await _rewritten(gateway, approver, ready, input)
            if remember is not None:
                check_rule(remember)
                await approver.record(Remembered(remember))
            return ready
    raise SetupError(f"approve= returned {said!r}: return True, False, Allow(...) or Deny(...)")


async def _rewritten(gateway: Gateway, approver: Gateway, ready: Cleared, input: Any) -> Cleared:
    """The call with the input that an approver gave it, which hooks and rules must allow too."""
    changed = _validate(gateway, _with_input(ready.call, input))
    if "PreToolUse" in gateway.hooks.at:
        changed = await _hooks(gateway, changed)
    changed.notes = (*changed.notes, f"The user changed this call's input to {input}")
    for each in _lineage(gateway):
        if rule := each.permissions.forbids(_action(changed, True), each.root):
            raise _denied(f"{rule}.")
    if approver.parent is not None:  # Its yes does not speak for those above it.
        above, _ = _judge(approver.parent, changed, await _asks(gateway, changed))
        if above.verdict != "allow":
            raise _denied(f"{above.why}.")
    return changed
