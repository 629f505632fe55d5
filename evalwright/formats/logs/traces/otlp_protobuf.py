"""OTLP's protobuf encoding, as the JSON that `otlp` reads. It needs the otlp extra."""

import base64
import importlib.util
from typing import Literal

from evalwright.core.errors import Refusal
from evalwright.formats.fields import Json
from evalwright.formats.logs.traces.otlp import items_of

Signal = Literal["traces", "logs"]
NOT_INSTALLED = "protobuf needs a library: install evalwright[otlp], or export with the protocol http/json"
_ID_FIELDS = ("traceId", "spanId", "parentSpanId")


def is_installed() -> bool:
    return bool(importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.proto"))


def as_json(content: bytes, signal: Signal) -> Json:
    """An export request as OTLP JSON, which differs from protobuf's own JSON in writing ids as hex."""
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    message = ExportTraceServiceRequest() if signal == "traces" else ExportLogsServiceRequest()
    try:
        message.ParseFromString(content)
    except DecodeError:
        raise Refusal(f"is not an OTLP export of {signal} in protobuf") from None
    request: Json = MessageToDict(message, use_integers_for_enums=True)
    for _, item in (*items_of(request, "Spans", "spans"), *items_of(request, "Logs", "logRecords")):
        for name in _ID_FIELDS:
            if name in item:
                item[name] = base64.b64decode(item[name]).hex()
    return request


def status(message: str) -> bytes:
    """The body of a refusal: a google.rpc.Status that has only its message."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

    # Both types have their text as field 2, and this one needs no further library.
    content: bytes = ExportTracePartialSuccess(error_message=message).SerializeToString()
    return content
