"""solver.py MODE: as solver.c."""

import sys
import time
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD


def sum_over_ranks(own):
    world.Allreduce(array("d", [own]), array("d", [0]))  # helper


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def move_particles():
    burn(0.004)


def stiff_sources():
    burn(0.010)


def wait_for_licence():
    time.sleep(0.010)


def transport():
    move_particles()
    sum_over_ranks(1)  # transport


def chemistry(mode):
    if world.rank == 1:
        {"computing": stiff_sources, "sleeping": wait_for_licence}[mode]()
    sum_over_ranks(2)  # chemistry


for _ in range(70):
    transport()
    chemistry(sys.argv[1])  # main
