"""40 steps, in each of which rank 0 waits in a future for rank 1, which comes 40 ms late."""

import time

import torch
import torch.distributed as dist
from job import start

rank, _, device = start()
for step in range(40):
    time.sleep(0.04 * rank)
    works = [dist.all_reduce(torch.ones(4, device=device), async_op=True) for _ in range(1 + step % 2)]
    halves = [work.get_future().then(lambda summed: summed.value()[0] / 2) for work in works]
    del works
    assert (torch.futures.wait_all(halves) if step % 2 else [halves[0].wait()])[0][0] == 1  # wait

failed = torch.futures.Future()
failed.set_exception(KeyError("its own"))
work = dist.barrier(async_op=True)
future = work.get_future()
try:
    failed.wait()
    raise AssertionError("the exception is lost")
except KeyError:
    work.wait()
dist.destroy_process_group()
