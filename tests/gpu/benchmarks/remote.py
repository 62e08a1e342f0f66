"""Calls of functions in another process, as lines of JSON on a socket. Between calls that process sleeps."""

import json
import os
import select
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

from runner import Run, Runner


def serve(*functions: Callable[..., Any]) -> None:
    """Answers calls until the caller, whose socket is the last argument of this process, hangs up."""
    by_name = {function.__name__: function for function in functions}
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(sys.argv[-1])
        for name, arguments in map(json.loads, caller.makefile()):
            caller.sendall(json.dumps(by_name[name](**arguments)).encode() + b"\n")
    # A normal exit of PyTorch takes a second, which would only waste GPU time.
    os._exit(0)


class Job:
    """A process that calls `serve`. Every wait for it times out when `remaining()` reaches zero."""

    def __init__(
        self,
        runner: Runner,
        name: str,
        command: Sequence[Any],
        variables: dict[str, Any],
        remaining: Callable[[], float],
    ) -> None:
        self.runner, self.name, self.remaining = runner, name, remaining
        path = runner.work / f"{name}.sock"
        self.socket = socket.create_server(str(path), family=socket.AF_UNIX)
        self.is_connected = self.is_closed = False
        self.process = runner.start(name, [*command, path], variables)

    def await_socket(self) -> None:
        while not select.select([self.socket], [], [], 0.2)[0]:
            if self.process.poll() is not None:
                raise self.ended()
            if not self.remaining():
                raise TimeoutError(f"{self.name} ran out of time")

    def ended(self) -> RuntimeError:
        self.close()
        problems = Run(self.process.returncode, stderr=self.stderr()).problems()
        return RuntimeError(" ".join([f"{self.name} ended early", *problems]))

    def await_imports(self) -> None:
        if not self.is_connected:
            self.await_socket()
            with self.socket as listener:
                self.socket, self.is_connected = listener.accept()[0], True

    def begin(self, function: str, **arguments: Any) -> None:
        if not self.remaining():
            raise TimeoutError(f"{self.name} ran out of time")
        self.await_imports()
        self.socket.sendall(json.dumps([function, arguments]).encode() + b"\n")

    def answer(self) -> Any:
        line = bytearray()
        while not line.endswith(b"\n"):
            self.await_socket()
            if not (part := self.socket.recv(1 << 20)):
                raise self.ended()
            line += part
        return json.loads(line)

    def call(self, function: str, **arguments: Any) -> Any:
        self.begin(function, **arguments)
        return self.answer()

    def stderr(self) -> str:
        return self.runner.read(f"{self.name}.stderr")

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.socket.close()
            self.runner.wait_for(lambda: self.process.poll() is not None or not self.is_connected, 5)
            self.runner.finish(self.name, self.process)
