! Exits with 0 if the ranks add up.
program sum
  use mpi
  implicit none
  integer :: one, total, error

  one = 1
  call MPI_Init(error)
  call MPI_Allreduce(one, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  if (total /= 2) error stop
end program
