"""What is asked of one run, over what its harness says."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from ...budgets.budget import Budget, check_budget
from ...budgets.ledger import Scope
from ...core.answers import Answer
from ...core.messages import Message, within_limit
from ...core.openai_history import from_openai
from ...core.text import choices
from ...gateway.gateway import Gateway
from ...journal.owners import ANYONE, Tenancy
from .scopes import RUN


class RunOptions(TypedDict, total=False):
    """What can be given to one run."""

    context: Any
    """What tools, hooks and the system function get as `ctx.value`."""
    budget: Budget | Scope | None
    """It replaces the limits that it names, and leaves the agent's others."""
    history: Iterable[Message | Mapping[str, Any]]
    """Earlier messages: Norma's own, or dicts in OpenAI's format."""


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
    label: str = ""
    """Recorded with the run, so that whoever started it can find it again."""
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
    is_followed: bool = False
    """Whether another run follows at once, so that the conversation should stay in memory."""
    batched: bool = False
    """Whether its turns are asked through the provider's batch API."""
    parent: Gateway | None = None
    """That of the run whose subagent this is."""
    clean_up: Callable[[], Awaitable[None]] | None = None
    """Awaited once it has ended, before its result is given."""

    @classmethod
    def of(cls, prompt: Message | None, output: Any, options: RunOptions) -> Self:
        """From the arguments of `run`. With no prompt, it resumes.

        Raises:
            TypeError: An option is unknown.
            SetupError: The budget, the history or the type of output cannot be used.
        """
        known = ("output", *RunOptions.__annotations__)
        if unknown := [name for name in options if name not in known]:
            raise TypeError(f"a run has no option {unknown[0]}: {choices(unknown[0], known)}")
        check_budget(options.get("budget"))
        return cls(
            prompt=prompt,
            resumes=prompt is None,
            answer=answer_for(output),
            context=options.get("context"),
            budget=options.get("budget"),
            history=list(map(within_limit, from_openai(options.get("history") or ()))),
        )


def answer_for(output: Any) -> Answer | None:
    """The shape that an `output=` asks for. None for plain text."""
    if output is None or output is str:
        return None
    return _answer_of_class(output) if isinstance(output, type) else Answer.of(output)


_answer_of_class = functools.lru_cache(maxsize=256)(Answer.of)
