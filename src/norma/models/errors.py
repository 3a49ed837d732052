"""From what a provider says went wrong to one kind of failure, whatever the route."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.failures import Category, ModelError, Overflow
from ..core.text import one_line

KEPT_CHARACTERS = 1024


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_QUOTA = _words(
    r"insufficient.(quota|balance|credits|funds)|exceeded your current quota(?!.*retry)"
    r"|credit balance|billing.(error|hard)|monthly (quota|limit|spend)|usage limits?\b"
)
_RATE = _words(r"rate.?limit|throttl|too many (tokens,|requests)|per min|resource.exhausted")
_OVERFLOW = _words(
    r"(prompt|input) is too long|context.(length|size|window|limit)|too many total text bytes"
    r"|input token count.*exceeds|available context|maximum prompt length|request_too_large"
)
_MEDIA = _words(r"\b(image|pdf|document|multimodal|vision)s?(\b|_)")
_WINDOW = (
    r'"n_ctx":\s*(\d+)',
    r"tokens > ([\d,]+)",
    r"\+ [\d,]+ > ([\d,]+)",
    r"tokens allowed \(?([\d,]+)",
    r"(?:context|prompt).(?:length|size|window|limit)(?: is| of| only|[ (:])+([\d,]+)",
)
_INPUT = (
    r'"n_prompt_tokens":\s*(\d+)',
    r"too long: ([\d,]+)",
    r"([\d,]+) \+ [\d,]+ >",
    r"([\d,]+) (?:in the messages|input tokens|of text input)",
    r"(?:resulted in|token count \(?) ?([\d,]+)",
)
_NAMED_STATUS = (
    (_words(r"authentication|permission|unauthenticated|invalid_api_key"), 401),
    (_words(r"not_found"), 404),
    (_words(r"invalid_(request|argument|prompt)|validation|bad.?request"), 400),
)
_BY_STATUS: dict[int, Category] = {
    401: "auth", 402: "quota", 403: "auth", 404: "not_found", 408: "timeout", 409: "server",
    413: "overflow", 429: "rate_limit",
}  # fmt: skip


def http_error(status: int, body: bytes, headers: Mapping[str, str]) -> ModelError:
    text = body.decode(errors="replace")
    try:
        said = _message(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        said = re.sub(r"<[^<>]*>", " ", text)
    if 300 <= status < 400:
        said = f"it redirects to {headers.get('Location')}, which is not followed"
    said = f"HTTP {status}: {one_line(said, 300) or 'no reason given'}"
    return _classify(status, said, text, _retry_after(headers))


def stream_error(error: Any) -> ModelError:
    """An error that came after HTTP 200 is treated as the status that it stands for."""
    text = msgspec.json.encode(error).decode()
    code = re.search(r'"(?:code|status|status_code)":"?([45]\d\d)\b', text)
    named = (status for pattern, status in _NAMED_STATUS if pattern.search(text))
    status = int(code[1]) if code else next(named, 500)
    return _classify(status, one_line(_message(error), 300), text, None)


def _classify(status: int, said: str, text: str, retry_after: float | None) -> ModelError:
    details: dict[str, Any] = {"status": status, "body": text[:KEPT_CHARACTERS]}
    category = _BY_STATUS.get(status, "server" if status >= 500 else "bad_request")
    if category != "auth":
        if _QUOTA.search(text):
            category = "quota"
        elif category == "rate_limit" or _RATE.search(text):
            category = "rate_limit"
        elif category == "overflow" or _OVERFLOW.search(text):
            window, input = _number(_WINDOW, text), _number(_INPUT, text)
            return Overflow(said, window=window, input=input, **details)
        elif _MEDIA.search(said) and (category == "bad_request" or "not supported" in said):
            category = "media"
    return ModelError(said, category, retry_after=retry_after, **details)


def _message(error: Any) -> str:
    match error:
        case [first, *_]:
            return _message(first)
        case dict():
            for key in ("error", "message", "Message", "detail", "msg"):
                if error.get(key):
                    return _message(error[key])
    return error if isinstance(error, str) else msgspec.json.encode(error).decode()


def _number(patterns: tuple[str, ...], text: str) -> int | None:
    for pattern in patterns:
        found = re.search(pattern, text[:8192], re.IGNORECASE)
        if found and 0 < len(digits := found[1].replace(",", "")) < 12:
            return int(digits) or None
    return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    value = headers.get("Retry-After", "")
    try:
        if "Retry-After-Ms" in headers:
            seconds = float(headers["Retry-After-Ms"]) / 1000
        elif value[:1].isalpha():
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        else:
            seconds = float(value)
    except ValueError:
        return None
    return seconds if seconds >= 0 else None
