"""Measures what windows of CUPTI's range profiler count and cost, on a Hopper GPU that nothing else uses.

Needs nvcc 13.0, CUPTI 13 with its headers, and access to the counters. It does not involve warpmeter.

  passes      which metrics fit one pass
  counts      windows against counts worked by hand: plain launches, graphs, and work queued at a window's edges
  leak        the same while another process loads the GPU
  costs       the time of each step, and the speed of launches in each state
  turns       what a second process, and ncu, get in each state of the first
  threads     windows opened and closed by a thread that does not launch
  capture     whether each step spoils a stream capture on another thread
  exit        whether a process that ends inside a window leaves the counters free

A count that differs from the one worked by hand is a finding. Only a question left unanswered fails the run.
--out receives counters.txt, which is what was printed, and counters-logs.zip.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from catalogue import COMPETITOR, SM_90, Program, environment
from runner import Run, Runner
from verdicts import table

Figures = dict[str, float]

WARP_INSTRUCTIONS, THREAD_INSTRUCTIONS = "smsp__inst_executed.sum", "smsp__thread_inst_executed.sum"
WARPS_ACTIVE, CYCLES_ACTIVE, NANOSECONDS = "sm__warps_active.sum", "sm__cycles_active.sum", "gpu__time_duration.sum"
SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{way}.sum" for way in ("ld", "st")]
REQUESTS = [f"l1tex__t_requests_pipe_lsu_mem_global_op_{way}.sum" for way in ("ld", "st")]
ACCESSES = [f"smsp__inst_executed_op_global_{way}_pred_on_any.sum" for way in ("ld", "st")]
CORE = [WARP_INSTRUCTIONS, THREAD_INSTRUCTIONS, WARPS_ACTIVE, CYCLES_ACTIVE, NANOSECONDS]
SEVEN = CORE + SECTORS

WIDEST = "the seven, load and store instructions"
LISTS = {
    "the seven": SEVEN,
    WIDEST: SEVEN + ACCESSES,
    "the seven, load requests": SEVEN + REQUESTS[:1],
    "the seven, store requests": SEVEN + REQUESTS[1:],
    "the seven, all of L1's requests": [*SEVEN, "l1tex__lsuin_requests.sum"],
    "the seven, bytes asked for (by patching kernels)": [*SEVEN, "smsp__sass_data_bytes_mem_global.sum"],
    "the seven, bytes used per sector": [*SEVEN, "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio"],
    "five, load sectors and requests": [*CORE, SECTORS[0], REQUESTS[0]],
    "five, store sectors and requests": [*CORE, SECTORS[1], REQUESTS[1]],
}

STATES = ["initialised", "enabled", "in_window", "between_windows", "disabled"]

# Ten launches of `gather`, whose SASS for sm_90 has 16 instructions up to its EXIT.
WARPS, GATHER_INSTRUCTIONS = 10 * 1024 * 256 // 32, 16
# The sectors that a warp loads, in windows that hold those launches, or 0 in windows that should hold nothing.
LOADED = dict.fromkeys(["first", "plain", "early_graph", "late_graph", "old_config", *STATES], 4)
LOADED |= {"strided": 32, "idle": 0, "queued_before_open": 0}
WARPS_PER_SM = 64
RUN_SECONDS, TURN_SECONDS = 8, 3


def figures_of(run: Run) -> dict[str, Figures]:
    pairs = {name: [word.split("=") for word in text.split()] for name, text in run.tagged("figures").items()}
    return {name: {key: float(value) for key, value in found} for name, found in pairs.items()}


def against_hand(name: str, found: Figures) -> str:
    if name not in LOADED:
        return ""
    warps = WARPS if LOADED[name] else 0
    each = [GATHER_INSTRUCTIONS, 32 * GATHER_INSTRUCTIONS, LOADED[name], 4, 1, 1]
    wanted = zip([WARP_INSTRUCTIONS, THREAD_INSTRUCTIONS, *SECTORS, *ACCESSES], each)
    wrong = [f"{key} {found[key] - warps * n:+.0f}" for key, n in wanted if found.get(key, warps * n) != warps * n]
    return ", ".join(wrong) or "exact"


def window_row(name: str, found: Figures) -> list[str]:
    counts = [f"{found[key]:.0f}" if key in found else "-" for key in (WARP_INSTRUCTIONS, *SECTORS, *ACCESSES)]
    cycles = found[CYCLES_ACTIVE]
    occupancy = f"{found[WARPS_ACTIVE] / cycles / WARPS_PER_SM:.3f}" if cycles else "-"
    times = [f"{found[key]:.1f}" if key in found else "-" for key in ("open_ms", "inside_ms", "close_ms")]
    flags = [key for key in ("wants_replay", "ranges_dropped", "ranges") if key in found]
    remarks = " ".join([against_hand(name, found), *flags])
    return [name, *counts, occupancy, f"{cycles / 1e6:.1f}", f"{found[NANOSECONDS] / 1e6:.2f}", *times, remarks]


class Survey:
    def __init__(self, runner: Runner, library: Path, out: Path) -> None:
        self.runner, self.library, self.summary = runner, library, out / "counters.txt"
        self.metrics = SEVEN
        self.unanswered = False
        self.summary.write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self.summary.open("a") as summary:
            print(text, file=summary)

    def fail(self, problems: list[str]) -> None:
        for problem in problems:
            self.unanswered = True
            self.say(f"UNANSWERED {problem}")

    def command(self, case: str, *lists: list[str]) -> list[str]:
        return [str(self.runner.work / "counters"), str(self.library), case, *map(",".join, lists or [self.metrics])]

    def show(self, run: Run, hidden: str = "start") -> None:
        rows = []
        for name, found in figures_of(run).items():
            if WARP_INSTRUCTIONS in found:
                rows.append(window_row(name, found))
            elif not name.startswith(hidden):
                shown = {key.removeprefix("cuptiRangeProfiler"): value for key, value in found.items()}
                self.say(f"{name}: " + " ".join(f"{key}={round(value, 2):g}" for key, value in shown.items()))
        if rows:
            header = "window instructions ld_sectors st_sectors loads stores occupancy Mcycles gpu_ms"
            self.say(table([*header.split(), "open_ms", "inside_ms", "close_ms", "against hand"], rows))
        for name, text in run.tagged("outcome").items():
            self.say(f"{name}: {text}")
        self.fail(run.problems())

    def run(self, case: str, name: str = "") -> Run:
        self.say(f"-- {name or case}")
        run = self.runner.run(name or case, self.command(case), RUN_SECONDS)
        self.show(run)
        return run

    def build(self, include: Path) -> None:
        # Behind nvcc's own headers, since pip puts another copy of them beside CUPTI's.
        counters = Program("counters", "tool", "programs/counters.cu", (SM_90, f"-Xcompiler=-idirafter,{include}"))
        with self.runner.background("competitor.build", COMPETITOR.build_command(self.runner.work)) as other:
            self.fail(self.runner.run("counters.build", counters.build_command(self.runner.work), 60).problems())
            self.runner.wait_for(lambda: other.poll() is not None, 60)

    def passes(self) -> bool:
        """Chooses the windows' metrics, and says whether any fit."""
        run = self.runner.run("passes", self.command("passes", *LISTS.values()), RUN_SECONDS)
        self.show(run, hidden="list")
        found = figures_of(run)
        passes = {name: found.get(f"list.{k}", {}).get("passes") for k, name in enumerate(LISTS)}
        self.say(table(["metrics", "passes"], [[name, count and int(count)] for name, count in passes.items()]))
        if passes[WIDEST] == 1:
            self.metrics = LISTS[WIDEST]
        elif passes["the seven"] != 1:
            self.fail(["no list of metrics is known to fit one pass"])
            return False
        return True

    def counts(self) -> None:
        self.run("counts")

    def leak(self) -> None:
        command = [*COMPETITOR.command(self.runner.work), str(2 * RUN_SECONDS)]
        with self.runner.background("competitor", command) as competitor:
            if not self.runner.wait_for(lambda: "busy" in self.runner.read("competitor.stdout"), RUN_SECONDS):
                return self.fail(["the competitor did not start"])
            found = figures_of(self.run("counts", "counts.busy"))
            if competitor.poll() is not None:
                return self.fail([f"the competitor ended early, with {competitor.returncode}"])
        if (leaked := found.get("idle", {}).get(WARP_INSTRUCTIONS)) is not None:
            self.say(f"An idle window of 50 ms saw {leaked:.0f} warp instructions.")

    def costs(self) -> None:
        self.run("costs")

    def reaches(self, name: str, process: subprocess.Popen[bytes], line: str, seconds: float) -> bool:
        def printed() -> bool:
            return line in self.runner.read(f"{name}.stdout")

        self.runner.wait_for(lambda: printed() or process.poll() is not None, seconds)
        return printed()

    def ncu(self) -> None:
        if not shutil.which("ncu"):
            return self.fail(["there is no ncu"])
        options = ["--clock-control", "none", "--launch-count", "1", "--metrics", WARP_INSTRUCTIONS]
        run = self.runner.run("ncu", ["ncu", *options, *self.command("unprofiled")], RUN_SECONDS)
        told = [" ".join(it.split()) for it in run.stdout.splitlines() if WARP_INSTRUCTIONS in it or "ERROR" in it]
        self.say(f"-- ncu, once the first has disabled (by hand: {WARPS // 10 * GATHER_INSTRUCTIONS})")
        self.say(f"exit {run.status}: {'; '.join(told)}")

    def turns(self) -> None:
        runner = self.runner
        with (
            runner.background("first", self.command("hold")) as first,
            runner.background("second", self.command("contend")) as second,
        ):
            in_step = self.reaches("second", second, f"paused {STATES[0]}", RUN_SECONDS)
            for state in STATES:
                if not self.reaches("first", first, f"paused {state}", RUN_SECONDS):
                    break
                if in_step:
                    second.send_signal(signal.SIGUSR1)
                    if not (in_step := self.reaches("second", second, f"outcome {state}", TURN_SECONDS)):
                        self.say(f"The second process had no answer within {TURN_SECONDS} s of '{state}'.")
                if state == "between_windows":
                    self.run("turn", "newcomer.between_windows")
                if state == "disabled":
                    self.ncu()
                first.send_signal(signal.SIGUSR1)
            runner.wait_for(lambda: None not in (first.poll(), second.poll()), TURN_SECONDS)
        for name, process in ("first", first), ("second", second):
            self.say(f"-- the {name} process, by the state of the first")
            self.show(Run(process.returncode, runner.read(f"{name}.stdout"), runner.read(f"{name}.stderr")))

    def threads(self) -> None:
        self.run("thread")
        self.run("thread_without_context")

    def capture(self) -> None:
        self.run("capture")

    def exit(self) -> None:
        self.run("abandon")
        self.run("turn", "newcomer.after_exit")


