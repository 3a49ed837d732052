"""The HTTP of both protocols, on the requests and responses of Starlette, and so of FastAPI."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Unpack

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.types import Send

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
from .replies import FAILED
from .wire import BrowserWire, ChatRequest, Unserved, encode

KEEP_ALIVE_SECONDS = 15
"""Proxies close a connection that is silent for longer, as it is during a slow tool."""

_ID = re.compile(r"[\w.:@=+-]{1,200}")
"""It has no slash, so a browser cannot name a subagent's session."""
_PATH = re.compile(r"/([^/]+)(/stream)?")
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


async def ai_sdk(
    agent: BaseAgent[ContextT, Any],
    request: Request,
    *,
    owner: str,
    labels: Mapping[str, str] | None = None,
    may_approve: bool = True,
    details: bool = False,
    output: Any = None,
    **options: Unpack[RunOptions[ContextT]],
) -> Response:
    """Answer a request of `useChat`, from Vercel's AI SDK. The chat's id is the session's.

    Under a route such as "/api/chat{path:path}", a POST sends a message or approvals. `GET /ID`
    gives the messages, `GET /ID/stream` follows the latest run, and `DELETE /ID/stream` stops it.
    Whatever is wrong with a request is a response, and is not raised.

    Args:
        agent: What answers.
        request: Starlette's or FastAPI's.
        owner: Who is signed in. They reach only their own sessions.
        labels: For the session.
        may_approve: Whether this user may answer the calls that wait for approval.
        details: Whether tools' exceptions and failures' own messages are sent, for development.
        output: The answer's type, as for `run`.
        options: Those of `run`, such as `context` and `budget`. A resume gets them too.

    Raises:
        SetupError: The owner or a label cannot be used.
    """
    chats = _Chats(agent, owner, labels, may_approve, details, output, options)
    return await chats.respond(AiSdkWire(), request)


async def ag_ui(
    agent: BaseAgent[ContextT, Any],
    request: Request,
    *,
    owner: str,
    labels: Mapping[str, str] | None = None,
    may_approve: bool = True,
    details: bool = False,
    output: Any = None,
    **options: Unpack[RunOptions[ContextT]],
) -> Response:
    """Answer a request of an AG-UI client. The thread's id is the session's.

    It takes what `ai_sdk` does, and has the same paths. A POST with no new message and no `resume`
    gives the conversation and follows its latest run.
    """
    chats = _Chats(agent, owner, labels, may_approve, details, output, options)
    return await chats.respond(AgUiWire(), request)


class _Chats:
    """The sessions that one request can reach."""

    def __init__(
        self,
        agent: BaseAgent[Any, Any],
        owner: str,
        labels: Mapping[str, str] | None,
        may_approve: bool,
        details: bool,
        output: Any,
        options: RunOptions[Any],
    ) -> None:
        check_owner_name(owner)  # None would reach everyone's.
        self._agent = agent
        self._tenancy = Tenancy.of(owner, labels)
        self._may_approve = may_approve
        self._details = details
        self._output = output
        self._options = options

    async def respond(self, wire: BrowserWire, request: Request) -> Response:
        try:
            return await self._respond(wire, request)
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
        return PlainTextResponse(message, status, _PRIVATE)

    async def _respond(self, wire: BrowserWire, request: Request) -> Response:
        path = request.path_params.get("path", "")
        if request.method == "POST" and path in ("", "/"):
            return await self._stream(wire, wire.read(await _body(request)))
        found = _PATH.fullmatch(path)
        id, is_stream = found.groups() if found else ("", None)
        if found and request.method == "GET" and is_stream:
            return await self._stream(wire, ChatRequest(id))
        if found and request.method == "GET":
            messages = wire.messages(await self._chat(id).history())
            return Response(encode(messages), headers=_PRIVATE, media_type="application/json")
        if is_stream and request.method == "DELETE":
            await self._chat(id).cancel()
            return Response(status_code=204)
        raise Unserved(404, "There is nothing here.")

    async def _stream(self, wire: BrowserWire, request: ChatRequest) -> Response:
        if request.prompt:
            _check_id(request.message_id)
        chat = self._chat(request.chat)
        exchanges = await chat.take(request)
        if exchanges:
            return _EventStream(chat.stream(wire, request, exchanges), wire.headers)
        frames = wire.nothing_to_follow(request)
        if frames is None:
            return Response(status_code=204, headers=_PRIVATE)
        return Response(frames, headers=_PRIVATE, media_type="text/event-stream")

    def _chat(self, id: str) -> BrowserChat:
        _check_id(id)
        session = self._agent.session(id, owner=self._tenancy.owner, labels=self._tenancy.labels)
        return BrowserChat(session, self._output, self._options, self._may_approve, self._details)


def _check_id(id: str) -> None:
    if not _ID.fullmatch(id):
        raise Unserved(400, "An id has 1 to 200 letters, digits and . : @ = + - _")


async def _body(request: Request) -> Json:
    """Another site's page cannot send JSON as such unless the server's CORS settings let it."""
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise Unserved(415, "The request must have the content type application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise Unserved(413, f"The request is over {MAX_MESSAGE_BYTES >> 20} MB.")
    try:
        return read_object(bytes(body))
    except ValueError as error:
        status = 413 if isinstance(error, TooMuch) else 400
        raise Unserved(status, f"The request is {error}.") from None


class _EventStream(StreamingResponse):
    """Server-sent events, with a comment now and then to keep the connection open."""

    def __init__(self, frames: AsyncGenerator[bytes, None], headers: Mapping[str, str]) -> None:
        unbuffered = {"x-accel-buffering": "no", "cache-control": "no-store, no-transform"}
        super().__init__(frames, 200, {**_PRIVATE, **unbuffered, **headers}, "text/event-stream")
        self._frames = frames

    async def stream_response(self, send: Send) -> None:
        keeping = asyncio.create_task(_keep_alive(send))
        try:
            async with contextlib.aclosing(self._frames):
                await super().stream_response(send)
        finally:
            keeping.cancel()


async def _keep_alive(send: Send) -> None:
    with contextlib.suppress(OSError):  # The browser has gone.
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await send({"type": "http.response.body", "body": b":\n\n", "more_body": True})
