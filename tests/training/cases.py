"""cases.py COMMTRACE [CASE...]: traces the jobs of programs/torch with this Python's PyTorch, and checks the answers.

A case is a function and its argument, such as hang:skip. Without any, all are run. BACKEND=nccl runs the jobs on a GPU.
"""

import collections
import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

PROGRAMS = Path(__file__).resolve().parent.parent / "programs/torch"
ON_GPU = os.environ.get("BACKEND") == "nccl"
TIMEOUT = ["timeout", "--kill-after=10", "200"]

# The functions of torch.distributed, by their operators in the profiler.
FUNCTIONS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce_coalesced",
    "allgather_": "all_gather",
    "_allgather_base_": "all_gather_into_tensor",
    "allgather_into_tensor_coalesced_": "all_gather_into_tensor_coalesced",
    "_reduce_scatter_base_": "reduce_scatter_tensor",
    "broadcast_": "broadcast",
    "scatter_": "scatter",
    "barrier": "barrier",
    "send": "send",
    "recv_": "recv",
}
ELEMENT_BYTES = {"Byte": 1, "Int": 4, "Float": 4, "Long": 8}
# For each kind of parallelism: the comments of the lines that communicate in each step, and a phase that PyTorch names.
PARALLELISM = {
    "ddp": (["backward"], "DistributedDataParallel.forward"),
    "fsdp": (["forward", "backward"], "FSDP::all_gather"),
    "tensor": (["forward", "mean"], "Optimizer.step"),
    "pipeline": (["schedule"], "Forward 1"),
    "compiled": (["compiled"], ""),
    "hooked": (["backward"], "DistributedDataParallel.forward"),
}
# For each delay: the words for it, and the comment of its line.
DELAYS = {
    "loader": ("waiting for its DataLoader", "next batch"),
    "workers": ("waiting for its DataLoader", "next batch"),
    "layer": ("computing", "layer"),
    "collect": ("collecting garbage", "collect"),
    "garbage": ("collecting garbage", "allocate"),
}
# For each fault: the outcomes that are true of it, and the comments of the lines that its finding must name.
FAULTS = {
    "skip": ("hung", ["loss", "tokens"]),
    "reorder": ("hung", ["loss", "early tokens"]),
    "uneven": ("hung failed", ["backward", "barrier"]),
    "uneven_exit": ("hung failed", ["backward"]),
    "shape": ("hung failed", ["tokens"]),
    "raise": ("failed", ["raise"]),
    "kill": ("failed", ["tokens"]),
    "stop": ("hung", ["tokens", "backward"]),
    "sleep": ("hung", ["sleep", "backward"]),
    "future": ("hung", ["sleep", "future"]),
    "timeout": ("hung", ["sleep", "backward"]),
    "new_group": ("hung", ["new group", "backward"]),
    "rendezvous": ("hung", ["download"]),
    "early": ("failed", ["config"]),
}


def site(program, comment):
    lines = (PROGRAMS / program).read_text().splitlines()
    return f"{program}:{next(number for number, line in enumerate(lines, 1) if line.endswith('# ' + comment))}"


def torchrun(ranks, program, *arguments, options=()):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *options]
    return [*launcher, "--master-addr", "127.0.0.1", str(PROGRAMS / program), *arguments]


