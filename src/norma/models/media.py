"""The most tokens that an image or a PDF can count for, by each provider's published rule."""

import io
import logging
import math
import re
import time
from collections.abc import Callable

from msgspec.structs import replace

from ..core.messages import Media

UNBOUNDED = 1 << 40
"""Stands for the whole window."""

_PDF_SECONDS = 20
_FRAMING = 32
_PAGE = (1700, 2200)
"""A letter page at 200 dots an inch."""
_SIGNATURES = {
    b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}  # fmt: skip
_FAMILIES = re.compile(r"claude|gemini|gpt-(?!oss)|\bo[134]\b")
BEFORE_CLAUDE_4_7 = re.compile(r"claude-(3|\w+-4(?![-.](?:[7-9]|\d\d)\b))")
_TILED = re.compile(r"gpt-(4|5(\.1)?(?![.\d]))|\bo[134]\b")

logging.getLogger("pypdf").addHandler(logging.NullHandler())


def is_image(media: Media) -> bool:
    return media.mime.startswith("image/")


def with_true_type(media: Media) -> Media:
    """Providers refuse a PNG that was saved as .jpg."""
    if media.data is not None and is_image(media):
        for start, mime in _SIGNATURES.items():
            if media.data.startswith(start) and mime != media.mime:
                return replace(media, mime=mime)
    return media


def claude_objection(media: Media) -> str | None:
    if not is_image(media):
        return None
    if len(media.data or b"") * 4 // 3 > 5 << 20:
        return "is over 5 MB in base64, the most that this model takes"
    if max(_pixels(media) or (0,)) > 8000:
        return "is over 8,000 pixels long, the most that this model takes"
    return None


def family_of(model: str, default: str) -> str:
    found = _FAMILIES.search(model.lower())
    return default if found is None else found[0] if found[0] in _RULES else "openai"


def most_tokens(media: Media, model: str, family: str) -> int:
    family, model = family_of(model, family), model.lower()
    rule = _RULES[family]
    if is_image(media):
        return rule(*_pixels(media) or (8000, 8000), model) + _FRAMING
    page = 1120 if family == "gemini" else rule(*_PAGE, model)
    return _pdf_tokens(media, page + _FRAMING)


def _pixels(media: Media) -> tuple[int, int] | None:
    import imagesize  # type: ignore[import-untyped]

    try:
        width, height = imagesize.get(io.BytesIO(media.data or b""))
    except Exception:  # It has no one error for a file that it cannot read.
        return None
    return (int(width), int(height)) if width >= 1 and height >= 1 else None


def _pdf_tokens(media: Media, per_page: int) -> int:
    """Providers read a PDF as a picture of each page, plus its text."""
    import pypdf

    total, deadline = 0, time.monotonic() + _PDF_SECONDS
    try:
        for page in pypdf.PdfReader(io.BytesIO(media.data or b"")).pages:
            total += per_page + len(page.extract_text().encode(errors="replace"))
            if time.monotonic() > deadline:
                return UNBOUNDED
    except Exception:  # Nor has this.
        return UNBOUNDED
    return total or UNBOUNDED


def _squares(width: float, height: float, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _claude(width: int, height: int, model: str) -> int:
    """A token for each 28-pixel square, or for 750 pixels, up to where the image is shrunk."""
    most = 1700 if BEFORE_CLAUDE_4_7.search(model) else 4784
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
    """A fixed 1,120 from Gemini 3 on. Before that, 258 for the whole and for each crop."""
    crop = min(768, max(256, int(min(width, height) / 1.5)))
    return max(1120, 258 * (_squares(width, height, crop) + 1))


def _unknown(width: int, height: int, model: str) -> int:
    """The dearest of the rules, and of that of open models which shrink only huge images."""
    known = (rule(width, height, "") for rule in (_claude, _openai, _gemini))
    return max(*known, min(_squares(width, height, 28), 16_384))


_RULES: dict[str, Callable[[int, int, str], int]] = {
    "claude": _claude, "openai": _openai, "gemini": _gemini, "": _unknown,
}  # fmt: skip
