"""The commands that say and change what the agent may do: /mode, /plan and /permissions."""

from ...config import forget_rule
from ...core.failures import SetupError
from ...permissions import Permissions
from ...permissions.policy import MODES
from ...system.threads import in_thread
from .conversation import Chat
from .dialogs import MEANINGS
from .paint import Indented, columns, text

_IN_TURN = ("auto", "plan", "default", "acceptEdits")
"""What Shift-Tab goes through. A mode that skips the sandbox's questions has to be typed."""


def next_mode(chat: Chat) -> None:
    """Go on to the next mode, as Shift-Tab does."""
    place = _IN_TURN.index(chat.mode) if chat.mode in _IN_TURN else -1
    chat.set_mode(_IN_TURN[(place + 1) % len(_IN_TURN)])


async def mode(chat: Chat, rest: str) -> None:
    """Show the permission mode, or change it from the next call on."""
    if rest:
        chat.set_mode({each.lower(): each for each in MODES}.get(rest.lower(), rest))
    others = "" if rest else f" The others: {', '.join(m for m in MODES if m != chat.mode)}."
    chat.note(f"Mode: {chat.mode}. {MEANINGS[chat.mode]}{others}")


async def plan(chat: Chat, rest: str) -> None:
    """Enter plan mode and take up the task in `rest`. With no task, enter it or leave it."""
    usual = chat.agent.permissions.mode
    if chat.mode == "plan" and not rest:
        await mode(chat, "default" if usual == "plan" else usual)
    else:
        await mode(chat, "plan")
    if rest:
        await chat.prompt(rest)


async def permissions(chat: Chat, rest: str) -> None:
    """List the mode and the rules, or add or drop a rule."""
    verb, _, rule = rest.partition(" ")
    verb, rule = verb.lower(), rule.strip()
    if not rest:
        _list(chat)
    elif verb not in ("allow", "deny", "forget") or not rule:
        raise SetupError("/permissions takes allow, deny or forget, and a rule: allow Bash(make:*)")
    elif verb == "allow":
        _check(chat, Permissions(allow=[rule]))
        await chat.always_allow([rule])
        chat.note(f"Always allowed in this project: {rule}")
    elif verb == "deny":
        _check(chat, Permissions(deny=[rule]))
        chat.change_rules(deny=(*chat.agent.permissions.deny, rule))
        chat.note(f"Denied until this chat ends: {rule}")
    else:
        await _forget(chat, rule)


def _check(chat: Chat, wanted: Permissions) -> None:
    """Refuse a mistyped rule now. Once it was kept, every prompt would fail on it."""
    wanted.check({each.name: each.touches is not None for each in chat.agent.equipment.tools})


def _list(chat: Chat) -> None:
    usual = chat.agent.permissions
    listed = {
        "Mode": [f"{chat.mode}. {MEANINGS[chat.mode]}"],
        "Allow": list(dict.fromkeys([*usual.allow, *chat.now.rules])),
        "Ask": list(usual.ask),
        "Deny": list(usual.deny),
        "Folders": [str(each) for each in (chat.agent.root, *usual.roots)],
    }
    rows = [(text(name, "cyan"), text("\n".join(each) or "none")) for name, each in listed.items()]
    chat.face.show(Indented(columns(rows)))


async def _forget(chat: Chat, rule: str) -> None:
    if not await in_thread(forget_rule, chat.agent.root, rule):
        raise SetupError(
            f"{rule} was not saved by you: change the config or the flag that gives it"
        )
    chat.change_rules(allow=[each for each in chat.agent.permissions.allow if each != rule])
    kept = " This conversation keeps it, until /reset." if rule in chat.now.rules else ""
    chat.note(f"No longer always allowed: {rule}.{kept}")
