"""The same call from two lines, which natively come from one place in mpi4py."""

from mpi4py import MPI

world, data = MPI.COMM_WORLD, bytearray(8)
for _ in range(10):
    if world.rank == 0:
        world.Send(data, 1)  # first
        world.Send(data, 1)  # second
    else:
        [world.Recv(data, 0) for _ in range(2)]
