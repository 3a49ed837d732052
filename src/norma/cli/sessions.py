"""`norma sessions`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..core.database_files import is_database_file, open_file
from ..core.failures import SetupError
from ..core.text import clean, one_line, printable
from .events import event_value_options, what_came_of
from .journal_options import named_session, tenancy_options, with_journal
from .listing import as_json_option, print_json, print_table, when
from .timeline_text import call_line, timeline_lines

if TYPE_CHECKING:
    from ..journal.owners import Tenancy
    from ..journal.store import About, Journal

_everywhere = click.option("-a", "--all", "everywhere", is_flag=True, help="Every project's.")
_limit = click.option(
    "-n", "--limit", type=click.IntRange(0), default=20, help="0 for no limit. [default: 20]"
)


def _say(text: str) -> None:
    click.echo(printable(text))


@click.group()
def sessions() -> None:
    """Look at, branch, move and answer recorded sessions. The start of an ID is enough.

    That start needs four characters. A subagent's session is named PARENT/CALL, and is shown,
    exported and deleted with its parent.
    """


@sessions.command("list")
@_everywhere
@_limit
@as_json_option
@tenancy_options
@with_journal
async def list_(
    journal: Journal, root: str, everywhere: bool, limit: int, as_json: bool, tenancy: Tenancy
) -> None:
    """This project's sessions, the last used first. An owner's or a label's, in any project."""
    everywhere = everywhere or any(tenancy)
    found = await journal.sessions(
        root=None if everywhere else root, limit=limit + 1 if limit else None, tenancy=tenancy
    )
    shown = found[: limit or None]
    if as_json:
        print_json([each._asdict() for each in shown])
    elif shown:
        rows = [_row(each, everywhere) for each in shown]
        columns = [name for name in rows[0] if name == "Title" or any(row[name] for row in rows)]
        print_table([columns, *([row[name] for name in columns] for row in rows)])
    else:
        _say("There are no sessions." if everywhere else "This project has no sessions: try --all.")
    if len(found) > len(shown):
        click.echo("There are more: -n 0 lists them all.", err=True)


def _row(about: About, everywhere: bool) -> dict[str, str]:
    return {
        "ID": about.id,
        "Last used": when(about.updated),
        "Status": about.status,
        "Owner": about.owner or "",
        "Labels": _labels(about),
        "Project": (about.root or "") * everywhere,
        "Title": about.title,
    }


def _labels(about: About) -> str:
    return " ".join(f"{name}={value}" for name, value in about.labels.items())


@sessions.command()
@click.argument("id")
@click.option("--full", is_flag=True, help="Shorten no result, and show thinking.")
@as_json_option
@with_journal
async def show(journal: Journal, root: str, id: str, full: bool, as_json: bool) -> None:
    """What was said, done and spent, turn by turn.

    In JSON, money is in micro-dollars.
    """
    from ..journal.approvals import pending
    from ..journal.records import load
    from ..journal.timeline import timeline

    id = await named_session(journal, id)
    line = timeline(await load(journal, id))
    if as_json:
        return print_json(line)
    about = await journal.about(id)
    if about and about.owner:
        _say(f"Owner: {about.owner}")
    if about and about.labels:
        _say(f"Labels: {_labels(about)}")
    _say("\n".join(timeline_lines(line, full)))
    for _, _, call in await pending(journal, id):
        _say(f"Waiting for approval: {one_line(call.id)}  {call_line(call)}")
    return None


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@_everywhere
@_limit
@as_json_option
@with_journal
async def search(
    journal: Journal, root: str, words: tuple[str, ...], everywhere: bool, limit: int, as_json: bool
) -> None:
    """This project's sessions that have all of WORDS. Quote a phrase.

    It matches parts of words in any script and case, in prompts, replies, tools' names, arguments,
    results and ids. A search has up to 2,000 characters. There is no index, so its time grows with
    the journal.
    """
    from ..journal.search import search

    def skipped(error: Exception) -> None:
        click.echo(f"norma: skipped a session, as {printable(str(error))}", err=True)

    query = " ".join(word if '"' in word else f'"{word}"' for word in words)
    hits = []
    async for about, session, turn, excerpt, _ in search(
        journal, query, None if everywhere else root, skipped
    ):
        hits.append(about._asdict() | {"found_in": session, "turn": turn, "excerpt": excerpt})
        if not as_json:
            where = f"turn {turn}" + f" of {session}" * (session != about.id)
            _say(f"{about.id}  {when(about.updated)}  {about.title}\n  {where}: {excerpt}")
        if len(hits) == limit:
            break
    if as_json:
        print_json(hits)
    elif not hits:
        _say("Nothing was found." if everywhere else "Nothing was found here: try --all.")


@sessions.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="In place of standard output.")
@click.option("--html", is_flag=True, help="Write one page to read, which needs nothing else.")
@with_journal
async def export(
    journal: Journal, root: str, ids: tuple[str, ...], output: str | None, html: bool
) -> None:
    """Write sessions, with their subagents', as JSON Lines.

    It replaces no file but an earlier export.
    """
    from ..journal import jsonl
    from ..journal.records import load
    from ..system.atomic import write_atomic

    names = dict.fromkeys([await named_session(journal, id) for id in ids])
    if html:
        from ..web import session

        lines = [(await session.export(journal, list(names))).encode(errors="replace")]
    else:
        lines = [line for id in names for line in jsonl.export(await load(journal, id))]
    if output is None or output == "-":
        sys.stdout.buffer.writelines(lines)
    elif Path(output).exists() and not _is_like(Path(output), lines[0]):
        raise SetupError(f"{output} exists, and is no earlier export: name another file")
    else:
        try:
            write_atomic(output, b"".join(lines), mode=0o600)
        except OSError as error:
            raise SetupError(f"cannot write {output}: {error.strerror}") from None


