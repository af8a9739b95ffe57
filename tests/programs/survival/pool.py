"""Each rank reduces 8 bytes, squares numbers in a pool of forked workers, and reduces their sum."""

import multiprocessing
import sys
from array import array

from mpi4py import MPI


def square(number):
    return number * number


total = array("q", [1])
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, total)
with multiprocessing.get_context("fork").Pool(3) as pool:
    total[0] += sum(pool.map(square, range(100)))
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, total)
sys.stdout.write(f"total {total[0]}\n")
