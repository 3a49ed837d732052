"""The requests and responses of Starlette, and so of FastAPI."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Send

from .http import Answer, HttpRequest


async def respond(request: Request, answer: Answer) -> Response:
    """What a route returns for this request."""
    given = HttpRequest(
        method=request.method,
        path=request.path_params.get("path", ""),
        content_type=request.headers.get("content-type", ""),
        body=request.stream(),
    )
    status, headers, body = await answer(given)
    if isinstance(body, bytes):
        return Response(body, status, headers)
    return _ClosingResponse(body, status, headers)


class _ClosingResponse(StreamingResponse):
    """Closes its stream as soon as the browser has gone."""

    def __init__(
        self, chunks: AsyncGenerator[bytes, None], status: int, headers: Mapping[str, str]
    ) -> None:
        super().__init__(chunks, status, headers)
        self._chunks = chunks

    async def stream_response(self, send: Send) -> None:
        async with aclosing(self._chunks):
            await super().stream_response(send)
