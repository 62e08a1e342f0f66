"""Checks that a failed assertion, and compute-sanitizer on top of warpmeter, say what they say without it."""

import re

import report
from catalogue import SM_90, Program
from outputs import TWIN_FIELD
from stages import MODES

SUBJECT = "faults"
PROGRAM = Program("faults", "tool", "programs/faults.cu", (SM_90,))
SANITIZER = ("compute-sanitizer", "--tool", "memcheck", "--show-backtrace", "no")

# For each case: what the program runs under, its mistake, and what it must print without warpmeter.
CASES = {
    "a failed assertion": ((), "assertion", "cudaErrorAssert"),
    "compute-sanitizer, clean": (SANITIZER, "none", "ERROR SUMMARY: 0 errors"),
    "compute-sanitizer, overrun": (SANITIZER, "overrun", "Invalid __global__ write"),
}


def normalised_output(run):
    """The exit status, stdout and any assertion's message, sorted, and with addresses and offsets masked."""
    lines = run.stdout.splitlines() + [line for line in run.stderr.splitlines() if "Assertion `" in line]
    return [f"exit {run.status}", *sorted(re.sub(r"0x[0-9a-f]+", "0x", line) for line in lines)]


def check_case(verdicts, stages, case):
    runner, (tool, mistake, expected_text) = stages.runner, CASES[case]
    command = [*tool, *PROGRAM.command(runner.work), mistake]
    plain = stages.unbuilt(PROGRAM) or runner.run(f"{SUBJECT}.{mistake}.plain", command, 30)
    if tool and "Device not supported" in plain.stdout + plain.stderr:
        return verdicts.skip(SUBJECT, case, "compute-sanitizer does not support this device")
    if expected_text not in plain.stdout or not plain.tagged("digest"):
        return verdicts.check(
            SUBJECT, case, [f"without warpmeter it does not print {expected_text}", *plain.problems()]
        )

    problems, expected = [], normalised_output(plain)
    for mode in "sampled", "exact", "timing":
        if stages.skipped(mode):
            continue
        name = f"{SUBJECT}.{mistake}.{mode}"
        # A fault is remembered, and the next run would have no twin.
        run = stages.under_warpmeter(name, MODES[mode].options, command, 30, {"XDG_STATE_HOME": runner.work / name})
        if (found := normalised_output(run)) != expected:
            added, lost = [it for it in found if it not in expected], [it for it in expected if it not in found]
            problems.append(f"{mode} gives {added[:3]} in place of {lost[:3]}")
        kernel = report.kernels(run).get("checked", {})
        wanted = ["launches", *(TWIN_FIELD[option] for option in MODES[mode].options if not tool)]
        problems += [f"{mode} has no {field}" for field in wanted if not kernel.get(field)]
        # After a timeout the GPU may not have recovered, so no further fault is risked.
        if run.status == "timed out":
            break
    verdicts.check(SUBJECT, case, problems)


def check(verdicts, stages):
    """It needs the GPU to itself, since its kernel faults."""
    for case in CASES:
        check_case(verdicts, stages, case)
