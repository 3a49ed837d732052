"""The chat's slash commands.

`/help` lists them. During a run, `/mode`, `/plan`, `/permissions`, `/cost`, `/context`, `/port` and
`/help` act at once, and the others wait for its end.

- `/model NAME IN,OUT` gives a price that is not known. A bare name keeps the provider, and another
  provider gets neither `--base-url` nor `--api-key`.
- `/permissions allow RULE` saves a rule for this project, and `forget` drops a saved one. `deny`
  holds until the chat ends.
- `/diff` shows up to 400 lines a file, and 2,000 in all.
- `/undo` returns the prompt to the editor, and keeps the mode. `/reset` goes back to the mode that
  the chat began with.
- `/budget` cannot raise a named budget: only `norma budget set` does.
- `!COMMAND` runs in the project's root, with the user's variables and no input. The model gets its
  output with secrets masked.
"""

import asyncio
import dataclasses
import re
import time
from collections.abc import Awaitable, Callable

from rich.console import Group

from ...agent.documents import leads_out
from ...agent.toolsets.guides import guide_in
from ...agent.toolsets.skills import Skill, Skills
from ...budgets.budget import Budget
from ...config.load import provider_of
from ...core.failures import SetupError, ToolError
from ...core.messages import Message
from ...core.text import choices, keep_ends, one_line
from ...models.model import Model
from ...models.routes import PRESETS
from ...protocols.mcp import Servers
from ...system.threads import in_thread
from ..task import find_session
from . import changes, dialogs, modes, sizes
from .conversation import Chat, typed
from .faces import TerminalFace
from .lines import is_shell
from .markdown import whole
from .paint import Indented, columns, text
from .shell_escape import run_typed
from .view import said

_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+(.*))?", re.DOTALL)
_LISTED, _RECAPPED = 15, 6
_AT_ONCE = ("/help", "/mode", "/permissions", "/cost", "/context", "/port")
_INIT = (
    "Write {name} in the project's root, for coding agents that are new here. If it exists, "
    "improve it and keep what still holds. Read the README, the manifests, the CI set-up and a "
    "little of the code first. Give the exact commands that install, build, lint and run all "
    "tests or one; the layout, where it is not plain from the names; and the conventions and "
    "traps that the code does not make obvious. Leave out general advice, and whatever you have "
    "not seen to be true. Keep it under 60 lines."
)
_KEYS = {
    "Enter": "Send. During a run, this steers it.",
    "Alt-Enter, or \\ Enter": "Start a new line.",
    "Esc": "Interrupt the run.",
    "Shift-Tab": "Go to the next permission mode, during a run too.",
    "!command": "Run a command yourself. The model sees it with your next prompt.",
    "@name": "Attach a file. Tab completes its name.",
    "Up, Ctrl-R": "Recall or search earlier prompts.",
    "Ctrl-G": "Write the prompt in $EDITOR.",
}


async def obey(chat: Chat, line: str) -> None:
    """Carry out a line: a command, a skill or a prompt, as "/etc/hosts is wrong" is.

    From a pipe, `!command` is a prompt too, since the text may be anyone's.

    Raises:
        SetupError: The line has the form of a command, and there is no such command or skill.
    """
    await chat.record_mode()
    if is_shell(line) and chat.face.attended:
        return await run_typed(chat, line[1:])
    if not (found := _COMMAND.fullmatch(line)):
        return await chat.prompt(line)
    name, rest = found[1].lower(), found[2] or ""
    if name in COMMANDS:
        return await COMMANDS[name][0](chat, rest)
    if skill := next((each for each in _skills(chat) if f"/{each.name.lower()}" == name), None):
        return await chat.work([line, skill.text(rest)])
    raise SetupError(f"{name} is not a command: {choices(name, offered(chat))}")


def obey_at_once(chat: Chat, line: str) -> bool:
    """Start a command that need not wait for the run's end. False if the line is no such one."""
    found = _COMMAND.fullmatch(line)
    if found is None:
        return False
    name, rest = found[1].lower(), found[2] or ""
    if name not in _AT_ONCE and (name != "/plan" or rest):
        return False
    chat.face.show(said(line))
    chat.beside(COMMANDS[name][0](chat, rest))
    return True


def offered(chat: Chat) -> dict[str, str]:
    """Describe each slash command and skill, by name. A command hides a skill of its name."""
    skills = {f"/{each.name}": each.description for each in _skills(chat)}
    own = {name: about for name, (_, _, about) in COMMANDS.items()}
    return own | {name: about for name, about in skills.items() if name not in own}


def check_model(chat: Chat, model: Model) -> None:
    """Find a missing key or price now, and not after the first prompt. This blocks."""
    if model.price is None and chat.budget.cap is not None:
        model.require_bound()


