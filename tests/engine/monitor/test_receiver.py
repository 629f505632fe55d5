"""What the monitor answers an exporter."""

import gzip
import json
import select
import signal
import socket
import zlib
from contextlib import ExitStack

import pytest
from google.rpc.status_pb2 import Status
from support.live_traffic import TOKEN, call, export_of
from support.waiting import eventually

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}
GZIP = JSON | {"Content-Encoding": "gzip"}


def encoded(*spans):
    return json.dumps(export_of(*spans)).encode()


async def test_a_bad_request_is_refused_whole_with_its_cause(monitor):
    monitor.configure()
    await monitor.start("--max-request-mb", "1")

    def post(content, headers):
        return monitor.client.post(f"{monitor.url}/v1/traces", content=content, headers=headers)

    good = encoded(call(1))
    for content, headers, status, cause in [
        (good, JSON | {"Authorization": "Bearer wrong"}, 401, "bearer token"),
        (good, {"Content-Type": "text/plain"}, 415, "Content-Type should be"),
        (good, JSON | {"Content-Encoding": "br"}, 415, "gzip or deflate"),
        (good, GZIP, 400, "not valid gzip"),
        (gzip.compress(good)[:-20], GZIP, 400, "not valid gzip"),
        (good[:-5], JSON, 400, "not valid JSON"),
        (b"[]", JSON, 400, "a JSON object"),
        (b'{"resourceLogs": []}', JSON, 400, "no list of resourceSpans"),
        (encoded(call(1), call(2, traceId="abc")), JSON, 400, "32 hex digits"),
        (encoded(call(1), call(2, spanId="")), JSON, 400, "no spanId"),
        (b" " * 2**21, JSON, 413, "over 1 MB"),
        (gzip.compress(b" " * 2**24), GZIP, 413, "over 1 MB"),
    ]:
        reply = post(content, headers)
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    reply = post(good, {"Content-Type": "application/x-protobuf"})
    assert reply.status_code == 400
    assert "not an OTLP export of traces" in Status.FromString(reply.content).message

    assert post(b"{}", JSON).status_code == 200
    assert post(gzip.compress(encoded(call(3))), GZIP).status_code == 200
    assert post(zlib.compress(encoded(call(4))), JSON | {"Content-Encoding": "deflate"}).status_code == 200
    assert monitor.stop(signal.SIGTERM) == 0
    [window] = monitor.drain()
    assert window["counts"] == {"passed": 2}
    assert "turned away 12 requests" in window["warnings"][0]


async def test_a_full_spool_asks_for_a_retry_and_takes_more_once_a_window_is_scored(monitor):
    monitor.configure()
    await monitor.start("--max-spool-mb", "1")
    large = "ok " * 200_000
    monitor.send(call(1, large))
    monitor.send(call(2, large))
    reply = monitor.client.post(f"{monitor.url}/v1/traces", json=export_of(call(3)))
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    await eventually(lambda: "the spool has reached 1 MB" in monitor.log)
    assert monitor.drain()[0]["counts"] == {"passed": 2}
    await monitor.start("--max-spool-mb", "1")
    monitor.send(call(3))


async def test_nothing_is_acknowledged_into_a_spool_that_was_deleted(monitor, root):
    monitor.configure()
    await monitor.start()
    (root / ".evalwright/evalwright.db-spool").unlink()
    reply = monitor.client.post(f"{monitor.url}/v1/traces", json=export_of(call(1)))
    assert (reply.status_code, "was deleted" in reply.text) == (503, True)


async def test_secrets_reach_neither_the_spool_nor_the_store(monitor, root, user):
    secrets = [TOKEN, "hunter2-hunter2-hunter2", "sk-proj-4bcdefghijklmnopqrstuvwxyz"]
    monitor.env["SHOP_PASSWORD"] = secrets[1]
    monitor.configure()
    await monitor.start()
    monitor.send(call(1, "ok " + " ".join(secrets), {"http.request.header.cookie": "session=private"}))

    def stored():
        return b"".join(path.read_bytes() for path in (root / ".evalwright").rglob("*") if path.is_file())

    in_spool = stored()
    assert b"Where is my order?" in in_spool
    [window] = monitor.drain()
    for secret in [*secrets, "session=private"]:
        assert secret.encode() not in in_spool + stored()
    trial = await user.only_trial(await user.get_run(run_id=window["run_id"]))
    assert trial["transcript"]["output"] == "ok [key] ${SHOP_PASSWORD} [key]"


async def test_uploads_that_would_wait_in_too_much_memory_are_asked_to_retry(monitor):
    monitor.configure()
    await monitor.start("--max-request-mb", "1")
    head = f"POST /v1/traces HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {2**20}\r\n\r\n"

    with ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", monitor.port))) for _ in range(3)]
        for upload in uploads:
            upload.sendall(head.encode() + b" " * 900_000)
        answered = await eventually(lambda: select.select(uploads, [], [], 0)[0])
        assert answered[0].recv(100).startswith(b"HTTP/1.1 503")
    monitor.send(call(1))


async def test_a_trace_that_is_too_large_is_left_out_and_the_rest_are_scored(monitor):
    monitor.configure()
    await monitor.start()
    monitor.send(call(1, "ok " * 6_000_000), call(2))
    [window] = monitor.drain()
    assert (window["counts"], window["warnings"]) == ({"passed": 1}, ["Left out: 1 trace of over 16 MB."])


async def test_without_the_extra_json_works_and_protobuf_says_what_to_install(monitor):
    monitor.configure()
    await monitor.start(prelude="import sys; sys.modules['opentelemetry.proto'] = sys.modules['google'] = None")
    headers = {"Content-Type": "application/x-protobuf"}
    reply = monitor.client.post(f"{monitor.url}/v1/traces", content=b"", headers=headers)
    assert (reply.status_code, "evalwright[otlp]" in reply.json()["message"]) == (415, True)
    monitor.send(call(1))
    assert monitor.drain()[0]["counts"] == {"passed": 1}
