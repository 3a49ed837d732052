"""`@tool`: a function's name, signature and docstring are its whole description."""

import difflib
import inspect
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import msgspec

from ..core import schemas
from ..core.failures import SetupError
from ..core.messages import Json
from ..core.shapes import Misfit, Shape, shape_of, shape_of_schema
from ..permissions.actions import Touches
from ..system.threads import invoke
from .context import Context
from .tool import MAX_OUTPUT, Tool


class Options(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    """It changes nothing, so it needs no approval, may overlap others and may be run again."""
    exclusive: bool
    overlaps: Callable[[Json], bool]
    approval: bool | Callable[..., Any]
    """Whether to ask, or a function of the context and any of the arguments that says so."""
    schema: Json
    """A JSON Schema to use instead of the signature. The input arrives as keyword arguments."""
    aliases: dict[str, str]
    """The model's name for a parameter, where that is not a Python name: {"before": "-B"}."""
    touches: Callable[[Json], Touches]
    """From the arguments to the paths, command or URL that permission rules judge."""
    interruptible: bool
    max_output: int
    deferred: bool
    available: Callable[[Context[Any]], bool]
    resumable: bool
    keep: bool


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a sync or async function. Sync functions run in a thread."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"tool() has no option {unknown.pop()!r}")
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function):
        raise SetupError(f"a tool is a function, not {function!r}")
    inner = function.func if isinstance(function, partial) else function
    name = options.get("name") or getattr(inner, "__name__", type(inner).__name__)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise SetupError(f"tool {name} uses yield: return its result, and report by ctx.progress")
    description, notes = _read_docstring(inspect.getdoc(inner) or "")
    context_name, parameters = _read_signature(function, name)
    if "schema" in options:
        shape = shape_of_schema(options["schema"])
    else:
        shape = _shape(name, parameters, notes, options.get("aliases", {}))
    read_only = options.get("read_only", False)
    approval = options.get("approval")
    return Tool(
        name,
        options.get("description", description),
        shape.schema,
        shape.read,
        _Runner(function, context_name),
        function,
        read_only=read_only,
        exclusive=options.get("exclusive", not read_only),
        overlaps=options.get("overlaps"),
        approval=_approval(approval, parameters) if callable(approval) else approval,
        touches=options.get("touches"),
        interruptible=options.get("interruptible", read_only),
        max_output=options.get("max_output", MAX_OUTPUT),
        deferred=options.get("deferred", False),
        available=options.get("available"),
        resumable=options.get("resumable", False),
        keep=options.get("keep", False),
    )


@dataclass(frozen=True)
class _Runner:
    function: Callable[..., Any]
    context_name: str | None

    def __call__(self, context: Context[Any], arguments: Json) -> Any:
        if self.context_name is not None:
            arguments = {**arguments, self.context_name: context}
        return invoke(self.function, **arguments)

    def bind(self, unbound: Tool, instance: object) -> Tool:
        if next(iter(inspect.signature(self.function).parameters), None) != "self":
            return unbound
        method = partial(self.function, instance)
        return replace(unbound, function=method, run=replace(self, function=method))


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what is said of each parameter."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {param.arg_name: param.description for param in parsed.params if param.description}
    if not notes:
        return text, {}
    returns = parsed.returns and parsed.returns.description
    description = (parsed.description or "").strip()
    return description + (f"\n\nReturns: {returns}" if returns else ""), notes


def _read_signature(
    function: Callable[..., Any], name: str
) -> tuple[str | None, list[inspect.Parameter]]:
    """The parameter that takes the context, and those that the model fills."""
    bound = function.keywords if isinstance(function, partial) else {}
    context_name, parameters = None, []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", *bound) or parameter.kind is parameter.VAR_KEYWORD:
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise SetupError(f"tool {name}: a model names each argument, so {parameter} needs one")
        kind = _resolve(parameter, function, name)
        is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
        options = typing.get_args(kind) if is_union else (kind,)
        if any((typing.get_origin(each) or each) is Context for each in options):
            context_name = parameter.name
        else:
            parameters.append(parameter.replace(annotation=kind))
    return context_name, parameters


