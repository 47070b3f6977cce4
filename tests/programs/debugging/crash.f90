! Crashes, or with an argument waits for ever.
module solver
contains
  subroutine relax(grid)
    integer, pointer :: grid
    grid = 1 ! relax
  end subroutine
end module

program crash
  use mpi_f08
  use solver
  integer, pointer :: grid => null()
  integer :: number
  call MPI_Init()
  if (command_argument_count() > 0) then
    call MPI_Recv(number, 1, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ! wait
  end if
  call MPI_Barrier(MPI_COMM_WORLD)
  call relax(grid) ! main
end program
