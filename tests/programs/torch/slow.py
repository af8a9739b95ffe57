"""slow.py FAULT: DDP in which rank 1 loses 40 ms in each step, in one of several ways."""

import gc
import sys
import time

import torch
from job import start
from torch import nn
from torch.utils.data import DataLoader, Dataset

DELAY, STEPS = 0.04, 120


class Samples(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if fault in ("loader", "workers"):
            time.sleep(DELAY)  # read
        return torch.ones(32)


class Normalise(nn.Module):
    def forward(self, values):
        end = time.perf_counter() + (DELAY if fault == "layer" else 0)
        _ = all(iter(lambda: time.perf_counter() < end, False))  # layer
        return values / 2


def log_step():
    if fault == "collect":
        gc.collect()  # collect
    if fault == "garbage":
        gc.set_threshold(100, 1, 1)
        _ = [[] for _ in range(len(kept) // 2)]  # allocate
        gc.set_threshold(0)


rank, _, device = start()
fault = sys.argv[1] if rank == 1 else None
kept = [[] for _ in range(100_000)]
layers = nn.Sequential(nn.Linear(32, 32), Normalise(), nn.Linear(32, 32))
model = nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for batch in DataLoader(Samples(), num_workers=int(sys.argv[1] == "workers")):  # next batch
    optimizer.zero_grad()
    model(batch.to(device)).sum().backward()  # backward
    optimizer.step()
    log_step()
torch.distributed.destroy_process_group()
