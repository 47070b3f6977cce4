! The module mpi: statuses, indices and attribute callbacks.
program use_mpi
  use mpi
  implicit none
  integer :: ierror, rank, ranks, left, received, which, key, copy
  integer :: requests(2), status(MPI_STATUS_SIZE)
  integer(MPI_ADDRESS_KIND) :: value
  logical :: found
  external :: add_state

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  left = modulo(rank - 1, ranks)

  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(received, 1, MPI_INTEGER, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, requests(2), ierror)
  call MPI_Send(rank, 1, MPI_INTEGER, modulo(rank + 1, ranks), 3, MPI_COMM_WORLD, ierror)
  call MPI_Waitany(2, requests, which, status, ierror)
  if (which /= 2 .or. received /= left .or. status(MPI_SOURCE) /= left) error stop 1
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)

  value = 5
  call MPI_Comm_create_keyval(add_state, MPI_COMM_NULL_DELETE_FN, key, 10_MPI_ADDRESS_KIND, ierror)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value, ierror)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierror)
  call MPI_Comm_get_attr(copy, key, value, found, ierror)
  if (.not. found .or. value /= 15) error stop 2
  call MPI_Comm_free(copy, ierror)
  if (copy /= MPI_COMM_NULL) error stop 3

  call MPI_Finalize(ierror)
  print '(a)', 'passed'
end program

subroutine add_state(comm, keyval, state, original, copied, flag, code)
  use mpi
  implicit none
  integer :: comm, keyval, code
  integer(MPI_ADDRESS_KIND) :: state, original, copied
  logical :: flag
  copied = original + state
  flag = comm == MPI_COMM_WORLD
  code = MPI_SUCCESS
end subroutine
