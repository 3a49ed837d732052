"""Embedding many texts. Each request is paced, held, recorded and settled, as an ask is.

The journal gets what was spent, and neither the texts nor the vectors.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence

from ..budgets.bounds import Bound
from ..budgets.prices import FREE
from ..budgets.worst_cases import embedding_tokens
from ..core.failures import Failure, ModelError, OverBudget
from ..core.text import clean, one_line
from ..models.billing import bill
from ..models.codecs.embeddings import EmbeddingCodec, Vector
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import Request, Setup
from .admission import admitted
from .asks import Backoff
from .expense import Expense
from .gateway import Gateway, ignore

BY = "embedding"
"""What the journal says that these requests are for."""

_AT_ONCE = 4
_SINGLE_TEXTS_AT_ONCE = 16
_NO_CONVERSATION = Request(Setup.of(""), ())

_log = logging.getLogger("norma")


class Embedder:
    """The work of one `embed`.

    Args:
        model: The model that embeds.
        codec: Its format.
        texts: None of them is blank.
    """

    def __init__(self, model: Model, codec: EmbeddingCodec, texts: Sequence[str]) -> None:
        self.vectors: list[Vector | None] = [None] * len(texts)
        """In the order of the texts. None for one that has not been embedded."""
        self._model = model
        self._codec = codec
        self._texts = texts
        self._tokens = list(map(embedding_tokens, texts))
        self._waiting = deque(range(len(texts)))
        self._most_texts = codec.rules.texts
        self._length = codec.dimensions
        self._failure: Failure | None = None

    async def run(self, gateway: Gateway) -> None:
        """Fill in `vectors`. After a failure, requests in flight finish, since they are paid for.

        Raises:
            ModelError: A request failed, after any retries.
            OverBudget: Not even one more text fits under a cap.
        """
        if gateway.scope.capped:
            self._model.require_bound()
        at_once = _SINGLE_TEXTS_AT_ONCE if self._most_texts == 1 else _AT_ONCE
        workers = [
            asyncio.create_task(self._work(gateway)) for _ in range(min(at_once, len(self._texts)))
        ]
        try:
            await asyncio.gather(*workers)
        except BaseException:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
            raise
        if self._failure is not None:
            raise self._failure

    async def _work(self, gateway: Gateway) -> None:
        while self._waiting and self._failure is None:
            group = self._next_group()
            try:
                await self._with_retries(gateway, group)
            except (ModelError, OverBudget) as failure:
                if len(group) > 1 and _fewer_may_do(failure):
                    self._most_texts = min(self._most_texts, len(group) // 2)
                    self._waiting.extendleft(reversed(group))
                else:
                    self._failure = self._failure or self._explained(failure, group[0])

    def _next_group(self) -> list[int]:
        """The places of as many waiting texts as one request takes."""
        waiting = self._waiting
        group = [waiting.popleft()]
        room = self._codec.rules.tokens - self._tokens[group[0]]
        while waiting and len(group) < self._most_texts and self._tokens[waiting[0]] <= room:
            group.append(waiting.popleft())
            room -= self._tokens[group[-1]]
        return group

    async def _with_retries(self, gateway: Gateway, group: list[int]) -> None:
        backoff = Backoff(self._model, gateway.scope)
        while True:
            try:
                return await self._try(gateway, group)
            except ModelError as error:
                wait = backoff.after(error)
                if wait is None or self._failure is not None:
                    raise
                _log.info("asking %s in %.1f s, because %s", self._model.name, wait, error.cause)
            await asyncio.sleep(wait)

    async def _try(self, gateway: Gateway, group: list[int]) -> None:
        model = self._model
        most = sum(self._tokens[place] for place in group)
        worst = (model.dearest_price or FREE).worst(most)
        texts = [self._texts[place] for place in group]
        draft = Draft(_NO_CONVERSATION, model.settings.guards, ignore)
        async with admitted(model, draft, most // 3, gateway.scope.deadline):
            expense = await Expense.open(
                gateway, model.name, Bound(worst, 0, 0), by=BY, priced=model.price is not None
            )
            why = None
            try:
                self._keep(group, await model.send_texts(self._codec, texts, draft))
            except BaseException as error:
                if isinstance(error, ModelError):
                    model.explain(error)
                why = one_line(clean(str(error))) or type(error).__name__
                raise
            finally:
                await expense.settle(bill(model, draft, worst, None), usage=draft.usage, error=why)

    def _keep(self, group: list[int], vectors: list[Vector]) -> None:
        if len(vectors) != len(group) or not all(vectors):
            came = sum(map(bool, vectors))
            raise ModelError(f"{came:,} vectors came for {len(group):,} texts", "malformed")
        self._length = self._length or len(vectors[0])
        for vector in vectors:
            if len(vector) != self._length:
                said = f"it gives {len(vector):,} dimensions, and not {self._length:,}"
                raise ModelError(said, "bad_request")
        for place, vector in zip(group, vectors, strict=True):
            self.vectors[place] = vector

    def _explained(self, failure: ModelError | OverBudget, place: int) -> Failure:
        if isinstance(failure, OverBudget):
            left = self.vectors.count(None)
            return failure.explained(f"{left:,} of {len(self._texts):,} texts are left to embed")
        if _fewer_may_do(failure):
            failure.cause += f" (for text {place}, of {len(self._texts[place]):,} characters)"
        if failure.category == "overflow":
            failure.advice = "cut it into shorter texts"
        elif failure.category == "not_found":
            failure.advice = (
                f"check that the model makes embeddings, and the address "
                f"{self._model.route.endpoint.shown}"
            )
        return failure


def _fewer_may_do(failure: ModelError | OverBudget) -> bool:
    """Whether it was turned away unpaid, perhaps for its size or for one of its texts."""
    if isinstance(failure, OverBudget):
        return True
    return failure.status is not None and failure.category in ("overflow", "bad_request")
