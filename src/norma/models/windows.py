"""The context window of a server that users run themselves, and input that it silently drops."""

from __future__ import annotations

import logging
import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..core.failures import ModelError, Overflow
from ..core.messages import Message, Text, Thinking, ToolResult
from .draft import Draft
from .endpoint import Endpoint
from .request import Request

if TYPE_CHECKING:
    from .model import Model

SLACK = 16
"""Tokens by which a server may stop short of its window."""

_SMALLEST = 256
_KEYS = ("loaded_context_length", "max_model_len", "context_length", "n_ctx")

_SPACE_OR_X = b"".join(b" " if bytes([n]).isspace() else b"x" for n in range(256))
_log = logging.getLogger("norma")


async def from_server(endpoint: Endpoint, path: str | None, model: str) -> int | None:
    """Ollama and LM Studio know it only while the model is loaded, so ask after a request."""
    from .transport import fetch

    for each in [path] if path else ["/api/ps", "/v1/models"]:
        try:
            if window := _read(await fetch(endpoint, endpoint.server_url(each), None, 2), model):
                return window
        except (ModelError, LookupError, TypeError, AttributeError):
            continue
    return None


def _read(answer: Any, model: str) -> int | None:
    listed = answer.get("data") or answer.get("models") or []
    names = (model.lower(), f"{model.lower()}:latest")
    for entry in listed:
        alone = len(listed) == 1 and entry.get("owned_by") == "llamacpp"  # It takes any name.
        if alone or str(entry.get("id") or entry.get("name")).lower() in names:
            sizes = map(((entry.get("meta") or {}) | entry).get, _KEYS)
            return next((size for size in sizes if type(size) is int and size > 0), None)
    return None


async def check(model: Model, request: Request, size: int, draft: Draft) -> None:
    """Raise `Overflow` for a reply that was made from part of the prompt, or cut by the window.

    `size` is the request's bytes, which its tokens cannot exceed.
    """
    if draft.searches:
        return  # Its usage sums several passes, so it shows the size of none.
    preset, codec, _ = model.route
    is_local, usage = preset.listed_as is None, draft.usage
    if is_local or codec.hides_cuts:
        window = await model.ask_window()
        if codec.hides_cuts and usage and window and usage.total >= window - 1:
            draft.stop = "length"
        if window and not draft.parts and usage is None and fewest_tokens(request) > window // 2:
            raise Overflow("the server sent nothing for a prompt near its window", window=window)
    if usage is not None and usage.input >= _SMALLEST and model.settings.guards.truncation:
        await _check_input(model, request, size + codec.framing_tokens, usage.input)


async def _check_input(model: Model, request: Request, most: int, read: int) -> None:
    """`most` is the most tokens that the prompt can have, and `read` what the server reports."""
    preset = model.route.preset
    if read > most:
        model.made_up_count = read
    full = model.served_window and model.served_window - 1 <= read <= model.served_window
    if not full and read >= fewest_tokens(request, read):
        return
    said = f"the server read only {read:,} tokens of a longer prompt"
    window = await model.ask_window()
    if window and not full and most < window:
        return  # All of it fits, so the server miscounts.
    if window or preset.listed_as is None:
        raise Overflow(said, window=window or read)
    # Gateways miscount too, so an unknown server is believed to cut only at a usual window.
    usual = 1 << (read - SLACK).bit_length()
    if usual >= 2048 and read > 0.99 * usual and read != model.made_up_count:
        raise Overflow(f"{said} (if it only miscounts, set Guards(truncation=False))", window=read)
    if not model.warned:
        model.warned = True
        _log.warning("%s: %s, or miscounts; if it cuts, %s", model.name, said, preset.widen)


def fewest_tokens(request: Request, reported: int = 0) -> int:
    """A number of tokens that the prompt has for certain, whatever the tokenizer.

    What was counted before is all still there, except thinking, which templates drop.
    """
    count, tokens = request.counted
    older, newer = request.messages[:count], request.messages[count:]
    if not count:
        return _floor([request.system, *_texts(newer)])
    fewest = tokens * 19 // 20 + _floor(_texts(newer))
    if reported < fewest:
        thoughts = [b for m in older for b in m.blocks if isinstance(b, Thinking)]
        fewest -= sum(len(thought.text.encode()) for thought in thoughts)
        if any(thought.replay and "field" not in thought.replay for thought in thoughts):
            fewest = 0  # Signed or encrypted thinking can be any longer than what it shows.
        if thoughts:
            fewest = max(fewest, _floor(_texts(request.messages)))
    return fewest


def _texts(messages: Sequence[Message]) -> list[str]:
    kept = (message for message in messages if message.role != "system")
    return [b.text for message in kept for b in message.blocks if isinstance(b, Text | ToolResult)]


def _floor(texts: Iterable[str]) -> int:
    """A word is a token or more. Without spaces, no token holds four bytes that do not compress."""
    text = "\n".join(texts)
    data = text.encode(errors="replace")
    words = data.translate(_SPACE_OR_X).count(b"x ") * 9 // 10
    return words if words * 20 > len(text) else max(words, len(zlib.compress(data, 1)) // 5)
