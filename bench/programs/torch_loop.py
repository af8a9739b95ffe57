"""torch_loop.py WORK BACKEND STORE: for each line of input, does a batch of steps or collectives and prints what one took.

WORK is "collective", or the width of a model's three layers.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable

# The type checker runs without PyTorch.
torch = importlib.import_module("torch")
dist = importlib.import_module("torch.distributed")


def step(width: int) -> Callable[[], None]:
    layers = [layer for _ in range(3) for layer in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.0), torch.randn(width // 8, width)

    def train() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return train


def collective() -> Callable[[], None]:
    values = torch.zeros(8)

    def reduce() -> None:
        dist.all_reduce(values)

    return reduce


def main() -> None:
    work, backend, store = sys.argv[1:]
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    torch.set_num_threads(1)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, rank=rank, world_size=size, store=dist.FileStore(store, size))
    run, count = (collective(), 1000) if work == "collective" else (step(int(work)), 5)
    for _ in sys.stdin:
        # The first finds the caches cold.
        run()
        start = time.perf_counter()
        for _ in range(count):
            run()
        print((time.perf_counter() - start) / count, flush=True)
    dist.destroy_process_group()


main()
