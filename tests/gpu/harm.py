"""Checks that programs which a monitor could deadlock, stall or change say what they say without warpmeter."""

import ctypes
from pathlib import Path

import report
from catalogue import HERE, NVCC, SM_90, Program, target, toolkit
from outputs import differences

SUBJECT = "harm"
CASES = Program("harm", "tool", "programs/harm.cu", (SM_90, "-std=c++17"))
SERVER = Program("server", "tool", "programs/server.cu", (SM_90, "-std=c++17"))
SLOW_TO_COMPILE = Program("slow_to_compile", "tool", "programs/slow_to_compile.cu", (target("90", "compute_90"),))
PROGRAMS = [CASES, SERVER, SLOW_TO_COMPILE]
HOSTS = HERE.parent / "hosts"
# Each of the generated program's kinds of blocked work, once.
SEEDS = range(6)
# The server's neighbours that hold a lock of the driver's for 300 ms at a time, and how long a request may take then.
BLOCKED_THREADS, STALL_SECONDS = ("full", "pageable"), 0.1
NEVER_IDLE = "no work on any GPU"


def counted(*symbols):
    def check(plain, run):
        kernels = report.kernels(run)
        return [f"{it} has no counts" for it in symbols if not kernels.get(it, {}).get("warp_instructions")]

    return check


def occupancy_is_as_the_blocks_say(plain, run):
    problems, peaks = [], plain.tagged("digest")
    for symbol, warps in ("prefers_cache", 4), ("launched_with_carveout", 4), ("declared_block", 8):
        kernel, true = report.kernels(run)[symbol], int(peaks[f"{symbol}_most"]) * warps / 64
        if kernel["theoretical_occupancy"] != true or not 0 < (kernel["occupancy"] or 0) <= true + 0.01:
            problems.append(f"{symbol} has {kernel['occupancy']} of {kernel['theoretical_occupancy']}, not of {true}")
    return problems + counted("declared_block", "declared_cluster", "prefers_cache")(plain, run)


def leaves_no_more_memory(plain, run):
    without, measured = (int(it.tagged("figure")["mebibytes_left"]) for it in (plain, run))
    return [f"{measured} MiB are left, and {without} without warpmeter"] if measured > without + 4 else []


def reports_little_overhead(plain, run):
    overhead = report.processes(run)[0]["overhead"]
    return ([f"the overhead is {overhead:.1%}"] if overhead > 0.02 else []) + counted("_Z8busy_ford")(plain, run)


def no_capture_fails(plain, run):
    failed = plain.tagged("digest")["failed"]
    return [] if failed == "0" else [f"a query of the legacy stream ended {failed} captures, even without warpmeter"]


# For each case, what must hold besides equal digests.
CHECKS = {
    "other_process": counted("request"),
    "resident_in_a_thread": counted("request"),
    "large_copies": counted("request", "read_table"),
    "constant_in_a_graph": counted("write_constant"),
    "blocks_on_an_sm": occupancy_is_as_the_blocks_say,
    "user_objects": counted("request"),
    "green_contexts": leaves_no_more_memory,
    "run_ahead": reports_little_overhead,
    "autotuner": counted(),
    "captures_beside_legacy": no_capture_fails,
}


def check_case(verdicts, stages, case):
    command, name = [*CASES.command(stages.runner.work), case], f"{SUBJECT}.{case}"
    plain = stages.unbuilt(CASES) or stages.runner.run(f"{name}.plain", command, 40)
    if plain.problems() or not plain.tagged("digest"):
        return verdicts.check(SUBJECT, case, ["it fails without warpmeter", *plain.problems()])
    run = stages.under_warpmeter(f"{name}.sampled", (), command, 40)
    before, after = plain.tagged("digest"), run.tagged("digest")
    problems = [f"{it} is {after.get(it)}, not {before.get(it)}" for it in differences(plain, run)] + run.problems()
    verdicts.check(SUBJECT, case, problems or CHECKS[case](plain, run))


