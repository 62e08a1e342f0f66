"""Profiles the library inside a real load, whose own code keeps the caches cold.

A comparison of whole processes has an error of several tenths of a percent. This is far more exact, but sees only the
library's own instructions. The logs keep the stacks that pass through the library, for `addr2line` on a build with
symbols. They also show the driver's calls that it adds.
"""

import dataclasses
import functools
from collections import Counter

from catalogue import Program

from .bench import Bench, Figures, Row
from .results import Figure

PROFILER = Program("profiler.so", "tool", "benchmarks/profiler.cpp", ("-O2", "-shared", "-Xcompiler=-fPIC"))
SECONDS = 6
# The seconds and steps of each load's warm-up.
WARM_UPS = {"generate": (1, 128), "convnet": (3, 3), "eager": (1, 3), "waits": (1, 3)}


def measure(load: str, bench: Bench) -> Figures:
    job = bench.job("profiled", bench.agent.variables)
    bench.build(dataclasses.replace(PROFILER, name=f"profiler_{load}.so"))
    job.call("import_models")
    yield None

    job.call("load", name=load)
    job.call("run", seconds=WARM_UPS[load][0], steps=WARM_UPS[load][1])
    job.call("pin", cpu=bench.cpu)
    before, path = bench.agent.process(), bench.runner.work / f"{bench.name}.txt"
    job.call("sample_stacks", profiler=f"profiler_{load}.so", seconds=SECONDS * bench.scale, path=str(path))
    after = bench.agent.process()

    stacks = [line.rstrip("\t").split("\t") for line in path.read_text().splitlines()]
    library = f"{bench.agent.variables['LD_PRELOAD']}+"
    through = Counter("\t".join(stack) for stack in stacks if any(frame.startswith(library) for frame in stack))
    bench.keep("stacks", {"samples": len(stacks), "stacks": through, "before": before, "after": after})
    yield Figure("in the library's code, %", 100 * sum(stack[0].startswith(library) for stack in stacks) / len(stacks))


ROWS = [Row(f"in_place.{load}", functools.partial(measure, load), 60) for load in WARM_UPS]
