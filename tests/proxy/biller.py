"""A loopback provider of all four formats, streamed or not, that bills all that it is allowed."""

import json

from aiohttp import web
from provider import Provider, _chat, _messages, sse

KEYS = {
    "OPENAI_API_KEY": "dummy-real-openai-key",
    "ANTHROPIC_API_KEY": "dummy-real-anthropic-key",
    "GEMINI_API_KEY": "dummy-real-gemini-key",
}
UNLIMITED = 100_000


class Biller(Provider):
    """A reply's `tokens` are what it wants for each choice."""

    def __init__(self):
        super().__init__()
        self.answer = "Hello."
        self.rates = (3, 15)
        self.hidden_input = 0
        """Tokens that a request only points to."""
        self.more_usage = {}

    @property
    def env(self):
        return KEYS | {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
        }

    def tokens(self, body):
        prompt = [body.get(key) for key in ("system", "tools", "messages", "input", "contents")]
        return int(len(json.dumps(prompt, separators=",:")) / self.bytes_a_token)

    def _refusal(self, body, claude):
        return None

    async def _reply(self, request, body, step, claude):
        config = body.get("generationConfig", {})
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
        limit = max((body | config).get(name) or 0 for name in names) or UNLIMITED
        choices = body.get("n") or config.get("candidateCount") or 1
        input = self.tokens(body) + self.hidden_input
        output = choices * (limit if step.then else min(limit, step.tokens or 5))
        self.bill += input * self.rates[0] + output * self.rates[1]
        calls = [(f"call_{len(self.requests)}", name, json.dumps(a)) for name, a in step.calls]
        whole, content, ending = self._forms(request.path, body, step.text, calls, input, output)
        if (step.tokens or 0) > limit and request.path.endswith("/messages"):
            whole["stop_reason"] = "max_tokens"
        if not (body.get("stream") or "alt=sse" in request.path_qs):
            return web.json_response(whole)
        chunks = [float(step.delay), *content, *([step.then] if step.then else ending)]
        return await self._send(request, chunks, "text/event-stream")

    def _forms(self, path, body, text, calls, input, output):
        usage = {"input_tokens": input, "output_tokens": output} | self.more_usage
        if path.endswith("/messages"):
            whole = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
            events = _messages(text, calls, False, (input, output))
            return whole | {"usage": usage}, *(list(map(_named, each)) for each in events)
        if path.endswith("/responses"):
            item = {"type": "message", "content": [{"type": "output_text", "text": text}]}
            item["id"] = f"msg_{len(self.requests)}"
            whole = {"status": "completed", "output": [item], "usage": usage}
            whole["id"] = f"resp_{len(self.requests)}"
            delta = {"type": "response.output_text.delta", "delta": text}
            return whole, sse(delta), sse({"type": "response.completed", "response": whole})
        if path.endswith("/completions"):
            choice = {"index": 0, "message": {"content": text}, "finish_reason": "stop"}
            whole = {"choices": [choice], "usage": {"prompt_tokens": input}}
            whole["usage"]["completion_tokens"] = output
            asked = body.get("stream_options", {}).get("include_usage")
            return whole, *_chat(text, calls, False, (input, output) if asked else None)
        said = {"content": {"role": "model", "parts": [{"text": text}]}}
        counts = {"usageMetadata": {"promptTokenCount": input, "candidatesTokenCount": output}}
        end = {"candidates": [{"finishReason": "STOP"}]} | counts
        whole = {"candidates": [said | {"finishReason": "STOP"}]} | counts
        return whole, sse({"candidates": [said]}), sse(end)


def _named(event):
    return f"event: {json.loads(event[6:])['type']}\n".encode() + event
