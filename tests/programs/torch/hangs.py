"""hangs.py FAULT: training in which rank 1 goes wrong in the fifth step, or before the first."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from job import start
from torch import nn

fault = sys.argv[1]
is_culprit = os.environ["RANK"] == "1"
if is_culprit and fault == "rendezvous":
    time.sleep(600)  # download
if is_culprit and fault == "early":
    open("/no/such/config")  # noqa: SIM115 # config
if is_culprit and fault == "restart" and os.environ["TORCHELASTIC_RESTART_COUNT"] != "0":
    fault = None

rank, size, device = start(timeout=4 if fault == "timeout" else 120)
side = dist.new_group()
model = nn.parallel.DistributedDataParallel(nn.Linear(16, 16).to(device))
for step in range(5 if is_culprit and fault in ("uneven", "uneven_exit") else 6):
    now = fault if is_culprit and step == 4 else None
    if now in ("raise", "restart"):
        raise KeyError(step)  # raise
    if now == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if now == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    if now in ("sleep", "timeout", "future"):
        time.sleep(600)  # sleep
    if fault == "future":
        dist.all_reduce(torch.ones(2, device=device), async_op=True).get_future().wait()  # future
    if fault == "new_group" and step == 4 and not is_culprit:
        dist.new_group()  # new group
    model(torch.ones(4, 16, device=device)).sum().backward()  # backward
    loss, tokens = torch.ones(1, device=device), torch.ones((3, 5) if now == "shape" else (3, 4), device=device)
    if now == "reorder":
        dist.all_reduce(tokens, group=side)  # early tokens
    if now != "skip":
        dist.all_reduce(loss)  # loss
    if now != "reorder":
        dist.all_reduce(tokens, group=side)  # tokens
if fault != "uneven_exit":
    dist.barrier()  # barrier
dist.destroy_process_group()
