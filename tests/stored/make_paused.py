"""Run with a release installed, to store a paused function guest and µNorman run in a folder."""

import asyncio
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from norma import NeedsApproval, Permissions, tool
from norma.host import Host, places
from norma.lang import Program
from norma.testing import Scripted

PROGRAM = """
(grant writer (model [in 3] [out 15]))
(grant editor (human))
(define main ()
  (let* ([draft (ask writer (Text 300) (list (Message [role User] [content "Write."])))]
         [reply (consult editor (Text 300) "Send this?" [propose draft])])
    (string-append draft reply)))
"""
effects = []


@tool
def note(text: str) -> str:
    """Write something down."""
    effects.append(text)
    return f"Noted {len(effects)}."


@tool
def pay() -> str:
    """Pay."""
    effects.append("pay")
    return "Paid."


def host(folder, journal):
    async def guest(state):
        calls = [("note", {"text": "a"})] * 2 + [("pay", {})]
        return " ".join([(await made.call(name, **input)).text for name, input in calls])

    settings = {"tools": [note, pay], "permissions": Permissions(allow=["note"])}
    made = Host(guest, root=folder, data=folder / "data", journal=journal, **settings)
    return made


def program(folder, journal, *replies):
    (folder / "main.nrm").write_text(PROGRAM)
    grants = {"writer": Scripted(*replies), "editor": "pause"}
    return Program(folder / "main.nrm", grants=grants, journal=journal)


async def main(journal):
    places.digest = lambda name: "shop"
    with tempfile.TemporaryDirectory() as scratch, suppress(NeedsApproval):
        async with host(Path(scratch), journal) as opened:
            with suppress(NeedsApproval):
                await opened.run("Go.")
        await program(Path(scratch), journal, '"Draft."').call("main", session="program")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve() / "paused.db"))
