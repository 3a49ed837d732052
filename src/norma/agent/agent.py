"""`Agent`: a model, with what it may use and what it may spend."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from typing_extensions import TypeForm

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.failures import SetupError
from ..core.typevars import ContextT, OutputT
from ..models.model import Model
from ..permissions import Permissions
from ..tools.context import Context
from .base_agent import BaseAgent
from .context.window import Strategy
from .equipment import System, Tools
from .harness import TRIES
from .loop.driver import converse
from .loop.settings import LoopSettings
from .run.active import ActiveRun
from .run.request import answer_for, require_usable


class Agent(BaseAgent[ContextT, OutputT]):
    """A model with tools and limits. One agent can serve any number of runs at once.

    Type checkers take the context's type from the agent's tools, `system` function and check, or
    from `Agent[Shop](...)`, and reject a `context=` of another. mypy needs the latter for a list
    of tools of which only some take a context.

    Args:
        model: A name such as "anthropic:claude-sonnet-5-6", or a `Model`.
        system: The system prompt: text, a list of texts, or a function of the `Context`. Norma adds
            no prompt of its own, apart from an answer's schema.
        tools: Functions, tools and toolsets.
        output: The type of the answer, for runs that name none.
        check: Is given the context and each answer of that type. It raises `ValueError` to send
            one back. A run that names another `output` is not held to it.
        tries: How many answers the model may give, until one fits its type and passes its check.
        root: The project's folder, which its paths and rules start from. By default, the current
            one.
        permissions: Which calls run unasked. By default, only those that read.
        budget: Limits for each run, or an open scope that its runs share.
        journal: A SQLite file or a PostgreSQL URL. Left out, sessions are kept in memory.
        hooks: Functions by the point at which they run, such as "PreToolUse".
        compaction: How a full window is dealt with: True sums it up, False fails, or a `Compress`.
        clearing: Whether old results are cleared from 100,000 tokens on, where that saves money.
            Any `compaction` but the default turns it off too.
        stop_when_stuck: Whether a run that keeps making the same failing call is stopped.
            The model is warned at the third, and stopped at the sixth.
        wrap_up: A prompt for a last word, when a limit leaves room for one more turn. That ask has
            no tools, and is paid from inside the budget. The run still raises the limit's failure,
            with the reply as `result.text`, and `resume` tells the model to carry on.

    Raises:
        SetupError: A setting, tool or rule cannot be used.
    """

    model: Model

    def __init__(
        self,
        model: Model | str,
        *,
        system: System[ContextT] = "",
        tools: Tools[ContextT] = (),
        output: TypeForm[OutputT] | Mapping[str, OutputT] = str,  # type: ignore[assignment]
        check: Callable[[Context[ContextT], OutputT], object] | None = None,
        tries: int = TRIES,
        root: str | os.PathLike[str] = ".",
        permissions: Permissions | None = None,
        budget: Budget | Scope | None = None,
        journal: str | os.PathLike[str] | None = None,
        hooks: Mapping[str, Any] | None = None,
        compaction: bool | Strategy = True,
        clearing: bool = True,
        stop_when_stuck: bool = True,
        wrap_up: str | None = None,
    ) -> None:
        self.model = Model.of(model)
        super().__init__(
            self.model.name,
            system=system,
            tools=tools,
            root=root,
            permissions=permissions,
            budget=budget,
            journal=journal,
            hooks=hooks,
        )
        answer_for(output)
        require_usable(check, tries)
        self.output = None if output is str else output
        self.check = check
        self.tries = tries
        if not isinstance(compaction, bool):
            if not hasattr(compaction, "keeper"):
                raise SetupError("compaction= takes True, False or Compress(archive_folder)")
            self.equipment.toolsets.append(compaction.toolset)
        self.loop = LoopSettings(compaction, stop_when_stuck, wrap_up, clearing)

    def __repr__(self) -> str:
        return f"<Agent {self.model.name} with {len(self.equipment.tools)} tools>"

    async def drive(self, run: ActiveRun) -> Any:
        """Ask the model and make its calls until it answers."""
        return await converse(run, self.loop)

    def erasing(self) -> AbstractAsyncContextManager[object]:
        """A block in which a session is deleted, together with what `Compress` archived of it."""
        if isinstance(self.loop.compaction, bool):
            return super().erasing()
        return self.loop.compaction.erasing(self.journal)
