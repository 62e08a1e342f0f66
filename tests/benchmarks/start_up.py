"""Measures what the library adds to the start of a program that never uses CUDA, from pairs in random order."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import time

from measuring import Bench


def milliseconds(program, variables):
    began = time.perf_counter()
    os.waitpid(os.posix_spawn(program, [program], variables), 0)
    return (time.perf_counter() - began) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmeter", required=True, metavar="PATH")
    parser.add_argument("--pairs", type=int, default=2000)
    options = parser.parse_args()
    with Bench() as bench:
        subprocess.run([options.warpmeter, "unpack", "library", bench.folder], check=True)
        settings = [{}, {"LD_PRELOAD": str(bench.folder / "libwarpmeter.so")}]
        order, program, pairs = random.Random(0), shutil.which("true"), []
        for _ in range(options.pairs):
            times = {which: milliseconds(program, settings[which]) for which in order.sample([0, 1], 2)}
            pairs.append((times[0], times[1] - times[0]))
    alone, added = statistics.median(pair[0] for pair in pairs), sorted(pair[1] for pair in pairs)
    # A distribution-free 95% confidence interval of the median, from order statistics.
    middle, margin = len(added) // 2, int(len(added) ** 0.5)
    low, median, high = added[middle - margin], added[middle], added[middle + margin]
    print(f"{alone:.3f} ms alone, and {median:.3f} ms more ({low:.3f} to {high:.3f}): {1 + median / alone:.2f} times")


if __name__ == "__main__":
    main()
