"""A row of the benchmark, and the resources that it runs with."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from catalogue import Program
from runner import Run, Runner

from .agent import Agent
from .remote import Job
from .results import Figure, Results

WORKER = ("-m", "benchmarks.worker")

# A row is a generator. It prepares in parallel with the others and yields None. It is then resumed with the machine to
# itself, and yields its figures.
Figures = Iterator[Figure | None]
Side = TypeVar("Side")


def in_turns(sides: Sequence[Side], rounds: int) -> list[tuple[int, Side]]:
    """Each side once in each round. Every other round goes backwards, so that a steady drift favours no side."""
    return [(number, side) for number in range(rounds) for side in (sides[::-1] if number % 2 else sides)]


@dataclass(frozen=True)
class Row:
    name: str
    run: Callable[["Bench"], Figures]
    # The time limit for measuring, in seconds, at the default scale.
    limit: float


class Bench(contextlib.ExitStack):
    """One row's processes and time limit. Whatever it started ends with it."""

    def __init__(
        self, name: str, runner: Runner, agent: Agent, results: Results, scale: float, cpu: int, ncu_from: Path | None
    ) -> None:
        super().__init__()
        self.name, self.runner, self.agent, self.results = name, runner, agent, results
        # The factor on default durations, and a processor that is reserved for the measured thread.
        self.scale, self.cpu = scale, cpu
        # A folder with results of Nsight Compute that need not be measured again.
        self.ncu_from = ncu_from
        self.deadline = 0.0

    def remaining(self) -> float:
        return max(0, min(self.deadline - time.monotonic(), self.runner.remaining()))

    def sleep(self, seconds: float) -> None:
        if seconds > self.remaining():
            raise TimeoutError(f"{self.name} ran out of time")
        time.sleep(seconds)

    def keep(self, name: str, data: object) -> None:
        self.runner.keep(f"{self.name}.{name}.json", json.dumps(data))

    def run(self, name: str, command: Sequence[Any], variables: dict[str, Any] | None = None) -> Run:
        run = self.runner.run(f"{self.name}.{name}", command, self.remaining(), variables)
        if problems := run.problems():
            raise RuntimeError(f"{name}: {problems[0]}")
        return run

    def build(self, program: Program) -> list[Any]:
        """Returns the command that runs it."""
        self.run(f"{program.name}.build", program.build_command(self.runner.work))
        return program.command(self.runner.work)

    def job(
        self, name: str, variables: dict[str, Any], python: Sequence[Any] = WORKER, under: Sequence[Any] = ()
    ) -> Job:
        job = Job(self.runner, f"{self.name}.{name}", [*under, sys.executable, *python], variables, self.remaining)
        self.callback(job.close)
        return job

    def lasting_job(self, name: str, variables: dict[str, Any]) -> Job:
        """A worker that outlives this row. It ends with the agent."""
        job = Job(self.runner, name, [sys.executable, *WORKER], variables, self.runner.remaining)
        self.agent.dependants.callback(job.close)
        return job
