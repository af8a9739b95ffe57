"""Starts a rank on gloo, or with BACKEND=nccl on a GPU."""

import atexit
import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist

# A thread of gloo that frees its last work while Python shuts down aborts the process.
atexit.register(time.sleep, 0.3)


def start(timeout=120):
    backend, rank, device = os.environ.get("BACKEND", "gloo"), int(os.environ["RANK"]), torch.device("cpu")
    if backend == "nccl":
        # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        if torch.cuda.device_count() < int(os.environ["WORLD_SIZE"]):
            os.environ["NCCL_HOSTID"] = f"rank{rank}"
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    dist.init_process_group(backend, timeout=timedelta(seconds=timeout))  # init
    return rank, dist.get_world_size(), device
