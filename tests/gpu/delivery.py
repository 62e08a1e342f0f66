"""Checks that a training script's metrics reach a real VictoriaMetrics over OTLP."""

import json
import math
import sys
import urllib.parse
import urllib.request

import report
from catalogue import HERE
from short_job import gpu_uuids

sys.path.append(str(HERE.parent / "benchmarks"))
from measuring import free_port  # noqa: E402

SUBJECT = "train"
SCRIPT = HERE.parent.parent / "examples/train.py"

# Each metric's attribute, and the range in which its highest reading must lie. The ranges catch a wrong unit.
METRICS = {
    "process.gpu.instructions_per_second": ("process.pid", 1e6, 1e13),
    "process.gpu.occupancy": ("process.pid", 0.01, 1),
    "process.gpu.coalescence": ("process.pid", 0.01, 1),
    "process.gpu.memory.usage": ("process.pid", 1e8, 1e12),
    "hw.gpu.utilization": ("hw.id", 0.01, 1),
    "hw.gpu.memory.usage": ("hw.id", 1e8, 1e12),
    "hw.temperature": ("hw.id", 5, 120),
    "hw.power": ("hw.id", 20, 2000),
}


def free_address():
    return f"127.0.0.1:{free_port()}"


def get(url):
    """The response's text, or None if the request failed."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as response:
            return response.read().decode()
    except OSError:
        return None


def stored(base):
    """Every series that the receiver holds, as lines of JSON."""
    get(f"{base}/internal/force_flush")
    return get(f"{base}/api/v1/export?" + urllib.parse.urlencode({"match[]": '{__name__=~".+"}'})) or ""


def readings(export, owners):
    """Each metric's values, from the series whose attribute has one of the values in `owners`."""
    found = {name: [] for name in METRICS}
    for series in map(json.loads, export.splitlines()):
        name = series["metric"]["__name__"]
        if name in METRICS and series["metric"].get(METRICS[name][0]) in owners[METRICS[name][0]]:
            found[name] += [value for value in series["values"] if isinstance(value, (int, float))]
    return found


def check(verdicts, stages):
    options, runner = stages.options, stages.runner
    if "otlp" in options.skip_stages:
        return verdicts.skip(SUBJECT, "all", "--skip-stages otlp")
    if not options.victoria_metrics or not options.victoria_metrics.is_file():
        return verdicts.skip(SUBJECT, "all", "--victoria-metrics does not name a VictoriaMetrics binary")

    address = free_address()
    base = f"http://{address}"
    server = [options.victoria_metrics, f"-httpListenAddr={address}", f"-storageDataPath={runner.work / 'metrics'}"]
    with runner.background("train.receiver", server):
        if not runner.wait_for(lambda: get(f"{base}/health"), 15):
            return verdicts.check(SUBJECT, "runs", ["VictoriaMetrics did not start"])
        command = [sys.executable, SCRIPT, "--seconds", str(options.train_seconds)]
        otlp = ("--otlp", f"{base}/opentelemetry/v1/metrics")
        # The last export may find the script's memory freed, so there are earlier ones.
        often = {"OTEL_METRIC_EXPORT_INTERVAL": "2000"}
        run = stages.under_warpmeter("train.otlp", otlp, command, options.timeout + options.train_seconds, often)
        (options.out / "train-report.txt").write_text(run.stderr)
        pids = [str(process["pid"]) for process in report.processes(run) if process["launches"]]
        verdicts.check(SUBJECT, "runs", run.problems() + ([] if pids else ["the report has no launches"]))

        owners = {"process.pid": pids, "hw.id": gpu_uuids(runner, "train.uuid")}
        runner.wait_for(lambda: all(readings(stored(base), owners).values()), 4)
        export = stored(base)
    runner.keep("train.series.jsonl", export)

    for name, values in readings(export, owners).items():
        attribute, low, high = METRICS[name]
        highest = max(values, default=math.nan)
        problem = f"outside {low:g} to {high:g}" if values else f"no series with {attribute} in {owners[attribute]}"
        verdicts.check(SUBJECT, f"{name} = {highest:.3g}", [] if low <= highest <= high else [problem])
