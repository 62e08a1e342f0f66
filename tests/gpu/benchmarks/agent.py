"""An agent on a private socket, which follows the measured processes as a host's own would."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from runner import Runner

# A process polls for new settings four times a second.
SETTINGS_DELAY_SECONDS = 0.27

Process = dict[str, Any]


class Agent:
    def __init__(self, runner: Runner, warpmeter: Path, name: str) -> None:
        self.runner, self.warpmeter, self.name = runner, warpmeter, name
        self.folder = runner.work / name
        self.socket = self.folder / "agent.sock"
        self.sockets = {"WARPMETER_SOCKET": self.socket, "WARPMETER_USER_SOCKET": self.folder / "user.sock"}
        # The environment with which a process reports to this agent.
        library = Path(os.environ.get("WARPMETER_LIBRARY", self.folder / "libwarpmeter.so"))
        self.variables = self.sockets | {"LD_PRELOAD": library}
        # What is closed before the agent ends.
        self.dependants = contextlib.ExitStack()

    def __enter__(self) -> "Agent":
        self.folder.mkdir(mode=0o700)
        self.command("unpack", "library", self.folder)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.dependants.close()
        self.runner.finish(self.name, self.daemon)

    def start(self) -> None:
        self.socket.unlink(missing_ok=True)
        self.daemon = self.runner.start(self.name, [self.warpmeter, "agent", "--keep-ended", "1s"], self.sockets)
        self.runner.wait_for(lambda: self.socket.exists() or self.daemon.poll() is not None, 25)

    def command(self, *arguments: str | Path) -> str:
        """Runs a warpmeter command. Unlike the runner, which polls, it returns as soon as the command ends."""
        variables = self.runner.environment | self.sockets
        done = subprocess.run([self.warpmeter, *arguments], env=variables, capture_output=True, text=True, timeout=25)
        if done.returncode:
            raise RuntimeError(f"warpmeter {arguments[0]}: {done.stderr.strip()}")
        return done.stdout

    def enable(self, enabled: bool) -> None:
        self.command("set", f"enabled={str(enabled).lower()}")

    def set(self, setting: str) -> None:
        """Returns once the processes have it."""
        self.command("set", setting)
        time.sleep(SETTINGS_DELAY_SECONDS)

    def reset(self) -> None:
        """Restores the default settings, and restarts the agent if an earlier row has ended it."""
        if self.daemon.poll() is not None:
            self.runner.finish(self.name, self.daemon)
            self.name += "-again"
            self.start()
        self.command("set", "enabled=true", "budget=1", "metrics=counts,timing", "hardware_counters=false")

    def snapshot(self) -> dict[str, Any]:
        return json.loads(self.command("snapshot"))

    def processes(self) -> list[Process]:
        return [process for process in self.snapshot()["processes"] if process["running"]]

    def last_ended(self) -> Process | None:
        """The report on a process that has just ended. The agent keeps it for a second."""
        ended = [process for process in self.snapshot()["processes"] if not process["running"]]
        return ended[-1] if ended else None

    def process(self) -> Process:
        """The report on the process that last began to launch. A sandbox may not give the agent its PID."""
        running = self.processes()
        if not running:
            raise RuntimeError("the agent knows of no running process")
        return running[-1]
