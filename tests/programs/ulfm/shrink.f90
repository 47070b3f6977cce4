! The last rank dies. The others acknowledge that, agree, revoke and shrink, through two interfaces.
subroutine with_integers(survivors)
  implicit none
  include 'mpif.h'
  include 'mpif-ext.h'
  integer :: survivors, comm, size, class, error, status
  logical :: is_revoked

  call MPIX_Comm_revoke(MPI_COMM_WORLD, error)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, is_revoked, error)
  call MPI_Barrier(MPI_COMM_WORLD, status)
  call MPI_Error_class(status, class, error)
  if (.not. is_revoked .or. class /= MPIX_ERR_REVOKED) error stop 'not revoked'
  call MPIX_Comm_shrink(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_size(comm, size, error)
  if (size /= survivors) error stop 'not shrunk'
end subroutine

program shrink
  use mpi_f08
  use mpi_f08_ext
  implicit none
  integer :: rank, ranks, error, class, count
  integer, asynchronous :: flag
  type(MPI_Group) :: failed
  type(MPI_Request) :: request

  call MPI_Init()
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (rank == ranks - 1) call kill(getpid(), 9)

  flag = not(ishft(1, rank))
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag, error)
  call MPI_Error_class(error, class)
  if (class /= MPIX_ERR_PROC_FAILED .or. flag /= -ishft(1, ranks - 1)) error stop 'no agreement'
  call MPIX_Comm_get_failed(MPI_COMM_WORLD, failed, error)
  call MPI_Group_size(failed, count)
  if (count /= 1) error stop 'no failed rank'
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, ranks, count, error)
  flag = 2 + min(rank, 1)
  call MPIX_Comm_iagree(MPI_COMM_WORLD, flag, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  if (count /= 1 .or. error /= MPI_SUCCESS .or. flag /= 2) error stop 'not acknowledged'
  call with_integers(ranks - 1)
  call MPI_Finalize()
  print '(a)', 'ok'
end program
