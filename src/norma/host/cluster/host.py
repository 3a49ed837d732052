"""`Cluster`: a host that shares its jobs with hosts on other machines."""

import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.failures import SetupError
from ...journal.opening import open_journal
from ...journal.postgres.journal import PostgresJournal
from ...journal.store import Journal
from ...permissions import Permissions
from ...system.extras import install_command
from ..checkout import Checkout, check_remote, checked_out
from ..guests import GuestSetting
from ..host import Host
from ..interface import check_count
from ..jobs import Job, Ticket, Work, Worker
from ..places import Places, is_url, workspace_name
from ..project import HostProject, HostSettings
from .shared_queue import SharedQueue
from .status import QueueStatus, new_worker_id, queue_status
from .terms import QueueTerms
from .ticket import ClusterTicket

_log = logging.getLogger("norma")


class Cluster(Host):
    """A host that shares its jobs with all that name the same journal and workspace.

    The first worker's budget and rules are the queue's terms, and bind each worker from its next
    job on. Of a later worker's settings:

    - Named budgets, deny rules and ask rules are added to the queue's, for all workers.
    - Of each limit on cost, time or turns, the lower applies on that worker. If the queue had none
      on cost or time, it becomes the queue's. A job's own limit goes over both.
    - Of the mode, allow rules, roots, `env` and sandbox, it gets what both allow. `plan` is the
      narrowest mode, and rules and paths count as the same only if they are spelt alike.
    - Hooks and an `approve` function are code, so each worker has only its own.

    A job also carries the named budgets of the host that queued it, and the deny rules of one that
    only queues.

    Order is strict only within a session, so `jobs.move` matters only there. `watch` hears only of
    the changes that this process made. Hosts may have different leases. Temporal is told only the
    names of sessions, and a worker that starts tells it of all unfinished work.

    Args:
        guest: As for `Host`, and so are the `options`. Without it or workflows, it only queues.
        journal: A postgresql:// URL.
        workspace: A git URL, spelt alike everywhere, or a path that all the workers share.
        temporal: The Temporal server's address. Left out, it is `TEMPORAL_ADDRESS`. Temporal's
            other variables and profiles give the namespace, TLS and key. Only workers need it.
        concurrency: How many jobs this host runs at once. With 0 it only queues them.
        replace_terms: Whether its budget and rules become the queue's, even where they are wider.

    Raises:
        SetupError: The journal is not in PostgreSQL. On opening, a server or budget is unusable.
    """

    def __init__(
        self,
        guest: GuestSetting | None = None,
        *,
        journal: str,
        workspace: str | os.PathLike[str] | None = None,
        temporal: str | None = None,
        concurrency: int = 2,
        replace_terms: bool = False,
        **options: Any,
    ) -> None:
        self._shared = shared_journal(journal)
        check_count("concurrency", concurrency, 0)
        self.id = new_worker_id()
        """What it is listed as, among the queue's workers."""
        self._temporal = temporal
        self._concurrency = concurrency
        self._replace_terms = replace_terms
        self._kept_to: tuple[QueueTerms, HostSettings] | None = None
        self._started_in = Places(options.get("root", "."))
        if workspace is not None:
            is_elsewhere = Path(workspace).is_absolute() and not Path(workspace).exists()
            only_queues = not concurrency or (guest is None and not options.get("workflows"))
            if is_elsewhere and only_queues:
                self._url = os.path.normpath(workspace)
            elif is_url(name := workspace_name(workspace)):
                self._url = name
            else:
                options["root"] = name
        super().__init__(guest, journal=journal, queue=self._queue_of, **options)

    async def status(self) -> QueueStatus:
        """How deep and how old its queue is, with the queue's terms and workers."""
        name = self._project().places.workspace
        return await self._shared.look(lambda db: queue_status(db, name))

    def _sockets(self) -> list[Path]:
        return list(dict.fromkeys([*super()._sockets(), self._started_in.socket]))

    @property
    def _is_worker(self) -> bool:
        return self._settings.takes_jobs and self._concurrency > 0

    @asynccontextmanager
    async def _queue_of(
        self,
        places: Places,
        journal: Journal,
        worker: Worker | None,
        changed: Callable[[Job], None],
    ) -> AsyncIterator[SharedQueue]:
        if worker is None or not self._concurrency:
            async with SharedQueue(self._shared, places.workspace, changed) as client:
                yield client
            return
        try:
            from .queue import ClusterQueue
        except ImportError as error:
            raise SetupError(f"a worker needs: {install_command('cluster')}") from error
        project = self._project()
        await project.outside.tools()  # A misspelt rule must not become the queue's.
        if self._url:
            await check_remote(self._url, project.root)
        rules = self._settings.permissions or Permissions()
        own = QueueTerms.of(rules, project.travelling_limits())
        async with ClusterQueue(
            self._shared,
            self._temporal,
            places.workspace,
            worker,
            changed,
            concurrency=self._concurrency,
            terms=own,
            replace_terms=self._replace_terms,
            id=self.id,
        ) as queue:
            self._replace_terms = False
            _report(own, rules, queue.terms)
            yield queue

    def _with_own_terms(self, work: Work) -> Work:
        """A host that only queues has no say in the queue's rules, so its own go with the job."""
        work = super()._with_own_terms(work)
        if self._is_worker or self._settings.permissions is None:
            return work
        deny = dict.fromkeys([*work.deny, *self._settings.permissions.deny])
        return replace(work, deny=tuple(deny))

    def _check(self, work: Work) -> None:
        if self._settings.guest is None:
            Permissions(deny=work.deny)
        else:
            super()._check(work)

    async def _work(self, project: HostProject, ticket: Ticket) -> None:
        assert isinstance(ticket, ClusterTicket)
        self._keep_to(project, ticket.terms)
        await super()._work(project, ticket)

    def _keep_to(self, project: HostProject, terms: QueueTerms) -> None:
        """`set` and `use` give the project the host's own settings again."""
        if self._kept_to and self._kept_to[0] == terms and self._kept_to[1] is project.settings:
            return
        rules = terms.narrow(self._settings.permissions or Permissions())
        narrowed = dataclasses.replace(self._settings, permissions=rules)
        project.outside.harness = project.equip(narrowed)
        project.queue_limits = terms.limits
        self._kept_to = terms, narrowed

    @asynccontextmanager
    async def _cloned(self, url: str, ticket: Ticket) -> AsyncIterator[Checkout]:
        assert isinstance(ticket, ClusterTicket)
        async with checked_out(url, ticket.job, shared=True) as checkout:
            ticket.before_fact = checkout.keep
            yield checkout


def shared_journal(place: str) -> PostgresJournal:
    """The journal at a URL. Raises `SetupError` unless it is in PostgreSQL."""
    journal = open_journal(place)
    if not isinstance(journal, PostgresJournal):
        raise SetupError(
            "a cluster's journal is a postgresql:// URL: `norma cluster up` starts a server"
        )
    return journal


def _report(own: QueueTerms, rules: Permissions, terms: QueueTerms) -> None:
    _log.info("The queue's terms: %s", terms)
    kept = QueueTerms.of(terms.narrow(rules), own.limits.within(terms.limits))
    if kept != own:
        _log.warning(
            "This worker keeps to the queue's terms, which are narrower than its own (%s). "
            "To widen them, start one worker with --replace-terms.",
            own,
        )
