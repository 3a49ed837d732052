"""How large a prompt can be, and so what an ask can cost.

A prompt is at most the size that the model last reported, plus one token for each new byte. Where
that is large, or the prompt has a PDF, the provider's token counter is asked. `Media` says what an
attachment holds.
"""

from typing import NamedTuple

import msgspec

from ..budgets.bounds import FLOOR
from ..budgets.prices import FREE, Worst
from ..budgets.worst_cases import worst_with_searches
from ..core import schemas
from ..core.failures import Overflow, SetupError
from ..journal.state import Anchor
from ..models.extras import points_elsewhere
from ..models.media import UNBOUNDED
from ..models.model import Model
from ..models.request import Request
from ..models.transcript import Transcript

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
        """Measure a request that `transcript` has encoded. An `anchor` gives the known part."""
        framing = model.route.codec.framing_tokens
        if request.output is not None or model.settings.extra:
            framing += len(msgspec.json.encode([request.output, model.settings.extra]))
        # What a link points to may have grown since it was last counted.
        linked = transcript.has_links or points_elsewhere(model.settings.extra)
        new, has_pdf = await transcript.tokens_after(anchor.messages if anchor else 0)
        if linked:
            new += UNBOUNDED
        if anchor is None:
            new += len(msgspec.json.encode(request.setup))
        known = anchor.tokens if anchor else 0
        return cls(known, new, framing, has_pdf=has_pdf and not linked)

    @property
    def most(self) -> int:
        """The upper bound, for which money is held."""
        return self.known + self.new + self.framing

    @property
    def likely(self) -> int:
        """An estimate, at three bytes a token for the part that is new."""
        return self.known + self.new % UNBOUNDED // 3

    @property
    def least(self) -> int:
        """Only a text of little but white space has fewer tokens than this."""
        return self.known + self.new % UNBOUNDED // 16


def check_fit(size: Size, model: Model) -> None:
    """Raise `Overflow` if even the least that the prompt can be fills the model's window."""
    window = model.window
    if window is not None and size.least >= window:
        error = Overflow(
            f"the conversation is over {size.least:,} tokens, and the window is {window:,}",
            window=window,
        )
        error.reason = "blocking_limit"
        raise error


def worth_counting(size: Size, model: Model, unspent: int | None) -> bool:
    """Whether to have the provider count the prompt, so that less money need be held.

    That takes a request of its own. So it is done only under a cap, for a new PDF or for new input
    that could cost over an eighth of the `unspent` micro-dollars.
    """
    if unspent is None or model.price is None or size.new <= _WORTH_COUNTING:
        return False
    if size.has_pdf:
        return True
    return size.new < UNBOUNDED and model.price.worst(size.new).cost(0) > unspent // 8


def worst_case(size: Size, model: Model, *, capped: bool, for_an_hour: bool = False) -> Worst:
    """The most that a prompt can cost, as a function of the output limit.

    Raises:
        SetupError: Under a cap, only the window could bound it, and that is unknown.
    """
    tokens = size.most
    ceiling = max(model.settings.window or 0, model.terms.window or 0) or model.window
    is_unbounded = not model.rules.limit_bounds_bill
    if ceiling:
        tokens = min(tokens, ceiling)
    elif capped and (is_unbounded or tokens >= UNBOUNDED):
        what = "thinking" if is_unbounded else "input of unknown size"
        raise SetupError(
            f"{what} could fill the window of {model.name}, which is unknown, so a cost limit "
            "cannot hold: give the model a window= (--window), or attach a file by its bytes"
        )
    if tokens >= UNBOUNDED:
        tokens = size.likely
    price = model.dearest_price or FREE
    worst = price.worst(tokens, for_an_hour=for_an_hour)
    per_output = worst.per_output * model.route.codec.choices
    if is_unbounded and ceiling:
        return Worst(worst.fixed + per_output * (ceiling - size.least), 0)
    return Worst(worst.fixed, per_output)


def worst_case_searching(
    size: Size,
    model: Model,
    uses: int,
    *,
    for_an_hour: bool = False,
    passes: int | None = None,
    results: int | None = None,
) -> Worst:
    """As `worst_case`, for a request that lets the provider search the web `uses` times.

    `passes` and `results` are as for `worst_with_searches`.

    Raises:
        SetupError: Nothing bounds what the searches can cost.
    """
    rules, price = model.rules.search, model.dearest_price
    window = max(model.settings.window or 0, model.terms.window or 0)
    if rules is None or price is None:
        why = f"it is not known how {model.name} bills a web search"
    elif not rules.has_limit:
        why = f"{model.name} bills its web searches, and takes no limit on their number"
    elif not window:
        why = f"search results could fill the window of {model.name}, which is unknown (window=)"
    else:
        return worst_with_searches(
            price,
            rules,
            uses=uses,
            prompt=size.most,
            window=window,
            passes=passes,
            results=results,
            for_an_hour=for_an_hour,
        )
    raise SetupError(f"{why}, so a cost limit cannot hold: leave out the search or the limit")


def room_for_output(model: Model, prompt: int) -> int:
    """What the model's window has room for, after a prompt of so many tokens."""
    window = model.window
    if window is None:
        return UNBOUNDED
    return max(window - prompt, min(FLOOR, window // 4))


def least_output(request: Request, model: Model) -> int:
    """The output limit below which an ask is not worth sending."""
    answer = FLOOR
    if request.output is not None and not request.setup.tools:
        answer = int(min(FLOOR, schemas.max_bytes(request.output) + _ANSWER_MARGIN))
    return answer + model.route.codec.tuning.thinking_tokens
