"""Prints the spans and log records in files of OTLP, as OpenTelemetry's own classes read them."""

import json
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def flat(item):
    pairs = item.pop("attributes", [])
    return item | {pair["key"]: next(iter(pair["value"].values())) for pair in pairs}


found = {"traces": [], "logs": []}
for path in map(Path, sorted(sys.argv[1:])):
    signal = path.suffix[1:]
    message, keys = {
        "traces": (ExportTraceServiceRequest(), ["resourceSpans", "scopeSpans", "spans"]),
        "logs": (ExportLogsServiceRequest(), ["resourceLogs", "scopeLogs", "logRecords"]),
    }[signal]
    message.ParseFromString(path.read_bytes())
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, "a field is not OTLP's"
    [group] = MessageToDict(message)[keys[0]]
    resource = flat(group["resource"])
    found[signal] += [flat(item) | resource for item in group[keys[1]][0][keys[2]]]
print(json.dumps(found))
