"""A scripted provider that speaks all four APIs, streamed or not, for apps that run behind the gateway.

    provider.script = lambda asked: Say("Done.") if asked.results else Say(calls=[("find_order", {"id": 7})])

Its streams come in small pieces, and are written here from the providers' references and not by the gateway's code.
"""

import itertools
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support.servers.scripted_server import LoopbackServer, Raw, ReplyHandler

APIS = ("chat", "responses", "messages", "gemini")
PROMPT_TOKENS = 10
COMPLETION_TOKENS = 5
KEY = "dummy-key-of-the-app"
_PIECE_CHARS = 6


@dataclass
class Say:
    """A model's reply. Each call is (name, arguments), or (name, arguments, id)."""

    text: str = ""
    calls: list = field(default_factory=list)
    break_after: int | None = None
    """In a stream, hang up after this many events."""
    pause_until: Path | None = None
    """In a stream, wait for this file before hanging up or before the last events, and remove it."""


@dataclass
class Asked:
    """A request, with its conversation in a form that is the same for every API."""

    api: str | None
    path: str
    headers: dict
    body: dict
    texts: list = field(default_factory=list)
    """What the user's role has said."""
    results: list = field(default_factory=list)
    """The tools' results, as text."""

    @property
    def is_streamed(self):
        return bool(self.body.get("stream")) or ":streamGenerateContent" in self.path


def steps(*calls):
    """The script of a model that makes these calls, one a reply, and then repeats their results."""

    def script(asked):
        done = len(asked.results)
        return Say(calls=[calls[done]]) if done < len(calls) else Say(" | ".join(asked.results))

    return script


def outage(status=429):
    """An error that asks for next to no wait."""
    return Raw(status, {"error": {"message": "Try later.", "type": "overloaded"}}, {"retry-after-ms": "1"})


class Provider(LoopbackServer):
    """Answers each request with `self.script(asked)`: a Say, JSON, a Raw, or HANG_UP. By default it echoes."""

    def __init__(self):
        super().__init__(_Handler, lambda asked: Say(asked.texts[-1]))
        self.numbers = itertools.count(1)
        self.stored = {}
        """The items of each reply of the Responses API or in a thread of Anthropic's, and of those before it."""

    @property
    def env(self):
        """An agent's `env` that sends all three SDKs here."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
        }


@contextmanager
def running_provider(monkeypatch):
    """A provider that is listening, with dummy keys in the environment that apps inherit."""
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    with Provider() as provider:
        # A call to a real provider's address would come here too, and fail.
        for name, value in {"https_proxy": provider.url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        yield provider
        provider.shutdown()


class _Handler(ReplyHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = Asked(_api_at(self.path), self.path, headers, json.loads(content) if content[:1] == b"{" else {})
        items = _read_conversation(asked, self.server.stored)
        self.server.requests.append(asked)
        reply = self.server.script(asked)
        if isinstance(reply, Say):
            body, events = written(asked.api, reply, asked.body, next(self.server.numbers))
            if asked.api == "responses":
                self.server.stored[body["id"]] = items + body["output"]
            elif "thread" in asked.body:
                self.server.stored[body["id"]] = [*items, {"role": "assistant", "content": body["content"]}]
            self._stream(events, reply) if asked.is_streamed else self.send_reply(body)
        else:
            self.send_reply(reply)

    do_GET = do_POST

    def _stream(self, events, say):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(events):
            is_near_end = number == len(events) - 1 - 2 * (b"[DONE]" in events[-1])
            if say.pause_until and (number == say.break_after or is_near_end):
                _take(say.pause_until)
            if number == say.break_after:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


def _take(file):
    deadline = time.monotonic() + 30
    while not file.exists() and time.monotonic() < deadline:
        time.sleep(0.005)
    file.unlink()


def _api_at(path):
    endings = {
        "/chat/completions": "chat",
        "/responses": "responses",
        "/messages": "messages",
        "enerateContent": "gemini",
    }
    return next((api for ending, api in endings.items() if path.partition("?")[0].endswith(ending)), None)


def _read_conversation(asked, stored):
    """Fill in what was said and what the tools gave, and return the request's items."""
    if asked.api is None:
        return []
    items = asked.body.get("messages") or asked.body.get("contents") or asked.body.get("input") or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    items = stored.get(asked.body.get("previous_response_id"), []) + items
    if previous_id := asked.body.get("thread", {}).get("previous_message_id"):
        # A reply in a thread can be continued only once.
        items = stored.pop(previous_id) + items
    for item in items:
        content = item.get("content", item.get("parts"))
        if item.get("role") == "tool":
            asked.results.append(_text(content))
        elif item.get("type") == "function_call_output":
            asked.results.append(_text(item["output"]))
        elif item.get("role", "user") == "user" and content:
            _read_user_parts(asked, [{"text": content}] if isinstance(content, str) else content)
    return items