# Those that might leave the counters taken come last.
QUESTIONS = ["counts", "leak", "costs", "turns", "threads", "capture", "exit"]


def find_cupti(given: Path | None) -> tuple[Path, Path] | None:
    """The library and the folder of its headers: from pip, as PyTorch has them, or from the toolkit."""
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
    usual = [*(Path(entry, "nvidia/cu13") for entry in sys.path), toolkit, toolkit / "extras/CUPTI"]
    for root in [given] if given else usual:
        for library in root.absolute().glob("lib*/libcupti.so.13"):
            if (root / "include/cupti_range_profiler.h").is_file():
                return library, root.absolute() / "include"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--cupti", type=Path, metavar="DIR", help="holds CUPTI's include and lib (default: pip's, or the toolkit's)")
    add("--out", type=Path, metavar="DIR", help="where results go (default: a new temporary folder)")
    add("--only", nargs="+", choices=QUESTIONS, default=QUESTIONS, help="what to ask after the passes")
    add("--deadline", type=int, default=40, metavar="S", help="stop then, the build included (default: 40)")
    options = parser.parse_args()
    library, include = find_cupti(options.cupti) or parser.error("found no CUPTI 13 with headers; give --cupti")
    out = options.out or Path(tempfile.mkdtemp(prefix="warpmeter-results-"))
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="warpmeter-counters-") as folder:
        runner = Runner(Path(folder), out / "counters-logs.zip", environment(Path(folder)), options.deadline)
        survey = Survey(runner, library, out)
        survey.say(f"CUPTI: {library}")
        survey.build(include)
        if not survey.unanswered and survey.passes():
            for question in options.only:
                survey.say(f"\n== {question}, at {time.monotonic() - runner.started:.0f} s")
                if runner.remaining():
                    getattr(survey, question)()
                else:
                    survey.fail(["the deadline has passed"])
        survey.say(f"\nIt took {time.monotonic() - runner.started:.0f} s. Results are in {out}.")
    return survey.unanswered


if __name__ == "__main__":
    sys.exit(main())
