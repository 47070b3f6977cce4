! The module mpi: statuses, indices and attribute callbacks.
program use_mpi
  use mpi
  implicit none
  integer :: ierror, rank, ranks, left, received, which, key, copy, file, bytes
  integer :: requests(2), status(MPI_STATUS_SIZE)
  integer(MPI_ADDRESS_KIND) :: value
  logical :: found
  character(4096) :: path
  external :: add_state, negate, integer_extent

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

  call MPI_Sizeof(requests, bytes, ierror)
  if (bytes /= 4 .or. ierror /= MPI_SUCCESS) error stop 4
  call MPI_Sizeof((1d0, 1d0), bytes, ierror)
  if (bytes /= 16) error stop 5
  call MPI_Sizeof([1d0], bytes, ierror)
  if (bytes /= 8) error stop 6

  ! Writing negates and reading does not.
  call MPI_Register_datarep('negated', MPI_CONVERSION_FN_NULL, negate, integer_extent, &
                            4_MPI_ADDRESS_KIND, ierror)
  call get_command_argument(1, path)
  call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierror)
  call MPI_File_set_view(file, 4_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'negated', &
                         MPI_INFO_NULL, ierror)
  call MPI_File_write_at(file, 0_MPI_OFFSET_KIND, rank + 7, 1, MPI_INTEGER, status, ierror)
  call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, received, 1, MPI_INTEGER, status, ierror)
  if (ierror /= MPI_SUCCESS .or. received /= -(rank + 7)) error stop 7
  call MPI_File_close(file, ierror)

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

subroutine negate(user, datatype, count, file, position, state, code)
  use mpi
  implicit none
  integer :: user(*), datatype, count, file(count), code
  integer(MPI_OFFSET_KIND) :: position
  integer(MPI_ADDRESS_KIND) :: state
  file = -user(position + 1:position + count)
  code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER .and. state == 4)
end subroutine

subroutine integer_extent(datatype, extent, state, code)
  use mpi
  implicit none
  integer :: datatype, code
  integer(MPI_ADDRESS_KIND) :: extent, state
  extent = state
  code = merge(MPI_SUCCESS, MPI_ERR_TYPE, datatype == MPI_INTEGER)
end subroutine
