"""A loopback provider for the real Claude Code and Codex, which bills at list prices."""

import itertools
import json
import math
from dataclasses import dataclass

from aiohttp import web
from provider import Provider, Status
from proxy.biller import KEYS

from norma import Model

SEARCH_FEE = 10_000


@dataclass
class Turn:
    """What the model does: a call, or else `text`. It wants so many `tokens` of output."""

    text: str = "Done."
    call: tuple | None = None
    tokens: int = 20


class AgentProvider(Provider):
    """`answer(body)` gives a `Turn`. It has no cache."""

    def __init__(self):
        super().__init__()
        self.answer = lambda body: Turn()
        self.cut = self.searches = self.compactions = 0
        self._ids = itertools.count()

    @property
    def env(self):
        return KEYS | {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}

    def tokens(self, body):
        prompt = [body.get(key) for key in ("system", "instructions", "tools", "messages", "input")]
        return len(json.dumps(prompt)) // 4

    async def _handle(self, request):
        if request.path.endswith("/input_tokens"):
            return web.json_response({"input_tokens": self.tokens(await request.json())})
        if request.path.endswith("/alpha/search"):
            self.searches += 1
            self.bill += SEARCH_FEE
            return web.json_response({"output": "It rains in Oslo."})
        if request.method != "POST":
            return web.Response(status=426 if "upgrade" in request.headers else 404)
        return await super()._handle(request)

    def _refusal(self, body, claude):
        compacts = {"type": "compaction_trigger"} in body.get("input", [])
        if compacts and body.get("max_output_tokens", 20_000) < 20_000:
            return Status(400, "a compaction needs 20,000 tokens")
        return None

    async def _reply(self, request, body, turn, claude):
        limit = body.get("max_tokens") or body.get("max_output_tokens") or 128_000
        read, wrote = self.tokens(body), min(limit, turn.tokens)
        searches = any("web_search" in tool.get("type", "") for tool in body.get("tools", []))
        price = Model(f"{'anthropic' if claude else 'openai'}:{body['model']}", api_key="x").price
        self.bill += math.ceil(read * price.input + wrote * price.output) + searches * SEARCH_FEE
        self.searches += searches
        is_cut = wrote < turn.tokens
        self.cut += is_cut
        turn = Turn("Part of an answ") if is_cut else turn
        usage = {"input_tokens": read, "output_tokens": wrote}
        make = self._messages if claude else self._responses
        events = make(body, turn, usage, f"id_{next(self._ids)}", is_cut, searches)
        lines = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]
        return await self._send(request, lines, "text/event-stream")

    def _messages(self, body, turn, usage, id, is_cut, searches):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn.text}
        if turn.call:
            block = {"type": "tool_use", "id": f"toolu_{id}", "name": turn.call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.call[1])}
        start = {"id": id, "type": "message", "role": "assistant", "model": body["model"]}
        start |= {"content": [], "usage": usage | {"output_tokens": 1}}
        stop = "max_tokens" if is_cut else "tool_use" if turn.call else "end_turn"
        end = {"stop_reason": stop}
        if "safeguards" in body:  # Auto mode has the server judge each call.
            passed = {f"toolu_{id}": {"type": "evaluated", "outcome": "not_flagged"}}
            status = {"type": "available", "tool_uses": passed if turn.call else {}}
            end["safeguard_results"] = [{"type": "dangerous_tool_use", "status": status}]
        usage |= {"server_tool_use": {"web_search_requests": int(searches)}}
        return [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]

    def _responses(self, body, turn, usage, id, is_cut, searches):
        text = {"type": "output_text", "text": turn.text}
        item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [text]}
        if body["input"][-1].get("type") == "compaction_trigger":
            self.compactions += 1
            item = {"type": "compaction", "id": f"cmp_{id}", "encrypted_content": "c3VtbWFyeQ=="}
        elif turn.call and turn.call[0] == "exec":
            item = {
                "type": "custom_tool_call",
                "call_id": id,
                "name": "exec",
                "input": turn.call[1],
            }
        elif turn.call:
            namespace, name = turn.call[0].split(".")
            item = {"type": "function_call", "call_id": id, "namespace": namespace, "name": name}
            item["arguments"] = json.dumps(turn.call[1])
        usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
        status = "incomplete" if is_cut else "completed"
        end = {"id": id, "status": status, "output": [item], "usage": usage}
        end["incomplete_details"] = {"reason": "max_output_tokens"} if is_cut else None
        delta = {"type": "response.output_text.delta", "item_id": f"msg_{id}", "delta": turn.text}
        return [
            {"type": "response.created", "response": {"id": id}},
            *[{"type": "response.output_item.added", "item": item | {"content": []}}, delta]
            * (item["type"] == "message"),
            {"type": "response.output_item.done", "item": item},
            {"type": f"response.{status}", "response": end},
        ]
