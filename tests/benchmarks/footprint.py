"""Measures warpmeter's memory and processor time beside nv-monitor's, all at once, at one sample a second."""

import argparse
import time

from measuring import Bench, await_server, cpu_seconds, free_port, kilobytes, scrape


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warpmeter", required=True, metavar="PATH", help="a release build")
    parser.add_argument("--peer", required=True, metavar="PATH", help="nv-monitor's binary")
    parser.add_argument("--seconds", type=int, default=65, help="long enough for one export (default: 65)")
    options = parser.parse_args()

    with Bench() as bench:
        ports = [free_port() for _ in range(3)]
        rows = {}
        for name, binary, port in [("peer", options.peer, ports[0]), ("warpmeter", options.warpmeter, ports[1])]:
            rows["CSV", name] = bench.start([binary, "-n", "-l", "/dev/null"])
            rows["CSV and scrapes", name] = bench.start([binary, "-n", "-l", "/dev/null", "-p", port])
        sinks = ["--listen", f"127.0.0.1:{ports[2]}", "--csv", "/dev/null", "--otlp", bench.receiver()]
        agent = [options.warpmeter, "agent", *sinks, "--anomaly-dir", bench.folder / "anomalies"]
        rows["every source, CSV, scrapes and OTLP", "warpmeter"] = bench.start(agent)
        alone = {"WARPMETER_SOCKET": str(bench.folder / "alone.sock")}
        rows["every source and OTLP", "warpmeter"] = bench.start([*agent[:2], *sinks[-2:]], **alone)
        for port in ports:
            await_server(port)
        time.sleep(2)

        before, began = {key: cpu_seconds(process) for key, process in rows.items()}, time.monotonic()
        for second in range(options.seconds):
            for port in ports:
                scrape(port)
            time.sleep(max(0, began + second + 1 - time.monotonic()))
        elapsed = time.monotonic() - began
        costs = {key: (kilobytes(p) / 1024, (cpu_seconds(p) - before[key]) / elapsed * 100) for key, p in rows.items()}

    print(f"{'':37}{'':11}{'RSS, MiB':>9}{'% of a core':>13}   over the peer's")
    for (mode, name), (memory, cpu) in sorted(costs.items()):
        peer = costs.get((mode, "peer")) if name != "peer" else None
        ratios = f"   {memory / peer[0]:.2f} and {cpu / peer[1]:.2f}" if peer else ""
        print(f"{mode:37}{name:11}{memory:9.1f}{cpu:13.3f}{ratios}")


if __name__ == "__main__":
    main()
