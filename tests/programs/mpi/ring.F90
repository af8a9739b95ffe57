! The calls of ring.c, through the binding that -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08 picks.
program ring_program
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif
#ifdef USE_MPI_F08
  type(MPI_Comm) :: ring
  type(MPI_Request) :: requests(4)
  type(MPI_Status) :: statuses(4)
#else
  integer :: ring, requests(4), statuses(MPI_STATUS_SIZE, 4)
#endif
  integer :: rank, left, right, lap
  ! With a scalar, gfortran 12's debug information puts some calls on the program's first line.
  integer :: error(1)
  integer :: out(8) = 0, counts(0:2) = [1, 2, 4], offsets(0:2) = [0, 1, 3]
  integer, asynchronous :: in(8), more(8)

  call MPI_Init(error(1))
  call MPI_Comm_dup(MPI_COMM_WORLD, ring, error(1))
  call MPI_Comm_rank(ring, rank, error(1))
  left = mod(rank + 2, 3)
  right = mod(rank + 1, 3)

  do lap = 1, 3
    call MPI_Irecv(in, 8, MPI_INTEGER, MPI_ANY_SOURCE, 0, ring, requests(1), error(1))
    call MPI_Send(out, 4, MPI_INTEGER, right, 0, ring, error(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error(1))
  end do
  call MPI_Barrier(ring, error(1))

  call MPI_Irecv(in, 8, MPI_INTEGER, left, 1, ring, requests(1), error(1))
  call MPI_Irecv(more, 8, MPI_INTEGER, left, 2, ring, requests(2), error(1))
  call MPI_Isend(out, 2, MPI_INTEGER, right, 1, ring, requests(3), error(1))
  call MPI_Isend(out, 3, MPI_INTEGER, right, 2, ring, requests(4), error(1))
  call MPI_Waitall(4, requests, statuses, error(1))
  call MPI_Sendrecv(out, 5, MPI_INTEGER, left, 3, in, 8, MPI_INTEGER, right, 3, ring, MPI_STATUS_IGNORE, error(1))
  call pass_on(6)
  call pass_on(7)

  call MPI_Allreduce(MPI_IN_PLACE, out, 2, MPI_INTEGER, MPI_SUM, ring, error(1))
  call MPI_Allgatherv(out, counts(rank), MPI_INTEGER, in, counts, offsets, MPI_INTEGER, ring, error(1))
  call MPI_Barrier(ring, error(1))
  call MPI_Comm_free(ring, error(1))
  call MPI_Finalize(error(1))

contains

  ! Under -fstack-arrays its frame differs in size from call to call.
  subroutine pass_on(count)
    integer, intent(in) :: count
    integer :: sent(count * 100), which
    sent = count
    requests(1) = MPI_REQUEST_NULL
    call MPI_Irecv(in, count, MPI_INTEGER, left, 4, ring, requests(2), error(1))
    call MPI_Send(sent, count, MPI_INTEGER, right, 4, ring, error(1))
    call MPI_Waitany(2, requests, which, MPI_STATUS_IGNORE, error(1))
  end subroutine

end program
