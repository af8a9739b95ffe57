"""The calls of ring.c, through mpi4py."""

from array import array

from mpi4py import MPI


def integers(count):
    return array("i", [0] * count)


ring = MPI.COMM_WORLD.Dup()
left, right = (ring.rank + 2) % 3, (ring.rank + 1) % 3

for _ in range(3):
    request = ring.Irecv(integers(8), MPI.ANY_SOURCE, 0)
    ring.Send(integers(4), right, 0)
    request.Wait()
ring.Barrier()

receives = [ring.Irecv(integers(8), left, 1), ring.Irecv(integers(8), left, 2)]
sends = [ring.Isend(integers(2), right, 1), ring.Isend(integers(3), right, 2)]
MPI.Request.Waitall(receives + sends)
ring.Sendrecv(integers(5), left, 3, integers(8), right, 3)
for count in (6, 7):
    request = ring.Irecv(integers(count), left, 4)
    ring.Send(integers(count), right, 4)
    MPI.Request.Waitany([MPI.REQUEST_NULL, request])

counts = [1, 2, 4]
ring.Allreduce(MPI.IN_PLACE, integers(2))
ring.Allgatherv(integers(counts[ring.rank]), [integers(7), counts])
ring.Barrier()
ring.Free()
