"""What the module returns. The fields are those of the JSON report.

A value that was not measured is None, never 0. Ratios run from 0 to 1.
"""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Flops:
    """Executed floating-point operations, by type. A fused multiply-add is two."""

    fp64: float
    fp32: float
    fp16: float
    tensor_fp64: float
    tensor_tf32: float
    tensor_fp16: float
    tensor_bf16: float
    tensor_fp8: float
    tensor_int8: float

    @property
    def total(self) -> float:
        return float(sum(astuple(self)))


@dataclass(frozen=True)
class Totals:
    """Estimates over all launches. An `_error` is one standard error."""

    launches: int
    gpu_time_seconds: float | None
    gpu_time_seconds_error: float | None
    gpu_time_seconds_bias: float | None
    # Generated from proto/src/counters.rs: WARPMETER_TEST_UPDATE=1 tests/run
    warp_instructions: int | None
    warp_instructions_error: float | None
    thread_instructions: int | None
    sectors: int | None
    ideal_sectors: int | None
    branches: int | None
    divergent_branches: int | None
    # End of the generated fields.
    occupancy: float | None
    coalescence: float | None
    branch_divergence: float | None
    flops: Flops | None
    requested_bytes: float | None


@dataclass(frozen=True)
class Kernel(Totals):
    """One symbol on one device."""

    symbol: str
    name: str
    device: str
    origin: str
    samples: int
    theoretical_occupancy: float | None
    occupancy_limiter: str | None
    not_counted: str | None
    #: Over its own GPU time.
    flops_per_second: float | None
    peak_share: float | None
    #: "twin", "call" or "call_upper_bound".
    flops_source: str | None
    operation: str | None


@dataclass(frozen=True)
class TimeSplit:
    """Seconds that add up to the wall time."""

    compute: float
    communication: float
    copies: float
    idle: float

    @property
    def total(self) -> float:
        return float(sum(astuple(self)))


@dataclass(frozen=True)
class IdleCauses:
    """Seconds that add up to the idle time."""

    host: float
    synchronization: float
    launches: float
    allocation: float
    waiting_for_peers: float


@dataclass(frozen=True)
class CopyTotals:
    count: int
    bytes: int


@dataclass(frozen=True)
class Copies:
    """What a program has copied by its own calls. Copies inside graphs are not seen."""

    pageable_to_device: CopyTotals
    pinned_to_device: CopyTotals
    pageable_from_device: CopyTotals
    pinned_from_device: CopyTotals
    on_device: CopyTotals


@dataclass(frozen=True)
class Verdict:
    """What bounds a process."""

    #: "compute", "memory", "host", "launches", "copies", "communication" or "idle". None if too little is known.
    bound_by: str | None
    sentence: str


@dataclass(frozen=True)
class Quiet:
    """A process that has given its GPUs no work for a while."""

    seconds: float
    #: "gpu", "peers", "requests", "host" or "resumption".
    waiting_for: str
    #: "waits" or "holds_up" if it is part of a hang.
    stall: str | None
    last_kernel: str | None


@dataclass(frozen=True)
class Location:
    """A place in the user's own code. For native code without debug information, `file` is the executable."""

    file: str
    line: int | None
    function: str | None

    def __str__(self) -> str:
        return self.file + (f":{self.line}" if self.line else "") + (f" in {self.function}" if self.function else "")


@dataclass(frozen=True)
class DeviceUse:
    device: str
    memory_bytes: int | None
    peak_memory_bytes: int | None
    utilization: float | None
    graphics: bool
    time: TimeSplit | None = None
    idle_causes: IdleCauses | None = None


@dataclass(frozen=True)
class Workload:
    """Whose a process is."""

    user: str | None
    container_id: str | None
    container: str | None
    pod_uid: str | None
    pod: str | None
    namespace: str | None
    slurm_job: str | None
    slurm_account: str | None
    slurm_partition: str | None
    rank: int | None
    job: str | None


@dataclass(frozen=True)
class HardwareCounters:
    """Estimates over all kernels, NVIDIA's included, from windows that saw `seen_share` of the GPU time."""

    windows: int
    seen_share: float | None
    warp_instructions: int | None
    warp_instructions_error: float | None
    thread_instructions: int | None
    sectors: int | None
    instructions_per_second: float | None
    occupancy: float | None
    not_counted: str | None


@dataclass(frozen=True)
class Process(Totals, Workload):
    """A program that has launched kernels under the library."""

    pid: int | None
    name: str
    uid: int
    instance: int
    running: bool
    exact: str | None
    wall_seconds: float
    verdict: Verdict
    #: These two are those of its busiest GPU, and None if too little of its time was sampled.
    time: TimeSplit | None
    idle_causes: IdleCauses | None
    copies: Copies | None
    waits: int | None
    allocations: int | None
    cpu_cores: float | None
    instructions_per_second: float | None
    coverage: float | None
    #: These two are over wall time, and have only the FLOPs of `flops_coverage` of the GPU time.
    flops_per_second: float | None
    tensor_utilization: float | None
    flops_coverage: float | None
    flops_are_upper_bound: bool
    communication_seconds: float | None
    overhead: float | None
    launches_without_time: int
    unlisted_launches: int
    opaque_graph_launches: int
    hardware_counters: HardwareCounters | None
    devices: tuple[DeviceUse, ...]
    kernels: tuple[Kernel, ...]
    quiet: Quiet | None = None


