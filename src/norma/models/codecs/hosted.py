"""Anthropic's Messages as Bedrock and Vertex serve them."""

import base64
from urllib.parse import quote

import msgspec

from ...core.messages import Json
from ..aws_frames import AwsFrames
from ..draft import Draft
from ..request import Request, SearchSettings
from .base import Codec, Framing, Reader
from .messages import MessagesCodec, MessagesReader


class VertexMessages(MessagesCodec):
    """Messages on Vertex AI, where the path names the model."""

    count_path = "/publishers/anthropic/models/count-tokens:rawPredict"
    takes_links = False

    def _prepare(self) -> None:
        super()._prepare()
        self.path = f"/publishers/anthropic/models/{quote(self.model, safe='@')}:streamRawPredict"

    def headers(self, key: str | None) -> dict[str, str]:
        """The access token, as a bearer token."""
        return Codec.headers(self, key)

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """Anthropic's request, with the API's version in place of the model."""
        body = super().body(request, items, max_tokens)
        del body["model"]
        return {"anthropic_version": self.version("vertex-2023-10-16")} | body

    def count_body(self, body: Json) -> Json:
        """The counted fields, with the API's version and the model."""
        version = {"anthropic_version": body["anthropic_version"], "model": self.model}
        return super().count_body(body) | version


class BedrockMessages(MessagesCodec):
    """Messages through Bedrock's InvokeModelWithResponseStream."""

    count_field = "inputTokens"
    takes_links = False

    def _prepare(self) -> None:
        super()._prepare()
        self.path = bedrock_path(self.model, "invoke-with-response-stream")
        self.count_path = bedrock_path(self.model, "count-tokens")

    def headers(self, key: str | None) -> dict[str, str]:
        """Any bearer token, and the headers that name a guardrail."""
        headers = Codec.headers(self, key)
        if guardrail := self.settings.guardrail:
            headers["X-Amzn-Bedrock-GuardrailIdentifier"] = guardrail.id
            headers["X-Amzn-Bedrock-GuardrailVersion"] = guardrail.version
            headers["X-Amzn-Bedrock-Trace"] = guardrail.trace.upper()
        return headers

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """Anthropic's request, with the API's version and without `model` or `stream`."""
        body = super().body(request, items, max_tokens)
        del body["model"], body["stream"]
        version = "bedrock-2023-05-31"
        if self.rules.current_api_on_bedrock:
            version = self.version(version)
        return {"anthropic_version": version} | body

    def count_body(self, body: Json) -> Json:
        """The whole request in base64, as CountTokens takes it."""
        return {
            "input": {"invokeModel": {"body": base64.b64encode(msgspec.json.encode(body)).decode()}}
        }

    def search_objection(self, search: SearchSettings) -> str | None:
        """Bedrock does not run Anthropic's search."""
        return Codec.search_objection(self, search)

    def frames(self) -> Framing:
        """AWS's binary framing."""
        return AwsFrames()

    def reader(self, draft: Draft) -> Reader:
        """A reader of Anthropic's events inside Bedrock's chunks."""
        return _BedrockReader(draft)


def bedrock_path(model: str, action: str) -> str:
    """The path of an action on a model, whose id or ARN is escaped."""
    return f"/model/{quote(model, safe=':')}/{action}"


class _Chunk(msgspec.Struct, gc=False):
    inner: bytes | None = msgspec.field(default=None, name="bytes")


_unwrap = msgspec.json.Decoder(_Chunk).decode


class _BedrockReader(MessagesReader):
    def event(self, data: bytes) -> None:
        MessagesReader.event(self, _unwrap(data).inner or data)