def recap(chat: Chat) -> None:
    """Show the end of a conversation that is being taken up again."""
    spoken = [m for m in chat.state.messages if typed(m) or (m.role == "assistant" and m.text)]
    if len(spoken) > _RECAPPED:
        chat.note(f"… {len(spoken) - _RECAPPED:,} earlier messages")
    for message in spoken[-_RECAPPED:]:
        words = keep_ends(typed(message) or message.text, 4000)
        chat.face.show(said(words) if message.role == "user" else Indented(whole(words)))
    if chat.state.run.prompts and chat.state.run.reason != "completed":
        chat.note("Its last run did not finish. /continue carries it on.")


async def _help(chat: Chat, rest: str) -> None:
    rows = [(f"{name} {takes}", about) for name, (_, takes, about) in COMMANDS.items()]
    rows += [("", ""), *_KEYS.items()] if isinstance(chat.face, TerminalFace) else []
    chat.face.show(Indented(columns((text(left, "cyan"), text(right)) for left, right in rows)))


async def _model(chat: Chat, rest: str) -> None:
    if rest:
        name, _, price = rest.partition(" ")
        if name.partition(":")[0].lower() not in PRESETS:
            name = f"{chat.agent.model.provider}:{name}"
        model = await in_thread(_model_named, chat, name, price.strip())
        await in_thread(check_model, chat, model)
        chat.agent.model = model
    model = chat.agent.model
    price_of = model.price and f"${model.price.input:g} in and ${model.price.output:g} out"
    about = f"{price_of} a million tokens" if price_of else "price unknown"
    chat.note(f"Model: {model.name}, {about}.")


def _model_named(chat: Chat, name: str, price: str) -> Model:
    """Of the flags, a price belongs to one model, and an address and a key to one provider."""
    flags, first = chat.flags, chat.flags.make_model()
    if name != first.name:
        flags = dataclasses.replace(flags, model=name, provider=None, price=None, window=None)
    if provider_of(name) != provider_of(first.name):
        flags = dataclasses.replace(flags, base_url=None, api_key=None)
    return (dataclasses.replace(flags, price=price) if price else flags).make_model()


async def _budget(chat: Chat, rest: str) -> None:
    if turns := re.fullmatch(r"(\d{1,9})\s*turns?", rest, re.IGNORECASE):
        chat.limit(Budget(turns=int(turns[1])))
    elif re.search(r"\d\s*[smh]", rest, re.IGNORECASE):
        chat.limit(Budget(time=rest))
    elif rest:
        budget = Budget(cost=rest)
        chat.agent.model.require_bound()
        chat.limit(budget)
    chat.note(str(chat.budget))


async def _cost(chat: Chat, rest: str) -> None:
    budget, usage = chat.budget, chat.usage
    spent = budget.shown if budget.spent.known else "an unknown amount"
    chat.note(
        f"This chat has spent {spent}{'' if budget.cap is None else f' of {budget.cap}'}. Its runs "
        f"took {usage.input:,} tokens in ({usage.cache_read:,} cached) and {usage.output:,} out."
    )


async def _compact(chat: Chat, rest: str) -> None:
    before = sum(not each.synthetic for each in _begun(chat))
    with chat.budget.open():
        work = asyncio.ensure_future(chat.session.compact())
        await chat.face.wait("Compacting", work)
    await chat.refresh()
    if work.cancelled():
        return chat.note("Interrupted.")
    done = f"Compacted {before:,} messages into {len(chat.state.messages):,}."
    return chat.note(done if work.result() else "Compacting would not make this any shorter.")


async def _port(chat: Chat, rest: str) -> None:
    if not re.fullmatch(r"[0-9]{1,5}", rest):
        raise SetupError("/port takes the port of a server in the sandbox, as in /port 3000")
    chat.note(f"Port {rest} of the sandbox is at {await chat.session.expose(int(rest))}")


async def _init(chat: Chat, rest: str) -> None:
    root = chat.agent.root
    guide = guide_in(root, root) or root / "AGENTS.md"
    await chat.work([f"/init {rest}".strip(), _INIT.format(name=guide.relative_to(root))])


async def _fork(chat: Chat, rest: str) -> None:
    _begun(chat)
    source = chat.session
    await chat.move_to(await source.fork(id=rest or None))
    chat.note(f"Now in {chat.session.id}, a fork. /resume {source.id} goes back.")


