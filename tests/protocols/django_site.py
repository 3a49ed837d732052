"""A Django project whose tool uses the async ORM once the request that began its run has ended."""

import asyncio
import json
import sys

import django
import httpx2
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.test import Client
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt

from norma import Agent, SetupError, tool
from norma.protocols.browser import ai_sdk
from norma.testing import Scripted, call

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="dummy",
    INSTALLED_APPS=["django.contrib.contenttypes"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
    MIDDLEWARE=[
        "django.middleware.gzip.GZipMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        f"{__name__}.sync_only",
    ],
)
django.setup()
from django.contrib.contenttypes.models import ContentType  # noqa: E402

with django.db.connection.schema_editor() as editor:
    editor.create_model(ContentType)
request_has_ended = asyncio.Event()


def sync_only(get_response):
    return lambda request: get_response(request)


@tool(read_only=True)
async def count_rows() -> str:
    await request_has_ended.wait()
    return f"{await ContentType.objects.acount()} rows"


agent = Agent(Scripted(call("count_rows"), "None."), tools=[count_rows])


@csrf_exempt
async def chat(request, path):
    return await ai_sdk(agent, request, owner="ana")


urlpatterns = [re_path(r"^api/chat(?P<path>.*)", chat)]


async def post_and_hang_up(app):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Count."}]}
    incoming = asyncio.Queue()
    body = json.dumps({"id": "chat", "messages": [message]}).encode()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        incoming.put_nowait({"type": "http.disconnect"})

    headers = [(b"content-type", b"application/json"), (b"host", b"127.0.0.1")]
    scope = {"type": "http", "method": "POST", "path": "/api/chat", "headers": headers}
    await app(scope, incoming.get, send)


async def visit():
    app = get_asgi_application()
    await post_and_hang_up(app)
    request_has_ended.set()
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")
    stream = await http.get("/api/chat/chat/stream")
    history = (await http.get("/api/chat/chat")).json()
    return {
        "stream": stream.text,
        "encoding": stream.headers["content-encoding"],
        "roles": [each["role"] for each in history],
        "form": (await http.post("/api/chat", data={"id": "chat"})).status_code,
    }


seen = asyncio.run(visit())
try:
    Client().get("/api/chat/chat")
except SetupError as error:
    seen["wsgi"] = str(error)
print(json.dumps(seen | {"starlette": "starlette" in sys.modules}))
