"""How `norma jobs` reaches a queue: through the project's host, or else in a cluster's database."""

from __future__ import annotations

import asyncio
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from ..config import find_project
from ..core.failures import SetupError
from ..core.text import choices, printable
from ..host.control import HostStopped, NoHost, ask_directly, ask_host
from ..host.places import Places, is_url


def nearest_project(root: str | None) -> Places:
    """That of `--dir`, or else the nearest folder that has a host."""
    if root := root or click.get_current_context().find_root().params.get("root"):
        return Places(root)
    here = Places(".")
    above = map(Places, (here.root, *here.root.parents))
    return next((each for each in above if each.socket.exists()), Places(find_project()))


class QueueClient:
    """Calls the methods of a host and its jobs, as `ask_host` does.

    Args:
        root: The project, if it was named.
        queue: A cluster's workspace, if it was named.
        journal: A cluster's database, if it was named and not left to the config.
    """

    def __init__(self, root: str | None, queue: str | None, journal: str | None) -> None:
        self._root = root
        self._queue = queue
        self._journal = journal
        self._places = nearest_project(root)
        self._may_have_host = not (queue or journal)

    def __call__(self, what: str, into: Any = Any, /, **arguments: Any) -> Any:
        """Raises `SetupError` if there is neither a host nor a cluster's queue."""
        if self._may_have_host:
            try:
                return asyncio.run(ask_host(self._places.socket, what, into, **arguments))
            except NoHost:
                if "://" not in self._place:
                    raise
            except HostStopped:  # A deploy has replaced it. Only a wait is safe to ask for again.
                if what != "wait" or "://" not in self._place:
                    raise
            self._may_have_host = False
        return asyncio.run(self._ask_cluster(what, into, arguments))

    @cached_property
    def _place(self) -> str:
        from .assembly import Flags

        return Flags.of(root=self._root, journal=self._journal, settings_only=True).journal_place()

    async def _ask_cluster(self, what: str, into: Any, arguments: dict[str, Any]) -> Any:
        from ..host.cluster import Cluster
        from ..host.cluster.host import shared_journal
        from ..host.cluster.status import queue_names

        queue = self._chosen(await queue_names(shared_journal(self._place)))
        if what == "submit" and not self._queue and queue != str(self._places.root):
            click.echo(printable(f"The job goes to the only queue, {queue}."), err=True)
        async with Cluster(journal=self._place, workspace=queue, root=self._places.root) as host:
            return await ask_directly(host, what, into, **arguments)

    def _chosen(self, names: list[str]) -> str:
        """A misspelt name must not make a new queue, which nobody would work."""
        wanted = self._queue or str(self._places.root)
        if not is_url(wanted) and wanted not in names:
            wanted = str(Path(wanted).expanduser().resolve())
        if wanted.rstrip("/") in names:
            return wanted.rstrip("/")
        if self._queue:
            known = choices(self._queue, names) if names else "start `norma worker` on it"
            raise SetupError(f"this journal has no queue {self._queue!r}: {known}")
        if self._places.queue.exists():
            raise NoHost
        if not names:
            raise SetupError(
                "this journal has no queue yet: start `norma worker`, or for one machine "
                "`norma serve`"
            )
        if len(names) > 1:
            raise SetupError(f"name a queue with --queue or NORMA_QUEUE: {', '.join(names)}")
        return names[0]