def check_server(verdicts, stages, neighbour, *options):
    # Lazy loading queues each new kernel's first launch behind the long ones, and the GPU is idle at no moment of it.
    # So only the kernels that are still in use after a drain of the neighbour's stream can be counted.
    needs_drain = (neighbour, *options) == ("queued", "lazy")
    command = [*SERVER.command(stages.runner.work), neighbour, "5" if needs_drain else "2", *options]
    name = " ".join(["a server beside", neighbour, *options])
    run = stages.unbuilt(SERVER) or stages.under_warpmeter(".".join([SUBJECT, *command[1:]]), (), command, 30)
    requests = [it for symbol, it in report.kernels(run).items() if "request" in symbol]
    problems = run.problems() + ([] if requests else ["it has no kernels"])
    if needs_drain and not any(kernel["warp_instructions"] for kernel in requests):
        problems.append("none of its kernels has counts")
    if neighbour in BLOCKED_THREADS and float(run.tagged("figure").get("slowest", 0)) > STALL_SECONDS:
        problems.append("a request waited for the other thread's kernel")
    is_never_idle = neighbour in ("resident", *BLOCKED_THREADS) or needs_drain
    for kernel in requests:
        # Lazy loading can stall the server for all of a kernel's half second.
        # A shape is timed twice before it is counted.
        reasons = [NEVER_IDLE, *["too few launches"] * (needs_drain and kernel["launches"] <= 2)]
        has_reason = is_never_idle and any(reason in (kernel["not_counted"] or "") for reason in reasons)
        # The run can end just after a kernel's first launch, which is counted or timed, and not both.
        has_time = kernel["gpu_time_seconds"] or kernel["launches"] == 1 and kernel["warp_instructions"]
        if not has_time or not (kernel["warp_instructions"] or has_reason):
            problems.append(f"{kernel['name']} has {kernel['gpu_time_seconds']} s: {kernel['not_counted']}")
    verdicts.check(SUBJECT, name, problems)


def check_exit_during_a_compile(verdicts, stages):
    problems = []
    for wait in "0", "30", "200":
        command = [*SLOW_TO_COMPILE.command(stages.runner.work), wait]
        run = stages.unbuilt(SLOW_TO_COMPILE) or stages.under_warpmeter(f"{SUBJECT}.exit.{wait}", (), command, 60)
        problems += run.problems()
    verdicts.check(SUBJECT, "an exit while PTX is compiled", problems)


def drivers_library():
    """The file that the loader finds, whose folder the linker may not know."""
    ctypes.CDLL("libcuda.so.1")
    return next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)


def check_generated(verdicts, stages):
    """The seeded programs of the tests without a GPU, on the real driver."""
    runner, program = stages.runner, stages.runner.work / "generated"
    sources = [HOSTS / "scenario.c", HOSTS / "linked/gpu.c", HOSTS / "linked/generated.c"]
    includes = [f"-I{toolkit() / 'include'}", "-std=gnu2x", "-D_GNU_SOURCE", "-pthread"]
    cubin = [NVCC, "-cubin", SM_90, HOSTS / "kernels.cu", "-o", runner.work / "kernels.cubin"]
    link = ["cc", *includes, *sources, drivers_library(), "-o", program]
    problems = runner.run("generated.cubin", cubin, 60).problems() + runner.run("generated.build", link, 60).problems()
    # Streams that share a hardware queue with a blocked one are blocked too.
    variables = {"BUILT": runner.work, "CUDA_DEVICE_MAX_CONNECTIONS": "32"}
    for seed in () if problems else SEEDS:
        command = [program, "generated", str(seed)]
        plain = runner.run(f"generated.{seed}.plain", command, 40, variables)
        run = stages.under_warpmeter(f"generated.{seed}.sampled", (), command, 40, variables)
        problems += [f"seed {seed}: {it}" for it in plain.problems() + run.problems()]
        if run.stdout != plain.stdout or "chained" not in plain.stdout:
            problems.append(f"seed {seed} prints {run.stdout!r}, and {plain.stdout!r} without warpmeter")
        if not any(kernel["warp_instructions"] for kernel in report.kernels(run).values()):
            problems.append(f"seed {seed} ran no twin")
    verdicts.check(SUBJECT, "generated programs", problems)


def check(verdicts, stages):
    """It needs the GPU to itself, since other processes' time slices would pass for stalls."""
    for case in CHECKS:
        with verdicts.guarded(f"{SUBJECT} {case}"):
            check_case(verdicts, stages, case)
    for neighbour in ("resident",), ("long",), ("queued",), ("long", "lazy"), ("queued", "lazy"):
        check_server(verdicts, stages, *neighbour)
    for neighbour in BLOCKED_THREADS:
        check_server(verdicts, stages, neighbour)
    check_exit_during_a_compile(verdicts, stages)
    check_generated(verdicts, stages)
