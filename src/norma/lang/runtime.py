"""What compiled code calls. The guards stand in for the checker when it is off."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from . import syntax as s
from .machine import Caller, Enter
from .notation import brief, to_json, validate
from .primitives import Primitive
from .problems import Place, checked_error, counted
from .requests import Asking, Calling, Consulting
from .shapes import failed
from .tasks import RunningWorkflow
from .values import (
    CallFrame,
    Data,
    Dur,
    Failed,
    Function,
    HumanGrant,
    ModelGrant,
    MoneyValue,
    ProgramValue,
    Sym,
    ToolGrant,
    each,
)

_KINDS = {
    "Num": int,
    "Bool": bool,
    "Text": str,
    "Sym": Sym,
    "Money": MoneyValue,
    "Dur": Dur,
    "List": tuple,
    "model": ModelGrant,
    "person": HumanGrant,
    "tool": ToolGrant,
    "function": Function,
}


def guard(value: ProgramValue, kind: str, at: Place | None = None) -> ProgramValue:
    """Return a value if its outermost type is named `kind`, or else raise a checked error."""
    if type(value) is not _KINDS.get(kind) and not (
        type(value) is Data and value.constructor.of.name == kind
    ):
        raise checked_error(f"expected a {kind}, found {brief(value)}", at)
    return value


def boolean(result: ProgramValue, at: Place) -> ProgramValue:
    """Guards what `and` or `or` gives, which is a value or a tail call."""
    return _boolean_call(result, at) if type(result) is GeneratorType else guard(result, "Bool", at)


def _boolean_call(call: CallFrame, at: Place) -> CallFrame:
    """Where the same guard already waits, the call stays a tail call, and takes no space."""
    if (yield Caller()) is _boolean_call.__code__:
        yield [call]
    else:
        yield [guard((yield call), "Bool", at)]


def guarded(primitive: Primitive) -> Callable[..., ProgramValue]:
    """Checks the outermost type of each argument."""
    parameters = primitive.signature[1:].partition("->")[0].replace("...", "")
    kinds = [found[0] or found[1] for found in re.findall(r"\((\w+)[^)]*\)+|(\w+)", parameters)]

    def code(*arguments: ProgramValue) -> ProgramValue:
        for position, argument in enumerate(arguments):
            if (kind := kinds[min(position, len(kinds) - 1)])[0].isupper():
                guard(argument, kind)
        try:
            return primitive.code(*arguments)
        except (TypeError, AttributeError, IndexError, ValueError):
            raise checked_error("an item of this list has the wrong type") from None

    return code


def framed(code: Callable[..., ProgramValue]) -> Callable[..., CallFrame]:
    """Wrap a primitive as compiled functions are called, so that it can be passed as a value."""

    def call(*arguments: ProgramValue) -> CallFrame:
        yield [code(*arguments)]

    return call


def enter(function: ProgramValue, *arguments: ProgramValue) -> CallFrame:
    """Make the frame that calls a function value.

    Raises:
        Problem: The value is no function, or takes another number of arguments.
    """
    if type(function) is not Function:
        guard(function, "function")
    if function.arity != len(arguments) and function.arity is not None:
        wanted = counted(function.arity, "argument")
        raise checked_error(f"this function takes {wanted}, not {len(arguments)}")
    frame: CallFrame = function.code(*function.captured, *arguments)
    return frame


def ill_typed(message: str) -> None:
    """Raise the error of an `IllTyped` node that was reached with the checker off."""
    raise checked_error(message)


def select(record: ProgramValue, name: str) -> ProgramValue:
    """Read a record's field. A value that has no such field is a checked error."""
    is_record = type(record) is Data and record.constructor.of.record
    if not is_record or name not in record.constructor.positions:
        raise checked_error(f"{brief(record)} is not a record with a field {name}")
    return record.fields[record.constructor.positions[name]]


def head_of(value: ProgramValue) -> object:
    """The `Pattern.head` that fits a value."""
    if type(value) is Data:
        return value.constructor
    return ("cons" if value else "'()") if type(value) is tuple else "_"


def branch(value: ProgramValue, branches: dict[object, int]) -> int:
    """Give the position of the `case` branch that fits a value, or raise a checked error."""
    if (found := branches.get(head_of(value), branches.get("_"))) is None:
        raise checked_error(f"no branch of this case fits {brief(value)}")
    return found


def ask(node: s.Ask, model: ModelGrant, context: ProgramValue) -> Asking:
    """Make the request of an `ask` from its evaluated model and list of messages."""
    messages = []
    for message in each(context):
        role, content = guard(message, "Message").fields  # Its fields were guarded as it was built.
        messages.append((role.constructor.name, content))
    return Asking(node.at, node.site, model, node.answer, messages)


def call(node: s.CallNode, tool: ToolGrant, *arguments: ProgramValue) -> Calling:
    """Make the request of a `call`, with its arguments as JSON.

    Raises:
        Problem: The tool does not offer the operation, or an argument has no JSON form.
    """
    if not offers(tool, node.operation):
        raise checked_error(f"{tool.name} does not offer {node.operation}")
    site = f"{tool.name}/{node.operation}"
    return Calling(node.at, site, tool, node.operation, list(map(to_json, arguments)))


def offers(tool: ToolGrant, operation: str) -> bool:
    """Whether a grant allows an operation. Only kernels fork; an empty list allows all else."""
    if operation == "fork":
        return tool.kind == "kernel"
    return not tool.operations or operation in tool.operations


def consult(
    node: s.Consult, person: HumanGrant, prompt: str, value: ProgramValue = None
) -> Consulting:
    """Make the request of a `consult`, with `value` as its proposal if there is one.

    Raises:
        Problem: The proposal does not fit the type that is asked for.
    """
    proposal = None if value is None else to_json(value)
    try:
        if proposal is not None:
            validate(proposal, node.shape)
    except Failed as failure:
        raise checked_error(f"the proposal does not fit: {failure.detail}") from None
    return Consulting(node.at, node.site, person, node.shape, prompt, proposal)


def check_ownership(flow: RunningWorkflow, namespace: dict[str, Any]) -> RunningWorkflow:
    """Return a workflow whose steps share no tool that keeps state, as the checker would ensure.

    Raises:
        Failed: Two steps can reach the same one.
    """
    owners: dict[int, int] = {}
    for position, step in enumerate(flow.steps):
        seen: set[int] = set()
        pending: list[ProgramValue] = [step]
        while pending:
            if id(value := pending.pop()) in seen:
                continue
            seen.add(id(value))
            if type(value) is ToolGrant and value.stateful:
                if owners.setdefault(id(value), position) != position:
                    raise failed("Raised", Sym("shared-stateful-capability"))
            elif type(value) is Function:
                pending += (*value.captured, *(namespace.get(f"g{g.id}") for g in value.mentions))
            elif type(value) in (tuple, Data):
                pending += value.fields if type(value) is Data else value
    return flow


HELPERS: dict[str, Any] = {
    helper.__name__: helper
    for helper in (
        guard,
        boolean,
        enter,
        ill_typed,
        select,
        branch,
        ask,
        call,
        consult,
        check_ownership,
        validate,
        Data,
        Enter,
        Failed,
        RunningWorkflow,
    )
}
