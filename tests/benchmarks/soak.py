"""Runs an agent at 100 ms, with two scrapes a second and jobs that come and go, and prints how its RSS grows."""

import argparse
import subprocess
import time
from pathlib import Path

from measuring import Bench, await_server, free_port, kilobytes, scrape

# An agent keeps ended processes for a minute, so its memory reaches a steady state only after this.
WARM_UP_SECONDS = 90
SCRAPES_PER_MINUTE = 120


def reading(agent):
    """VmHWM is the kernel's own peak of RSS since the last reading, so no short export goes unseen."""
    sizes = {field: kilobytes(agent, field) for field in ("VmRSS", "VmHWM", "RssAnon")}
    Path(f"/proc/{agent.pid}/clear_refs").write_text("5")
    return sizes


def show(sizes):
    minutes = [sizes[start : start + SCRAPES_PER_MINUTE] for start in range(0, len(sizes), SCRAPES_PER_MINUTE)]
    # The kernel maps and reclaims file-backed pages at any time, so anonymous memory is shown separately.
    rows = [("RSS, lowest", "VmRSS", min), ("RSS, highest", "VmHWM", max)]
    rows += [("Its own, lowest", "RssAnon", min), ("Its own, highest", "RssAnon", max)]
    print(f"{'KiB in minute':17}", *(f"{number + 1:6}" for number in range(len(minutes))), " most over minute 1")
    for name, field, pick in rows:
        values = [pick(size[field] for size in minute) for minute in minutes]
        print(f"{name:17}", *(f"{value:6}" for value in values), f"{max(values) - values[0]:+19}")
    peak = max(size["VmHWM"] for size in sizes) - sizes[0]["VmRSS"]
    print(f"The highest RSS of all is {peak} KiB above the first reading.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmeter", required=True, metavar="PATH", help="a release build")
    parser.add_argument("--minutes", type=int, default=10, help="after the warm-up (default: 10)")
    parser.add_argument("job", nargs="*", help="started every 2 s (default: 3 s of `warpmeter load --gpu-only`)")
    options = parser.parse_args()
    job = options.job or [options.warpmeter, "load", "--gpu-only", "--duration", "3"]

    with Bench() as bench:
        port = free_port()
        sinks = ["--listen", f"127.0.0.1:{port}", "--csv", bench.folder / "log.csv", "--otlp", bench.receiver()]
        agent = bench.start([options.warpmeter, "agent", "--interval", "100ms", "--compat", "nv-monitor,dcgm", *sinks])
        await_server(port)
        subprocess.run([options.warpmeter, "unpack", "library", bench.folder], check=True)

        start_time, sizes, jobs, seen = time.monotonic(), [], [], set()
        for iteration in range(2 * WARM_UP_SECONDS + SCRAPES_PER_MINUTE * options.minutes):
            if iteration % 4 == 0:
                jobs = [process for process in jobs if process.poll() is None]
                jobs.append(bench.start(job, LD_PRELOAD=str(bench.folder / "libwarpmeter.so")))
            lines = scrape(port).splitlines()
            seen.update(line.rsplit(b" ", 1)[0] for line in lines if line.startswith(b"process_gpu_overhead_time"))
            sizes.append(reading(agent))
            time.sleep(max(0, start_time + (iteration + 1) / 2 - time.monotonic()))

    print(f"{len(seen)} processes came and went.")
    show(sizes[2 * WARM_UP_SECONDS :])
    if not seen:
        raise SystemExit("no job reported to the agent, so that shows little")


if __name__ == "__main__":
    main()
