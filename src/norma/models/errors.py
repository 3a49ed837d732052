"""From what a provider says went wrong to one kind of failure, whatever the route."""

import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.failures import Category, ModelError, Overflow
from ..core.text import clean_json, one_line

KEPT_CHARACTERS = 1024
_READ_CHARACTERS = 8192


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_QUOTA = _words(
    r"insufficient.(quota|balance|credits|funds)|exceeded your current quota(?!.*retry)"
    r"|credit balance|billing.(error|hard)|monthly (quota|limit|spend)|usage limits?\b"
)
_BAD_KEY = _words(r"api.key.(not.valid|invalid|expired)")
_RATE = _words(r"rate.?limit|throttl|too many (tokens(?!:)|requests)|\bper min|resource.exhausted")
_OVERFLOW = _words(
    r"(prompt|input) (is )?too long|context.(length|size|window|limit|overflow)"
    r"|too many (total text bytes|tokens:)|input token count.{0,200}exceeds|available context"
    r"|maximum (prompt|model|sequence) length|request_too_large|max_model_len|max_seq_len"
    r"|reduce the length of the (messages|prompt)|exceeded model token limit"
    r"|`inputs` tokens \+ `max_new_tokens`|range of input length"
    r"|maximum allowed input length|prompt token count.{0,30}exceeds|input tokens exceed"
    r"|more than max tokens allowed|input .{0,30}too large to process"
)
_ONLY_THE_LIMIT = _words(r"maximum value for \W?max_")
"""Groq mentions the window when it refuses an output limit."""
_ECHO = re.compile(r"""\\?["']input\\?["']: ?\\?["'\[{]""")
"""Validators quote the request, and what the user wrote must not decide the kind of failure."""
_WAIT = _words(r'(?:(?:retry|try again) in |"retryDelay":\s*")(\d{1,9}(?:\.\d+)?) ?(ms|s)')
_NO_SUCH_MODEL = _words(
    r"model.not.(exist|found)|not a valid model|model identifier is invalid|invalid model\b"
    r"|unknown model|model\b.{0,80}(decommissioned|deprecated|retired|end of its life)"
)
_MEDIA = _words(r"\b(image|pdf|document|multimodal|vision)s?(\b|_)")
_WINDOW = (
    r'"n_ctx":\s*(\d+)',
    r"tokens > ([\d,]+)",
    r"\+ [\d,]+ > ([\d,]+)",
    r"tokens allowed \(?([\d,]+)",
    r"(?:context|prompt|model).(?:length|size|window|limit)(?: is| of| only|[ (:]){1,9}([\d,]+)",
    r"(?:max_model_len=(?:max_total_tokens=)?|token limit: |must be <= )(\d+)",
    r"(?:allowed input length of |(?:the|configured) limit of |length should be \[1, ?)([\d,]+)",
    r"model with (\d+) maximum",
)
_INPUT = (
    r'"n_prompt_tokens":\s*(\d+)',
    r"too long: ([\d,]+)",
    r"\b([\d,]{1,15}) \+ [\d,]+ >",
    r"(?<!least )\b(?<!,)([\d,]{1,15}) (?:in the messages|input tokens|of text input)",
    r"\b(\d{1,15}) tokens from the input",
    r"(?:resulted in|token count \(?) ?([\d,]+)",
)
_NAMED_STATUS = (
    (_words(r"authentication|permission|unauthenticated|invalid_api_key|access.?denied"), 401),
    (_words(r'"code":"\w*image|data_residency'), 400),
    (_words(r"not_found"), 404),
    (_words(r"invalid_(request|argument|prompt|image)|validation|bad.?request|_policy"), 400),
)
_BY_STATUS: dict[int, Category] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    408: "timeout",
    409: "server",
    410: "not_found",
    413: "overflow",
    424: "server",
    429: "rate_limit",
}


def http_error(status: int, body: bytes, headers: Mapping[str, str]) -> ModelError:
    """The failure that an HTTP error stands for, with the server's word on trying again."""
    text = body[:_READ_CHARACTERS].decode(errors="replace")
    try:
        said = _message(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        said = re.sub(r"<[^<>]*>", " ", text)
    if 300 <= status < 400:
        said = f"it redirects to {headers.get('Location')}, which is not followed"
    said = f"HTTP {status}: {one_line(said, 300) or 'no reason given'}"
    error = _classify(status, said, text, _retry_after(headers))
    error.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return error


def without_echo(text: str) -> str:
    """What a server said, up to where it begins to quote the request."""
    return _ECHO.split(text, 1)[0]


def stream_error(error: Any) -> ModelError:
    """An error that came after HTTP 200 is treated as the status that it stands for."""
    error = clean_json(error)
    text = msgspec.json.encode(error).decode()[:_READ_CHARACTERS]
    code = re.search(r'"(?:code|status|status_code)":"?([45]\d\d)\b', text)
    named = (status for pattern, status in _NAMED_STATUS if pattern.search(text))
    status = int(code[1]) if code else next(named, 500)
    return _classify(status, one_line(_message(error), 300), text, None)


def _classify(status: int, said: str, text: str, retry_after: float | None) -> ModelError:
    details: dict[str, Any] = {"status": status, "body": text[:KEPT_CHARACTERS]}
    category = _BY_STATUS.get(status, "server" if status >= 500 else "bad_request")
    text = without_echo(text)
    if retry_after is None and (wait := _WAIT.search(text)):
        retry_after = float(wait[1]) / (1000 if wait[2] == "ms" else 1)
    if _BAD_KEY.search(text):
        category = "auth"
    elif category != "auth":
        if _QUOTA.search(text):
            category = "quota"
        elif category == "rate_limit" or _RATE.search(text):
            category = "rate_limit"
        elif category == "overflow" or (
            _OVERFLOW.search(text) and not _ONLY_THE_LIMIT.search(text)
        ):
            window, input = _number(_WINDOW, text), _number(_INPUT, text)
            return Overflow(said, window=window, input=input, **details)
        elif category == "bad_request" and _NO_SUCH_MODEL.search(text):
            category = "not_found"
        elif _MEDIA.search(said) and (category == "bad_request" or "not supported" in said):
            category = "media"
    return ModelError(said, category, retry_after=retry_after, **details)


def _message(error: Any) -> str:
    match error:
        case [first, *_]:
            return _message(first)
        case dict():
            for key in ("error", "message", "Message", "detail", "msg", "base_resp", "status_msg"):
                if error.get(key):
                    return _message(error[key])
    return error if isinstance(error, str) else msgspec.json.encode(error).decode()


def _number(patterns: tuple[str, ...], text: str) -> int | None:
    for pattern in patterns:
        found = re.search(pattern, text, re.IGNORECASE)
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
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None
