"""A PyTorch process whose methods a row calls remotely. It does not touch the GPU before `load`."""

import ctypes
import gc
import itertools
import multiprocessing
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import harness
import torch

from . import driver, flop_loads, real_loads
from .driver import Kernel
from .loads import LOADS, Step
from .remote import serve
from .switch import Switch

Pairs = list[tuple[list[float], list[float]]]


class Worker:
    step: Step

    def __init__(self) -> None:
        self.cpus, self.steps = os.sched_getaffinity(0), 0
        self.switch = Switch() if "WARPMETER_RUN_SOCKET" in os.environ else None

    def load(self, name: str, steps: int = 3) -> float:
        """Returns the seconds from CUDA's start to the end of the first steps, which differ from later ones."""
        start = time.monotonic()
        self.step = (LOADS | real_loads.LOADS | flop_loads.LOADS)[name]()
        return self.run(steps=steps)[-1] - start

    def unload(self) -> None:
        del self.step
        gc.unfreeze()
        gc.collect()
        torch.cuda.empty_cache()

    def import_models(self) -> None:
        real_loads.import_models()

    def rename(self, name: str) -> None:
        """Reports give this name if it comes before the first launch."""
        Path("/proc/self/comm").write_text(name)

    def start_in_child(self, name: str) -> tuple[float, bool]:
        """As `load` with one step, in a forked child. Also says whether warpmeter measured that child."""
        reader, writer = multiprocessing.Pipe(duplex=False)

        def start() -> None:
            seconds = self.load(name, steps=1)
            writer.send((seconds, "memfd:warpmeter" in Path("/proc/self/maps").read_text()))

        child = multiprocessing.get_context("fork").Process(target=start)
        child.start()
        writer.close()
        child.join()
        return cast(tuple[float, bool], reader.recv())

    def pin(self, cpu: int) -> None:
        """Pins only this thread. The library's thread has already started, and stays off that processor."""
        os.sched_setaffinity(0, [cpu])

    def unpin(self) -> None:
        os.sched_setaffinity(0, self.cpus)

    def run(self, seconds: float = 0, steps: int = 0, waits: bool = True) -> list[float]:
        """Takes at least that long and that many steps. Returns the time of the start, and of each step's end."""
        gc.freeze()
        times = [time.monotonic()]
        while len(times) <= steps or times[-1] - times[0] < seconds:
            self.step()
            real_loads.step_number += 1
            if waits:
                torch.cuda.synchronize()
            times.append(time.monotonic())
        torch.cuda.synchronize()
        self.steps += len(times) - 1
        return times

    def turn(self, steps: int, first: int) -> list[float]:
        """The seconds of each of so many steps, from that number on."""
        real_loads.step_number = first
        return [after - before for before, after in itertools.pairwise(self.run(steps=steps))]

    def probed_turn(self, steps: int, first: int) -> tuple[float, float]:
        """The seconds of a whole turn, and the mean of the probes of the processor's speed during it."""
        probes = driver.helper_library("cpu_speed.so")
        probes.stop_probing.restype = ctypes.c_double
        probes.start_probing()
        return sum(self.turn(steps, first)), probes.stop_probing()

    def sample_stacks(self, profiler: str, seconds: float, path: str) -> None:
        """Runs under profiler.cpp, which writes to `path`."""
        library = driver.helper_library(profiler)
        library.start_profile()
        self.run(seconds=seconds)
        library.stop_profile(os.fsencode(path))

    def steps_taken(self) -> int:
        return self.steps

    def alternate(self, seconds: float, steps_on: int, steps_off: int) -> Pairs:
        """The seconds of each step, for pairs of windows with sampling and without. It ends with sampling off."""
        assert self.switch
        pairs = self._pairs(seconds, self.switch.set, {True: steps_on, False: steps_off})
        self.switch.set(False)
        return pairs

    def beside_fresh(self, name: str, seconds: float, steps: int) -> Pairs:
        """As `alternate`, but between this load and a new copy of it that has never been sampled."""
        loads = {True: self.step, False: LOADS[name]()}
        pairs = self._pairs(seconds, lambda side: setattr(self, "step", loads[side]), {True: steps, False: steps})
        self.step = loads[True]
        return pairs

    def _pairs(self, seconds: float, turn_to: Callable[[bool], None], steps: dict[bool, int]) -> Pairs:
        pairs, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            pair = {}
            for side in random.sample([True, False], 2):
                turn_to(side)
                pair[side] = [after - before for before, after in itertools.pairwise(self.run(steps=steps[side]))]
            pairs.append((pair[True], pair[False]))
        return pairs

    def profile(self, steps: int, waits: bool = True) -> dict[str, Any]:
        real_loads.step_number = 0
        with harness.kernels_traced() as kernels:
            times = self.run(steps=steps, waits=waits)
        if not kernels:
            raise RuntimeError("torch.profiler saw no kernel")
        micros: defaultdict[str, float] = defaultdict(float)
        for kernel in kernels:
            micros[kernel["name"]] += kernel["dur"]
        return {
            "times": times,
            "microseconds": micros,
            "launches": len(kernels),
            # The kernels of one launch of a graph share a number.
            "calls": len({kernel["args"]["correlation"] for kernel in kernels}),
            "gpu_time_seconds": sum(kernel["dur"] for kernel in kernels) / 1e6,
        }

    def start_ncu(self) -> None:
        torch.cuda.profiler.start()
        # ncu starts up at its first kernel.
        torch.ones(1, device="cuda")
        torch.cuda.synchronize()

    def step_for_ncu(self) -> None:
        torch.cuda.profiler.start()
        self.run(steps=1)
        torch.cuda.profiler.stop()

    def memory(self, rss: str = "VmRSS") -> dict[str, int]:
        """In bytes. The GPU's is all that is in use on it, but for PyTorch's tensors."""
        free, total = torch.cuda.mem_get_info()
        kilobytes = int(Path("/proc/self/status").read_text().partition(f"{rss}:")[2].split()[0])
        return {"RSS": kilobytes * 1024, "GPU memory": total - free - torch.cuda.memory_reserved()}

    def launches(self, count: int) -> None:
        kernel = Kernel("nothing")
        for _ in range(count):
            kernel.launch(1, 32)
        kernel.unload()

    def module_loads(self, count: int) -> None:
        for _ in range(count):
            self.launches(1)


if __name__ == "__main__":
    # The first optimiser imports a great deal, which should not happen during a measurement.
    torch.optim.SGD([torch.zeros(1)])
    # A virtual machine can take milliseconds to wake a second thread, which would swamp the effects that are measured.
    torch.autograd.set_multithreading_enabled(False)
    it = Worker()
    serve(*(getattr(it, name) for name in vars(Worker) if not name.startswith("_")))
