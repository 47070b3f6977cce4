! The callbacks of mpi_f08, through their abstract interfaces.
module procedures
  use mpi_f08
  use, intrinsic :: iso_c_binding
  implicit none
  integer :: handled = MPI_SUCCESS
contains
  subroutine query(state, status, e)
    integer(MPI_ADDRESS_KIND) :: state
    type(MPI_Status) :: status
    integer :: e
    status%MPI_TAG = int(state)
    e = MPI_ERR_OTHER
  end subroutine

  subroutine release(state, e)
    integer(MPI_ADDRESS_KIND) :: state
    integer :: e
    state = state + 1
    e = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, complete, e)
    integer(MPI_ADDRESS_KIND) :: state
    logical :: complete
    integer :: e
    if (.not. complete) state = state * 10
    e = MPI_SUCCESS
  end subroutine

  subroutine add(from, to, count, datatype)
    type(c_ptr), value :: from, to
    integer(MPI_COUNT_KIND) :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:), b(:)
    call c_f_pointer(from, a, [count])
    call c_f_pointer(to, b, [count])
    if (datatype == MPI_INTEGER) b = a + b
  end subroutine

  subroutine note(file, code)
    type(MPI_File) :: file
    integer :: code
    if (file /= MPI_FILE_NULL) handled = code
  end subroutine

  subroutine negate(user, datatype, count, file, position, state, e)
    type(c_ptr), value :: user, file
    type(MPI_Datatype) :: datatype
    integer(MPI_COUNT_KIND) :: count
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer :: e
    integer, pointer :: a(:), b(:)
    call c_f_pointer(user, a, [position + count])
    call c_f_pointer(file, b, [count])
    a(position + 1:) = -b
    e = MPI_SUCCESS
  end subroutine

  subroutine measure(datatype, extent, state, e)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: e
    extent = state
    e = MPI_SUCCESS
  end subroutine
end module

program callbacks
  use procedures
  implicit none
  procedure(MPI_Grequest_query_function), pointer :: on_query
  procedure(MPI_Grequest_free_function), pointer :: on_free
  procedure(MPI_Grequest_cancel_function), pointer :: on_cancel
  procedure(MPI_User_function_c), pointer :: on_reduce
  procedure(MPI_File_errhandler_function), pointer :: on_error
  procedure(MPI_Datarep_conversion_function_c), pointer :: on_read
  procedure(MPI_Datarep_extent_function), pointer :: on_extent
  procedure(MPI_Type_copy_attr_function), pointer :: on_copy
  procedure(MPI_Type_delete_attr_function), pointer :: on_delete
  integer(MPI_ADDRESS_KIND), volatile :: state
  integer(MPI_COUNT_KIND) :: counts(4)
  type(MPI_Request) :: requests(2)
  type(MPI_Datatype) :: original, copy
  type(MPI_Errhandler) :: handler
  type(MPI_File) :: file
  type(MPI_Op) :: op
  character(4096) :: path
  integer :: values(2), which, key, e
  logical :: found

  call MPI_Init()
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  on_query => query
  on_free => release
  on_cancel => cancel
  requests = MPI_REQUEST_NULL
  call MPI_Grequest_start(on_query, on_free, on_cancel, state, requests(2))
  state = 4
  call MPI_Cancel(requests(2))
  call MPI_Grequest_complete(requests(2))
  call MPI_Waitany(2, requests, index=which, status=MPI_STATUS_IGNORE, ierror=e)
  if (state /= 41 .or. which /= 2 .or. e /= MPI_ERR_OTHER) error stop 1

  on_reduce => add
  values = [10, 20]
  call MPI_Op_create_c(on_reduce, .true., op)
  call MPI_Reduce_local([1, 2], values, 2, MPI_INTEGER, op)
  if (any(values /= [11, 22])) error stop 2

  on_copy => MPI_TYPE_DUP_FN
  on_delete => MPI_TYPE_NULL_DELETE_FN
  call MPI_Type_create_keyval(on_copy, on_delete, key, 0_MPI_ADDRESS_KIND)
  call MPI_Type_contiguous(2_MPI_COUNT_KIND, MPI_INTEGER, original)
  call MPI_Type_set_attr(original, key, 9_MPI_ADDRESS_KIND)
  call MPI_Type_dup(original, copy)
  call MPI_Type_get_attr(copy, key, state, found)
  call MPI_Type_get_envelope(original, counts(1), counts(2), counts(3), counts(4), which)
  if (.not. found .or. state /= 9 .or. any(counts /= [0, 0, 1, 1])) error stop 3

  on_read => negate
  on_extent => measure
  on_error => note
  call get_command_argument(1, path)
  call MPI_Register_datarep_c('negated', on_read, MPI_CONVERSION_FN_NULL_C, on_extent, 4_MPI_ADDRESS_KIND)
  call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR, MPI_INFO_NULL, file)
  call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'negated', MPI_INFO_NULL)
  call MPI_File_write_at_all(file, 0_MPI_OFFSET_KIND, values, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  call MPI_File_read_at_all(file, 0_MPI_OFFSET_KIND, values, 2, MPI_INTEGER, MPI_STATUS_IGNORE)
  if (any(values /= [-11, -22])) error stop 4
  call MPI_File_create_errhandler(on_error, handler)
  call MPI_File_set_errhandler(file, handler)
  call MPI_File_call_errhandler(file, MPI_ERR_IO)
  if (handled /= MPI_ERR_IO) error stop 5
  call MPI_File_close(file)

  call MPI_Finalize()
  print '(a)', 'passed'
end program
