"""Whether a call may run: validate, hooks, permit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from ..core.failures import Failure, SetupError
from ..core.messages import Json, Status, ToolCall
from ..core.text import choices
from ..journal.facts import Paused, Remembered
from ..permissions import Action, Allow, Decision, Deny, Permissions, check_rule
from ..system.threads import in_thread, invoke
from ..tools.definition import Tool
from .gateway import Gateway
from .hooks import HookFailed, stopped

_LONG_LINE = 300
"""Characters of shell, past which judging them could hold up the event loop. So can git."""


@dataclass(slots=True)
class Cleared:
    """A call that may run."""

    call: ToolCall
    """As it will run: a hook or an approver may have rewritten it."""
    tool: Tool
    arguments: Json
    notes: tuple[str, ...] = ()
    in_plan_mode: bool = False


@dataclass(slots=True)
class Unapproved:
    """A call that needs an approval which nobody here can give."""

    call: ToolCall
    decision: Decision


@dataclass(frozen=True)
class Approval:
    """What an `approve` callback is asked about.

    The callback may be async. It returns True, False, `Deny("why")` or `Allow(input=...,
    remember="rule")`.
    """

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
    if ready.tool.touches is not None:
        ready.in_plan_mode = is_planning(gateway)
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
    if (approver := approver_of(decider)) is not None:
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
    if tool.touches is not None:
        from ..tools.spill import with_scratch

        call = with_scratch(gateway.kit, gateway.permissions, call)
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
    built_in = getattr(tool.function, "__module__", "").startswith("norma.")
    return Action(tool.name, tool.read_only, approval, touches, built_in)


def _lineage(gateway: Gateway) -> list[Gateway]:
    """From the top agent down to this one."""
    return [*gateway.lineage, gateway]


def deciders(gateway: Gateway) -> Iterator[tuple[Permissions, tuple[str, ...], Gateway]]:
    """The permissions that have a say in this run's calls, from the top agent down.

    Each comes with the rules that were granted along the way, and with its run's gateway.
    """
    rules: tuple[str, ...] = ()
    for each in _lineage(gateway):
        rules += tuple(each.state.rules)
        if each.parent is None or not each.inherits or each.state.mode == "plan":
            permissions = each.permissions
            if gateway.narrow is not None and each is not gateway:
                permissions = gateway.narrow(permissions)
            yield permissions, rules, each


def is_planning(gateway: Gateway) -> bool:
    """Whether any of those is in plan mode."""
    return any(permissions.mode == "plan" for permissions, _, _ in deciders(gateway))


def strictest(gateway: Gateway, action: Action) -> tuple[Decision, Gateway]:
    """The strictest verdict of this agent and those above it, and the highest that gave it."""
    verdicts = [
        (own.judge(action, each.root, rules), each) for own, rules, each in deciders(gateway)
    ]
    return min(verdicts, key=lambda pair: pair[0].openness)


def _judge(gateway: Gateway, ready: Cleared, approval: bool | None) -> tuple[Decision, Gateway]:
    return strictest(gateway, _action(ready, approval))


def _denied(why: str) -> Rejected:
    return Rejected(f"Denied: {why or 'the user said no.'}", "denied")


def approver_of(decider: Gateway) -> Gateway | None:
    """The nearest run, from this one up, that has an `approve` callback."""
    nearest_first = reversed(_lineage(decider))
    return next((each for each in nearest_first if each.permissions.approve is not None), None)


async def consult(approver: Gateway, approval: Approval) -> Allow:
    """Put a question to a run's `approve` callback. Raises `Rejected` unless it says yes."""
    approve = approver.permissions.approve
    assert approve is not None
    try:
        said = await invoke(approve, approval)
    except Failure:
        raise
    except Exception as error:
        raise _denied(f"asking for approval failed ({error!r}).") from error
    match said:
        case True:
            return Allow()
        case False | None:
            raise _denied("")
        case Deny(why):
            raise _denied(why)
        case Allow(_, remember):
            if remember is not None:
                check_rule(remember)
            return said
    raise SetupError(f"approve= returned {said!r}: return True, False, Allow(...) or Deny(...)")


async def _approve(
    gateway: Gateway, approver: Gateway, ready: Cleared, decision: Decision
) -> Cleared:
    call = ready.call
    approval = Approval(call.id, call.name, call.input, decision.why, decision.rules)
    said = await consult(approver, approval)
    if said.input is not None:
        ready = await _rewritten(gateway, approver, ready, said.input)
    if said.remember is not None:
        await approver.record(Remembered(said.remember))
    return ready


async def _rewritten(gateway: Gateway, approver: Gateway, ready: Cleared, input: Any) -> Cleared:
    """The call with the input that an approver gave it, which hooks and rules must allow too."""
    changed = _validate(gateway, _with_input(ready.call, input))
    if "PreToolUse" in gateway.hooks.at:
        changed = await _hooks(gateway, changed)
    changed.notes = (*changed.notes, f"The user changed this call's input to {input}")
    changed.in_plan_mode = ready.in_plan_mode
    for each in _lineage(gateway):
        if rule := each.permissions.forbids(_action(changed, True), each.root):
            raise _denied(f"{rule}.")
    if approver.parent is not None:  # Its yes does not speak for those above it.
        above, _ = _judge(approver.parent, changed, await _asks(gateway, changed))
        if above.verdict != "allow":
            raise _denied(f"{above.why}.")
    return changed
