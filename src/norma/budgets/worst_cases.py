"""The most that an embedding can cost, and an ask in which the provider searches the web."""

from ..catalog.embeddings import TOKENS_AROUND_A_TEXT
from ..catalog.rules import SearchRules
from ..core.money import MICRO
from .prices import Price, Worst


def embedding_tokens(text: str) -> int:
    """The most that a text can count for when it is embedded: one token a byte, and its marks."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return size + TOKENS_AROUND_A_TEXT


def worst_with_searches(
    price: Price,
    rules: SearchRules,
    *,
    uses: int,
    prompt: int,
    window: int,
    passes: int | None = None,
    results: int | None = None,
    for_an_hour: bool = False,
) -> Worst:
    """The most that an ask can cost if the provider may search, by its output limit.

    After each round of searches the provider runs the model again, and bills that pass for the
    prompt, the results so far and what the model has written. No pass reads more than the window.

    Args:
        price: The model's, with its fee for a search.
        rules: What the provider limits by itself.
        uses: The most searches that the request allows.
        prompt: The most tokens that the request can count for.
        window: The model's context window.
        passes: How often the model can have run, if that is known to be less than it may.
        results: The most tokens of results, if that is known to be less than they may be.
        for_an_hour: Whether the request asks for the one-hour cache.
    """
    most_passes = rules.passes or uses + 1
    passes = min(passes or most_passes, most_passes)
    if results is None:
        results = rules.results or window
    first = min(window, prompt + rules.guide)
    later = min(window, first + results)
    # A search that the last reply left waiting runs before the first pass.
    read = (later if rules.may_wait else first) + (passes - 1) * later
    worst = price.worst(read, for_an_hour=for_an_hour)
    limits = passes if rules.limit_is_for_each_pass else 1
    per_output = limits * worst.per_output
    if later < window:
        # Each token that is written may be read by every pass after it.
        per_output += limits * (passes - 1) * (worst.fixed // read + 1)
    return Worst(worst.fixed + price.fees(uses) * MICRO, per_output)
