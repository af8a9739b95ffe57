"""nested.py LIBRARY: 60 allreduces through backend.cpp, to each of which rank 1 comes 40 ms late."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist

rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])
os.environ["PROCESS"] = str(rank)
library = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
os.environ.setdefault("MASTER_PORT", "29501")
dist.init_process_group("gloo", rank=rank, world_size=2)
group = dist.new_group(group_desc="gradients")
library.replace_backend(group.group_name.encode())
for _ in torch.utils.data.DataLoader(range(60), collate_fn=lambda _: time.sleep(0.04 * rank)):  # late
    values = torch.full((100,), rank + 1, dtype=torch.int32)
    dist.all_reduce(values, group=group)  # sum
    assert values[0] == 3
library.disconnect()
dist.destroy_process_group()
time.sleep(0.3)  # See job.py.
