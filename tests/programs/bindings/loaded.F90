! A module for load_modules.c, with `-DUSE=mpi`, `-DUSE=mpi_f08`, or else mpif.h.
integer function works() bind(C)
#ifdef USE
  use USE
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: total, ranks, e
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  total = 3
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  call MPI_Probe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
  works = merge(1, 0, total == 3 * ranks .and. all(transfer(MPI_STATUS_IGNORE, [0]) == 0))
end function
