"""Measures what sampling costs a job of eight ranks with a barrier each step, each on a fake GPU of its own.

Sampling is turned on and off in one run. The fake's kernels take real time, and its counting twins three times that.
"""

import argparse
import math
import random
import statistics
import subprocess
import time
from pathlib import Path

from measuring import Bench

# Settings reach a process within a quarter of a second.
SETTLE_SECONDS, WINDOW_SECONDS, WARM_UP_SECONDS = 0.3, 1.5, 5
# Pairs of windows in one run. A host program is killed after a minute, which limits them.
PAIRS = 12
# Whether the ranks launch the same shapes, the launches in a step, and the microseconds of each.
JOBS = [("alike", 20, 250), ("alike", 4, 5000), ("unlike", 20, 250), ("unlike", 4, 5000)]


def log_ratios(options, order, kind, launches, micros):
    with Bench() as bench, open(bench.folder / "steps", "w+") as steps:
        subprocess.run([options.warpmeter, "unpack", "library", bench.folder], check=True)
        bench.start([options.warpmeter, "agent"])
        variables = bench.variables | {
            "LD_PRELOAD": str(bench.folder / "libwarpmeter.so"),
            "LD_LIBRARY_PATH": str(options.hosts),
            "BUILT": str(options.hosts),
            "FAKE_CUDA_MICROS": str(micros),
        }
        command = [options.hosts / "linked", "ranks", kind, str(launches)]
        with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=steps):
            time.sleep(WARM_UP_SECONDS)

            def window(enabled):
                setting = [options.warpmeter, "set", f"enabled={enabled}"]
                subprocess.run(setting, env=bench.variables, check=True, capture_output=True)
                time.sleep(SETTLE_SECONDS + WINDOW_SECONDS)
                return time.monotonic()

            pairs = [{it: window(it) for it in order.sample(["true", "false"], 2)} for _ in range(PAIRS)]
        steps.seek(0)
        ends = [float(line) for line in steps]

    def step_seconds(end):
        inside = [it for it in ends if end - WINDOW_SECONDS < it < end]
        return (inside[-1] - inside[0]) / (len(inside) - 1)

    return [math.log(step_seconds(pair["true"]) / step_seconds(pair["false"])) for pair in pairs]


def measure(options, kind, launches, micros):
    order = random.Random(0)
    logs = [it for _ in range(options.runs) for it in log_ratios(options, order, kind, launches, micros)]
    mean, margin = statistics.mean(logs), 2 * statistics.stdev(logs) / math.sqrt(len(logs))
    ratio, low, high = (math.exp(it) for it in (mean, mean - margin, mean + margin))
    print(f"{kind}, {launches} launches of {micros} us: on over off {ratio:.4f} ({low:.4f} to {high:.4f})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmeter", required=True, metavar="PATH")
    parser.add_argument(
        "--hosts", type=Path, default=Path("target/tmp/hosts").absolute(), help="as tests/run builds it"
    )
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for job in JOBS:
        measure(options, *job)


if __name__ == "__main__":
    main()