def output(command):
    ran = subprocess.run([*TIMEOUT, *command], capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "commtrace: warning" not in ran.stderr, ran.stdout + ran.stderr
    return ran.stdout


def traced(command):
    return [commtrace, "exec", "-o", "trace", *(["--gpu-detail", "kernels"] if ON_GPU else []), "--", *command]


def ask(verb, *options):
    ran = subprocess.run([commtrace, verb, "--json", *options, "trace"], capture_output=True, check=False)
    return json.loads(ran.stdout or "null")


def whole_report(ranks):
    report = ask("report")
    facts = [report[key] for key in ("ranks", "complete", "undecoded_calls", "outcome")] + [len(report["attempts"])]
    assert facts == [ranks, True, 0, "finished", 1], (facts, report["notes"])
    assert ask("check")["findings"] == [], ask("check")
    return report


def compare_with_flight_recorder(report, entries):
    def size(entry, side):
        tensors = zip(entry[f"{side}_sizes"], entry[f"{side}_dtypes"], strict=True)
        return sum(math.prod(shape) * ELEMENT_BYTES[dtype] for shape, dtype in tensors)

    entries = [(rank, it) for rank, own in enumerate(entries) for it in own if not it["is_p2p"]]
    entries = [(rank, it) for rank, it in entries if "coalesced" not in it["profiling_name"] or it["input_sizes"]]
    groups = [(rank, it) for it in report["communicators"] if it["layer"] == "torch" for rank in it["ranks"]]
    counts = {
        (rank["rank"], it["name"], it["description"]): rank["last_enqueued"]["sequence"]
        for rank, it in groups
        if rank["last_enqueued"]
    }
    assert counts == collections.Counter((rank, *it["process_group"]) for rank, it in entries), counts
    # NCCL's barrier is an allreduce of one element.
    expected = sum(max(size(it, "input"), size(it, "output")) for _, it in entries if "barrier" not in it["profiling_name"])
    rows = [it for it in report["functions"] if it["layer"] == "torch" and it["name"] not in ("send", "recv")]
    assert sum(it["bytes"] for it in rows) == expected, (rows, expected)


def parallel(kinds):
    """The losses are those of an untraced job, and the calls are those that PyTorch's own tools saw."""
    ranks = 4 if "tensor" in kinds else 2
    untraced = sorted(output(torchrun(ranks, "parallel.py", kinds)).splitlines())
    assert len(untraced) == ranks and "0x" in untraced[-1], untraced
    assert sorted(output(traced(torchrun(ranks, "parallel.py", kinds, "."))).splitlines()) == untraced
    report = whole_report(ranks)

    profiles = [json.loads(Path(f"profile.{rank}.json").read_text()) for rank in range(ranks)]
    operators = [FUNCTIONS[name.removeprefix("c10d::")] for it in profiles for name in it["operators"]]
    calls = {it["name"]: it["calls"] for it in report["functions"] if it["name"] in FUNCTIONS.values()}
    profiled = collections.Counter(operators)
    # The profiler misses the calls that a hook makes on the backend's threads.
    assert calls == ({**profiled, "all_reduce": calls["all_reduce"]} if "hooked" in kinds else profiled), calls
    if "send" in calls:
        assert report["messages"]["nccl" if ON_GPU else "torch"]["matched"] == calls["send"], report["messages"]
    if "flight_recorder" in profiles[0]:
        compare_with_flight_recorder(report, [it["flight_recorder"] for it in profiles])

    sites = {it["site"] for it in report["sites"]}
    assert all(it.startswith(("parallel.py:", "job.py:")) for it in sites), sites
    for comments, phase in (PARALLELISM[kind] for kind in kinds.split(",")):
        assert {site("parallel.py", comment) for comment in comments} <= sites, sites
        assert not phase or any(it["name"].startswith(phase) for it in report["regions"]), report["regions"]


def inductor():
    """Neither the code that Inductor writes nor its compile workers are taken for the user's."""
    os.environ.update(COMPILER="inductor", TORCHINDUCTOR_CACHE_DIR=str(Path("cache").resolve()))
    output(traced(torchrun(2, "parallel.py", "compiled")))
    rows = [it for it in whole_report(2)["sites"] if it["function"] == "all_reduce"]
    assert [(it["site"], it["calls"]) for it in rows] == [(site("parallel.py", "compiled"), 8)], rows


def assert_late(report, words, line):
    cause = report["root_causes"][0]
    assert report["verdict"].startswith("Rank 1 is ") and cause["rank"] == 1, report["verdict"]
    assert words in report["verdict"] and line in report["verdict"], report["verdict"]


def slow(delay):
    output(traced(torchrun(2, "slow.py", delay)))
    # The script's other code need not be what a GPU waits for, so only the call after it is named.
    words, comment = ("", "backward") if ON_GPU and delay == "layer" else DELAYS[delay]
    assert_late(whole_report(2), words, site("slow.py", comment))


def transformers(launcher):
    program = "language_model.py"
    # On the CPU, accelerate starts several processes only through torchrun, which it calls for this option.
    accelerate = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    output(traced(torchrun(2, program) if launcher == "torchrun" else [*accelerate, str(PROGRAMS / program)]))
    report = whole_report(2)
    assert_late(report, "waiting for its DataLoader", site(program, "train"))
    assert site(program, "tokenize") in [it["site"] for it in report["root_causes"][0]["code"]], report["root_causes"][0]
    assert {it["name"]: it["calls"] for it in report["functions"]}["DDP.finalize_backward"] == 2 * 45


def kill_once_hung(command):
    """Lets the job run until it ends or hangs, and then kills all of it at once."""
    job = subprocess.Popen([*TIMEOUT, *traced(command)], start_new_session=True)
    status = None
    while job.poll() is None and not (status and status["outcome"] == "hung"):
        time.sleep(0.5)
        status = ask("status")
    if job.poll() is None:
        # A dead job is known only up to its last pulse.
        time.sleep(2)
        # Each worker has a session of its own.
        for pid in [-job.pid, *(it["pid"] for it in status["ranks"] if it["running"])]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        job.wait()
        while any(it["running"] for it in ask("status")["ranks"]):
            time.sleep(0.1)


def assert_blamed(check, outcomes, lines):
    errors = [it for it in check["findings"] if it["severity"] == "error"]
    assert check["outcome"] in outcomes.split() and errors, check
    assert all(it["culprits"] == [1] for it in errors), check
    assert all(line in errors[0]["sites"] and line in check["verdict"] for line in lines), (lines, check)


def hang(fault):
    command = torchrun(3, "hangs.py", fault)
    if fault == "timeout":
        assert subprocess.run([*TIMEOUT, *traced(command)], check=False).returncode == 1
    else:
        kill_once_hung(command)
    outcomes, comments = FAULTS[fault]
    assert_blamed(ask("check"), outcomes, [site("hangs.py", comment) for comment in comments])


def restart():
    # In the agent's store, gloo would find the addresses of the first attempt.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    options = ["--max-restarts", "1", "--standalone", "--local-addr", "127.0.0.1"]
    output(traced(torchrun(2, "hangs.py", "restart", options=options)))
    first, second = ask("report")["attempts"]
    assert (first["failed"], second["failed"], second["ranks"]) == (True, False, 2), (first, second)
    assert all(it in first["ending"] for it in ("ank 1", "KeyError", site("hangs.py", "raise"))), first
    assert ask("report", "--attempt", "2")["outcome"] == "finished"


def run(case):
    name, *arguments = case.split(":")
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ):
        os.chdir(scratch)
        try:
            globals()[name](*arguments)
        except AssertionError:
            traceback.print_exc()
            return False
        finally:
            os.chdir("/")
    return True


ALL = [
    "parallel:ddp,fsdp,pipeline,compiled",
    "parallel:tensor,hooked",
    *(f"slow:{delay}" for delay in DELAYS),
    *(f"hang:{fault}" for fault in FAULTS),
    "restart",
    "inductor",
]
commtrace = str(Path(sys.argv[1]).resolve())
os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="1", HF_HUB_OFFLINE="1")
failed = [case for case in sys.argv[2:] or ALL if not run(case)]
sys.exit(f"FAILED: {' '.join(failed)}" if failed else 0)
