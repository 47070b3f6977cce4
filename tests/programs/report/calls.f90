! One call through each of the modules. A comment marks each line that the tests look for.
subroutine smooth(values)
  use mpi
  real(8) :: values(3)
  integer :: error
  call MPI_Bcast(values, 3, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD, error) ! old
end subroutine

program calls
  use mpi_f08
  real(8) :: values(3) = 0
  integer :: step
  call MPI_Init()
  do step = 1, 10
    call smooth(values)
    call MPI_Allreduce(MPI_IN_PLACE, values, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD) ! first
    call MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD) ! second
  end do
  call MPI_Finalize()
end program