def _resolve(parameter: inspect.Parameter, function: Callable[..., Any], name: str) -> Any:
    kind = parameter.annotation
    if kind is parameter.empty:
        return Any
    if not isinstance(kind, str):
        return kind
    # `Context[Shop]` must work even where Shop is imported for the type checker alone.
    if kind.partition("[")[0].rpartition(".")[2] == "Context" and "[" in kind:
        kind = kind.partition("[")[0]
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
    try:
        return eval(kind, names)
    except NameError as error:
        raise SetupError(
            f"tool {name}: {error}; define the type of {parameter.name} at the top of its module"
        ) from None


def _shape(
    name: str, parameters: list[inspect.Parameter], notes: dict[str, str], aliases: dict[str, str]
) -> Shape:
    properties, required, readers = {}, [], []
    for parameter in parameters:
        key = aliases.get(parameter.name, parameter.name)
        kind, default = _split_default(parameter)
        try:
            shape = shape_of(kind)
        except SetupError as error:
            raise SetupError(f"tool {name}, parameter {parameter.name}: {error}") from None
        properties[key] = dict(shape.schema)
        said = [extra for extra in getattr(kind, "__metadata__", ()) if isinstance(extra, str)]
        if note := notes.get(parameter.name) or " ".join(said):
            properties[key]["description"] = note
        if default is parameter.empty:
            required.append(key)
        elif isinstance(default, str | int | float):
            properties[key]["default"] = msgspec.to_builtins(default)
        readers.append((key, parameter.name, shape.read, default))

    def read(input: Json) -> Json:
        for stray in input.keys() - properties.keys():
            # Other strays are harmless, but to pass over a misspelt dry_run is not.
            absent = {_letters(key): key for key in properties if key not in input}
            for near in difflib.get_close_matches(_letters(stray[:100]), absent, 1, 0.8):
                raise Misfit(f"there is no such argument: did you mean {absent[near]}?", stray)
        if input and properties and not required and input.keys().isdisjoint(properties):
            # It would do what it does with no arguments, such as stop every task.
            raise Misfit(f"it has none of these arguments: use {', '.join(properties)}")
        arguments = {}
        for key, python_name, read_value, default in readers:
            optional = default is not inspect.Parameter.empty
            if key not in input:
                if not optional:
                    raise Misfit("this argument is required", key)
                arguments[python_name] = default
                continue
            try:
                arguments[python_name] = read_value(input[key])
            except Misfit as misfit:
                if input[key] is not None or not optional:  # Models write null for "leave it out".
                    raise Misfit(misfit.problem, key + misfit.path) from None
                arguments[python_name] = default
        return arguments

    return Shape(schemas.record(properties, required), read)


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _split_default(parameter: inspect.Parameter) -> tuple[Any, Any]:
    """The type and the default, also when written as `n: int = pydantic.Field(3, ge=1)`."""
    kind, default = parameter.annotation, parameter.default
    if not type(default).__module__.startswith("pydantic.fields"):
        return kind, default
    value = parameter.empty
    if not default.is_required():
        value = default.get_default(call_default_factory=True)
    return typing.Annotated[kind, *default.metadata, default.description or ""], value


def _approval(
    needed: Callable[..., Any], parameters: list[inspect.Parameter]
) -> Callable[[Context[Any], Json], Any]:
    """Call `needed` with the context and those of the tool's arguments that it names."""
    wanted = list(inspect.signature(needed).parameters.values())[1:]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
    names = {each.name for each in wanted if each.kind is not each.VAR_KEYWORD}
    required = {each.name for each in wanted if each.default is each.empty} & names
    if parameters and (unknown := required - {parameter.name for parameter in parameters}):
        raise SetupError(f"approval= takes {unknown.pop()!r}, which is not a parameter of the tool")

    def check(context: Context[Any], arguments: Json) -> Any:
        given = {key: value for key, value in arguments.items() if takes_all or key in names}
        return invoke(needed, context, **given)

    return check
