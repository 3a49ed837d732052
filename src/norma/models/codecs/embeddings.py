"""The wire formats for embeddings. Where a provider can be told to, it refuses to cut a text."""

import base64
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from ...catalog.embeddings import EmbeddingFormat, EmbeddingRules
from ...core.messages import Json
from ..endpoint import Endpoint
from .base import present, tokens
from .hosted import bedrock_path

Vector = list[float]


class Embedded(NamedTuple):
    """What one request brought."""

    vectors: list[Vector]
    tokens: int
    """The input that the provider reported, or 0."""


@dataclass(frozen=True)
class EmbeddingCodec(ABC):
    """One format, set up for one model and purpose. It does no I/O."""

    model: str
    rules: EmbeddingRules
    is_query: bool
    dimensions: int | None

    @abstractmethod
    def url(self, endpoint: Endpoint, count: int) -> str:
        """Where a request with so many texts goes."""

    @abstractmethod
    def body(self, texts: Sequence[str]) -> Json:
        """The JSON of a request."""

    @abstractmethod
    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        """The vectors in the order of their texts. Raises `ValueError` or the like if it cannot."""


class _Item(msgspec.Struct, gc=False):
    embedding: Vector | str
    index: int | None = None


class _OpenAIReply(msgspec.Struct, gc=False):
    data: list[_Item]
    usage: Json | None = None


class _OpenAI(EmbeddingCodec):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return endpoint.url("/embeddings")

    def body(self, texts: Sequence[str]) -> Json:
        return present(
            model=self.model,
            input=texts,
            dimensions=self.dimensions,
            encoding_format="base64" if self.rules.takes_base64 else "float",
        )

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        reply = msgspec.json.decode(body, type=_OpenAIReply)
        items = reply.data
        if any(item.index for item in items):  # Some servers number none, or give 0 for all.
            by_index = {item.index or 0: item for item in items}
            items = [by_index[index] for index in range(len(items))]
        counted = tokens(reply.usage, "prompt_tokens") or tokens(reply.usage, "total_tokens")
        return Embedded([_unpacked(item.embedding) for item in items], counted)


def _unpacked(embedding: Vector | str) -> Vector:
    if isinstance(embedding, list):
        return embedding
    packed = base64.b64decode(embedding)
    return list(struct.unpack_from(f"<{len(packed) // 4}f", packed))


class _OllamaReply(msgspec.Struct, gc=False):
    embeddings: list[Vector]
    prompt_eval_count: int = 0


class _Ollama(EmbeddingCodec):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return endpoint.server_url("/api/embed")

    def body(self, texts: Sequence[str]) -> Json:
        return present(model=self.model, input=texts, truncate=False, dimensions=self.dimensions)

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        reply = msgspec.json.decode(body, type=_OllamaReply)
        return Embedded(reply.embeddings, reply.prompt_eval_count)


class _Values(msgspec.Struct, gc=False):
    values: Vector
    statistics: Json | None = None


class _Prediction(msgspec.Struct, gc=False):
    embeddings: _Values


class _GoogleReply(msgspec.Struct, gc=False, rename="camel"):
    embedding: _Values | None = None
    embeddings: list[_Values] = []
    predictions: list[_Prediction] = []
    usage_metadata: Json | None = None


class _Google(EmbeddingCodec):
    @property
    def _id(self) -> str:
        return self.model.removeprefix("models/")

    @property
    def _task(self) -> str | None:
        if not self.rules.takes_purpose:
            return None
        return "RETRIEVAL_QUERY" if self.is_query else "RETRIEVAL_DOCUMENT"

    def _on_vertex(self, endpoint: Endpoint, action: str) -> str:
        return endpoint.url(f"/publishers/google/models/{quote(self._id, safe='@')}:{action}")

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        reply = msgspec.json.decode(body, type=_GoogleReply)
        found = reply.embeddings or [each.embeddings for each in reply.predictions]
        if reply.embedding is not None:
            found = [reply.embedding]
        counted = tokens(reply.usage_metadata, "promptTokenCount") or sum(
            tokens(each.statistics, "token_count") or tokens(each.statistics, "tokenCount")
            for each in found
        )
        return Embedded([each.values for each in found], counted)


def _content(text: str) -> Json:
    return {"content": {"role": "user", "parts": [{"text": text}]}}


class _Gemini(_Google):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return endpoint.url(f"/v1beta/models/{quote(self._id)}:batchEmbedContents")

    def body(self, texts: Sequence[str]) -> Json:
        config = present(
            model=f"models/{self._id}", taskType=self._task, outputDimensionality=self.dimensions
        )
        return {"requests": [_content(text) | config for text in texts]}


class _Vertex(_Google):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return self._on_vertex(endpoint, "embedContent" if count == 1 else "batchEmbedContents")

    def body(self, texts: Sequence[str]) -> Json:
        config = present(
            taskType=self._task, outputDimensionality=self.dimensions, autoTruncate=False
        )
        requests = [_content(text) | {"embedContentConfig": config} for text in texts]
        return requests[0] if len(requests) == 1 else {"requests": requests}


class _VertexPredict(_Google):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return self._on_vertex(endpoint, "predict")

    def body(self, texts: Sequence[str]) -> Json:
        return {
            "instances": [present(content=text, task_type=self._task) for text in texts],
            "parameters": present(outputDimensionality=self.dimensions, autoTruncate=False),
        }


class _BedrockReply(msgspec.Struct, gc=False, rename="camel"):
    embedding: Vector | None = None
    embeddings: list[Vector | _Item] | dict[str, list[Vector]] = []
    input_text_token_count: int = 0


class _Bedrock(EmbeddingCodec):
    def url(self, endpoint: Endpoint, count: int) -> str:
        return endpoint.url(bedrock_path(self.model, "invoke"))

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        reply = msgspec.json.decode(body, type=_BedrockReply)
        if reply.embedding is not None:
            vectors = [reply.embedding]
        elif isinstance(reply.embeddings, dict):
            vectors = reply.embeddings["float"]
        else:
            vectors = [
                _unpacked(each.embedding) if isinstance(each, _Item) else each
                for each in reply.embeddings
            ]
        counted = int(headers.get("X-Amzn-Bedrock-Input-Token-Count", 0))
        return Embedded(vectors, counted or reply.input_text_token_count)


class _Titan(_Bedrock):
    def body(self, texts: Sequence[str]) -> Json:
        return present(inputText=texts[0], dimensions=self.dimensions)


class _Cohere(_Bedrock):
    def body(self, texts: Sequence[str]) -> Json:
        return present(
            texts=texts,
            input_type="search_query" if self.is_query else "search_document",
            truncate="NONE",
            output_dimension=self.dimensions,
        )


class _Nova(_Bedrock):
    def body(self, texts: Sequence[str]) -> Json:
        params = present(
            embeddingPurpose="TEXT_RETRIEVAL" if self.is_query else "GENERIC_INDEX",
            embeddingDimension=self.dimensions,
            text={"truncationMode": "NONE", "value": texts[0]},
        )
        return {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": params}


CODECS: dict[EmbeddingFormat, type[EmbeddingCodec]] = {
    "openai": _OpenAI,
    "ollama": _Ollama,
    "gemini": _Gemini,
    "vertex": _Vertex,
    "vertex-predict": _VertexPredict,
    "titan": _Titan,
    "cohere": _Cohere,
    "nova": _Nova,
}
