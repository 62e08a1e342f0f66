"""The lines of process groups. Numerators and denominators are added first, and divided last."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean

from .form import Form
from .groups import Group
from .jobs import Job, Work, add_sums
from .lines import Dimensions, Lines, Series

MIB = 2**20
# Programs outside any group that get series of their own. Each name is a new series for 30 days.
MAX_NAMES = 50
REST = "(other)"

PERCENTAGES = {
    "gpu_occupancy": ("occupied_time", "occupancy_time"),
    "gpu_theoretical_occupancy": ("allowed_time", "allowance_time"),
    "gmem_access_coalescence": ("ideal_sectors", "sectors"),
    "branch_divergence": ("divergent_branches", "branches"),
}
# The GPU time of the kernels behind a percentage. As in the agent, one with less than MIN_PERCENT of all is left out.
TIME_BEHIND = {
    "gpu_occupancy": "occupancy_time",
    "gmem_access_coalescence": "covered_time",
    "branch_divergence": "covered_time",
}
MIN_PERCENT = 5
# With these, a query can combine groups and hosts as we combine processes.
SUMS = ["warp_instructions", "covered_time", *(name for pair in PERCENTAGES.values() for name in pair)]
SUMS += ["flops", "tensor_time", "flops_covered_time", "communication_time"]
# The dimensions of a sum whose name has several parts, as `wall_time.idle.host` has.
DIMENSIONS = {
    "wall_time": ("activity", "idle_cause"),
    "verdict_time": ("bound_by",),
    "copied_bytes": ("direction", "host_memory"),
}
# As in the agent, a GPU with less than this share of both the launches and the GPU time is not one that is worked on.
MIN_WORKING_SHARE = 0.01


def write(lines: Lines, host: Dimensions, jobs: Iterable[Job], seconds: float, form: Form) -> None:
    owners: defaultdict[Group | str, Work] = defaultdict(Work)
    names: set[str] = set()
    for job in jobs:
        if not job.group and len(names) < MAX_NAMES:
            names.add(job.name)
        owners[job.group or (job.name if job.name in names else REST)].add(job.work)

    for owner, work in owners.items():
        if isinstance(owner, Group):
            about = {**host, "dt.entity.process_group_instance": owner.instance_id, "process_group": owner.name}
        else:
            about = {**host, "process_name": owner}
        lines.about(about).gauge("overhead", _percent(work.whole, "overhead_seconds", "wall_seconds"))
        devices = sorted({*work.on_device, *work.memory})
        _on_devices(lines.about(about), "", work, devices, seconds, form)
        for device in devices if form.per_device else ():
            _on_devices(lines.about({**about, "gpu": device}), "device.", work, [device], seconds, form)


def _on_devices(series: Series, prefix: str, work: Work, devices: list[str], seconds: float, form: Form) -> None:
    sums: dict[str, float] = {}
    memory: Counter[int] = Counter()
    for device in devices:
        add_sums(sums, work.on_device[device])
        memory.update(work.memory[device])

    if "timely_instructions" in sums and seconds > 0:
        series.gauge(f"{prefix}instructions_per_second", sums["timely_instructions"] / seconds)
    for key, (part, whole) in PERCENTAGES.items():
        series.gauge(prefix + key, None if _is_of_a_sliver(sums, key) else _percent(sums, part, whole))
    series.gauge(f"{prefix}coverage", _coverage(sums, work.whole, _percent(sums, "covered_time", "time")))
    _flops(series, prefix, work, devices, sums, seconds)
    series.gauge(f"{prefix}gpu_mem_used_by_pgi", fmean(memory.values()) / MIB if memory else None)
    series.count(f"{prefix}gpu_time", sums.get("time"))
    series.count(f"{prefix}launches", sums.get("launches"))
    series.count(f"{prefix}starved_time", sums.get("starved_time"))
    for name, amount in sums.items():
        key, *values = name.split(".")
        if key in DIMENSIONS:
            series.by(dict(zip(DIMENSIONS[key], values, strict=False))).count(prefix + key, amount)
    for name in SUMS if form.sums and not prefix else ():
        series.count(name, sums.get(name))


def _flops(series: Series, prefix: str, work: Work, devices: list[str], sums: dict[str, float], seconds: float) -> None:
    """A rate comes only with a coverage that is more than a sliver, or for an interval without a launch."""
    computing = {**sums, "time": sums.get("time", 0) - sums.get("communication_time", 0)}
    coverage = _coverage(sums, work.whole, _percent(computing, "flops_covered_time", "time"))
    series.gauge(f"{prefix}flops_coverage", coverage)
    is_idle = sums.get("launches") == 0 and not work.whole.get("opaque_graph_launches")
    if seconds <= 0 or "timely_flops" not in sums or not (is_idle or (coverage or 0) >= MIN_PERCENT):
        return
    series.gauge(f"{prefix}flops_per_second", sums["timely_flops"] / seconds)
    series.gauge(f"{prefix}flops_upper_bound_share", _percent(sums, "upper_bound_flops", "flops"))

    def is_worked_on(own: dict[str, float]) -> bool:
        return any(name in own and own[name] >= MIN_WORKING_SHARE * sums[name] for name in ("launches", "time"))

    worked_on = [work.on_device[device] for device in devices if is_worked_on(work.on_device[device])]
    if worked_on and all("timely_tensor_time" in own for own in worked_on):
        shares = [min(1, own["timely_tensor_time"] / seconds) for own in worked_on]
        series.gauge(f"{prefix}tensor_utilization", 100 * fmean(shares))


def _percent(sums: dict[str, float], part: str, whole: str) -> float | None:
    return 100 * min(1, sums[part] / sums[whole]) if part in sums and sums.get(whole, 0) > 0 else None


def _is_of_a_sliver(sums: dict[str, float], key: str) -> bool:
    percent = _percent(sums, TIME_BEHIND[key], "time") if key in TIME_BEHIND else None
    is_timed = sums.get("launches_with_time", 0) >= 0.95 * sums.get("launches", 0)
    return is_timed and percent is not None and percent < MIN_PERCENT


def _coverage(sums: dict[str, float], whole: dict[str, float], covered: float | None) -> float | None:
    """From the percentage of GPU time that is `covered`. As in the agent, launches without a time count against it."""
    launches = sums.get("launches", 0) + whole.get("unlisted_launches", 0)
    if covered is None or not launches or whole.get("opaque_graph_launches"):
        return None
    return covered * min(1, sums.get("launches_with_time", 0) / launches)
