"""Checks the findings on whole loops, with their lines, and the split of wall time against torch.profiler's trace."""

import json
from concurrent.futures import ThreadPoolExecutor

from catalogue import SM_90, Program, marked_lines
from stages import finish

SUBJECT = "bottlenecks"
PROGRAM = Program(SUBJECT, "tool", "programs/bottlenecks.cu", (SM_90, "-g"))
SCRIPT = Program(SUBJECT, "tool", "workloads/bottleneck_cases.py")
FAULTS = {
    "host_bound": ["torch_loader", "jax_preparation", "native_host", "transformers_tokenising"],
    "synchronization": ["torch_item", "cupy_condition", "native_read_back", "jax_convergence"],
    "pageable_copies": ["compiled_input", "cupy_result", "native_input"],
    "allocation": ["torch_empty_cache", "native_scratch"],
    # commands.py has another program for each of these, in CUDA C++.
    "no_tensor_cores": ["torch_convolutions"],
    "unaligned_matmul": ["transformers_vocabulary"],
    "double_precision": ["cupy_options"],
    "memory_bound": ["compiled_chain"],
}
HEALTHY = ["transformers_training", "several_streams", "torch_graph", "jax_products", "cupy_transforms"]
PROFILED = ["torch_loader", "torch_item", "compiled_input", "torch_empty_cache", *HEALTHY[:2]]
COMPILING = ["compiled_input", "compiled_chain", "jax_preparation", "cupy_condition", "cupy_options"]
MAX_DIFFERENCE = 0.05
TURN_SECONDS = 60


def program_of(case):
    return PROGRAM if case.startswith("native_") else SCRIPT


def run_case(stages, case, form):
    """The form "profile" is the slow one, under torch.profiler too. Each run waits for its turn on the GPU."""
    program, name = program_of(case), f"{SUBJECT}.{case}.{form}"
    command = [*program.command(stages.runner.work), case]
    if not program.python:
        with stages.gpu_alone():
            return stages.unbuilt(program) or stages.under_warpmeter(name, (), [*command, form], TURN_SECONDS)
    turn, seconds = stages.turn_variables(TURN_SECONDS), stages.runner.remaining()
    return stages.under_warpmeter(name, (), command + (["slow", form] if form == "profile" else [form]), seconds, turn)


def run_all(stages, kinds, meanwhile):
    """Maps each case and form to its run. The scripts all import at once, while the compilers' caches are filled."""
    jobs = [(case, "slow") for case in kinds] + [(case, "mended") for case, kind in kinds.items() if kind]
    jobs += [(case, "profile") for case in PROFILED]
    with ThreadPoolExecutor(len(jobs)) as pool:
        with stages.gpu_alone():
            runs = {job: pool.submit(run_case, stages, *job) for job in jobs}
            script = SCRIPT.command(stages.runner.work)
            commands = {f"{SUBJECT}.{case}.once": [*script, case, "mended", "once"] for case in COMPILING}
            compiling = [stages.pool.submit(stages.runner.run, *it, 2 * TURN_SECONDS) for it in commands.items()]
            meanwhile()
            finish(compiling)
        return {job: run.result() for job, run in runs.items()}


def outcome(run):
    """The run's problems, its heaviest process and its advice."""
    report = json.loads(run.product or "{}")
    process = max(report.get("processes", []), key=lambda it: it["launches"], default=None)
    return run.problems() + ([] if process else ["it has no process"]), process, report.get("advice", [])


def wrong_finding(case, kind, advice):
    lines = marked_lines(program_of(case).source, case)
    found = [(finding["kind"], (finding["location"] or {}).get("line")) for finding in advice[:2]]
    return [] if any((kind, line) in found for line in lines) else [f"it got {found}, not {kind} at {lines}"]


def wrong_terms(case, advice):
    """Only a PyTorch program may be advised in PyTorch's terms."""
    is_other = case.startswith(("jax_", "cupy_", "native_"))
    words = "torch.", "DataLoader", "pin_memory", ".cpu()"
    return [it["suggestion"] for it in advice if is_other and any(word in it["suggestion"] for word in words)]


def wrong_split(run):
    """Compares with the trace of the same run, since tracing slows the host and two runs differ by several points.

    Shares are of the loop's time. Start-up is idle by both, and would hide a difference.
    """
    problems, process, _ = outcome(run)
    theirs = {part: float(seconds) for part, seconds in run.tagged("seconds").items()}
    if problems or not process["time"] or not theirs:
        return problems or ["it has no split, or no trace"]
    loop = theirs.pop("loop")
    ours = {part: process["time"][part] for part in theirs}
    ours["idle"], theirs["idle"] = loop - sum(ours.values()), loop - sum(theirs.values())
    far = [part for part in ours if abs(ours[part] - theirs[part]) > MAX_DIFFERENCE * loop]
    return [f"{part} {ours[part] / loop:.0%}, not {theirs[part] / loop:.0%}" for part in far]


def check_case(verdicts, runs, case, kind):
    problems, _, advice = outcome(runs[case, "slow"])
    if kind:
        problems += wrong_finding(case, kind, advice) + wrong_terms(case, advice)
        verdicts.check(SUBJECT, f"{case} gets {kind}", problems)
        problems, _, advice = outcome(runs[case, "mended"])
    unwanted = [finding["kind"] for finding in advice if finding["kind"] in ([kind] if kind else FAULTS)]
    verdicts.check(SUBJECT, f"{case} is quiet when healthy", problems + unwanted)
    if case in PROFILED:
        verdicts.check(SUBJECT, f"{case} has the trace's split", wrong_split(runs[case, "profile"]))


def check(verdicts, stages, meanwhile):
    """It needs the GPU to itself. Before the first run, while the scripts import, `meanwhile` is called."""
    kinds = {case: kind for kind, cases in FAULTS.items() for case in cases} | dict.fromkeys(HEALTHY)
    runs = run_all(stages, kinds, meanwhile)
    for case, kind in kinds.items():
        with verdicts.guarded(f"{SUBJECT} {case}"):
            check_case(verdicts, runs, case, kind)
