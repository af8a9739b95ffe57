"""spawn.py [FAULT]: starts its own two ranks, each with a DataLoader's worker. With FAULT, rank 1 raises an exception."""

import sys
import time

import torch
import torch.distributed as dist


def train(rank):
    dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(5, 3), num_workers=1)):
        if sys.argv[1:] and (rank, step) == (1, 3):
            raise KeyError(step)  # raise
        dist.all_reduce(batch)  # sum
    dist.destroy_process_group()
    time.sleep(0.3)  # See job.py.


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2)
