"""How large a prompt can be, and so what an ask can cost."""

from typing import NamedTuple

import msgspec

from ..budgets.bounds import DEFAULT_OUTPUT, FLOOR, Bound
from ..budgets.prices import FREE, Worst
from ..core import schemas
from ..core.failures import Overflow, SetupError
from ..journal.state import Anchor
from ..models.extras import points_elsewhere
from ..models.media import UNBOUNDED
from ..models.model import Model
from ..models.request import Request
from ..models.transcript import Transcript

MOST_OUTPUT = 64_000
_WORTH_COUNTING = 2000
_ANSWER_MARGIN = 64
"""Tokens for the white space or fence that a model puts around a bounded answer."""


class Size(NamedTuple):
    """A prompt, in tokens."""

    known: int
    """What the model reported for the part that has not changed."""
    new: int
    """The most that the rest can be."""
    framing: int
    has_pdf: bool = False
    """Whether the rest has a PDF and no link. Only the provider can count that closely."""

    @classmethod
    async def of(
        cls, request: Request, model: Model, transcript: Transcript, anchor: Anchor | None
    ) -> "Size":
        framing = model.route.codec.framing_tokens
        if request.output is not None or model.settings.extra:
            framing += len(msgspec.json.encode([request.output, model.settings.extra]))
        # What a link points to may have grown since it was last counted.
        linked = transcript.has_links or points_elsewhere(model.settings.extra)
        new, has_pdf = await transcript.tokens_after(anchor.messages if anchor else 0)
        new += UNBOUNDED if linked else 0
        if anchor is None:
            new += len(msgspec.json.encode(request.setup))
        return cls(anchor.tokens if anchor else 0, new, framing, has_pdf and not linked)

    @property
    def most(self) -> int:
        return self.known + self.new + self.framing

    @property
    def likely(self) -> int:
        return self.known + self.new % UNBOUNDED // 3

    @property
    def least(self) -> int:
        """Only a text of little but white space has fewer tokens than this."""
        return self.known + self.new % UNBOUNDED // 16


def check_fit(size: Size, model: Model) -> None:
    if (window := model.window) is not None and size.least >= window:
        error = Overflow(
            f"the conversation is over {size.least:,} tokens, and the window is {window:,}",
            window=window,
        )
        error.reason = "blocking_limit"
        raise error


def worth_counting(size: Size, model: Model, unspent: int | None) -> bool:
    if unspent is None or model.price is None or size.new <= _WORTH_COUNTING:
        return False
    if size.has_pdf:
        return True
    return size.new < UNBOUNDED and model.price.worst(size.new).cost(0) > unspent // 8


def bound(
    size: Size, request: Request, model: Model, capped: bool, fixed: int | None = None
) -> Bound:
    """`fixed` is an output limit that the money must not lower."""
    codec, tokens = model.route.codec, size.most
    if ceiling := max(model.settings.window or 0, model.terms.window or 0) or model.window:
        tokens = min(tokens, ceiling)
    elif tokens >= UNBOUNDED and capped:
        raise SetupError(
            f"input of unknown size could fill the window of {model.name}, which is "
            "unknown too: give the model a window=, or attach the file's bytes"
        )
    worst = (model.price or FREE).worst(tokens if tokens < UNBOUNDED else size.likely)
    worst = Worst(worst.fixed, worst.per_output * codec.choices)
    if fixed := fixed or model.settings.max_tokens:
        return Bound(worst, fixed, fixed)
    least = FLOOR
    if request.output is not None and not request.setup.tools:
        least = int(min(FLOOR, schemas.max_bytes(request.output) + _ANSWER_MARGIN))
    least += codec.thinking_tokens
    most = min(DEFAULT_OUTPUT + codec.thinking_tokens, model.learned_output or UNBOUNDED)
    if (window := model.window) is not None:
        most = min(most, max(window - size.likely, min(least, window // 4)))
    return Bound(worst, min(least, most), most)
