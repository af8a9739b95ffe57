"""The last rank raises in its fourth step. With `slow`, none does, and the first takes its time at each step."""

import json
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def read_batch(step):
    if "slow" in sys.argv:
        time.sleep(0.3 * (world.rank == 0))
        return step
    return json.loads("{" if step == 3 and world.rank == world.size - 1 else "1")  # raises


for step in range(1000):
    world.allreduce(read_batch(step))
