"""The most tokens that an image or a PDF can count for, by each provider's published rule."""

import io
import math

from ..core.messages import Media

UNBOUNDED = 1 << 40
"""Stands for the whole window."""


def pixels(media: Media) -> tuple[int, int]:
    """Width and height. What cannot be read counts as the largest that providers take."""
    import imagesize  # type: ignore[import-untyped]

    try:
        width, height = imagesize.get(io.BytesIO(media.data or b""))
    except ValueError:
        width = height = 0
    return (int(width), int(height)) if width > 0 and height > 0 else (8000, 8000)


def pdf_tokens(media: Media, per_page: int) -> int:
    """Providers read a PDF as a picture of each page, plus its text."""
    import pypdf

    try:
        pages = pypdf.PdfReader(io.BytesIO(media.data or b"")).pages
        return sum(per_page + len(page.extract_text().encode()) for page in pages)
    except Exception:  # pypdf has no one error for a file that it cannot read.
        return UNBOUNDED


def claude_tokens(media: Media) -> int:
    if not media.mime.startswith("image/"):
        return pdf_tokens(media, 2500)
    width, height = pixels(media)
    return min(math.ceil(width / 28) * math.ceil(height / 28) * 11 // 10, 4800) + 16


def openai_tokens(media: Media, model: str) -> int:
    """The larger of the rule by 512-pixel tiles and the rule by 32-pixel patches."""
    tile, base = (5667, 2833) if "4o-mini" in model else (170, 85)
    if not media.mime.startswith("image/"):
        return pdf_tokens(media, max(2500, 6 * tile + base))
    width, height = pixels(media)
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
    patches = math.ceil(width / 32) * math.ceil(height / 32)
    return max(tiles * tile + base, math.ceil(min(patches, 1536) * 2.46), min(patches, 10_000) * 2)
