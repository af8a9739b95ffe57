"""Makes each call of torch.distributed once on two ranks, with sizes that tell them apart."""

import os

import torch
import torch.distributed as dist
from job import start

rank, size, device = start()
other = 1 - rank


def filled(*shape, dtype=torch.float32):
    return torch.full(shape, rank + 1, dtype=dtype, device=device)


def two(length):
    return [filled(length), filled(length)]


summed = filled(3, 5, dtype=torch.float64)
dist.all_reduce(summed, dist.ReduceOp.MAX)  # all_reduce
assert summed[0, 0] == 2
dist.broadcast(filled(7, dtype=torch.int32), 1)  # broadcast
dist.reduce(filled(9), 1)  # reduce
dist.all_gather(two(11), filled(11))  # all_gather
dist.group.WORLD._allgather_base(filled(26), filled(13)).wait()  # all_gather_into_tensor
dist.group.WORLD._reduce_scatter_base(filled(17), filled(34)).wait()  # reduce_scatter_tensor
dist.gather(filled(19), two(19) if rank == 0 else None)  # gather
dist.scatter(filled(23), two(23) if rank == 0 else None)  # scatter
dist.all_to_all_single(filled(58), filled(58))  # all_to_all_single
dist.barrier()  # barrier
dist.monitored_barrier()  # monitored_barrier

if rank == 0:
    dist.send(filled(29), 1, tag=4)  # send
    assert dist.recv(filled(31)) == 1  # recv from any
else:
    dist.recv(filled(29), 0, tag=4)  # recv
    dist.send(filled(31), 0)
for work in dist.batch_isend_irecv([dist.P2POp(call, filled(37), other) for call in (dist.isend, dist.irecv)]):
    work.wait()

work = dist.all_reduce(filled(41), async_op=True)  # polled
while not work.is_completed():
    pass
dist.all_reduce(filled(43), async_op=True).get_future().wait()  # future

try:
    dist.group.WORLD.allreduce([filled(1), filled(2)])  # refused
except (RuntimeError, ValueError) as error:
    os.write(1, f"{type(error).__name__}: {error}\n".encode())

alone = [dist.new_group([member], group_desc=f"only {member}") for member in range(2)]
dist.all_reduce(filled(47), group=alone[rank])  # alone
dist.barrier()
dist.destroy_process_group()
