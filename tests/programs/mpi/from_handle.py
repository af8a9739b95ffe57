"""Takes MPI's functions from a dlopen handle. Rank 0 sends 5 bytes, which rank 1 prints.

The argument is the library's path.
"""

import ctypes
import sys

mpi = ctypes.CDLL(sys.argv[1])
if hasattr(mpi, "ompi_mpi_comm_world"):
    world = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_comm_world"))
    byte = ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_byte"))
elif "libmpi_abi" in sys.argv[1]:
    world, byte = ctypes.c_void_p(0x101), ctypes.c_void_p(0x247)
else:
    world, byte = 0x44000000, 0x4C00010D

rank = ctypes.c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, ctypes.byref(rank))
if rank.value == 0:
    mpi.MPI_Send(b"hello", 5, byte, 1, 0, world)
else:
    text, status = ctypes.create_string_buffer(16), ctypes.create_string_buffer(64)
    mpi.MPI_Recv(text, 16, byte, 0, 0, world, status)
    print(text.value.decode())
mpi.MPI_Finalize()
