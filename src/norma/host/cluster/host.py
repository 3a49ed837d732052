"""`Cluster`: a host that shares its jobs with hosts on other machines."""

import copy
import os
from collections.abc import Callable
from typing import Any

from ...core.failures import SetupError
from ...journal.postgres.journal import PostgresJournal
from ...journal.store import open_journal
from ..host import Host
from ..jobs import Job, Ticket, Worker
from ..places import Places
from ..project import Guest, Project
from ..tools import HostTools
from .checkout import checked_out, digest, git_url
from .queue import ClusterQueue, ClusterTicket


class Cluster(Host):
    """All that name one journal and one `workspace`, a git URL or a shared path, share jobs."""

    def __init__(
        self,
        guest: Guest | None = None,
        *,
        journal: str,
        workspace: str | os.PathLike[str] | None = None,
        temporal: str | None = None,
        concurrency: int = 2,
        **options: Any,
    ) -> None:
        if not isinstance(shared := open_journal(journal), PostgresJournal):
            raise SetupError(
                "a cluster's journal is a postgresql:// URL: `norma cluster up` starts a server"
            )
        self._url = git_url(workspace) if isinstance(workspace, str) else None
        if workspace is not None and self._url is None:
            options["root"] = workspace

        def queue(
            places: Places, worker: Worker | None, changed: Callable[[Job], None]
        ) -> ClusterQueue:
            name = self._url or str(places.root)
            if self._url:  # Sessions go by the repository, wherever it is cloned.
                places.key = digest(self._url)
            return ClusterQueue(shared, temporal, name, worker, changed, concurrency=concurrency)

        super().__init__(guest, journal=journal, queue=queue, **options)

    async def _work(self, project: Project, ticket: Ticket) -> None:
        if self._url is None:
            return await super()._work(project, ticket)
        assert isinstance(ticket, ClusterTicket)
        data, key = project.places.data, project.places.key
        async with checked_out(self._url, data / "checkouts" / key, ticket.job) as checkout:
            ticket.keeper = checkout.keep
            places, there = Places(checkout.root, data), copy.copy(self)
            places.key, there.root = key, places.root
            cloned = Project(places, self._journal, [HostTools(there)])
            cloned.equip(project.settings)
            return await super()._work(cloned, ticket)
