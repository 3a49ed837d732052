"""Why the proxy turns a request away, and how it says so.

These are refused until the user vouches for them, by the name that the refusal gives:

- an unknown field whose name speaks of cost, such as `turbo_mode`, `num_samples` or `fallbacks`;
- audio, video, and any tool that the provider runs, other than OpenAI's or Anthropic's web search;
- a stored prompt, Gemini's cached content, background mode, fast mode, compaction during a reply;
- any other path, such as images, speech, or Gemini's files and batches.

These are refused whatever is vouched for:

- a model, a service tier or a cache lifetime of unknown price;
- another name for the output limit;
- a request of over 64 MB once unpacked, or of over 2 million JSON values.

A refusal has the provider's own error shape, and a status that clients do not retry: 402 for lack
of money, and 400 otherwise. Codex always gets 400, since it retries a 402.
"""

from aiohttp import web

from ...core.failures import Failure, OverBudget, SetupError
from ...core.messages import Json
from ...core.money import Money
from ...core.text import one_line, printable

_ANTHROPIC_ERRORS = {401: "authentication_error", 402: "billing_error", 403: "permission_error"}


class NotServed(SetupError):
    """A request that gets another `status` than 400, such as one for something of another's."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class ReplyCut(OverBudget):
    """A reply ended at an output limit that the cap had lowered."""

    def __init__(self, scope: str, limit: Money, model: str, tokens: int) -> None:
        super().__init__(scope, limit, Money(None), Money(None))
        self.cause = (
            f"{scope} cut a reply of {model} at {tokens:,} tokens, since its share of the money "
            "left paid for no more: raise the cost limit to go on"
        )


class Overrun(OverBudget):
    """A reply billed more than was held for it, so the holds can no longer be relied on."""

    def __init__(self, scope: str, limit: Money, model: str, *, held: int, billed: int) -> None:
        super().__init__(scope, limit, Money(billed), Money(held))
        self.cause = (
            f"a reply of {model} billed {Money(billed)} where {Money(held)} was held, so no more "
            "is sent: check what was vouched for, and that the server heeds its output limit"
        )


def unbounded(what: str, vouch: str | None = None) -> SetupError:
    """The refusal of something whose cost has no known bound. `vouch` is its name for `--vouch`."""
    advice = "turn it off in the program"
    if vouch is not None:
        advice += f", or, if it adds no cost, give --vouch {one_line(vouch, 100)}"
    why = f"what {one_line(what, 100)} costs has no known bound"
    return SetupError(f"{why}, so a cost limit cannot hold: {advice}")


def misshapen(what: str) -> SetupError:
    """The refusal of a request that cannot be read well enough to price it."""
    return SetupError(f"the request cannot be priced, because {what}")


def as_said(failure: Failure | str) -> str:
    """A refusal's words, as the program gets them."""
    return f"norma: {printable(one_line(str(failure), 500))}"


def _status_of(failure: Failure, request: web.Request) -> int:
    """Clients retry a 429 or a 5xx. Codex, which sends `originator`, retries a 402 as well."""
    if isinstance(failure, NotServed):
        return failure.status
    if isinstance(failure, OverBudget):
        return 400 if "originator" in request.headers else 402
    return 400 if isinstance(failure, SetupError) else 503


def refusal(provider: str, failure: Failure, request: web.Request) -> web.Response:
    """The reply to a request that failed. A fault of the journal's is not the program's to read."""
    status = _status_of(failure, request)
    if isinstance(failure, SetupError | OverBudget):
        return error_response(provider, status, failure)
    return error_response(provider, status, "the proxy cannot record asks just now: try again")


def error_response(provider: str, status: int, why: Failure | str) -> web.Response:
    """A refusal in the provider's own shape."""
    message = as_said(why)
    kind = "api_error" if status >= 500 else "invalid_request_error"
    body: Json
    if provider == "gemini":
        name = "UNAVAILABLE" if status >= 500 else "FAILED_PRECONDITION"
        body = {"error": {"code": status, "message": message, "status": name}}
    elif provider == "anthropic":
        kind = _ANTHROPIC_ERRORS.get(status, kind)
        body = {"type": "error", "error": {"type": kind, "message": message}}
    else:
        code = "insufficient_quota" if status == 402 else None
        body = {"error": {"message": message, "type": code or kind, "param": None, "code": code}}
    headers = {} if status >= 500 or status == 429 else {"x-should-retry": "false"}
    return web.json_response(body, status=status, headers=headers)
