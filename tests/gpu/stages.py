"""Builds the programs and runs each in every mode, in parallel except where a run needs the GPU alone."""

import contextlib
import fcntl
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ncu
from catalogue import COMPETITOR
from runner import Run


@dataclass(frozen=True)
class Mode:
    # Skipping any of these stages skips the mode.
    stages: tuple = ()
    # Options of `warpmeter run`, or None to run without it.
    options: tuple | None = None
    profiled: bool = False
    # The share of blocks that partial twins probe, in place of counting twins.
    partial: float | None = None
    # Combined twins run in place of counting twins, and probe a warp for so many nanoseconds.
    combined: int | None = None


MODES = {
    "plain": Mode(),
    "repeat": Mode(("repeat",), profiled=True),
    "exact": Mode(("exact",), ("--exact",)),
    "timing": Mode(("timing",), ("--exact=timing",)),
    "sampled": Mode(("sampled",), ()),
    "stacked": Mode(("stacked",), (), profiled=True),
    "partial": Mode(("partial",), ("--exact",), partial=1),
    "combined": Mode(("combined",), ("--exact",), combined=2000),
    "busy_exact": Mode(("busy", "exact"), ("--exact",)),
    "busy_timing": Mode(("busy", "timing"), ("--exact=timing",)),
    "busy_partial": Mode(("busy", "partial"), ("--exact",), partial=0.5),
    "ncu": Mode(("ncu",)),
}
BUSY_MODES = [name for name, mode in MODES.items() if "busy" in mode.stages]


def applies(program, mode):
    if mode == "stacked":
        return program.python
    if mode == "partial":
        return not program.python
    if mode == "combined":
        return program.kind == "features" or program.name in ("operators", "triton", "cupy")
    return mode != "ncu" or program.kind != "outputs"


def needs_gpu_alone(program, mode):
    """Other processes distort only durations and occupancy, and those of the feature kernels are not checked."""
    return mode in ("ncu", "timing") and program.kind in ("workload", "reference")


