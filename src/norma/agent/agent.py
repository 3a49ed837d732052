"""`Agent`: a model, with what it may use and what it may spend."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.failures import SetupError
from ..core.messages import Prompt
from ..journal.facts import Terms
from ..journal.store import Journal, open_journal
from ..models.model import Model
from ..permissions import Permissions
from ..permissions.paths import protect_journal
from ..tools.context import Kit
from ..tools.tool import Tool
from .equipment import Equipment, System, Tools
from .runner import Job, Runner
from .runs import Runs
from .scopes import check_budget
from .session import Session

if TYPE_CHECKING:
    from .batches import Item
    from .compress import Compress


class Agent(Runs):
    """It holds settings only, so any number of runs may use it at once."""

    terms = Terms()

    runner: type[Runner] = Runner
    """What works its runs, however they are started."""
    budget_home: Journal | None = None
    """Where its named budgets are, if its runs are recorded elsewhere, as a subagent's are."""
    keeps_mode = False
    """Whether its own permission mode goes over one that a session was switched to."""

    def __init__(
        self,
        model: Model | str,
        *,
        system: System = "",
        tools: Tools = (),
        root: str | os.PathLike[str] = ".",
        permissions: Permissions | None = None,
        budget: Budget | Scope | None = None,
        journal: str | os.PathLike[str] | None = None,
        hooks: Mapping[str, Any] | None = None,
        compaction: bool | Compress = True,
        stop_when_stuck: bool = True,
        wrap_up: str | None = None,
    ) -> None:
        self.model = Model.of(model)
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise SetupError(f"{root} is not a folder: give the project's root")
        if not isinstance(permissions, Permissions | None):
            raise SetupError(f"permissions= takes Permissions({permissions!r}), not a bare value")
        check_budget(budget)
        self.permissions = permissions or Permissions()
        self.inherits = permissions is None
        """Whether, as a subagent, it simply has its parent's permissions."""
        self.budget, self.wrap_up = budget, wrap_up
        self.journal = open_journal(journal)
        if path := getattr(self.journal, "path", None):
            protect_journal(str(path), str(self.root))
        self.equipment = Equipment(system, tools, hooks or {}, self.permissions)
        if not isinstance(compaction, bool):
            if not hasattr(compaction, "keeper"):
                raise SetupError("compaction= takes True, False or Compress(archive_folder)")
            self.equipment.toolsets.append(compaction.toolset)
        self.compaction, self.stop_when_stuck = compaction, stop_when_stuck
        self._kits: weakref.WeakValueDictionary[str, Kit] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        return f"<Agent {self.model.name} with {len(self.equipment.tools)} tools>"

    def session(self, id: str | None = None) -> Session:
        """A handle on a conversation, new or old. Nothing is read or written until it is used."""
        id = self.journal.new_id() if id is None else id
        session = Session(self, id, Kit())
        session.kit = self._kits.setdefault(id, session.kit)
        return session

    def as_tool(self, name: str, description: str) -> Tool:
        """This agent as another's subagent: in that one's project, and within its limits."""
        from .subagents import agent_tool

        return agent_tool(self, name, description)

    def map(
        self,
        inputs: Iterable[Any] | AsyncIterable[Any],
        *,
        output: Any = None,
        prompt: Callable[[Any], Prompt] = lambda input: input,
        key: Callable[[Any], object] | None = None,
        concurrency: int = 8,
        budget: Budget | Scope | None = None,
        context: Any = None,
    ) -> AsyncGenerator[Item, None]:
        """A run for each input, yielded as each ends. `budget` covers the whole batch.

        With a `key` and a journal, a batch that is started again does only what is left.
        """
        from .batches import Batch

        return Batch(self, output, prompt, key, concurrency, budget, context).run(inputs)

    def _session_for(self, job: Job) -> Session:
        job.closes = True
        return self.session()._session_for(job)
