! Makes the calls that tool.c wraps, through the module USE or else through mpif.h.
program traced
#ifdef USE
  use USE
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
#ifdef F08
  procedure(MPI_User_function) :: never
  type(MPI_Op) :: op
#else
  external never
  integer :: op
#endif
  integer :: numbers(6) = 1, ierror
  call MPI_Init(ierror)
  call MPI_Allreduce(MPI_IN_PLACE, numbers, 6, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  call MPI_Send(numbers(1:6:2), 3, MPI_INTEGER, MPI_PROC_NULL, 7, MPI_COMM_WORLD, ierror)
  call MPI_Op_create(never, .true., op, ierror)
  call MPI_Barrier(MPI_COMM_WORLD, ierror)
  call PMPI_Barrier(MPI_COMM_WORLD, ierror)
  call MPI_Finalize(ierror)
end program

#ifdef F08
subroutine never(in, inout, count, datatype)
  use mpi_f08, only: MPI_Datatype
  use iso_c_binding, only: c_ptr
  type(c_ptr), value :: in, inout
  integer :: count
  type(MPI_Datatype) :: datatype
#else
subroutine never()
#endif
  stop 1
end subroutine
