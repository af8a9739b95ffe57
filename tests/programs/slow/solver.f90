! solver MODE: as solver.c.
module model
  use mpi
  use iso_c_binding
  implicit none
  integer :: rank
  double precision, volatile :: sink
  interface
    integer(c_int) function usleep(microseconds) bind(c)
      import
      integer(c_int), value :: microseconds
    end function
  end interface
contains
  subroutine sum_over_ranks(own)
    double precision :: own, all
    integer :: error
    call MPI_Allreduce(own, all, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error) ! helper
    sink = all
  end subroutine

  subroutine burn(seconds)
    double precision :: seconds, start, now
    integer :: i
    call cpu_time(start)
    do
      do i = 1, 20000
        sink = sink * 0.5 + i
      end do
      call cpu_time(now)
      if (now - start >= seconds) exit
    end do
  end subroutine

  subroutine move_particles()
    call burn(0.004d0)
    sink = 1
  end subroutine

  subroutine stiff_sources()
    call burn(0.010d0)
    sink = 2
  end subroutine

  subroutine wait_for_licence()
    sink = usleep(10000)
  end subroutine

  subroutine transport()
    call move_particles()
    call sum_over_ranks(1d0) ! transport
    sink = 3
  end subroutine

  subroutine chemistry(mode)
    character(*) :: mode
    if (rank == 1 .and. mode == 'computing') call stiff_sources()
    if (rank == 1 .and. mode == 'sleeping') call wait_for_licence()
    call sum_over_ranks(2d0) ! chemistry
    sink = 4
  end subroutine
end module

program solver
  use model
  implicit none
  character(20) :: mode
  integer :: step, error
  call get_command_argument(1, mode)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 70
    call transport()
    call chemistry(mode) ! main
  end do
  call MPI_Finalize(error)
end program
