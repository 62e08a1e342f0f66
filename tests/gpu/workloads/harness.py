"""What a workload needs from the suite: its turn on the GPU, the profiler, and digests of its outputs."""

import collections
import contextlib
import fcntl
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import time
import traceback
import zlib

import numpy as np

# The driver may do a graph's small copies and fills with kernels of its own, which the program never launched.
DRIVER_KERNELS = re.compile(r"mem(cpy|set)\d+(_\w+)?")


def say(*words):
    """Prints a line in one write, so that those of several processes do not mix."""
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


@contextlib.contextmanager
def turn_on_gpu():
    """Waits for the lock that SUITE_LOCK names, if any. The run's time limit starts only then."""
    if "SUITE_LOCK" not in os.environ:
        yield
        return
    with open(os.environ["SUITE_LOCK"]) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        signal.alarm(int(os.environ["SUITE_TURN_SECONDS"]))
        start = time.monotonic()
        yield
        print(f"held the GPU for {time.monotonic() - start:.1f} s")


@contextlib.contextmanager
def kernels_traced():
    """Gives a list, which afterwards holds torch.profiler's event for each kernel that the program launched."""
    import torch

    kernels = []
    torch.cuda.init()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        # The profiler drops kernels whose timestamps, taken from another clock, fall outside its window.
        time.sleep(0.1)
        yield kernels
        torch.cuda.synchronize()
        time.sleep(0.1)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trace.json")
        profiler.export_chrome_trace(path)
        with open(path, errors="replace") as trace:
            events = json.load(trace, strict=False)["traceEvents"]
    kernels += [it for it in events if it.get("cat") == "kernel" and not DRIVER_KERNELS.fullmatch(it["name"])]


@contextlib.contextmanager
def launches_profiled():
    """If SUITE_PROFILE is set, prints how often torch.profiler saw each kernel."""
    if "SUITE_PROFILE" not in os.environ:
        yield
        return
    with kernels_traced() as kernels:
        yield
    launches = collections.Counter(event["name"] for event in kernels)
    for name, count in launches.most_common():
        say("kernel", count, name)
    say("profiled", os.getpid(), launches.total())


def host_bytes(array):
    if hasattr(array, "detach"):
        import torch

        return array.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return np.ascontiguousarray(array.get() if hasattr(array, "get") else array).tobytes()


def digest(outputs):
    checksum = 0
    for array in outputs if isinstance(outputs, (tuple, list)) else [outputs]:
        checksum = zlib.crc32(host_bytes(array), checksum)
    return f"{checksum:08x}"


def run(steps):
    """Calls each function that `steps()` yields with a name, and prints a digest of the arrays that it returns.

    Nothing may touch the GPU before this. A step that fails does not stop the later ones.
    """
    failed = False
    with turn_on_gpu(), launches_profiled():
        for name, step in steps():
            try:
                say("digest", name, digest(step()))
            except Exception as error:  # noqa: BLE001
                traceback.print_exc()
                say("error", name, repr(error)[:300])
                failed = True
    sys.exit(int(failed))


def spawn(work, count):
    """Calls `work` with each number below `count`, each in a new process, and fails if one of them does."""
    processes = [multiprocessing.get_context("spawn").Process(target=work, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(int(any(process.exitcode for process in processes)))