def _is_like(path: Path, export: bytes) -> bool:
    if not path.is_file() or is_database_file(path):
        return False
    with open_file(path) as file:
        return file.read(16) in (b"", export[:16])


@sessions.command("import")
@click.argument("file")
@click.option("--id", help="Another id for the session.")
@with_journal
async def import_(journal: Journal, root: str, file: str, id: str | None) -> None:
    """Add the sessions of an exported FILE (- for standard input) to this project.

    It adds all of them or none, and on SQLite other writers wait for it. FILE may be UTF-8 or
    UTF-16, or several files joined, with up to 1 GB and 128 MB a line. If you remove lines on
    purpose, remove "entries" from their heading too.

    A file may be anyone's, so these are left out: approvals, remembered rules, changes of mode,
    --verify commands, the amounts of named budgets, and the data for undoing changes to files. An
    unfinished run keeps the limits in the file, unless it is resumed with others.
    """
    from ..journal import jsonl

    records = jsonl.read("/dev/stdin" if file == "-" else file)
    for name in await jsonl.import_sessions(journal, records, id, root):
        _say(name)


@sessions.command()
@click.argument("id")
@click.option("--turn", type=int, metavar="N", help="The last turn to keep. [default: all]")
@click.option("--id", "new", help="The fork's id.")
@with_journal
async def fork(journal: Journal, root: str, id: str, turn: int | None, new: str | None) -> None:
    """Start a new session from one of this one's turns, and print its id."""
    from ..journal.branches import fork

    _say(await fork(journal, await named_session(journal, id), turn, new))


@sessions.command()
@click.argument("id")
@click.option("--turn", type=int, metavar="N", required=True, help="The last turn to keep.")
@with_journal
async def rewind(journal: Journal, root: str, id: str, turn: int) -> None:
    """Take a session, and the files that it changed, back to just after a turn."""
    from ..agent.rewinding import rewind

    done = await rewind(journal, await named_session(journal, id), turn)
    _say(f"Rewound to turn {done.turn}.")
    for line in done.about_files():
        _say(line)
    if done.copies:
        _say(f"Copies of the files that commands had changed: {done.copies}")
    for line in done.about_calls(call_line):
        _say(line)


@sessions.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@with_journal
async def delete(journal: Journal, root: str, ids: tuple[str, ...]) -> None:
    """Erase sessions for good. Each ID must be given in full."""
    from ..journal.erasing import delete

    for id in ids:
        if (whole := await named_session(journal, id)) != id:
            raise SetupError(f"deleting needs the whole id: did you mean {whole}?")
    await delete(journal, *ids)
    _say(f"Deleted {', '.join(ids)}.")


@sessions.command()
@click.option("--owner", required=True, help="Exactly as it is listed.")
@with_journal
async def erase(journal: Journal, root: str, owner: str) -> None:
    """Erase an owner for good: their sessions, the record of their spend, and their budgets."""
    from ..budgets.named import erase_owner, homes
    from ..journal.owners import check_owner_name

    check_owner_name(owner)
    count = await erase_owner(journal, owner, homes(journal, ()))
    _say(f"Sessions of {owner} erased: {count:,}. No budget or record of their spend is left.")


@sessions.command()
@click.option("--older-than", required=True, metavar="TIME", help="Such as 90d.")
@_everywhere
@tenancy_options
@with_journal
async def expire(
    journal: Journal, root: str, older_than: str, everywhere: bool, tenancy: Tenancy
) -> None:
    """Erase the sessions that `list` shows and that were not used for a time. Their spend stays."""
    from ..journal.erasing import expire, time_ago

    before = time_ago(older_than)
    project = None if everywhere or any(tenancy) else root
    _say(f"Sessions expired: {await expire(journal, before, tenancy, project):,}.")


@sessions.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option("--answer", default="", metavar="TEXT", help="The reply, if the call is a question.")
@with_journal
async def approve(journal: Journal, root: str, id: str, call: str | None, answer: str) -> None:
    """Let a waiting CALL run when the session resumes. Leave CALL out if only one waits.

    A job's host resumes it by itself.
    """
    await _decide(journal, id, call, True, answer)


@sessions.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option("--why", default="", metavar="TEXT", help="What the model is told.")
@with_journal
async def deny(journal: Journal, root: str, id: str, call: str | None, why: str) -> None:
    """Refuse a waiting CALL. Leave CALL out if only one waits."""
    await _decide(journal, id, call, False, why)


@sessions.command()
@click.argument("id")
@click.argument("event")
@event_value_options
@with_journal
async def send(journal: Journal, root: str, id: str, event: str, value: object) -> None:
    """Send an EVENT to a workflow. A job's host then takes it on by itself."""
    from ..journal import sending

    id = await named_session(journal, id)
    was_awaited = await sending.send(journal, id, event, value)
    _say(
        what_came_of(event, was_awaited, [each.name for each in await sending.awaited(journal, id)])
    )


async def _decide(journal: Journal, id: str, call_id: str | None, allow: bool, why: str) -> None:
    from ..journal.approvals import answer, local_user, pending

    id = await named_session(journal, id)
    waiting = {each.call.id: each.call for each in await pending(journal, id)}
    if call_id is None:
        if len(waiting) != 1:
            which = f"name one of {', '.join(waiting)}" if waiting else "there is nothing to answer"
            raise SetupError(f"{len(waiting)} calls wait in session {id!r}: {which}")
        (call_id,) = waiting
    await answer(journal, id, call_id, allow, clean(why), by=local_user())
    _say(f"{'Approved' if allow else 'Denied'}, for the next resume: {call_line(waiting[call_id])}")
