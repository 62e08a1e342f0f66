"""The GPU processes, and what each has done since the last report.

Their groups are looked up as late as possible, since OneAgent learns of a process after we do.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from warpmeter import Gains, ProcessGain, UnmeasuredProcess

from .groups import Group, Groups, start_time

Key = tuple[int | None, int | None]


@dataclass
class Work:
    """Sums, which can be added across processes and devices."""

    on_device: defaultdict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    whole: dict[str, float] = field(default_factory=dict)
    #: The bytes held, by device and then by the number of the poll.
    memory: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, other: "Work") -> None:
        add_sums(self.whole, other.whole)
        for device, sums in other.on_device.items():
            add_sums(self.on_device[device], sums)
        for device, held in other.memory.items():
            self.memory[device].update(held)


def add_sums(sums: dict[str, float], more: dict[str, float]) -> None:
    for name, amount in more.items():
        sums[name] = sums.get(name, 0.0) + amount


@dataclass
class Job:
    pid: int | None
    name: str
    #: It was alive from the first of these times to the second.
    started: float
    last_seen: float
    #: The aggregator's number for it, if the library reports on it.
    instance: int | None = None
    group: Group | None = None
    running: bool = True
    #: The polls in a row in which it computed without the library.
    polls_without_library: int = 0
    work: Work = field(default_factory=Work)


class Jobs:
    def __init__(self) -> None:
        self.all: dict[Key, Job] = {}
        self._poll = 0

    def observe(self, gains: Gains, groups: Groups) -> None:
        self._poll += 1
        now = gains.snapshot.unix_nanos / 1e9
        seen = {self._measured(delta, now) for delta in gains.processes}
        seen |= {self._unmeasured(process, now) for process in gains.snapshot.unmeasured_processes}
        for key, job in self.all.items():
            job.running &= key in seen
            if job.pid is not None:
                job.group = groups.of(job.pid, job.started, job.last_seen) or job.group

    def _measured(self, delta: ProcessGain, now: float) -> Key:
        key, launched = (delta.pid, delta.started_unix_nanos), delta.started_unix_nanos / 1e9
        if key not in self.all:
            # An ended process's PID may be another's by now.
            started = start_time(delta.pid) if delta.pid and delta.running else None
            self.all[key] = Job(delta.pid, delta.name, min(started or launched, launched), launched)
        job = self.all[key]
        job.instance, job.running = delta.instance, delta.running
        job.last_seen = now if delta.running else min(now, job.last_seen + delta.wall_seconds)
        whole = ("wall_seconds", "overhead_seconds", "unlisted_launches", "opaque_graph_launches")
        add_sums(job.work.whole, {name: getattr(delta, name) for name in whole})
        for device in delta.devices:
            add_sums(job.work.on_device[device.device], device.sums)
            # The memory of one that has ended counts only if no poll saw it run.
            if device.memory_bytes is not None and (
                delta.running or job.last_seen - launched <= delta.wall_seconds + 0.01
            ):
                job.work.memory[device.device][self._poll] = device.memory_bytes
        return key

    def _unmeasured(self, process: UnmeasuredProcess, now: float) -> Key:
        started = start_time(process.pid) if process.pid else None
        key = (None, process.nvml_pid)
        earlier = self.all.get(key)
        if earlier and started and started > max(earlier.last_seen, earlier.started + 1):
            # Its PID has gone to a new process. It keeps its own figures under a key that nothing renews.
            self.all[(-self._poll, process.nvml_pid)] = self.all.pop(key)
        job = self.all.setdefault(key, Job(process.pid, process.name or "", started or now, now))
        job.last_seen, job.running = now, True
        lacks_library = not process.preloaded and not all(use.graphics for use in process.devices)
        job.polls_without_library = job.polls_without_library + 1 if lacks_library else 0
        for use in process.devices:
            if use.memory_bytes is not None:
                job.work.memory[use.device][self._poll] = use.memory_bytes
        return key

    def count(self) -> int:
        """The processes since the last report. One with the library is listed by NVML too before its first launch."""
        return len({job.pid or key for key, job in self.all.items()})

    def begin_interval(self) -> None:
        self.all = {key: job for key, job in self.all.items() if job.running}
        for job in self.all.values():
            job.work = Work()
