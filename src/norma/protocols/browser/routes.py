"""The paths and statuses of both protocols, whichever web framework serves them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast, overload

from ...agent.base_agent import BaseAgent
from ...agent.run.request import RunOptions
from ...core.failures import Failure, SessionBusy, WrongOwner
from ...core.messages import Json
from ...core.typevars import ContextT
from ...journal.owners import Tenancy, check_owner_name
from .. import log
from ..messages import MAX_MESSAGE_BYTES, TooMuch, read_object
from .ag_ui_wire import AgUiWire
from .ai_sdk_wire import AiSdkWire
from .conversation import BrowserChat
from .http import HttpRequest, HttpResponse, event_stream
from .replies import FAILED
from .wire import BrowserWire, ChatRequest, Unserved, encode

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response

_ID = re.compile(r"[\w.:@=+-]{1,200}")
"""It has no slash, so a browser cannot name a subagent's session."""
_PATH = re.compile(r"/([^/]+)(/stream)?")


class ChatOptions(RunOptions[ContextT], total=False):
    """What can be given to `ai_sdk` and `ag_ui`, beside the options of a run."""

    output: Any
    """The answer's type, as for `run`. The answer is then sent in place of the run's text."""
    labels: Mapping[str, str] | None
    """For the session, to list it and report its spend by."""
    may_approve: bool
    """Whether this user may answer the calls that wait for approval. By default they may.

    Otherwise they see that a call waits, and someone else answers it. The run goes on when the
    browser next connects, or at `session.start()`.
    """
    details: bool
    """Whether tools' exceptions and failures' own messages are sent. It is for development.

    Otherwise a tool that raises shows as "The tool failed.", and a failure as one plain sentence.
    The real messages are in the journal, and a failure's is logged too.
    """


