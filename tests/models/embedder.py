"""A loopback server that embeds texts in each provider's format, and enforces their limits."""

import base64
import json
import struct
import zlib

from aiohttp import web
from models.wires import Server
from provider import Status


def vector(text, dimensions=None):
    """Tells a text from any other, and is exact in 32 bits."""
    return [float(zlib.crc32(text.encode()) >> 8), float(len(text)), 0.5, -1.0][:dimensions]


def count(texts):
    return sum(len(text.encode()) // 4 + 1 for text in texts)


def texts_in(body):
    if "requests" in body:
        return [text for each in body["requests"] for text in texts_in(each)]
    if "instances" in body:
        return [each["content"] for each in body["instances"]]
    if "content" in body:
        return [part["text"] for part in body["content"]["parts"]]
    if "singleEmbeddingParams" in body:
        return [body["singleEmbeddingParams"]["text"]["value"]]
    return body.get("input") or body.get("texts") or [body["inputText"]]


def _openai(body, vectors, tokens):
    if body["encoding_format"] == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body["model"], "data": data[::-1], "usage": usage}


def _reply(path, body, texts):
    vectors, tokens = [vector(text, body.get("dimensions")) for text in texts], count(texts)
    usage = {"usageMetadata": {"promptTokenCount": tokens}}
    if path.endswith("/embeddings"):
        return _openai(body, vectors, tokens)
    if path.endswith("/api/embed"):
        return {"embeddings": vectors, "prompt_eval_count": tokens}
    if path.endswith(":batchEmbedContents"):
        return {"embeddings": [{"values": each} for each in vectors]} | usage
    if path.endswith(":embedContent"):
        return {"embedding": {"values": vectors[0]}} | usage
    if path.endswith(":predict"):
        made = [{"values": vector(t), "statistics": {"token_count": count([t])}} for t in texts]
        return {"predictions": [{"embeddings": each} for each in made]}
    if "titan" in path:
        return {"embedding": vectors[0], "inputTextTokenCount": tokens}
    if "nova" in path:
        return {"embeddings": [{"embeddingType": "TEXT", "embedding": vectors[0]}]}
    return {"embeddings": {"float": vectors} if "v4" in path else vectors}


class EmbeddingServer(Server):
    most_texts = 2048
    longest = 10_000
    """Characters in one text."""
    billed = 0
    """Tokens."""

    async def _handle(self, request):
        if request.path.endswith("/chat/completions"):
            return await super()._handle(request)
        body = await request.json()
        texts = texts_in(body)
        self.requests.append(body)
        self.headers.append(request.headers)
        self.paths.append(request.raw_path)
        step = self.steps.popleft() if self.steps else None
        if len(texts) > self.most_texts:
            step = Status(413, f"batch size {len(texts)} > maximum allowed {self.most_texts}")
        elif max(map(len, texts)) > self.longest:
            step = Status(400, "This model's maximum context length is 8192 tokens")
        if isinstance(step, Status):
            error = {"error": {"message": step.body}}
            return web.json_response(error, status=step.code, headers=step.headers)
        self.billed += count(texts)
        if step == "hang":
            return await self._send(request, ["hang"], "application/json")
        headers = {"x-amzn-bedrock-input-token-count": str(count(texts))}
        reply = json.dumps(step or _reply(request.path, body, texts))
        return web.json_response(text=reply, headers=headers)
