"""Endpoints whose address and credentials come from a cloud's own settings."""

import os
import re
import threading
from typing import Any
from urllib.parse import quote

from ..core.failures import ModelError, SetupError
from ..core.text import one_line
from ..system.extras import install_command
from ..system.threads import in_thread
from .endpoint import Endpoint
from .settings import ModelSettings


def _first(given: str | None, *variables: str) -> str:
    return next(filter(None, (given, *map(os.environ.get, variables))), "").strip()


def _region(name: str) -> str:
    """It becomes part of the host's name, to which the credentials go."""
    if not re.fullmatch(r"[a-z0-9-]{1,40}", name.lower()):
        raise SetupError(f"{name!r} is not a region: write one like us-east-1 or europe-west4")
    return name.lower()


def _needs(extra: str) -> SetupError:
    return SetupError(f"this model needs more packages: {install_command(extra)}")


class AWS(Endpoint):
    """Bedrock, with a bearer token if there is one, else with signed requests."""

    def __init__(
        self, base: str, headers: dict[str, str], key: str, settings: ModelSettings
    ) -> None:
        self._profile, self._signs = settings.profile, not key
        self._credentials: Any = None
        self._loading = threading.Lock()
        region = _first(settings.region, "AWS_REGION", "AWS_DEFAULT_REGION")
        if not region and not (key and base):
            region = self._with_session(lambda session: session.get_config_variable("region"))
            if not region:
                raise SetupError("Bedrock needs a region: give region=, or set AWS_REGION")
        self._signed_for = region and _region(region)
        base = base or f"https://bedrock-runtime.{self._signed_for}.amazonaws.com"
        in_address = re.search(r"bedrock-runtime[\w-]*\.([a-z0-9-]+)\.", base)
        self.region = in_address[1] if in_address else self._signed_for
        super().__init__(base, headers, key, settings)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        """The usual headers, with a SigV4 signature of this request unless there is a token."""
        if not self._signs:
            return self._headers
        found = self._credentials
        if found is None or (hasattr(found, "refresh_needed") and found.refresh_needed()):
            frozen = await in_thread(self._with_session, self._load)
        else:
            frozen = found.get_frozen_credentials()
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

        request = AWSRequest("POST" if body else "GET", url, data=body)
        SigV4Auth(frozen, "bedrock", self._signed_for).add_auth(request)
        return self._headers | dict(request.headers.items())

    def _load(self, session: Any) -> Any:
        with self._loading:
            self._credentials = self._credentials or session.get_credentials()
        if self._credentials is None:
            raise SetupError(
                "no AWS credentials were found: run `aws configure`, or set AWS_PROFILE or "
                "AWS_BEARER_TOKEN_BEDROCK"
            )
        frozen = self._credentials.get_frozen_credentials()
        self._secrets.add(frozen.token or "")
        return frozen

    def _with_session(self, use: Any) -> Any:
        try:
            from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
            from botocore.session import Session  # type: ignore[import-untyped]
        except ImportError:
            raise _needs("bedrock") from None
        try:
            return use(Session(profile=self._profile))
        except (BotoCoreError, ClientError, RuntimeError, OSError) as error:
            raise SetupError(f"the AWS settings cannot be used: {one_line(str(error))}") from None


class Google(Endpoint):
    """Vertex AI, with `api_key` as the access token, else with the default credentials."""

    def __init__(
        self, base: str, headers: dict[str, str], key: str, settings: ModelSettings
    ) -> None:
        region = _first(settings.region, "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
        region = self.region = _region(region or "global")
        project = _first(settings.project, "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        if not project:
            raise SetupError("Vertex needs a project: give project=, or set GOOGLE_CLOUD_PROJECT")
        host = f"aiplatform.{region}.rep" if region in ("us", "eu") else f"{region}-aiplatform"
        base = base or f"https://{host.removeprefix('global-')}.googleapis.com"
        self._place = f"/v1/projects/{quote(project, safe=':')}/locations/{region}"
        self._has_token = bool(key)
        self._credentials: Any = None
        self._loading = threading.Lock()
        super().__init__(base, headers, key, settings)

    def url(self, path: str) -> str:
        """The address of a path below the project and its location."""
        return super().url(self._place + path)

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        """The usual headers, with an access token that is refreshed once it has lapsed."""
        if self._has_token:
            return self._headers
        if self._credentials is None or not self._credentials.valid:
            await in_thread(self._refresh)
        headers = dict(self._headers)
        self._credentials.apply(headers)
        return headers

    def _refresh(self) -> None:
        try:
            import google.auth
            import requests  # type: ignore[import-untyped,unused-ignore]
            from google.auth.exceptions import GoogleAuthError, TransportError
            from google.auth.transport.requests import Request
        except ImportError:
            raise _needs("vertex") from None
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        try:
            with self._loading, requests.Session() as http:
                if self._settings.proxy:
                    http.proxies = {"https": self._settings.proxy}
                if self._settings.ca_file:
                    http.verify = os.fspath(self._settings.ca_file)
                found = self._credentials or google.auth.default(scopes)[0]
                if not found.valid:
                    found.refresh(Request(http))  # type: ignore[no-untyped-call,unused-ignore]
                self._secrets.add(found.token or "")
                self._credentials = found
        except TransportError as error:
            said = f"Google's token service cannot be reached ({one_line(str(error), 200)})"
            raise ModelError(said, "server") from None
        except GoogleAuthError as error:
            raise SetupError(
                f"Google's credentials cannot be used ({one_line(str(error), 200)}): run "
                "`gcloud auth application-default login`"
            ) from None
