"""accumulation.py STEPS MICROBATCHES EPOCHS: DDP with several buckets, which it reduces once for each optimizer step."""

import contextlib
import sys

import torch
import torch.distributed as dist
from torch import nn

steps, microbatches, epochs = map(int, sys.argv[1:])
dist.init_process_group("gloo")
layers = [nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)]
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers), bucket_cap_mb=0.1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(epochs):
    for step in range(steps):
        for microbatch in range(microbatches):
            with model.no_sync() if microbatch < microbatches - 1 else contextlib.nullcontext():
                loss = model(torch.randn(256, 64)).square().mean()
                loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            dist.all_reduce(loss.detach())
    dist.barrier()
dist.destroy_process_group()
