"""What a model's name says of its maker and its generation."""

import re

_MAKERS = re.compile(r"(claude|gemini)|gpt-(?!oss)|\bo[134]\b")
_OLD_CLAUDE = re.compile(r"claude-(?:3|\w+-4(?:[-.](\d\d?)\b)?)")
_FROM_GEMINI_3 = re.compile(r"gemini-([3-9]|\d\d)")


def family_of(model: str, default: str) -> str:
    """One of "claude", "gemini" and "openai", or else the default."""
    found = _MAKERS.search(model.lower())
    return default if found is None else found[1] or "openai"


def is_claude_before_4(minor: int, model: str) -> bool:
    """Whether it is a Claude from before version 4.`minor`."""
    found = _OLD_CLAUDE.search(model)
    return found is not None and int(found[1] or 0) < minor


def is_gemini_3_or_later(model: str) -> bool:
    return _FROM_GEMINI_3.search(model) is not None