@dataclass(frozen=True)
class UnmeasuredProcess(Workload):
    """A process that only NVML tells of."""

    pid: int | None
    nvml_pid: int
    name: str | None
    uid: int | None
    cpu_cores: float | None
    preloaded: bool | None
    devices: tuple[DeviceUse, ...]


@dataclass(frozen=True)
class Reading:
    """A sensor since the aggregator started. `recent_peak` is that of the last 30 minutes."""

    now: float | None
    mean: float
    peak: float
    recent_peak: float | None
    readings: int


@dataclass(frozen=True)
class Xid:
    code: int
    count: int
    last_unix_nanos: int


@dataclass(frozen=True)
class Health:
    """The verdict on a GPU. `status` is `ok`, `degraded` or `failed`, and `action` says what to do."""

    status: str
    action: str | None
    reasons: tuple[str, ...]
    message: str | None


@dataclass(frozen=True)
class Device:
    """A GPU, or a MIG instance if it has a `parent`."""

    uuid: str
    name: str | None
    parent: str | None
    index: int
    pci_bus_id: str | None
    mig_profile: str | None
    state: str
    health: Health | None
    unified_memory: bool
    utilization: Reading | None
    memory_bytes: Reading | None
    memory_limit_bytes: int | None
    memory_busy: float | None
    temperature_celsius: Reading | None
    power_watts: Reading | None
    power_limit_watts: float | None
    energy_joules: float | None
    graphics_clock_mhz: float | None
    max_graphics_clock_mhz: float | None
    memory_clock_mhz: float | None
    clock_state: str | None
    sm_activity: float | None
    sm_occupancy: float | None
    tensor_activity: float | None
    tensor_utilization: float | None
    dram_activity: float | None
    corrected_errors: float | None
    uncorrected_errors: float | None
    xids: tuple[Xid, ...]


@dataclass(frozen=True)
class Pressure:
    some_percent: float
    full_percent: float
    level: str


@dataclass(frozen=True)
class Memory:
    total_bytes: int
    available_bytes: int
    swap_total_bytes: int
    swap_used_bytes: int


@dataclass(frozen=True)
class Host:
    name: str | None
    driver_version: str | None
    cuda_version: str | None
    cpu_utilization: Reading | None
    memory: Memory | None
    memory_pressure: Pressure | None
    io_pressure: Pressure | None


@dataclass(frozen=True)
class Alarm:
    """Something that is wrong. `number` is a temperature or an XID's code, and `health` a GPU's verdict."""

    kind: str
    device: str | None
    level: str | None
    number: int | None
    health: Health | None


@dataclass(frozen=True)
class Event(Alarm):
    """An alarm's start, change or end."""

    unix_nanos: int
    cleared: bool
    message: str


@dataclass(frozen=True)
class Source:
    name: str
    up: bool
    failures: int
    last_error: str | None


@dataclass(frozen=True)
class Snapshot:
    unix_nanos: int
    processes: tuple[Process, ...]
    unmeasured_processes: tuple[UnmeasuredProcess, ...]
    devices: tuple[Device, ...]
    host: Host
    alarms: tuple[Alarm, ...]
    events: tuple[Event, ...]
    sources: tuple[Source, ...]


@dataclass(frozen=True)
class Finding:
    """A piece of advice. `process`, `kernel` and `device` say what it is about, and are all None for the host."""

    kind: str
    title: str
    pid: int | None
    process: str | None
    symbol: str | None
    kernel: str | None
    device: str | None
    #: The line of the user's own code with the most of its time.
    location: Location | None
    job: str | None
    #: With several, the ranks share it, and `pid` and `device` are those of the costliest.
    ranks: tuple[int, ...]
    #: Why a straggler is one.
    cause: str | None
    seconds_at_stake: float | None
    share_at_stake: float | None
    evidence: str
    suggestion: str


@dataclass(frozen=True)
class DeviceGain:
    """`sums` has each known counter under its metric's name, less `process.gpu.`. They can be added up.

    `flops` is of all types, and one type's are under a name such as `flops.tensor_bf16`. Other attributes follow a
    name likewise: `wall_time.compute`, `wall_time.idle.host`, `copied_bytes.to_device.pinned`.
    """

    device: str
    memory_bytes: int | None
    sums: dict[str, float]


@dataclass(frozen=True)
class ProcessGain:
    """What a process has added since the call before."""

    instance: int
    pid: int | None
    name: str
    running: bool
    started_unix_nanos: int
    wall_seconds: float
    overhead_seconds: float
    unlisted_launches: int
    opaque_graph_launches: int
    devices: tuple[DeviceGain, ...]


@dataclass(frozen=True)
class Gains:
    """`snapshot` has no `processes`. A `private` aggregator hears only from this user's processes."""

    snapshot: Snapshot
    processes: tuple[ProcessGain, ...]
    private: bool


@dataclass(frozen=True)
class ChangedProcess:
    pid: int | None
    name: str
    settings: str


@dataclass(frozen=True)
class Changed:
    """`all_users` is whether the caller may set other users' processes."""

    all_users: bool
    processes: tuple[ChangedProcess, ...]
