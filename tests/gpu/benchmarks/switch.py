"""Turns sampling on and off in this very process, by standing in for `warpmeter run`."""

import fcntl
import os
import socket
import termios
import time

# The library reads settings four times a second at first, and may be busy making a twin.
TIMEOUT_SECONDS = 5
APPLY_DELAY_SECONDS = 200e-6


class Switch:
    def __init__(self) -> None:
        """Must come before the first launch."""
        self.listener = socket.create_server(os.environ["WARPMETER_RUN_SOCKET"], family=socket.AF_UNIX)
        self.listener.settimeout(TIMEOUT_SECONDS)
        self.library: socket.socket | None = None

    def set(self, enabled: bool) -> None:
        """Returns once the library has read it. It spins, since a processor is slow for a while after a sleep."""
        self.library = self.library or self.listener.accept()[0]
        self.library.sendall(f"enabled={str(enabled).lower()}\n".encode())
        end = time.monotonic() + TIMEOUT_SECONDS
        while any(fcntl.ioctl(self.library, termios.TIOCOUTQ, bytes(4))):
            if time.monotonic() > end:
                raise TimeoutError("the library does not read its settings")
        end = time.monotonic() + APPLY_DELAY_SECONDS
        while time.monotonic() < end:
            pass
