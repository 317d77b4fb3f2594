"""Prints the spans in OTLP exports as JSON, read with the official protobuf definitions."""

import json
import sys
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


spans = [
    {
        "name": span.name,
        "trace": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "failed": span.status.code == span.status.STATUS_CODE_ERROR,
        **plain(resource.resource.attributes),
        **plain(span.attributes),
    }
    for file in sys.argv[1:]
    for resource in ExportTraceServiceRequest.FromString(Path(file).read_bytes()).resource_spans
    for scope in resource.scope_spans
    for span in scope.spans
]
print(json.dumps(spans))
