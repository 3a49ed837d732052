"""The requests and responses of Django, under ASGI."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext
from django import http

from ...core.failures import SetupError
from .http import Answer, HttpRequest, HttpResponse

_CHUNK_BYTES = 1 << 20


async def respond(request: Any, answer: Answer) -> Any:
    """What a view returns for this request.

    Raises:
        SetupError: It came by WSGI, where a run would end with the view's own event loop.
    """
    if not hasattr(request, "scope"):
        raise SetupError(
            "a chat needs Django's ASGI application, and this request came by WSGI: start it with "
            "`uvicorn PROJECT.asgi:application`, and test it with `AsyncClient`"
        )
    given = HttpRequest(
        method=request.method,
        path=request.resolver_match.kwargs.get("path", ""),
        content_type=request.content_type,
        body=_chunks(request),
    )
    status, headers, body = await asyncio.create_task(_with_a_thread_of_its_own(answer, given))
    if isinstance(body, bytes):
        return http.HttpResponse(body, status=status, headers=headers)
    # GZipMiddleware would pack each chunk apart, and not every browser reads past the first.
    unpacked = {**headers, "content-encoding": "identity"}
    return http.StreamingHttpResponse(body, status=status, headers=unpacked)


async def _with_a_thread_of_its_own(answer: Answer, request: HttpRequest) -> HttpResponse:
    """Django's async ORM works in the request's thread, which is gone before a run may be.

    These settings hold for this task, and for the run that it starts.
    """
    AsyncToSync.executors.current = None
    SyncToAsync.thread_sensitive_context.set(ThreadSensitiveContext())
    return await answer(request)


async def _chunks(request: Any) -> AsyncIterator[bytes]:
    while chunk := request.read(_CHUNK_BYTES):
        yield chunk
