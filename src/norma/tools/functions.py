"""`@tool`: a function's name, signature and docstring are its whole description."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any, Concatenate, Protocol, TypedDict, Unpack, overload

from ..core.failures import SetupError
from ..core.messages import Json
from ..core.shapes import Misfit, Shape, shape_of_schema
from ..core.typevars import ContextT
from ..permissions.actions import Touches
from ..system.threads import invoke
from .context import Context
from .definition import MAX_OUTPUT, Tool
from .docstrings import docstring_of, read_docstring
from .parameters import input_shape, unpacked
from .results import drained
from .signatures import ToolSignature, layers, read_signature

_WithContext = Callable[Concatenate[Context[ContextT], ...], Any]
_UNNAMED = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool`. `Tool` describes those that are not described here."""

    name: str
    description: str
    read_only: bool
    """It changes nothing, so it needs no approval and may be run again.

    It runs beside up to nine others, even while the reply streams. Any other tool runs alone, in
    order, and only after a whole reply.
    """
    exclusive: bool
    """Whether it runs alone. By default, unless it is read-only."""
    overlaps: Callable[[Json], bool]
    approval: bool | Callable[..., Any]
    """Whether to ask, or a function of the context and any of the arguments that says so."""
    schema: Json
    """A JSON Schema to use instead of the signature. The input arrives as keyword arguments."""
    aliases: dict[str, str]
    """The model's name for a parameter, where that is not a Python name: {"before": "-B"}."""
    touches: Callable[[Json], Touches]
    """From the arguments to the `Touches` that permission rules such as `Read(.env)` judge.

    **Without it, only rules that name the tool hold it.**
    """
    interruptible: bool
    """Whether a cancel may stop it halfway. By default, only if it is read-only."""
    max_output: int
    """The most characters of its result that the model gets: 30,000 by default."""
    deferred: bool
    """Whether the model sees only its name, until it searches for the tool."""
    available: Callable[[Context[Any]], bool]
    """A function of the context. While that is false, the tool cannot be called."""
    resumable: bool
    keep: bool
    """Whether its latest results stay word for word, through clearing and compaction."""


class _Decorator(Protocol):
    @overload
    def __call__(self, function: _WithContext[ContextT], /) -> Tool[ContextT]: ...
    @overload
    def __call__(self, function: Callable[..., Any], /) -> Tool[object]: ...