def _read_user_parts(asked, parts):
    for part in parts:
        if part.get("type") == "tool_result":
            asked.results.append(_text(part["content"]))
        elif "functionResponse" in part:
            asked.results.append(_text(next(iter(part["functionResponse"]["response"].values()))))
        elif "text" in part:
            asked.texts.append(part["text"])


def _text(content):
    if isinstance(content, list):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else json.dumps(content)


def written(api, say, request_body, number):
    """A reply as one API writes it: its whole body, and its stream's events."""
    body, events = written_as_json(api, say, request_body, number)
    return body, [encoded_event(event) for event in events]


def written_as_json(api, say, request_body, number):
    calls = [(*call, f"call_{number}_{index}")[:3] for index, call in enumerate(say.calls)]
    write = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[api]
    return write(say.text, calls, request_body, number)


def encoded_event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n".encode()
    if "candidates" in data:
        return f"data: {json.dumps(data)}\r\n\r\n".encode()
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def _pieces(text):
    return [text[start : start + _PIECE_CHARS] for start in range(0, len(text), _PIECE_CHARS)]


def _chat(text, calls, request_body, number):
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": request_body.get("model", "model")}
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    message = {"role": "assistant", "content": text or None}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text))]
    for index, (name, arguments, call_id) in enumerate(calls):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message.setdefault("tool_calls", []).append(call)
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        for piece in _pieces(json.dumps(arguments)):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append(chunk | {"choices": [ending | {"delta": {}}]})
    if (request_body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    body = head | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
    return body, [*events, "[DONE]"]


def _responses(text, calls, request_body, number):
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": COMPLETION_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
    }
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": request_body.get("model", "model")}
    head |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "error": None}
    output = []
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    if text:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [part]}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events += [
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
            *(
                {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
                for piece in _pieces(text)
            ),
            {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
            {"type": "response.content_part.done", **place, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
        ]
        output.append(item)
    for name, arguments, call_id in calls:
        item = {"type": "function_call", "id": f"fc_{number}_{len(output)}", "call_id": call_id, "name": name}
        item |= {"arguments": json.dumps(arguments), "status": "completed"}
        place = {"item_id": item["id"], "output_index": len(output)}
        pieces = _pieces(item["arguments"])
        events += [
            {"type": "response.output_item.added", "output_index": len(output), "item": item | {"arguments": ""}},
            *({"type": "response.function_call_arguments.delta", **place, "delta": piece} for piece in pieces),
            {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]},
            {"type": "response.output_item.done", "output_index": len(output), "item": item},
        ]
        output.append(item)
    body = head | {"status": "completed", "output": output, "usage": usage}
    events.append({"type": "response.completed", "response": body})
    return body, [event | {"sequence_number": index} for index, event in enumerate(events)]


def _messages(text, calls, request_body, number):
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request_body.get("model", "model")}
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": COMPLETION_TOKENS}
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": id_, "name": name, "input": arguments} for name, arguments, id_ in calls]
    started = head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": started}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
        else:
            start = block | {"input": {}}
            pieces = _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": COMPLETION_TOKENS}})
    return head | ending | {"content": blocks, "usage": usage}, [*events, {"type": "message_stop"}]


def _gemini(text, calls, request_body, number):
    head = {"responseId": f"reply-{number}", "modelVersion": "gemini-2.5-flash"}
    usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": COMPLETION_TOKENS}
    usage["totalTokenCount"] = sum(usage.values())
    call_parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments, _ in calls]

    def reply(parts, *, is_last):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        if is_last:
            return head | {"candidates": [candidate | {"finishReason": "STOP"}], "usageMetadata": usage}
        return head | {"candidates": [candidate], "usageMetadata": {"promptTokenCount": PROMPT_TOKENS}}

    chunks = [[{"text": piece}] for piece in _pieces(text)] + ([call_parts] if calls else [])
    events = [reply(parts, is_last=index == len(chunks) - 1) for index, parts in enumerate(chunks)]
    return reply(([{"text": text}] if text else []) + call_parts, is_last=True), events