class Stages:
    def __init__(self, options, runner, programs):
        self.options, self.runner, self.programs = options, runner, programs
        self.pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 2)
        self.builds, self.runs, self.seconds = {}, {}, {}
        # For each program, ncu's kernels.
        self.truth = json.loads((options.ncu_from / "ncu.json").read_text()) if options.ncu_from else {}
        self.ncu_file = options.out / "ncu.json"
        self.ncu_file.write_text(json.dumps(self.truth))
        self.lock_file = runner.work / "gpu.lock"
        self.lock_file.touch()

    @contextlib.contextmanager
    def timed(self, stage):
        start = time.monotonic()
        yield
        self.seconds[stage] = round(time.monotonic() - start, 1)
        print(f"{stage} took {self.seconds[stage]} s", flush=True)

    @contextlib.contextmanager
    def gpu_alone(self):
        with open(self.lock_file) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def turn_variables(self, seconds):
        """With these a script takes the lock itself, after its imports, and may hold it for so long."""
        return {"SUITE_LOCK": self.lock_file, "SUITE_TURN_SECONDS": str(seconds)}

    def skipped(self, mode):
        """The reason why a mode does not run, or None."""
        stages = [stage for stage in MODES[mode].stages if stage in self.options.skip_stages]
        return f"--skip-stages {stages[0]}" if stages else None

    def wanted(self, modes):
        return [
            (program, mode)
            for mode in modes
            for program in self.programs
            if applies(program, mode) and not self.skipped(mode) and not (mode == "ncu" and program.name in self.truth)
        ]

    def build(self, programs):
        for program in programs:
            if not program.python:
                command = program.build_command(self.runner.work)
                self.builds[program] = self.pool.submit(self.runner.run, f"{program.name}.build", command, 120)

    def unbuilt(self, program):
        """Waits for the program's build. If that failed, returns a failed run that says so."""
        problems = [] if program.python else self.builds[program].result().problems()
        return Run(f"the build failed, {problems[0]}") if problems else None

    def under_warpmeter(self, name, options, command, seconds, variables=None):
        prefix = [self.options.warpmeter, "run", *options, "--json", self.runner.work / f"{name}.json", "--"]
        return self.runner.run(name, prefix + command, seconds, variables, f"{name}.json")

    def execute(self, program, mode):
        name, command = f"{program.name}.{mode}", program.command(self.runner.work)
        variables = {"SUITE_PROFILE": "1"} if MODES[mode].profiled else {}
        if MODES[mode].partial:
            variables |= {"WARPMETER_TEST_PARTIAL": str(MODES[mode].partial), "WARPMETER_LOG": "1"}
        if MODES[mode].combined:
            variables |= {"WARPMETER_TEST_COMBINED": str(MODES[mode].combined), "WARPMETER_LOG": "1"}
        seconds = self.options.timeout if program.python or mode == "ncu" else self.options.timeout / 2
        turn = contextlib.nullcontext()
        if needs_gpu_alone(program, mode) and program.python:
            variables |= self.turn_variables(seconds)
            seconds = self.runner.remaining()
        elif needs_gpu_alone(program, mode):
            turn = self.gpu_alone()
        with turn:
            if mode == "ncu":
                prefix = ncu.command(self.runner.work / f"{name}.csv")
                return self.runner.run(name, prefix + command, seconds, variables, f"{name}.csv")
            if MODES[mode].options is None:
                return self.runner.run(name, command, seconds, variables)
            return self.under_warpmeter(name, MODES[mode].options, command, seconds, variables)

    def run(self, program, mode):
        earlier = self.runs.get((program.name, "exact"))
        if mode == "busy_exact" and earlier and earlier.status == "timed out":
            run = Run("not started, since it timed out even without competitors")
        else:
            run = self.unbuilt(program) or self.execute(program, mode)
        self.runs[program.name, mode] = run
        if mode == "ncu" and not ncu.errors(run.product) and run.tagged("digest") and run.status in (0, 1):
            kernels = ncu.kernels(run.product)
            if kernels:
                self.truth[program.name] = kernels
                self.ncu_file.write_text(json.dumps(self.truth))

    def submit(self, pool, jobs):
        return [pool.submit(self.run, *job) for job in jobs]

    def run_together(self):
        """The runs that can share the GPU. ncu's go one at a time, since only one can hold the counters."""
        modes = ("plain", "exact", "repeat", "sampled", "stacked", "timing", "partial", "combined")
        jobs = [job for job in self.wanted(modes) if not needs_gpu_alone(*job)]
        # The scripts go first, while nvcc is still at work.
        jobs.sort(key=lambda job: not job[0].python)
        counted = [job for job in self.wanted(["ncu"]) if not needs_gpu_alone(*job)]
        with self.timed("together"), ThreadPoolExecutor(1) as counters:
            finish(self.submit(self.pool, jobs) + self.submit(counters, counted))

    def run_busy(self):
        """The exact modes while three other processes load the GPU. Returns what went wrong with those three."""
        jobs = self.wanted(BUSY_MODES)
        if failed := self.unbuilt(COMPETITOR):
            return failed.problems()
        command = [*COMPETITOR.command(self.runner.work), str(int(self.runner.remaining()) + 1)]
        names = [f"competitor.{number}" for number in range(3)]
        with self.timed("busy"), contextlib.ExitStack() as stack:
            competitors = [stack.enter_context(self.runner.background(name, command)) for name in names]
            if not self.runner.wait_for(lambda: all(self.runner.read(f"{name}.stdout") for name in names), 15):
                return ["the competitors did not start"]
            finish(self.submit(self.pool, sorted(jobs, key=lambda job: not job[0].python)))
            return [f"{name} ended early" for name, process in zip(names, competitors) if process.poll() is not None]

    def run_alone(self, first):
        """Calls `first` with the GPU to itself while the remaining runs start up, and then gives each its turn."""
        jobs = [job for job in self.wanted(("ncu", "timing")) if needs_gpu_alone(*job)]
        with ThreadPoolExecutor(len(jobs) + 1) as pool:
            with self.timed("otlp"), self.gpu_alone():
                futures = self.submit(pool, jobs)
                first()
            with self.timed("alone"):
                finish(futures)


def finish(futures):
    for future in futures:
        future.result()
