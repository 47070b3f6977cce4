! The module mpi_f08: typed handles, optional errors, keywords and large counts.
program use_f08
  use mpi_f08
  implicit none
  type(MPI_Comm) :: copy
  type(MPI_Info) :: info
  type(MPI_Status) :: status
  integer :: rank, ranks, left, ierror, class, length
  integer(MPI_COUNT_KIND) :: count
  real(8) :: grid(2, 2)
  character(8) :: value
  logical :: found

  call MPI_Init()
  call MPI_Comm_dup(MPI_COMM_WORLD, copy)
  call MPI_Comm_rank(comm=copy, rank=rank)
  call MPI_Comm_size(copy, ranks)
  left = modulo(rank - 1, ranks)

  grid = rank
  call MPI_Sendrecv_replace(grid, 4_MPI_COUNT_KIND, MPI_REAL8, modulo(rank + 1, ranks), 1, &
                            left, 1, copy, status)
  call MPI_Get_count(status, MPI_REAL8, count)
  if (any(grid /= left) .or. status%MPI_SOURCE /= left .or. count /= 4) error stop 1
  call MPI_Recv(grid, 4, MPI_REAL8, MPI_PROC_NULL, 0, copy, MPI_STATUS_IGNORE)
  if (MPI_STATUS_IGNORE%MPI_SOURCE /= 0) error stop 2

  call MPI_Info_create(info)
  call MPI_Info_set(info, ' colour ', 'green')
  length = len(value)
  call MPI_Info_get_string(info, 'colour', length, value, found)
  if (.not. found .or. value /= 'green' .or. length /= 5) error stop 3
  call MPI_Info_free(info)

  call MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN)
  call MPI_Bcast(grid, -1, MPI_REAL8, 0, copy, ierror)
  call MPI_Error_class(ierror, class)
  if (class /= MPI_ERR_COUNT) error stop 4
  call MPI_Comm_free(copy)
  if (copy /= MPI_COMM_NULL) error stop 5

  call MPI_Sizeof(grid, length)
  if (length /= 8) error stop 6
  call MPI_Sizeof('x', length)
  if (length /= 1) error stop 7
  call check_attributes_between_languages()

  call MPI_Finalize()
  print '(a)', 'passed'

contains

  subroutine check_attributes_between_languages()
    use, intrinsic :: iso_c_binding
    interface
      integer(c_int) function get_in_c(comm, key, value, flag) bind(C, name='PMPI_Comm_get_attr')
        import
        integer(c_int), value :: comm, key
        type(c_ptr) :: value
        integer(c_int) :: flag
      end function
      integer(c_int) function set_in_c(comm, key, value) bind(C, name='PMPI_Comm_set_attr')
        import
        integer(c_int), value :: comm, key
        integer(c_intptr_t), value :: value
      end function
    end interface
    integer(MPI_ADDRESS_KIND), parameter :: large = -2_MPI_ADDRESS_KIND**40
    integer(MPI_ADDRESS_KIND), pointer :: seen
    integer(MPI_ADDRESS_KIND) :: attribute
    type(c_ptr) :: address
    integer :: key, flag

    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, large)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, large)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy)
    call MPI_Comm_delete_attr(MPI_COMM_WORLD, key)
    if (get_in_c(copy%MPI_VAL, key, address, flag) /= MPI_SUCCESS) error stop 8
    call c_f_pointer(address, seen)
    if (flag == 0 .or. seen /= large) error stop 9

    if (set_in_c(copy%MPI_VAL, key, 17_c_intptr_t) /= MPI_SUCCESS) error stop 10
    call MPI_Comm_get_attr(copy, key, attribute, found)
    if (.not. found .or. attribute /= 17) error stop 11
    call MPI_Comm_free(copy)
  end subroutine
end program
