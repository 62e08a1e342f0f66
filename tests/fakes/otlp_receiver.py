"""An OTLP receiver on loopback, made of gRPC's and OpenTelemetry's own Python packages.

    otlp_receiver.py http|grpc plain|tls [ANSWER...]

It prints its port, and then each request as a line of JSON. With `tls` it uses the PEM files of the current folder,
and wants a client certificate. Over gRPC it gives each ANSWER in turn: a status, or `partial`. A status that ends in
`+` comes with a RetryInfo.
"""

import gzip
import http.server
import json
import signal
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as logs_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc

protocol, security, *answers = sys.argv[1:]
# Printing has a thread of its own, so that a full pipe does not delay a response.
printer = ThreadPoolExecutor(1)


def show(headers, message):
    printer.submit(print, json.dumps({"headers": headers, **MessageToDict(message)}), flush=True)


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


class Metrics(metrics_grpc.MetricsServiceServicer):
    def Export(self, request, context):
        show(dict(context.invocation_metadata()), request)
        answer = answers.pop(0) if answers else "OK"
        if answer == "partial":
            return metrics.ExportMetricsServiceResponse(
                partial_success={"rejected_data_points": 2, "error_message": "too old"}
            )
        if answer.endswith("+"):
            retry_info = field(1, b"type.googleapis.com/google.rpc.RetryInfo") + field(2, field(1, b"\x10\x01"))
            context.set_trailing_metadata([("grpc-status-details-bin", field(3, retry_info))])
        if answer != "OK":
            context.abort(grpc.StatusCode[answer.rstrip("+")], "said é")
        return metrics.ExportMetricsServiceResponse()


class Logs(logs_grpc.LogsServiceServicer):
    def Export(self, request, context):
        show(dict(context.invocation_metadata()), request)
        return logs.ExportLogsServiceResponse()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        kind = {"/v1/metrics": metrics.ExportMetricsServiceRequest, "/v1/logs": logs.ExportLogsServiceRequest}
        plain = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
        show({name.lower(): value for name, value in self.headers.items()}, kind[self.path].FromString(plain))
        self.send_response_only(200)
        self.send_header("content-length", "0")
        self.end_headers()


def serve_grpc():
    server = grpc.server(ThreadPoolExecutor(1))
    metrics_grpc.add_MetricsServiceServicer_to_server(Metrics(), server)
    logs_grpc.add_LogsServiceServicer_to_server(Logs(), server)
    if security == "tls":
        key, chain, trusted = (Path(name).read_bytes() for name in ("server.key", "server.pem", "ca.pem"))
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, chain)], trusted, True))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def serve_http():
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    if security == "tls":
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
        context.load_cert_chain("server.pem", "server.key")
        context.verify_mode = ssl.CERT_REQUIRED
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


# A time limit, so that a broken test does not hang.
signal.alarm(180)
serve_grpc() if protocol == "grpc" else serve_http()
