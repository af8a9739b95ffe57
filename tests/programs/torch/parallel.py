"""parallel.py KIND,... [OUT]: trains a small model with each kind of parallelism, and prints each loss's bits.

With OUT it runs under torch.profiler, and each rank writes the c10d operators that it saw to OUT/profile.RANK.json.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from job import start
from torch import nn

STEPS = 4
WIDTH = 32


def model_of(layers):
    torch.manual_seed(1)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(layers))).to(device)


def batch(seed):
    return torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(seed)).to(device)


def train(model, seed):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = model(batch(seed + 100 * step)).square().mean()  # forward
        loss.backward()  # backward
        optimizer.step()
        yield loss.item()


def ddp():
    return train(nn.parallel.DistributedDataParallel(model_of(4), bucket_cap_mb=0.005), rank)


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model, mesh = model_of(3), dist.init_device_mesh(device.type, (size,))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    return train(model, rank)


def tensor():
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    mesh = dist.init_device_mesh(device.type, (2, 2), mesh_dim_names=("dp", "tp"))
    model = parallelize_module(model_of(2), mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    for loss in train(model, mesh["dp"].get_local_rank()):
        mean = torch.tensor(loss, device=device)
        dist.all_reduce(mean, group=mesh["dp"].get_group())  # mean
        yield mean.item()


def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    model = model_of(size)[rank]
    schedule = ScheduleGPipe(PipelineStage(model, rank, size, device), 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        optimizer.zero_grad()
        losses, inputs = [], [batch(step)] if rank == 0 else []
        schedule.step(*inputs, target=batch(-step) if rank == size - 1 else None, losses=losses)  # schedule
        optimizer.step()
        yield from (loss.item() for loss in losses)


def compiled():
    from torch.distributed._functional_collectives import all_reduce

    @torch.compile(backend=os.environ.get("COMPILER", "aot_eager"))  # compiled
    def mean(values):
        return all_reduce(values.sin(), "sum", dist.group.WORLD).cos().mean()

    for step in range(STEPS):
        yield mean(batch(rank + 100 * step)).item()


def hooked():
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power

    model = nn.parallel.DistributedDataParallel(model_of(1))
    model.register_comm_hook(power.PowerSGDState(None, start_powerSGD_iter=2), power.powerSGD_hook)
    return train(model, rank)


profiler = torch.profiler.profile() if sys.argv[2:] else contextlib.nullcontext()
with profiler:
    rank, size, device = start()
    losses = [loss.hex() for kind in sys.argv[1].split(",") for loss in globals()[kind]()]
    dist.barrier()
sys.stdout.write(f"rank {rank}: {losses}\n")

if sys.argv[2:]:
    out = Path(sys.argv[2])
    profiler.export_chrome_trace(str(out / f"chrome.{rank}.json"))
    events = json.loads((out / f"chrome.{rank}.json").read_text())["traceEvents"]
    events = sorted((it for it in events if it.get("name", "").startswith("c10d::")), key=lambda it: it["ts"])
    seen = {"operators": [it["name"] for it in events]}
    name = "_dump_nccl_trace_json" if device.type == "cuda" else "_dump_fr_trace_json"
    if dump := getattr(torch._C._distributed_c10d, name, None):
        seen["flight_recorder"] = json.loads(dump()).get("entries", [])
    (out / f"profile.{rank}.json").write_text(json.dumps(seen))
dist.destroy_process_group()
