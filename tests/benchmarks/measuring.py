"""Helpers for the agent's benchmarks: starting and measuring processes, and an OTLP receiver that discards its data."""

import contextlib
import http.server
import os
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=120) as response:
        return response.read()


def await_server(port):
    for _ in range(200):
        with contextlib.suppress(OSError):
            return scrape(port)
        time.sleep(0.05)
    raise SystemExit(f"nothing answers on port {port}")


def cpu_seconds(process):
    """The scheduler's own count for all threads, which is far finer than the ticks that `top` reads."""
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def kilobytes(process, field="VmRSS"):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


class Bench(contextlib.ExitStack):
    """A private folder and socket. Whatever is started here is stopped at the end."""

    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="warpmeter-", dir="/tmp")))
        self.variables = os.environ | {"WARPMETER_SOCKET": str(self.folder / "agent.sock")}
        self.received = []
        return self

    def start(self, command, **variables):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(map(str, command), env=self.variables | variables, stdin=subprocess.PIPE, **quiet)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    def receiver(self):
        """An OTLP receiver's URL. Each request's length is added to `received`."""
        received = self.received

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = self.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"
