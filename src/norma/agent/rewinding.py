"""Taking a session, and the files that it changed, back to an earlier turn."""

from dataclasses import dataclass

from ..journal import timeline
from ..journal.branches import Cut, claimed
from ..journal.facts import Changed
from ..journal.records import Record, subagents_of
from ..journal.store import Journal, unknown
from ..system.threads import in_thread
from ..tools.files.undo import restore

_FILE_TOOLS = ("Write", "Edit", "MultiEdit", "Move", "Copy", "Delete", "Mkdir")
"""They announce each change first, so one that failed without announcing any made none."""


@dataclass(frozen=True)
class Rewound:
    turn: int
    restored: list[str]
    """The paths that were put back."""
    not_undone: list[timeline.Call]
    """Commands, and other calls that may have changed things. Their effects remain."""


async def rewind(journal: Journal, session: str, turn: int) -> Rewound:
    """Files go first. If it is cut short after them, it can simply be done again."""
    if await journal.about(session) is None:
        raise unknown(session)
    async with claimed(journal, session) as claim:
        cut = Cut.at(await journal.lineage(session), turn)
        later = Record(session, None, cut.dropped, await subagents_of(journal, cut.dropped))
        in_order = sorted(stored for record in later.walk() for stored in record.stored)
        changes = [fact.change for _, _, (_, fact) in in_order if isinstance(fact, Changed)]
        restored = await in_thread(restore, changes)
        await journal.graft(claim, cut.kept, cut.rewound())
    steps = [step for _, _, step in timeline.timeline(later).steps()]
    calls = [step for step in steps if isinstance(step, timeline.Call)]
    return Rewound(cut.turn, restored, list(filter(_remains, calls)))


def _remains(call: timeline.Call) -> bool:
    if call.delegated:
        return call.subagent is None
    harmless = call.name in _FILE_TOOLS and call.status == "error"
    return call.mutating and not (call.changed or harmless)