@overload
async def ai_sdk(
    agent: BaseAgent[ContextT, Any],
    request: Request,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Response: ...
@overload
async def ai_sdk(
    agent: BaseAgent[ContextT, Any],
    request: object,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Any: ...
async def ai_sdk(
    agent: BaseAgent[ContextT, Any],
    request: object,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Any:
    """Answer a request of `useChat`, from version 7 of Vercel's AI SDK.

    The chat's id is the session's. It has up to 200 letters, digits and `. : @ = + - _`. The route
    must capture the rest of the address as `path`, as "/api/chat{path:path}" does. A POST sends a
    message or approvals, as `application/json` of up to 64 MB. `GET /ID` gives the messages,
    `GET /ID/stream` follows the latest run, and `DELETE /ID/stream` stops it.

    Whatever is wrong with a request is a response, and is not raised. Another owner's chat is a
    404, and a message during a run a 409. A quiet stream gets a comment every 15 seconds.

    A message that is sent twice is answered once. One can be edited or regenerated, unless a
    mutating call has started since, which the model would forget. Sending a failed run's message
    again tries it anew, or resumes it if it had made such a call. An approval is recorded with the
    owner's name. Its `reason` reaches the model if the call is denied, or is a question.

    | What happens | The client gets |
    |---|---|
    | Text, thinking | `text` and `reasoning` parts |
    | A call, and its result or its `Displayed` part | A `tool-NAME` part |
    | A call waits, also a subagent's | The state `approval-requested` |
    | `ctx.progress` | `data-progress`, in `onData` |
    | A typed answer, as it grows | A `data-answer` part |
    | Pages that a provider's search cites | `source-url` parts |
    | A retry, a schema, a check or a hook voids text | `reset-step`, which removes it |
    | Cost in dollars, tokens, and the `reason` it ended | The message's `metadata` |
    | A failure | `error` |

    Args:
        agent: What answers.
        request: FastAPI's, Starlette's, or Django's under ASGI. The response is of the same kind.
        owner: Who is signed in. They reach only their own sessions.
        options: Such as `context`, `budget` and `may_approve`: see `ChatOptions`. A resume gets
            them too.

    Raises:
        SetupError: The owner or a label cannot be used, or Django is served by WSGI.
    """
    return await _Chats(agent, owner, options).respond(AiSdkWire(), request)


@overload
async def ag_ui(
    agent: BaseAgent[ContextT, Any],
    request: Request,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Response: ...
@overload
async def ag_ui(
    agent: BaseAgent[ContextT, Any],
    request: object,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Any: ...
async def ag_ui(
    agent: BaseAgent[ContextT, Any],
    request: object,
    *,
    owner: str,
    **options: Unpack[ChatOptions[ContextT]],
) -> Any:
    """Answer a request of an AG-UI 1.0 client. The thread's id is the session's.

    It takes what `ai_sdk` does, and has the same paths and limits. A POST with no new message and
    no `resume` gives the conversation and follows its latest run. A message cannot be edited.

    | What happens | The client gets |
    |---|---|
    | Text, thinking | Text and reasoning messages |
    | A call, and its result or its `Displayed` part | A tool call and a tool message |
    | A call waits, also a subagent's | An interrupt, with the call in its `metadata` |
    | `ctx.progress` | The custom event `progress` |
    | A typed answer, as it grows | An `answer` activity, and the run's `result` |
    | Pages that a provider's search cites | A `sources` activity |
    | A retry, a schema, a check or a hook voids text | A snapshot without it |
    | Cost in dollars, tokens, and the `reason` it ended | The custom event `spent` |
    | A failure | `RUN_ERROR`, with the reason as its `code` |
    """
    return await _Chats(agent, owner, options).respond(AgUiWire(), request)


class _Chats:
    """The sessions that one request can reach."""

    def __init__(self, agent: BaseAgent[Any, Any], owner: str, options: ChatOptions[Any]) -> None:
        check_owner_name(owner)  # None would reach everyone's.
        given: dict[str, Any] = dict(options)
        self._agent = agent
        self._tenancy = Tenancy.of(owner, given.pop("labels", None))
        self._may_approve = given.pop("may_approve", True)
        self._details = given.pop("details", False)
        self._output = given.pop("output", None)
        self._options = cast(RunOptions[Any], given)

    async def respond(self, wire: BrowserWire, request: Any) -> Any:
        """Only the framework that is in use need be installed."""
        if hasattr(request, "resolver_match"):
            from .django_http import respond
        else:
            from .starlette_http import respond
        return await respond(request, partial(self._explained, wire))

    async def _explained(self, wire: BrowserWire, request: HttpRequest) -> HttpResponse:
        try:
            return await self._routed(wire, request)
        except Unserved as refusal:
            status, message = refusal.status, str(refusal)
        except WrongOwner:
            status, message = 404, "There is no such conversation."
        except SessionBusy:
            status, message = 409, "The last message is still being answered."
        except Failure as failure:
            log.error("a browser's request failed: %s", failure)
            status = 500
            message = str(failure) if self._details else FAILED
        return HttpResponse.of(status, message.encode(errors="replace"))

    async def _routed(self, wire: BrowserWire, request: HttpRequest) -> HttpResponse:
        if request.method == "POST" and request.path in ("", "/"):
            return await self._stream(wire, wire.read(await _body(request)))
        found = _PATH.fullmatch(request.path)
        id, is_stream = found.groups() if found else ("", None)
        if found and request.method == "GET" and is_stream:
            return await self._stream(wire, ChatRequest(id))
        if found and request.method == "GET":
            messages = wire.messages(await self._chat(id).history())
            return HttpResponse.of(200, encode(messages), "application/json")
        if is_stream and request.method == "DELETE":
            await self._chat(id).cancel()
            return HttpResponse.of(204)
        raise Unserved(404, "There is nothing here.")

    async def _stream(self, wire: BrowserWire, request: ChatRequest) -> HttpResponse:
        if request.prompt:
            _check_id(request.message_id)
        chat = self._chat(request.chat)
        exchanges = await chat.take(request)
        if exchanges:
            return event_stream(chat.stream(wire, request, exchanges), wire.headers)
        frames = wire.nothing_to_follow(request)
        if frames is None:
            return HttpResponse.of(204)
        return HttpResponse.of(200, frames, "text/event-stream")

    def _chat(self, id: str) -> BrowserChat:
        _check_id(id)
        session = self._agent.session(id, owner=self._tenancy.owner, labels=self._tenancy.labels)
        return BrowserChat(session, self._output, self._options, self._may_approve, self._details)


def _check_id(id: str) -> None:
    if not _ID.fullmatch(id):
        raise Unserved(400, "An id has 1 to 200 letters, digits and . : @ = + - _")


async def _body(request: HttpRequest) -> Json:
    """Another site's page cannot send JSON as such unless the server's CORS settings let it."""
    if request.content_type.partition(";")[0].strip() != "application/json":
        raise Unserved(415, "The request must have the content type application/json.")
    body = bytearray()
    async for chunk in request.body:
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise Unserved(413, f"The request is over {MAX_MESSAGE_BYTES >> 20} MB.")
    try:
        return read_object(bytes(body))
    except ValueError as error:
        status = 413 if isinstance(error, TooMuch) else 400
        raise Unserved(status, f"The request is {error}.") from None