@overload
def tool(function: _WithContext[ContextT], /, **options: Unpack[ToolOptions]) -> Tool[ContextT]: ...
@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool[object]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a sync or async function. Sync functions run in a thread.

    Its name, signature and docstring describe it to the model. The docstring's entries, in the
    style of Google, NumPy, Sphinx or Epydoc, go to their parameters, along with any text in
    `Annotated`, and all the rest is the description. A record's docstring is shown too, and so are
    those under the fields of a dataclass, TypedDict or Struct.

    This is how the model sees each kind of parameter:

    - A plain type, dataclass, TypedDict, named tuple, msgspec or pydantic type, in any mix, by its
      schema. pydantic is loaded only for types that msgspec cannot read.
    - `Field(...)`, as the default or in `Annotated`, by its alias, default, description and
      constraints. A `default_factory` runs for each call, and each call gets its own copy of a
      default that is a list, dict, set or record.
    - A dict keyed by numbers, enums, dates or other single values, as an object with such keys.
    - `*args` as a list, `**kwargs` as any further arguments, and `Unpack` as the TypedDict's keys.
    - A quoted name, or one imported under `TYPE_CHECKING`, as the type that it names. That one
      import is run, though never for what is inside `Context[...]`.
    - `Context`, what a `partial` binds and `SkipJsonSchema[...]` not at all. It cannot set them.

    Unlike in pydantic-ai, a lone parameter that is a record keeps its name and is not spread out,
    and each member of a union of records gets a `type` tag. `benchmarks/peers/signatures.py` prints
    each difference.

    The function may return text, `Media`, `Displayed` or data. Database rows keep their column
    names, a pandas table becomes CSV, and an object with no `str` or `repr` of its own shows **its
    public attributes**, three objects deep. The model gets images of up to 3.75 MB, and the first
    100,000 items or 32 MB of an iterator. An exception becomes an error result, and the run goes
    on. Under `run_sync`, an async function runs off the caller's thread too.

    Args:
        function: A function, method, partial, class or callable object. Left out, as in
            `@tool(read_only=True)`, a decorator is returned.
        **options: See `ToolOptions`.

    Raises:
        SetupError: A model could not call it, as with a `Callable` or a dict keyed by tuples. The
            message names the parameter at fault.
    """
    if unknown := options.keys() - ToolOptions.__annotations__.keys():
        raise TypeError(f"tool() has no option {unknown.pop()!r}")
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function):
        raise SetupError(f"a tool is a function, not {function!r}")
    name = options.get("name") or _name_of(function)
    if _is_generator(function):
        raise SetupError(f"tool {name} uses yield: return its result, and report by ctx.progress")
    try:
        signature = read_signature(function, with_types="schema" not in options)
        parameters = unpacked(signature)
        description, shape = _describe(function, signature, parameters, options)
    except SetupError as error:
        raise SetupError(f"tool {name}, {error}") from None
    read_only = options.get("read_only", False)
    approval = options.get("approval")
    return Tool(
        name,
        options.get("description", description),
        shape.schema,
        shape.read,
        _Runner(function, signature),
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


def _name_of(function: Callable[..., Any]) -> str:
    for layer in layers(function):
        if hasattr(layer, "__name__"):
            return str(layer.__name__)
    return type(layer).__name__


def _is_generator(function: Any) -> bool:
    """A decorator may consume a generator, so only partials are looked through."""
    while isinstance(function, partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _describe(
    function: Callable[..., Any],
    signature: ToolSignature,
    parameters: list[Parameter],
    options: ToolOptions,
) -> tuple[str, Shape]:
    text, hidden = docstring_of(function), signature.hidden
    if "schema" in options:
        description, _ = read_docstring(text, (), hidden)
        return description, _given_shape(options["schema"], hidden)
    is_untyped = all(each.annotation is Parameter.empty for each in parameters)
    if is_untyped and [each.kind for each in parameters] == _UNNAMED:
        raise SetupError(
            f"parameters {parameters[0]} and {parameters[1]} say nothing of what it takes: "
            "use functools.wraps in its decorator, or give schema="
        )
    description, notes = read_docstring(text, parameters, hidden)
    aliases = options.get("aliases", {})
    return description, input_shape(parameters, hidden=hidden, notes=notes, aliases=aliases)


def _given_shape(schema: Json, hidden: set[str]) -> Shape:
    shape = shape_of_schema(schema)
    reserved = hidden - set(schema.get("properties", ()))

    def read(input: Json) -> Any:
        for name in reserved.intersection(input):
            raise Misfit("this argument cannot be set", name)
        return shape.read(input)

    return Shape(shape.schema, read)


@dataclass(frozen=True)
class _Runner:
    function: Callable[..., Any]
    signature: ToolSignature

    def __call__(self, context: Context[Any], arguments: Json) -> Any:
        signature = self.signature
        named: Json = arguments | dict.fromkeys(signature.contexts, context)
        unnamed = [named.pop(name) for name in signature.positional if name in named]
        if signature.variadic is not None:
            unnamed += named.pop(signature.variadic, ())
        if inspect.iscoroutinefunction(self.function):
            return self.function(*unnamed, **named)
        return invoke(lambda: drained(self.function(*unnamed, **named)))

    def bind(self, unbound: Tool, instance: object) -> Tool:
        if not self.signature.is_method:
            return unbound
        method = partial(self.function, instance)
        run = _Runner(method, replace(self.signature, is_method=False))
        return replace(unbound, function=method, run=run)


def _approval(
    needed: Callable[..., Any], parameters: list[Parameter]
) -> Callable[[Context[Any], Json], Any]:
    """Call `needed` with the context and those of the tool's arguments that it names."""
    wanted = list(inspect.signature(needed).parameters.values())[1:]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
    names = {each.name for each in wanted if each.kind is not each.VAR_KEYWORD}
    required = {each.name for each in wanted if each.default is each.empty} & names
    unknown = required - {each.name for each in parameters}
    if parameters and unknown and parameters[-1].kind is not Parameter.VAR_KEYWORD:
        raise SetupError(f"approval= takes {unknown.pop()!r}, which is not a parameter of the tool")

    def check(context: Context[Any], arguments: Json) -> Any:
        given = {key: value for key, value in arguments.items() if takes_all or key in names}
        return invoke(needed, context, **given)

    return check
