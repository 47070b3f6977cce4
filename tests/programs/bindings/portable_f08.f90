! What a program takes from any library's mpi_f08: sentinels, operators, constants and callbacks.
module procedures
  use mpi_f08
  implicit none
  integer :: raised = MPI_SUCCESS
contains
  subroutine subtract(from, into, count, datatype)
    use, intrinsic :: iso_c_binding
    type(c_ptr), value :: from, into
    integer :: count
    type(MPI_Datatype) :: datatype
    integer, pointer :: left(:), right(:)
    call c_f_pointer(from, left, [count])
    call c_f_pointer(into, right, [count])
    if (datatype == MPI_INTEGER) right = left - right
  end subroutine

  subroutine note_error(comm, code)
    type(MPI_Comm) :: comm
    integer :: code
    if (comm == MPI_COMM_SELF) call MPI_Error_class(code, raised)
  end subroutine

  logical function keeps_its_size(anything)
    class(*) :: anything
    class(*), allocatable :: copy
    allocate(copy, source=anything)
    keeps_its_size = storage_size(copy) == 32
  end function
end module

program portable_f08
  use procedures
  implicit none
  integer :: rank, ranks, left, right
  character(4096) :: program, path

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  call get_command_argument(0, program)
  call get_command_argument(1, path)
  if (path == '') then
    call meet_parent()
  else
    call buffers()
    call objects()
    call callbacks()
    call file()
    call spawn()
    print '(a)', 'passed'
  end if
  call MPI_Finalize()

contains

  subroutine buffers()
    integer, volatile :: total, received
    integer(MPI_ADDRESS_KIND) :: address(1)
    type(MPI_Datatype) :: absolute
    type(MPI_Request) :: requests(2)
    type(MPI_Status) :: statuses(2)
    integer :: count

    total = 1
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    if (total /= ranks) error stop 1
    call MPI_Get_address(received, address(1))
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute)
    call MPI_Type_commit(absolute)
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, right, 5, MPI_BOTTOM, 1, absolute, left, 5, &
                      MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_F_sync_reg(received)
    if (received /= left .or. MPI_STATUS_IGNORE%MPI_TAG /= 0) error stop 2

    call MPI_Isend(rank, 1, MPI_INTEGER, right, 6, MPI_COMM_WORLD, requests(1))
    call MPI_Irecv(received, 1, MPI_INTEGER, MPI_ANY_SOURCE, 6, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, statuses)
    call MPI_Get_count(statuses(2), MPI_INTEGER, count)
    if (statuses(2)%MPI_SOURCE /= left .or. count /= 1) error stop 3
    call MPI_Irecv(received, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    if (requests(1) /= MPI_REQUEST_NULL .or. MPI_STATUSES_IGNORE(1)%MPI_TAG /= 0) error stop 4
  end subroutine

  subroutine objects()
    use, intrinsic :: iso_c_binding
    type(MPI_Comm) :: ring
    type(MPI_Win) :: window
    type(c_ptr) :: memory
    integer(MPI_ADDRESS_KIND) :: value
    integer :: sources, targets, size
    logical :: flag

    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [left], MPI_UNWEIGHTED, 1, [right], &
                                        MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring)
    call MPI_Dist_graph_neighbors_count(ring, sources, targets, flag)
    if (flag .or. sources /= 1) error stop 5
    call MPI_Win_allocate(24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, ring, memory, window)
    call MPI_Win_get_attr(window, MPI_WIN_SIZE, value, flag)
    if (value /= 24) error stop 6
    call MPI_Win_get_attr(window, MPI_WIN_BASE, value, flag)
    if (value /= transfer(memory, value)) error stop 7
    call MPI_Win_free(window)
    if (.not. (window == MPI_WIN_NULL .and. keeps_its_size(MPI_COMM_WORLD))) error stop 8
    call MPI_Sizeof((1d0, 1d0), size)
    if (size /= 16) error stop 9
  end subroutine

  subroutine callbacks()
    type(MPI_Comm) :: copy
    type(MPI_Op) :: op
    type(MPI_Errhandler) :: handler
    integer(MPI_ADDRESS_KIND) :: value
    integer :: key, number, code
    logical :: found

    value = 2_MPI_ADDRESS_KIND**40
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, value)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, value + 1)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy)
    call MPI_Comm_get_attr(copy, key, value, found)
    if (.not. found .or. value /= 2_MPI_ADDRESS_KIND**40 + 1) error stop 10

    number = 3
    call MPI_Op_create(subtract, .false., op)
    call MPI_Reduce_local(10, number, 1, MPI_INTEGER, op)
    if (number /= 7) error stop 11
    call MPI_Comm_create_errhandler(note_error, handler)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler)
    call MPI_Send(number, 1, MPI_INTEGER, 1, 0, MPI_COMM_SELF, code)
    if (raised /= MPI_ERR_RANK) error stop 12
  end subroutine

  subroutine file()
    type(MPI_File) :: handle
    integer :: number

    call MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, handle)
    call MPI_File_write_at_all(handle, 4_MPI_OFFSET_KIND * rank, rank, 1, MPI_INTEGER, &
                               MPI_STATUS_IGNORE)
    call MPI_File_sync(handle)
    call MPI_Barrier(MPI_COMM_WORLD)
    call MPI_File_read_at(handle, 4_MPI_OFFSET_KIND * left, number, 1, MPI_INTEGER, &
                          MPI_STATUS_IGNORE)
    call MPI_File_close(handle)
    if (number /= left .or. handle /= MPI_FILE_NULL) error stop 13
  end subroutine

  subroutine spawn()
    type(MPI_Comm) :: child
    integer :: arguments

    call MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, child, &
                        MPI_ERRCODES_IGNORE)
    call MPI_Bcast(arguments, 1, MPI_INTEGER, 0, child)
    if (arguments /= 0) error stop 14
    call MPI_Comm_disconnect(child)
  end subroutine

  subroutine meet_parent()
    type(MPI_Comm) :: parent
    integer :: arguments

    arguments = command_argument_count()
    call MPI_Comm_get_parent(parent)
    call MPI_Bcast(arguments, 1, MPI_INTEGER, MPI_ROOT, parent)
    call MPI_Comm_disconnect(parent)
  end subroutine
end program
