"""`Harness`: the tools, rules, limits and journal that runs work under, whatever drives them."""

import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any

from ..budgets.budget import Budget, check_budget
from ..budgets.ledger import Scope
from ..core.failures import SetupError
from ..journal.facts import RunTerms
from ..journal.opening import open_journal
from ..journal.run_state import RecordedRun
from ..journal.store import Journal
from ..models.model import Model
from ..permissions import Permissions
from ..permissions.paths import protect_journal
from ..tools.context import Kit
from .equipment import Equipment, System, Tools

TRIES = 3
"""How many answers a model may give, until one fits its type and passes its check."""


class Harness:
    """Settings only, so any number of runs may use one at once. `Agent` describes each of them.

    Args:
        name: Who acts in its runs, for the journal and for errors.
    """

    model: Model | None = None
    """None where something other than a model of ours decides what to call."""
    output: Any = None
    """The type of the answer, for runs that name none."""
    check: Callable[..., object] | None = None
    """Of answers of that type."""
    tries = TRIES
    terms = RunTerms()
    budget_home: Journal | None = None
    """Where its named budgets are, if its runs are recorded elsewhere, as a subagent's are."""
    keeps_mode = False
    """Whether its own permission mode goes over one that a session was switched to."""
    keeps_model = False
    """Whether its own model goes over one that a run is given, or that a handoff brings."""
    can_pause = False
    """Whether a call may wait for an approval. Another program's cannot, so it is denied."""
    narrow: Callable[[Permissions], Permissions] | None = None
    """What any permissions, its own or those above it, come to for its calls."""

    def __init__(
        self,
        name: str,
        *,
        system: System = "",
        tools: Tools = (),
        root: str | os.PathLike[str] = ".",
        permissions: Permissions | None = None,
        budget: Budget | Scope | None = None,
        journal: str | os.PathLike[str] | Journal | None = None,
        hooks: Mapping[str, Any] | None = None,
    ) -> None:
        self._name = name
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise SetupError(f"{root} is not a folder: give the project's root")
        check_budget(budget)
        self.set_permissions(permissions)
        self.budget = budget
        if isinstance(journal, str | os.PathLike | None):
            journal = open_journal(journal)
        self.journal = journal
        if path := getattr(self.journal, "path", None):
            protect_journal(str(path), str(self.root))
        self.equipment = Equipment(system, tools, hooks or {}, self.permissions)
        self.kits: weakref.WeakValueDictionary[str, Kit] = weakref.WeakValueDictionary()
        """Of its sessions that are in use, so that two handles on one share its processes."""

    def set_permissions(self, permissions: Permissions | None) -> None:
        """Work under these. Their rules are not checked against the tools."""
        if not isinstance(permissions, Permissions | None):
            raise SetupError(f"permissions= takes Permissions({permissions!r}), not a bare value")
        self.permissions = permissions or Permissions()
        self.given_permissions = permissions
        """A copy that works under others still has these."""
        self.inherits = permissions is None
        """Whether, as a subagent, it simply has its parent's permissions."""

    @property
    def name(self) -> str:
        """Its model's name, or else that of whatever acts in its runs."""
        return self._name if self.model is None else self.model.name

    async def drive(self, run: Any) -> Any:
        """Do the work of one of its sessions' runs, an `ActiveRun`, and give the output."""
        raise SetupError(f"{self.name} only makes calls, and takes no prompt")

    def admit(self, request: Any, session: str, past: RecordedRun) -> None:
        """Have a say in a `RunRequest`, once its session is claimed and `past` is known."""
        if past.terms.workflow:
            name = past.terms.workflow.rpartition(":")[0]
            raise SetupError(f"{session!r} is a run of the workflow {name}: use another id")

    async def recorded_output(self, run: Any) -> Any:
        """The output of an `ActiveRun` that is resumed, and had completed."""
        return run.output

    def erasing(self) -> AbstractAsyncContextManager[object]:
        """A block in which a session is deleted, for whatever keeps more of it elsewhere."""
        return nullcontext()
