"""What jobs have spent, from the journal.

The queue has the totals of the runs that have stopped. Only the journal has a run that is under
way, or whose worker died.
"""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from ..core.failures import JournalError
from ..journal import release_0_1
from ..journal.facts import Asked, Began, Ended, Said, Settled
from ..journal.run_state import Spend, is_paid_by_run
from ..journal.store import Journal
from .jobs import Job

_MOST_KEPT = 10_000


class JobSpending:
    """Reads spend from one journal. A session is read again only once it has changed."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: dict[str, tuple[float, Mapping[str, Spend]]] = {}

    async def counted(self, job: Job, session: str) -> Job:
        """The job with its `cost` and `up_to` as they stand.

        `session` is the journal's id of its own. If it is gone or damaged, the queue's cost stays.
        """
        is_stored = job.status != "running" and job.progress.spending_up_to is not None
        if is_stored or not job.starts:
            return job
        runs = dict(await self.runs(session))
        goal = job.work.goal
        if goal and (goal.validate or not goal.verify):
            workspace = session.removeprefix(job.session)
            for round in range(1, job.progress.steps + 2):
                runs |= await self.runs(job.judge_session(round) + workspace)
        labels = [job.run_label(n + 1) for n in range(job.progress.runs + 1)]
        up_to = sum(runs[each].up_to.micros or 0 for each in labels[:-1] if each in runs)
        progress = replace(job.progress, spent_up_to=up_to)
        if labels[-1] in runs:
            last = runs[labels[-1]]
            progress = replace(
                progress, spending=last.cost.micros, spending_up_to=last.up_to.micros
            )
        return replace(job, progress=progress)

    async def runs(self, session: str) -> Mapping[str, Spend]:
        """The spend of a session's runs, by their labels. Runs of no job come together under ""."""
        about = await self._journal.about(session)
        if about is None:
            return {}
        updated, runs = self._kept.get(session, (None, {}))
        if updated != about.updated:
            try:
                runs = await self._read(session)
            except JournalError:
                runs = {}
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            self._kept[session] = about.updated, runs
        return runs

    async def _read(self, session: str) -> Mapping[str, Spend]:
        runs: defaultdict[str, Spend] = defaultdict(Spend)
        current = ""
        edition = 1
        has_ended = False
        for _, fact in await self._journal.read(session, whole=True):
            if isinstance(fact, Began | Ended):
                has_ended = isinstance(fact, Ended)
            match fact:
                case Began(resumed=False):
                    current = fact.label
                    edition = fact.edition
                case Said(message) if edition == 1 and not current:
                    current = release_0_1.label_in(message)
                case Asked() if is_paid_by_run(fact, has_ended=has_ended):
                    runs[current].open[fact.ask] = fact
                case Settled():
                    runs[current].settle(fact)
        return dict(runs)
