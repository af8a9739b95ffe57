! loop.c with one thread and calls that repeat, through the mpi_f08 binding. It does not measure its memory.
program loop_f08
  use, intrinsic :: iso_fortran_env, only: int64, real64, output_unit
  use mpi_f08
  implicit none
  integer, parameter :: iterations = 20000
  real(real64) :: from = 0
  real(real64), asynchronous :: to
  integer(int64) :: begin, finish, rate
  type(MPI_Request) :: request
  integer :: i, status

  call MPI_Init()
  do
    read (*, '()', iostat=status)
    if (status /= 0) exit
    call system_clock(begin, rate)
    do i = 1, iterations
      call MPI_Irecv(to, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, request)
      call MPI_Send(from, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD)
      call MPI_Wait(request, MPI_STATUS_IGNORE)
    end do
    call system_clock(finish)
    print '(a, f0.3, 1x, i0, a)', 'result ', (finish - begin) * (1d9 / rate) / (3 * iterations), 3 * iterations, ' 0'
    flush (output_unit)
  end do
  call MPI_Finalize()
end program
