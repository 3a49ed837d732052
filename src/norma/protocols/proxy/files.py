"""Uploads to a provider. They are free, but a later request is billed for what they hold."""

import base64
import email
import email.policy
import mimetypes
from contextlib import suppress

from aiohttp import web

from ...system.threads import in_thread
from ..messages import read_object
from .metered import MeteredRun
from .pricing import Pricer
from .relay import Leg, body_of

_LARGEST_MEASURED = 32 << 20


async def upload(leg: Leg, pricer: Pricer, metered: MeteredRun) -> web.Response:
    """Forward a file, and note its size. One of an unknown kind could unpack to any size."""
    form, content_type = await leg.read(), leg.request.headers.get("content-type", "")
    response = await leg._replace(headers=leg.headers | {"content-type": content_type}).exchange(
        form
    )
    if (id := id_in(response)) is None:
        return response
    mime, data = await in_thread(_file_in, form, content_type)
    if mime == "application/pdf" or mime.startswith("image/"):
        encoded = base64.b64encode(data).decode()
        pricer.uploads.add((id, mime, encoded), len(encoded), None)
    await metered.stored.note({id: len(data) if mime == "text/plain" else None})
    return response


def id_in(response: web.Response) -> str | None:
    """The id of what a provider has just made, if it has."""
    with suppress(ValueError):
        id = read_object(body_of(response)).get("id")
        if response.status < 300 and isinstance(id, str):
            return id
    return None


def _file_in(form: bytes, content_type: str) -> tuple[str, bytes]:
    """The type and the bytes of the one file in a form. The type is empty if it has no such."""
    if len(form) > _LARGEST_MEASURED:
        return "", b""
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + form, policy=email.policy.HTTP).walk()
    files = [part for part in parts if part.get_filename()]
    data = files[0].get_payload(decode=True) if len(files) == 1 else None
    if not isinstance(data, bytes):
        return "", b""
    if data.startswith(b"%PDF"):
        return "application/pdf", data
    return mimetypes.guess_type(files[0].get_filename() or "")[0] or "", data
