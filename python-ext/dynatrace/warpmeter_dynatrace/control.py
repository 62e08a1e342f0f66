"""Brings the form's settings to the running processes."""

from collections.abc import Collection

import warpmeter

from .form import Form
from .jobs import Job


class Control:
    def __init__(self, monitor: warpmeter.Monitor, form: Form) -> None:
        self._monitor, self._form = monitor, form
        self._names = {name.casefold() for name in form.names}
        # The value of `enabled` that was last sent to each process, by instance.
        self._sent: dict[int, bool] = {}
        #: Whether the aggregator lets us see and set other users' processes.
        self.is_operator = True

    def selects(self, job: Job) -> bool:
        """A program's own name will do, which is known before OneAgent has put it in a group."""
        names = [job.name, job.group.name] if job.group else [job.name]
        return not self._names or any(name.casefold() in self._names for name in names)

    def apply(self, jobs: Collection[Job]) -> None:
        """A setting is sent to each process once, so `warpmeter set` still works on it."""
        form = self._form
        default = form.instrumentation_enabled and not self._names
        running = {job.instance: job for job in jobs if job.running and job.instance is not None}
        self._sent = {instance: enabled for instance, enabled in self._sent.items() if instance in running}
        # Without a process in common, the aggregator may be a new one, which has no settings.
        if not self._sent:
            metrics = ["counts"] * form.counts + ["timing"] * form.timing
            self.is_operator = self._monitor.set(enabled=default, budget=form.budget, metrics=metrics).all_users
        for instance, job in running.items():
            wanted = form.instrumentation_enabled and self.selects(job)
            if job.pid is not None and wanted != self._sent.get(instance, default):
                try:
                    self._monitor.set(job.pid, enabled=wanted)
                except warpmeter.Error:
                    # It has just ended. If not, the next poll tries again.
                    continue
            self._sent[instance] = wanted
