"""Measures how an agent's cost grows with its processes and their kernels, which the fake job stands in for."""

import argparse
import time

from measuring import Bench, await_server, cpu_seconds, free_port, kilobytes, scrape

SIZES = [(10, 1000), (100, 1000), (1000, 10), (1000, 100), (1000, 1000)]
SCRAPES = 5


def measure(options, processes, kernels):
    steps = ["device=1"]
    for kernel in range(kernels):
        steps += [f"kernel=k{kernel}", "shape=8", "launch=9", "count=100,3200,40,10,20,2", f"time={5000 + kernel},50"]
    with Bench() as bench:
        port = free_port()
        agent = bench.start([options.warpmeter, "agent", "--listen", f"127.0.0.1:{port}"])
        await_server(port)
        for _ in range(processes):
            bench.start([options.fake_job, *steps, "offer=WARPMETER_SOCKET", "pause"])
        # A process's first scrape computes the estimates of all its kernels, as a later one does if all were launched
        # again.
        while scrape(port).count(b"\nprocess_gpu_measured{") < processes:
            time.sleep(0.5)
        first = cpu_seconds(agent)
        series = [sum(not line.startswith(b"#") for line in scrape(port).splitlines()) for _ in range(SCRAPES)]
        later = (cpu_seconds(agent) - first) / SCRAPES
        return first, later, kilobytes(agent, "RssAnon") / 1024, series[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmeter", required=True, metavar="PATH", help="a release build")
    parser.add_argument("--fake-job", required=True, metavar="PATH", help="from `cargo build --examples`")
    options = parser.parse_args()
    print("processes  kernels  taking them in, ms  a scrape, ms  own memory, MiB   series")
    for processes, kernels in SIZES:
        first, later, memory, series = measure(options, processes, kernels)
        print(f"{processes:9}{kernels:9}{first * 1e3:20.0f}{later * 1e3:14.1f}{memory:17.0f}{series:9}", flush=True)


if __name__ == "__main__":
    main()
