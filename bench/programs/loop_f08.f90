! loop.c with calls that repeat, through the mpi_f08 binding. Prints the same line, without the memory.
program loop_f08
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use mpi_f08
  implicit none
  integer, parameter :: batches = 15, iterations = 40000
  real(real64) :: from = 0, nanos_per_call(batches)
  real(real64), asynchronous :: to
  integer(int64) :: begin, finish, rate
  type(MPI_Request) :: request
  integer :: batch, i

  call MPI_Init()
  do batch = 1, batches
    call system_clock(begin, rate)
    do i = 1, iterations
      call MPI_Irecv(to, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, request)
      call MPI_Send(from, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
    end do
    call system_clock(finish)
    nanos_per_call(batch) = (finish - begin) * (1d9 / rate) / (3 * iterations)
  end do
  do i = 1, batches / 2
    nanos_per_call(minloc(nanos_per_call, 1)) = huge(from)
  end do
  print '(a, f0.3, 1x, i0, a)', 'result ', minval(nanos_per_call), 3 * batches * iterations, ' 0'
  call MPI_Finalize()
end program
