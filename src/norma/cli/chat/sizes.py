"""/context: what the model's window is filled with."""

from collections import Counter

import msgspec

from ...agent.context.shrinking import weight
from ...core.failures import SetupError
from ...core.messages import Message
from ...journal.facts import Prepared
from .conversation import Chat
from .paint import Indented, columns, text

_BYTES_A_TOKEN = 4
_MOST_ROWS = 12


async def context(chat: Chat, rest: str) -> None:
    """Show about how many tokens each part of the conversation takes, the largest first."""
    entries = await chat.agent.journal.read(chat.session.id, whole=True)
    setups = [fact for _, fact in entries if isinstance(fact, Prepared)]
    if not setups:
        raise SetupError("the conversation has not begun: give a prompt first")
    setup, state = setups[-1], chat.now
    sizes = Counter[str]()
    sizes["System prompt and instructions"] = len(setup.system.encode())
    sizes[f"Definitions of {len(setup.tools)} tools"] = len(msgspec.json.encode(setup.tools))
    fixed = sizes.total()
    for message in state.messages:
        sizes.update(_parts(message))
    bytes_a_token: float = _BYTES_A_TOKEN
    if state.anchor is not None:  # The model has counted this much of it.
        counted = fixed + sum(map(weight, state.messages[: state.anchor.messages]))
        bytes_a_token = counted / state.anchor.tokens
    rows = [
        (text(f"{round(size / bytes_a_token):>9,}", "cyan"), text(name))
        for name, size in sizes.most_common(_MOST_ROWS)
    ]
    chat.face.show(Indented(columns(rows)))
    total, window = round(sizes.total() / bytes_a_token), chat.agent.model.window
    share = f", {total / window:.0%} of the window's {window:,}" if window else ""
    chat.note(f"About {total:,} tokens{share}. /compact makes room.")


def _parts(message: Message) -> Counter[str]:
    parts = Counter[str]()
    for result in message.results:
        parts[f"Results of {result.name}"] += weight(Message("user", (result,)))
    if message.role == "assistant":
        parts["The model's replies and calls"] = weight(message)
    elif not parts:
        parts["Notes and summaries" if message.synthetic else "Your prompts"] = weight(message)
    return parts
