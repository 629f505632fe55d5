"""An OpenAI-compatible model on loopback that echoes, as cheaply as Python can: model_server.py LATENCY_MS."""

import asyncio
import json
import re
import sys
from typing import cast

LATENCY_S = float(sys.argv[1]) / 1000
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Model(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.received = b""

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, found, body = self.received.partition(b"\r\n\r\n")
        if not found or not (length := LENGTH.search(head)) or len(body) < int(length[1]):
            return
        self.received = b""
        message = {"role": "assistant", "content": "You said: " + json.loads(body)["messages"][-1]["content"]}
        reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "echo"}
        reply |= {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        text = json.dumps(reply | {"usage": {"prompt_tokens": 12, "completion_tokens": 9, "total_tokens": 21}}).encode()
        response = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
            len(text),
            text,
        )
        if LATENCY_S:
            asyncio.get_running_loop().call_later(LATENCY_S, self.transport.write, response)
        else:
            self.transport.write(response)


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(Model, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
