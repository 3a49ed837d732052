"""The database under a journal, for what shares it: named budgets."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Transaction(Protocol):
    """An open transaction, in SQLite or in PostgreSQL."""

    def execute(self, query: str, values: Sequence[Any], /) -> Any:
        """Run a statement whose placeholders are `?`.

        The result has `fetchall()` and `rowcount`.
        """


class Database(Protocol):
    """What a stored journal offers to code that keeps its own tables beside the journal's."""

    for_update: str
    """What ends a SELECT so that its rows stay as they are until the transaction ends."""

    async def transact(self, work: Callable[[Transaction], T]) -> T:
        """All of `work` takes effect, or none. It may be run again, and in another thread."""

    async def look(self, work: Callable[[Transaction], T]) -> T:
        """`transact`, for work that only reads."""

    async def transact_briefly(self, work: Callable[[Transaction], T], *, must_last: bool) -> T:
        """`transact`, for rows that many want: they are unlocked before any wait for the disk.

        Unless it `must_last`, there is no such wait, and a crash of the server may undo it.
        """
        return await self.transact(work)

    def holder(self) -> str:
        """This process's name. Call it inside a transaction."""

    def is_alive(self, db: Transaction, holder: str) -> bool:
        """Whether the process that `holder()` gave this name still lives."""
