"""plain.py [LIBRARY]: a job that every version of PyTorch can run. It loads the library first."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist

libraries = [ctypes.CDLL(path) for path in sys.argv[1:]]
dist.init_process_group("gloo")
torch.manual_seed(1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
model(torch.full((2, 4), dist.get_rank() + 1.0)).sum().backward()  # backward
os.write(1, f"gradient {model.module.weight.grad[0, 0].item()}\n".encode())
dist.destroy_process_group()
time.sleep(0.3)  # See job.py.
