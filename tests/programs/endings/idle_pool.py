"""A pool of workers that gets one small task, and then none for four seconds."""

import time

from mpi4py.futures import MPIPoolExecutor

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        pool.submit(abs, -1).result()
        time.sleep(4)
        pool.submit(abs, -2).result()
