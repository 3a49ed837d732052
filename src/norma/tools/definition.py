"""A tool: a function, with what a model and the permission check need to know of it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, Self

from typing_extensions import TypeVar

from ..core.failures import SetupError
from ..core.mending import Mender
from ..core.messages import Json
from ..models.request import SearchSettings
from ..permissions.actions import Touches
from .context import Context

MAX_OUTPUT = 30_000
"""Characters of a result that reach the model."""

NeedsT = TypeVar("NeedsT", default=Any, contravariant=True)
"""The type of the `context=` that a tool needs."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Displayed:
    """A tool's result in two parts: `value` for the model, and `display` for the user's program.

    `display` is any JSON of up to 1 MB, such as a table or a diff, and the model is never sent it.
    It is journalled, and is on the `ToolResult` that events, hooks and messages carry, and in
    `Result.calls`. A hook that replaces or withholds the result drops it.
    """

    value: Any
    display: Any


@dataclass(frozen=True)
class Tool(Generic[NeedsT]):
    """Made by `tool`. The defaults fail closed: mutating, exclusive and in need of approval.

    A value in its input that does not fit is read as what the schema asks for, where it can mean
    nothing else. Otherwise the model is told what is wrong, and the tool does not run.

    - A number, truth value, list or object may come as JSON text, such as `"12"` or `"[1, 2]"`, but
      not as `"1,000"`, `"007"` or broken JSON. Text stays text wherever the type allows text.
    - A `date` or `datetime` may be `2024-05-17 9:30`, `2024/05/17` or `May 17, 2024 at 3 PM`, but
      not `01/02/2024`. A date may have no time but midnight.
    - A `time` may be `14:05` or `2:05 pm`, but not `9`.
    - A `timedelta` may be `1h 30min` or `01:30:00`, but not `90` or `1:30`. `P1M` and `P1Y` are 30
      and 365 days.
    - `null` for an optional parameter means its default.
    - A type that pydantic reads also takes what pydantic does, such as a number for a date.
    - An unknown argument is passed over, unless it looks like a misspelling or the call gives no
      known one. That, a type's own validators and bounds on a dict's keys can refuse what the
      schema admits.

    For MCP tools and `schema=`, only JSON text is decoded. Hooks, approvers and `Result.calls` get
    the decoded JSON. The `ToolCall` event and the messages keep what the model wrote.
    """

    name: str
    description: str
    schema: Json = field(repr=False)
    read: Callable[[Json], Json] = field(repr=False)
    """From the model's input to the function's arguments. Raises `Misfit`."""
    run: Callable[[Context[NeedsT], Json], Awaitable[Any]] = field(repr=False)
    function: Callable[..., Any] = field(repr=False)
    _: KW_ONLY
    read_only: bool = False
    exclusive: bool = True
    """Whether it waits for the calls before it, and holds back those after it."""
    overlaps: Callable[[Json], bool] | None = field(default=None, repr=False)
    """Whether, given this input, it is not exclusive after all."""
    approval: bool | Callable[[Context[Any], Json], Awaitable[bool]] | None = None
    touches: Callable[[Json], Touches] | None = field(default=None, repr=False)
    interruptible: bool = False
    """Whether a cancel may stop it part-way. If not, only a deadline does."""
    max_output: int = MAX_OUTPUT
    deferred: bool = False
    """Whether the model sees only its name until it searches for it."""
    available: Callable[[Context[Any]], bool] | None = field(default=None, repr=False)
    """Whether it may be found and called just now."""
    resumable: bool = False
    """Whether calling it again with the same call id carries on, rather than starts over."""
    keep: bool = False
    """Whether its latest results are repeated word for word after a compaction."""
    hands_over: Callable[[], Any] | None = field(default=None, repr=False)
    """If it is a handoff, what gives the agent that takes over."""
    raw_input: bool = False
    """Whether `read` does its own mending, and so gets the input as the model wrote it."""
    by_provider: SearchSettings | None = None
    """Set if it stands for the provider's own web search, which the provider runs."""

    def runs_alone(self, input: Json) -> bool:
        """Whether a call with this input must wait for those before it, and hold back the rest."""
        return self.exclusive and not (self.overlaps is not None and self.overlaps(input))

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise SetupError(
                f"{self.name!r} cannot name a tool: use at most 64 letters, digits, _ and -, "
                "as in tool(function, name='look_up')"
            )

    @cached_property
    def mend(self) -> Callable[[Json], Json]:
        """From the model's input to the same, with the values that came as JSON text decoded."""
        return Mender(self.schema).decode_json_text

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The plain function, for your own code and tests. Nothing is checked or recorded."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A tool that is defined in a class binds to its instance, as a method does."""
        bind = getattr(self.run, "bind", None)
        return self if instance is None or bind is None else bind(self, instance)
