"""Telling a web address that a budget has passed a share of its limit.

The webhook gets one POST in each period for each share, of a key's budget and of those above it,
whichever copy sees it. `text` is the field that Slack shows.

```json
{"text": "The budget team/ana has passed 80% of its limit: $16.02 of $20.00 is spent.",
 "budget": "team/ana", "share": 0.8, "spent": 16.02, "limit": 20.0, "per": "day",
 "returns_at": "2027-01-03T00:00:00+00:00"}
```

A call that cannot connect, or gets 429 or 5xx, is tried four more times over two and a half
minutes. One that fails even so is logged. It is lost if its copy stops first.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import aiohttp

from ....budgets.alerts import Alert, BudgetState
from ....budgets.budget import Budget
from ....core.failures import SetupError
from ....core.messages import Json
from ....models.connections import session
from ....models.endpoint import Endpoint
from ....models.settings import ModelSettings
from ....models.transport import request_options
from ... import log
from ..metered import start

_SECONDS = 10
_PAUSES = (0, 1, 5, 30, 120)


class Webhook:
    """An address that is sent JSON by POST.

    Args:
        url: It often holds a secret, so it is never logged.
        shares: Of a budget's limit, above 0 and up to 1. 1 is when the budget refuses an ask.

    Raises:
        SetupError: The address is not one.
    """

    def __init__(self, url: str, shares: Sequence[float]) -> None:
        try:
            self._endpoint = Endpoint(url, {}, "", ModelSettings())
        except SetupError:
            raise SetupError("the webhook is no URL: write it like https://example.com/h") from None
        self._shares = shares
        self._sending: set[asyncio.Task[None]] = set()

    def alerts(self, budget: str) -> tuple[Alert, ...]:
        """For a named budget, and for each above it."""
        listeners = {share: partial(self._tell, share) for share in self._shares}
        names = Budget(name=budget).limits.accounts[0].drawn_on
        return tuple(each for name in names for each in Budget(name=name, alerts=listeners).alerts)

    async def finish(self) -> None:
        """Give calls that are under way a few seconds."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=_SECONDS)

    async def _tell(self, share: float, state: BudgetState) -> None:
        """No ask waits for the call."""
        start(self._send(_message(share, state)), self._sending)

    async def _send(self, message: Json) -> None:
        """It is tried again only if it surely was not taken, so that nobody is told twice."""
        endpoint, problem = self._endpoint, ""
        options: Json = request_options(endpoint) | {"timeout": aiohttp.ClientTimeout(_SECONDS)}
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                async with (await session()).post(endpoint.base, json=message, **options) as reply:
                    if reply.status < 300:
                        return
                    problem = f"HTTP {reply.status}"
                    if reply.status < 500 and reply.status != 429:
                        break
            except (aiohttp.ClientError, OSError) as error:
                problem = type(error).__name__
                if not isinstance(error, aiohttp.ClientConnectorError):
                    break
        log.warning("the webhook was not told (%s): %s", problem, message["text"])


def _message(share: float, state: BudgetState) -> Json:
    has = "has run out" if share == 1 else f"has passed {share * 100:g}% of its limit"
    return {
        "text": f"The budget {state.name} {has}: {state.spent} of {state.limit} is spent.",
        "budget": state.name,
        "share": share,
        "spent": float(state.spent),
        "limit": float(state.limit),
        "per": state.per,
        "returns_at": state.returns_at and state.returns_at.isoformat(),
    }