async def _resume(chat: Chat, rest: str) -> None:
    if not rest:
        recent = await chat.agent.journal.sessions(root=str(chat.agent.root), limit=_LISTED)
        if not (recent := [each for each in recent if each.title and each.id != chat.session.id]):
            raise SetupError("this project has no other session")
        rows = []
        for each in recent:
            when = time.strftime("%b %d %H:%M", time.localtime(each.updated))
            rows.append(text(each.title).append(text(f"  {when} · {each.status}", "dim")))
        if (index := await dialogs.pick(chat.face, rows, "Resume which?")) is None:
            return
        rest = recent[index].id
    await chat.move_to(await find_session(chat.agent, rest, False))
    chat.note(f"Now in {chat.session.id}.")
    recap(chat)


async def _continue(chat: Chat, rest: str) -> None:
    await chat.refresh()
    if not chat.state.run.prompts or chat.state.run.reason == "completed":
        raise SetupError("no run is unfinished: give a new prompt")
    await chat.work(None)


async def _list_skills(chat: Chat, rest: str) -> None:
    rows = [(text(f"/{s.name}", "cyan"), text(one_line(s.description, 200))) for s in _skills(chat)]
    problems = [text(line, "red") for each in chat.toolsets(Skills) for line in each.problems]
    if not (rows or problems):
        return chat.note("There are no skills. Add .norma/skills/NAME/SKILL.md, and start again.")
    return chat.face.show(Indented(Group(columns(rows), *problems)))


async def _mcp(chat: Chat, rest: str) -> None:
    async def about(servers: Servers, name: str) -> str:
        try:
            tools = [each["name"] for each in (await servers.describe(name))["tools"] or ()]
        except ToolError as error:
            return str(error)
        return ", ".join(tools) or "no tools"

    named = [(each, name) for each in chat.toolsets(Servers) for name in each.names]
    if not named:
        return chat.note("There are no MCP servers. List them in .mcp.json, and trust the folder.")
    work = asyncio.ensure_future(_all([about(*pair) for pair in named]))
    await chat.face.wait("Asking the servers", work)
    if work.cancelled():
        return chat.note("Interrupted.")
    names = [text(name, "cyan") for _, name in named]
    return chat.face.show(Indented(columns(zip(names, map(text, work.result()), strict=True))))


async def _all(work: list[Awaitable[str]]) -> list[str]:
    return await asyncio.gather(*work)


async def _reset(chat: Chat, rest: str) -> None:
    await chat.move_to(chat.agent.session())
    chat.note("Started a new conversation.")


async def _exit(chat: Chat, rest: str) -> None:
    raise SetupError("/exit takes nothing after it")


def _begun(chat: Chat) -> list[Message]:
    if not chat.state.messages:
        raise SetupError("the conversation has not begun: give a prompt first")
    return chat.state.messages


def _skills(chat: Chat) -> list[Skill]:
    skills = [skill for each in chat.toolsets(Skills) for skill in each.all()]
    return [each for each in skills if each.enabled and not leads_out(each.path, chat.agent.root)]


COMMANDS: dict[str, tuple[Callable[[Chat, str], Awaitable[None]], str, str]] = {
    "/help": (_help, "", "Show the commands and keys."),
    "/model": (_model, "[NAME [IN,OUT]]", "Show or change the model, and its price."),
    "/mode": (modes.mode, "[MODE]", "Show or change the permission mode."),
    "/plan": (modes.plan, "[TASK]", "Plan before changing anything, or stop planning."),
    "/permissions": (modes.permissions, "[allow|deny|forget RULE]", "Show or change the rules."),
    "/budget": (_budget, "[LIMIT]", "Show or change a limit: $5, 10min or 80 turns."),
    "/cost": (_cost, "", "Show what this chat has spent."),
    "/context": (sizes.context, "", "Show what fills the model's window."),
    "/compact": (_compact, "", "Sum up the conversation, to make room."),
    "/diff": (changes.show_diff, "[N]", "Show what the agent changed, in all or for N prompts."),
    "/undo": (changes.undo, "", "Take back the last prompt, and the changes that it led to."),
    "/rewind": (changes.rewind, "[N]", "The same for several prompts."),
    "/port": (_port, "PORT", "Reach a server that a command started in the sandbox."),
    "/fork": (_fork, "[ID]", "Go on in a copy of this session."),
    "/resume": (_resume, "[ID]", "Go to an earlier session."),
    "/continue": (_continue, "", "Carry on a run that was stopped."),
    "/init": (_init, "", "Have the model write the project's AGENTS.md."),
    "/skills": (_list_skills, "", "List the skills. /NAME uses one."),
    "/mcp": (_mcp, "", "List the MCP servers and their tools."),
    "/reset": (_reset, "", "Start a new conversation."),
    "/clear": (_reset, "", "The same as /reset."),
    "/exit": (_exit, "", "Leave. So do /quit and Ctrl-D."),
}
