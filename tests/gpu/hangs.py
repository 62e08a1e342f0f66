"""Checks that an agent names the rank that a torchrun job waits for, and its line, within 30 s.

Run as a script, it is one rank of such a job: hangs.py sleeps|stopped. The ranks share one GPU, and so use gloo. They
wait on the host, so no kernel is left running.
"""

import datetime
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.agent import Agent
from catalogue import marked_lines
from ranks import torchrun

SUBJECT = "hangs"
RANKS, HUNG_RANK = 3, 1
HEALTHY_STEPS = 300
MAX_SECONDS = 30
# No rank waits longer than this, even if the suite is killed.
TIMEOUT_SECONDS = 120
# For each way to hang, the title of its finding.
CASES = {
    "sleeps": "Job stalled by a rank that hangs on its host",
    "stopped": "Job stalled by a stopped rank",
}


def work(case):
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=TIMEOUT_SECONDS))
    values = torch.zeros(1 << 12, device="cuda")
    for step in range(2 * HEALTHY_STEPS):
        values.mul_(0.5)  # stopped
        if step == HEALTHY_STEPS and distributed.get_rank() == HUNG_RANK:
            print(f"hung since {time.time()} {os.getpid()}", flush=True)
            if case == "stopped":
                os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(TIMEOUT_SECONDS)  # sleeps
        distributed.all_reduce(values)


def check_case(verdicts, stages, case):
    runner, name = stages.runner, f"{SUBJECT}.{case}"
    with Agent(runner, stages.options.warpmeter, f"{name}.agent") as agent:

        def stalls():
            runner.wait_for(lambda: False, 0.5)
            text = agent.command("report", "--duration", "100ms", "--json", agent.folder / "report.json")
            advice = json.loads((agent.folder / "report.json").read_text())["advice"]
            return [finding | {"report": text} for finding in advice if finding["kind"] == "stalled"]

        variables = [f"{key}={value}" for key, value in agent.variables.items()]
        with runner.background(name, ["env", *variables, *torchrun(RANKS), __file__, case]) as job:
            runner.wait_for(lambda: "hung since" in runner.read(f"{name}.stdout") or job.poll() is not None, 180)
            since, pid = runner.read(f"{name}.stdout").partition("hung since")[2].split()
            try:
                runner.wait_for(stalls, MAX_SECONDS + 5)
                seconds, findings = time.time() - float(since), stalls()
                runner.keep(f"{name}.snapshot.json", agent.command("snapshot"))
            finally:
                # torchrun puts each rank into a session of its own, and a stopped one would outlive it.
                os.kill(int(pid), signal.SIGKILL)

    runner.keep(f"{name}.findings.json", json.dumps(findings))
    found = [(it["title"], it["ranks"], (it["location"] or {}).get("line")) for it in findings]
    wanted = [(CASES[case], [HUNG_RANK], marked_lines("hangs.py", case)[0])]
    problems = [] if found == wanted else [f"it got {found}, not {wanted}"]
    problems += [f"that is over {MAX_SECONDS} s"] if seconds > MAX_SECONDS else []
    verdicts.check(SUBJECT, f"a rank that {'is ' * (case == 'stopped')}{case} is named in {seconds:.0f} s", problems)


def check(verdicts, stages):
    def guarded(case):
        with verdicts.guarded(f"{SUBJECT} {case}"):
            check_case(verdicts, stages, case)

    with ThreadPoolExecutor(len(CASES)) as pool:
        pool.map(guarded, CASES)


if __name__ == "__main__":
    work(sys.argv[1])
