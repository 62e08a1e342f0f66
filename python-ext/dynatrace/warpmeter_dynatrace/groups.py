"""OneAgent's process groups, from its snapshot of the host."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from dynatrace_extension.sdk import snapshot as sdk


@dataclass(frozen=True)
class Group:
    """A process group instance."""

    instance_id: str
    name: str


class Groups:
    def __init__(self, file: str) -> None:
        self._file = file
        self._version: tuple[int, int, int] | None = None
        self._by_pid: dict[int, Group] = {}
        self.taken = 0.0
        self.host_id: str | None = None
        #: Of all groups and processes, in lower case.
        self.names: set[str] = set()
        self.problem: str | None = None

    def refresh(self) -> None:
        """Keeps the last good snapshot if the file cannot be read."""
        try:
            path = Path(self._file) if self._file else _usual_file()
            found = path.stat()
            if self._version != (version := (found.st_ino, found.st_mtime_ns, found.st_size)):
                self._take(sdk.Snapshot.parse_from_file(path), found.st_mtime)
                self._version = version
            self.problem = None
        # The SDK raises a bare Exception, and whatever a half-written file leads to.
        except Exception as error:
            self.problem = f"OneAgent's process snapshot cannot be read, so new processes go to the host: {error}"

    def _take(self, snapshot: sdk.Snapshot, taken: float) -> None:
        # The SDK gives zeros for an id that is missing.
        entries = [entry for entry in snapshot.entries if int(entry.group_instance_id[-16:], 16)]
        self.host_id = snapshot.host_id if int(snapshot.host_id[-16:], 16) else None
        groups = [(Group(entry.group_instance_id.upper(), str(entry.group_name)), entry.processes) for entry in entries]
        self._by_pid = {process.pid: group for group, processes in groups for process in processes}
        self.names = {group.name.casefold() for group, _ in groups}
        self.names |= {str(process.process_name).casefold() for entry in entries for process in entry.processes}
        self.taken = taken

    def of(self, pid: int, started: float, last_seen: float) -> Group | None:
        """A snapshot from outside a process's known life may list another under its PID."""
        return self._by_pid.get(pid) if started <= self.taken <= last_seen else None


def _usual_file() -> Path:
    try:
        return Path(sdk.find_extensions_snapshot_file())
    except Exception:
        return Path(sdk.find_log_dir()) / "plugin/oneagent_latest_snapshot.log"


def start_time(pid: int) -> float | None:
    """When a process started, in seconds since 1970."""
    try:
        stat = Path(os.environ.get("WARPMETER_PROCFS") or "/proc", str(pid), "stat").read_bytes()
        ticks = int(stat.rpartition(b")")[2].split()[19])
    except (OSError, ValueError, IndexError):
        return None
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
