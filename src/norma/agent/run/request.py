"""What is asked of one run, over what its harness says."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypedDict

from ...budgets.budget import Budget, check_budget
from ...budgets.ledger import Scope
from ...core.answers import Answer
from ...core.failures import Failure, SetupError
from ...core.messages import Message, within_limit
from ...core.openai_history import from_openai
from ...core.text import choices
from ...core.typevars import ContextT
from ...gateway.gateway import Gateway
from ...journal.owners import ANYONE, Tenancy
from ...models.model import Model
from ...tools.context import Context
from ..harness import TRIES
from .scopes import RUN

Check = Callable[[Context[ContextT], Any], object]
"""Is given the context and an answer, and raises `ValueError` to send that back."""


class CommonOptions(TypedDict, Generic[ContextT], total=False):
    """What can be given to a run, and to a single ask."""

    context: ContextT
    """What tools, hooks and the system function get as `ctx.value`."""
    budget: Budget | Scope | None
    """It replaces the limits that it names, and leaves the agent's others."""
    history: Iterable[Message | Mapping[str, Any]]
    """Earlier messages: dicts in OpenAI's format, or Norma's own, which keep the thinking."""
    check: Check[ContextT]
    """A sync or async function of the context and the answer, in place of the agent's.

    It sends the answer back by raising `ValueError`, whose message the model is told, or by
    returning False.
    """
    tries: int
    """How many answers the model may give, until one fits its type and passes its check."""


class RunOptions(CommonOptions[ContextT], total=False):
    """What can be given to one run."""

    model: Model | str
    """It is asked in place of the agent's."""
    tool_choice: str
    """A tool that must be called before the answer; "required" for any; "none" to forbid all.

    It lets go after that call. Where the provider cannot enforce it, as Claude cannot while it
    thinks, the model is told in words, and a reply without the call is sent back.
    """


@dataclass(kw_only=True)
class RunRequest:
    """What one run is to do."""

    prompt: Message | None = None
    resumes: bool = False
    """Whether it carries on the session's last run, with that one's spend and limits."""
    answer: Answer | None = None
    context: Any = None
    budget: Budget | Scope | None = None
    history: Sequence[Message] = ()
    model: Model | None = None
    tool_choice: str = ""
    check: Check[Any] | None = None
    tries: int = 0
    """Zero for as many as its harness allows."""
    refusal: Failure | None = None
    """Why it cannot begin, for a stream to report as its ending."""
    label: str = ""
    """Recorded with the run, so that whoever started it can find it again."""
    project: str = ""
    """What its session is listed under, if not its root, as for a clone of a repository."""
    tenancy: Tenancy = ANYONE
    """Whose its session must be, and labels to give it."""
    inside: Gateway | None = None
    """That of a run in whose tool it starts. Its new session gets that one's owner and labels."""
    continues_cut_replies: bool = True
    scope_name: str = RUN
    shares_turns: bool = False
    """Whether its limit on turns covers every run inside it, and not only its subagents."""
    is_last: bool = False
    """Whether its session ends with it."""
    is_lone: bool = False
    """Whether its agent was made for it alone, as by `ask`."""
    is_followed: bool = False
    """Whether another run follows at once, so that the conversation should stay in memory."""
    is_unnamed: bool = False
    """Whether its session is new, and has an id that nobody chose."""
    session_name: str | None = None
    """The id that its session was given, if it was given one."""
    heeds_old_cancel: bool = False
    """Whether a cancel that came while it waited stops it."""
    wants_only_output: bool = False
    under: str | None = None
    """The session of the workflow whose step it is."""
    on_move: Callable[[Any, str], None] | None = None
    """Told the harness and the session that a workflow has given it."""
    batched: bool = False
    """Whether its turns are asked through the provider's batch API."""
    parent: Gateway | None = None
    """That of the run whose subagent this is."""
    clean_up: Callable[[], Awaitable[None]] | None = None
    """Awaited once it has ended, before its result is given."""

    def take_over(self, earlier: "RunRequest") -> None:
        """Keep what an earlier part of the same run was given, and no journal can store."""
        self.model = self.model or earlier.model
        self.check = self.check or earlier.check
        if self.context is None:
            self.context = earlier.context

    @classmethod
    def of(cls, prompt: Message | None, output: Any, options: RunOptions[Any]) -> Self:
        """From the arguments of `run`. With no prompt, it resumes.

        Raises:
            TypeError: An option is unknown.
            SetupError: An option, or the type of output, cannot be used.
        """
        known = ("output", *RunOptions.__annotations__)
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"a run has no option {unknown[0]}: {choices(unknown[0], known)}")
        check_budget(options.get("budget"))
        require_usable(options.get("check"), options.get("tries", TRIES))
        model = options.get("model")
        choice = options.get("tool_choice") or "auto"
        if not isinstance(choice, str):
            raise SetupError('tool_choice= takes the name of a tool, "required" or "none"')
        return cls(
            prompt=prompt,
            resumes=prompt is None,
            answer=answer_for(output),
            context=options.get("context"),
            budget=options.get("budget"),
            history=list(map(within_limit, from_openai(options.get("history") or ()))),
            model=None if model is None else Model.of(model),
            tool_choice="" if choice == "auto" else choice,
            check=options.get("check"),
            tries=options.get("tries", 0),
        )


def require_usable(check: object, tries: object) -> None:
    """Raise `SetupError` unless these can be a `check=` and a `tries=`."""
    if check is not None and not callable(check):
        raise SetupError("check= takes a function of the context and the answer")
    if type(tries) is not int or tries < 1:
        raise SetupError(f"tries={tries!r} cannot be used: give a whole number, 1 or more")


def name_of(check: object) -> str:
    """What a check is known by in the journal. Empty for none."""
    return "" if check is None else getattr(check, "__qualname__", type(check).__qualname__)


def answer_for(output: Any) -> Answer | None:
    """The shape that an `output=` asks for. None for plain text."""
    if output is None or output is str:
        return None
    return _answer_of_class(output) if isinstance(output, type) else Answer.of(output)


_answer_of_class = functools.lru_cache(maxsize=256)(Answer.of)
