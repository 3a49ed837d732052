"""`embed`: vectors for texts, under the same caps as an ask."""

import dataclasses
import os
from array import array
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..catalog.embeddings import embedding_rules
from ..core.failures import Failure, SetupError
from ..core.messages import MAX_FILE_BYTES
from ..core.text import choices, clean
from ..journal.store import Journal
from ..models.model import Model
from .harness import Harness
from .run.active import ActiveRun, TakesSteps, in_workflow
from .run.request import RunRequest

if TYPE_CHECKING:
    from ..models.codecs.embeddings import EmbeddingCodec

_TEXTS_A_STEP = 500


class EmbedOptions(TypedDict, total=False):
    """What can be given to `embed`."""

    query: bool
    """Whether the texts are questions to search with, for a model that embeds those otherwise.

    It is sent to Cohere, Nova and Google's models before `gemini-embedding-2`. Where a model wants
    a prefix in the text instead, add that yourself.
    """
    dimensions: int | None
    """The length of each vector, for a model that can shorten them.

    A server that ignores it is an error.
    """
    budget: Budget | Scope | None
    """A further budget to draw on."""
    journal: str | os.PathLike[str] | Journal | None
    """Where to record the spend. In a tool or a hook it is in the run's journal anyway.

    Texts and vectors are never recorded.
    """


@overload
async def embed(  # type: ignore[overload-overlap]
    model: Model | str, texts: str, **options: Unpack[EmbedOptions]
) -> list[float]: ...
@overload
async def embed(
    model: Model | str, texts: Iterable[str], **options: Unpack[EmbedOptions]
) -> list[list[float]]: ...
async def embed(
    model: Model | str, texts: str | Iterable[str], **options: Unpack[EmbedOptions]
) -> Any:
    """A vector for each text, in order, or one vector for one text.

    The texts go in as many requests as the provider's limits need, four at a time, or 16 where each
    takes one text. Each is paced and retried as an ask is, and is held at a token for each byte
    under every budget around it. One that the server or the cap finds too large is halved, and a
    reply without usage counts as "up to" its hold. A model's `fallback` is not used, since two
    models' vectors cannot be compared. One that the price table lacks needs
    `price=Price(input=0.10, output=0)` under a cap. A request takes at most:

    - 2,048 texts and 300,000 tokens on `openai:` and `azure:`, with OpenAI's names for the models;
    - 100 texts on `gemini:`;
    - 100 for Gemini's models and 250 for the others on `vertex:`, and 20,000 tokens;
    - 1 for Titan and Nova on `bedrock:`, and 96 for Cohere;
    - 128 on `ollama:`, and on any other server that speaks OpenAI's format.

    A text that is too long is an error, which names it by its place. But **`gemini:` cuts it**, and
    has no setting for that. Other servers of OpenAI's format do as they will: llama-server gives an
    error.

    Args:
        model: A name such as "openai:text-embedding-3-small", or a `Model`.
        texts: What to embed.
        options: `query`, `dimensions`, `budget` and `journal`: see `EmbedOptions`.

    Raises:
        SetupError: A text is blank, or the provider has no embeddings. Nothing was sent.
        Failure: Such as `OverBudget` or `ModelError`. Its `result.output` lists the vectors that
            were paid for, with None for each of the rest.
    """
    from ..gateway.embeddings import Embedder

    known = EmbedOptions.__annotations__
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"embed has no option {unknown[0]}: {choices(unknown[0], known)}")
    model = Model.of(model)
    checked = _checked(texts)
    if workflow := in_workflow():
        vectors = await _as_steps(workflow, model, checked, options)
        return vectors[0] if isinstance(texts, str) else vectors
    embedder = Embedder(model, _codec(model, options), checked)
    harness = Harness(model.name, budget=options.get("budget"), journal=options.get("journal"))
    request = RunRequest(scope_name="the embedding's budget", is_last=True)
    run = ActiveRun(harness, harness.journal.new_id(), request)
    try:
        await run.work(lambda run: embedder.run(run.gateway))
    except Failure as failure:
        if hasattr(failure, "result"):
            failure.result = dataclasses.replace(failure.result, output=embedder.vectors)
        raise
    return embedder.vectors[0] if isinstance(texts, str) else embedder.vectors


async def _as_steps(
    workflow: TakesSteps, model: Model, texts: list[str], options: EmbedOptions
) -> list[list[float]]:
    """In groups, and packed, so that no step's value is too large to store."""

    async def embedding(texts: list[str], *terms: object) -> list[bytes]:
        return [array("d", each).tobytes() for each in await embed(model, texts, **options)]

    terms = model.name, bool(options.get("query")), options.get("dimensions")
    vectors = []
    for start in range(0, len(texts), _TEXTS_A_STEP):
        packed = await workflow.function(embedding, texts[start : start + _TEXTS_A_STEP], *terms)
        vectors += [array("d", each).tolist() for each in packed]
    return vectors


def _codec(model: Model, options: EmbedOptions) -> "EmbeddingCodec":
    from ..models.codecs.embeddings import CODECS

    dimensions = options.get("dimensions")
    if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
        raise SetupError(f"dimensions={dimensions!r} cannot be used: give a number such as 256")
    rules = embedding_rules(model.provider, model.id)
    if rules is None or not model.has_server:
        example = "openai:text-embedding-3-small"
        raise SetupError(f'{model.name} makes no embeddings: name a model such as "{example}"')
    return CODECS[rules.format](model.id, rules, bool(options.get("query")), dimensions)


def _checked(texts: object) -> list[str]:
    if isinstance(texts, bytes | Mapping | Set) or not isinstance(texts, Iterable):
        raise SetupError(f"embed takes a text or a list of texts, not {type(texts).__name__}")
    checked = []
    for place, text in enumerate([texts] if isinstance(texts, str) else texts):
        if not isinstance(text, str):
            raise SetupError(f"text {place} is {type(text).__name__}, and only text is embedded")
        if not text or text.isspace():
            raise SetupError(f"text {place} is blank, which providers refuse: leave it out")
        if len(text) > MAX_FILE_BYTES:
            raise SetupError(f"text {place} is over {MAX_FILE_BYTES >> 20} MB: cut it into parts")
        checked.append(clean(text))
    return checked
