"""Asking about the hosts that a command was refused.

The command has failed by then, and is not run again: its result tells the model what was decided.
The question is put as a call named `Network`, under the id of the call that met the hosts. If it
pauses the run, it also holds that call's result until the resume.
"""

from msgspec.structs import replace

from ..core.messages import ToolCall, ToolResult
from ..core.text import clean
from ..journal.facts import Paused, Remembered
from ..permissions import Allow, Decision
from ..system.addresses import HostPort
from ..tools.hosts import Decider, HostAccess, reaching
from .gateway import Gateway
from .screening import Approval, Rejected, Unapproved, approver_of, consult, deciders, strictest

NETWORK = "Network"
SHELL_TOOLS = ("Bash", "Monitor", "TaskOutput", "shell_open", "shell_send", "shell_read")
"""Those after which a refusal is brought up. A background command's waits for the next of them."""


def update_access(gateway: Gateway) -> None:
    """Put the run's rules, as they now stand, in force for the session's commands."""
    access = gateway.kit.get(HostAccess)
    access.deciders = [Decider(own, rules, each.root) for own, rules, each in deciders(gateway)]


async def ask_about_refused(
    gateway: Gateway, call: ToolCall, result: ToolResult, *, can_wait: bool
) -> ToolResult | Unapproved:
    """A call's result, with what came of any hosts that were refused; or why it has to wait."""
    refused = gateway.kit.get(HostAccess).take_refused()
    if denied := [each.why for each in refused.values() if each.verdict == "deny"]:
        result = _noted(result, f"The sandbox refused a host: {'; '.join(dict.fromkeys(denied))}.")
    hosts = [str(target) for target, each in refused.items() if each.verdict == "ask"]
    if not hosts:
        return result
    given = {"hosts": hosts, "command": call.input.get("command", "")}
    return await _settle(gateway, ToolCall(call.id, NETWORK, given), result, can_wait)


def held_result(gateway: Gateway, call: ToolCall) -> ToolResult | None:
    """The result of a call that has run, if a question about hosts holds it back."""
    turn = gateway.state.turn
    question = turn.paused.get(call.id)
    if question is None or question.name != NETWORK or call.id not in turn.started:
        return None
    return ToolResult(call.id, call.name, question.input["output"], question.input["status"])


async def resume_question(gateway: Gateway, result: ToolResult) -> ToolResult | Unapproved:
    """Go on with the question that holds this result back."""
    question = gateway.state.turn.paused[result.call_id]
    return await _settle(gateway, question, result, can_wait=True)


async def _settle(
    gateway: Gateway, question: ToolCall, result: ToolResult, can_wait: bool
) -> ToolResult | Unapproved:
    targets = list(filter(None, (HostPort.of(f"//{each}") for each in question.input["hosts"])))
    judged = [strictest(gateway, reaching(target)) for target in targets]
    decision, decider = min(judged, key=lambda pair: pair[0].openness)
    rules = tuple(dict.fromkeys(rule for each, _ in judged for rule in each.rules))
    names = ", ".join(dict.fromkeys(target.host for target in targets))
    answer = gateway.state.turn.answers.get(question.id)
    if answer is not None and answer.call != question:
        answer = None  # It was about running the command.
    approver = approver_of(decider)
    access = gateway.kit.get(HostAccess)
    try:
        if decision.verdict == "deny":
            raise Rejected(f"Denied: {decision.why}.")
        if answer is not None and not answer.allow:
            raise Rejected(f"Denied: {answer.why or 'the user said no.'}")
        if decision.verdict == "allow" or answer is not None:
            said = Allow()
        elif approver is not None:
            approval = Approval(question.id, NETWORK, question.input, decision.why, rules)
            said = await consult(approver, approval)
        elif can_wait and gateway.can_pause:
            held = question.input | {"output": result.text, "status": result.status}
            await gateway.record(Paused(question := replace(question, input=held)))
            return Unapproved(question, Decision("ask", decision.why, rules))
        else:
            raise Rejected(f"Nobody can be asked. It needs the allow rule {', '.join(rules)}.")
    except Rejected as no:
        access.answers |= dict.fromkeys(targets, False)
        return _noted(result, f"The sandbox refused {names}, and that stands. {no}")
    for rule in dict.fromkeys(filter(None, [*rules, said.remember])):
        await (approver or decider).record(Remembered(rule))
    access.answers |= dict.fromkeys(targets, True)
    update_access(gateway)
    allowed = ", ".join(rules) or names
    return _noted(result, f"The sandbox refused {names}. Now {allowed} is allowed: try again.")


def _noted(result: ToolResult, note: str) -> ToolResult:
    return replace(result, text=clean(f"{result.text.rstrip()}\n[{note}]"))
