"""Two ranks of PyTorch under torch.profiler, each of which writes what that saw to OUT/profile.RANK.json."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

rank, out = int(os.environ["RANK"]), Path(sys.argv[1])
if torch.cuda.device_count() < 2:
    # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"rank{rank}"
device = torch.device("cuda", rank % torch.cuda.device_count())
torch.cuda.set_device(device)

activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
with torch.profiler.profile(activities=activities) as profile:
    dist.init_process_group("nccl", device_id=device)
    for _ in range(10):
        large = torch.ones(1 << 22, device=device)
        dist.all_reduce(large)  # all_reduce
    assert large[-1].item() == 2

    gathered = torch.empty(2 << 18, device=device)
    for _ in range(5):
        dist.all_gather_into_tensor(gathered, torch.full((1 << 18,), float(rank), device=device))  # all_gather
    assert gathered[-1].item() == 1

    message = torch.full((1000,), float(rank), device=device)
    for _ in range(3):
        if rank == 0:
            dist.send(message, 1)  # send
        else:
            dist.recv(message, 0)  # recv
    assert message[0].item() == 0

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512).to(device))
    for _ in range(4):
        model(torch.randn(8, 512, device=device)).sum().backward()
    torch.cuda.synchronize()

profile.export_chrome_trace(str(out / f"chrome.{rank}.json"))
events = json.loads((out / f"chrome.{rank}.json").read_text())["traceEvents"]
kernels = [(it["name"], it["dur"] * 1000) for it in events if it.get("cat") == "kernel" and "nccl" in it["name"]]
calls = [it["name"] for it in events if it.get("cat") == "user_annotation" and it["name"].startswith("nccl:")]
(out / f"profile.{rank}.json").write_text(json.dumps({"kernels": kernels, "calls": calls}))
dist.destroy_process_group()
