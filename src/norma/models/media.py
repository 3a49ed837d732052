"""The most tokens that an image or a PDF can count for, by each provider's published rule."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from ..core.messages import Media
from . import attachments
from .families import family_of, is_claude_before_4, is_gemini_3_or_later

UNBOUNDED = 1 << 40
"""Stands for the whole window."""

_FRAMING = 32
_GEMINI_HIGH, _GEMINI_ULTRA = 1120, 2240
"""Its top resolutions for a page and for an image."""
_DOTS_AN_INCH, _LONG_SIDE = 200, 2200
"""A page is taken to be drawn at whichever gives more pixels. No provider publishes this."""
_TILED = re.compile(r"gpt-(4|5(\.1)?(?![.\d]))|\bo[134]\b")
_FIXED_GRID = re.compile(r"pixtral|llama.*vision|llama3-2")
"""Open models that can count more for a small image than any other rule does."""


class Flat(NamedTuple):
    """What a provider counts whatever the size, and whatever text a page has."""

    image: int | None = None
    page: int | None = None


def most_tokens(media: Media, model: str, family: str, flat: Flat) -> int:
    """A PDF counts as a picture of each page, plus a token for each byte of its text."""
    family, model = family_of(model, family), model.lower()
    rule = _RULES[family]
    if attachments.is_image(media):
        return (flat.image or rule(*attachments.pixels(media) or (8000, 8000), model)) + _FRAMING

    def picture(shape: tuple[float, float]) -> int:
        return _GEMINI_HIGH if family == "gemini" else rule(*_drawn(*shape), model)

    each = (
        flat.page or max(map(picture, page.shapes)) + page.text_bytes
        for page in attachments.pages(media, with_text=flat.page is None)
    )
    return sum(tokens + _FRAMING for tokens in each) or UNBOUNDED


def _drawn(width: float, height: float) -> tuple[int, int]:
    """From inches to pixels. A page is at least 3 points and at most 200 inches a side."""
    width, height = (min(200, max(3 / 72, side)) for side in (width, height))
    scale = max(_DOTS_AN_INCH, _LONG_SIDE / max(width, height))
    return math.ceil(width * scale), math.ceil(height * scale)


def _squares(width: float, height: float, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _claude(width: int, height: int, model: str) -> int:
    """A token for each 28-pixel square, or for 750 pixels, up to where the image is shrunk."""
    most = 1700 if is_claude_before_4(7, model) else 4784
    return min(max(_squares(width, height, 28), math.ceil(width * height / 750)), most)


def _openai(width: int, height: int, model: str) -> int:
    """Older models count 512-pixel tiles, and newer and smaller ones 32-pixel patches."""
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = _squares(width * scale, height * scale, 512)
    patches = _squares(width, height, 32)
    factor = 2.46 if "nano" in model else 1.72 if "mini" in model else 1.2
    if "4o-mini" in model:
        return 2833 + 5667 * tiles
    if not _TILED.search(model):
        return math.ceil(min(patches, 30_000) * factor)
    return 85 + 170 * tiles if factor == 1.2 else math.ceil(min(patches, 1536) * factor)


def _gemini(width: int, height: int, model: str) -> int:
    """The same for any image from Gemini 3 on. Before that, 258 for the whole and each crop."""
    if is_gemini_3_or_later(model):
        return _GEMINI_ULTRA
    crop = min(768, max(256, int(min(width, height) / 1.5)))
    return max(_GEMINI_HIGH, 258 * (_squares(width, height, crop) + 1))


def _unknown(width: int, height: int, model: str) -> int:
    """The dearest of the rules, and of that of open models which shrink only huge images."""
    known = (rule(width, height, "") for rule in (_claude, _openai, _gemini))
    grid = 4 * 1601 if _FIXED_GRID.search(model) else 0
    return max(*known, grid, min(_squares(width, height, 28), 16_384))


_RULES: dict[str, Callable[[int, int, str], int]] = {
    "claude": _claude, "openai": _openai, "gemini": _gemini, "": _unknown,
}  # fmt: skip
