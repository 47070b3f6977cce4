! Array sections with gaps, in each kind of call of mpi_f08. Runs on two ranks.
module profile
  integer :: profiled = 0
end module

program sections
  use mpi_f08
  use profile
  implicit none
  type particle
    integer :: id
    real(8) :: x
    character(3) :: tag
  end type
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  ! `a` is this rank's data, `theirs` the peer's, and `wanted` what `b` should become.
  integer, asynchronous :: a(6, 5, 4), b(6, 5, 4)
  integer :: theirs(6, 5, 4), wanted(6, 5, 4), rank, peer, i
  type(MPI_Request) :: requests(2)

  if (.not. (MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING)) error stop 1
  call MPI_Init()
  call MPI_Comm_rank(world, rank)
  peer = 1 - rank
  a = reshape([(1000 * rank + i, i = 1, size(a))], shape(a))
  theirs = a + 1000 * (peer - rank)
  b = -1
  wanted = -1

  call every_length()
  call datatypes()
  call unusual_arrays()
  call persistent_and_partitioned()
  call collectives()
  call one_sided()
  call files()
  call refusals()
  call MPI_Finalize()
  print '(a)', 'passed'

contains

  subroutine check(what)
    character(*) :: what
    if (any(b /= wanted)) error stop what
    b = -1
    wanted = -1
  end subroutine

  ! The first `count` elements of `values`, followed by -1.
  function padded(values, count)
    integer :: values(:, :, :), count, padded(size(values))
    padded = reshape(values, shape(padded))
    padded(count + 1:) = -1
  end function

  subroutine every_length()
    integer :: count, received
    type(MPI_Status) :: statuses(2)
    do count = 0, 24
      call MPI_Irecv(b(6:1:-2, 2:5, ::3), count, MPI_INTEGER, peer, 0, world, requests(1))
      call MPI_Isend(a(2:5, ::2, 2:3), int(count, MPI_COUNT_KIND), MPI_INTEGER, peer, 0, world, requests(2))
      call MPI_Waitall(2, requests, statuses)
      call MPI_Get_count(statuses(1), MPI_INTEGER, received)
      if (received /= count) error stop 'count'
      wanted(6:1:-2, 2:5, ::3) = reshape(padded(theirs(2:5, ::2, 2:3), count), [3, 4, 2])
      call check('lengths')
    end do
    if (profiled /= 25) error stop 'profiling'
  end subroutine

  subroutine datatypes()
    type(MPI_Datatype) :: alternate
    character(40) :: packed(3, 2)
    integer :: position
    call MPI_Type_vector(3, 1, 2, MPI_INTEGER, alternate)
    call MPI_Type_commit(alternate)
    call MPI_Sendrecv(a(2, :, 1), 1, alternate, peer, 0, b(1, 1, 2:), 12, MPI_BYTE, peer, 0, world, MPI_STATUS_IGNORE)
    wanted(1, 1, 2:) = theirs(2, ::2, 1)
    call check('vector')

    b(3, 3, :) = a(3, 3, :)
    call MPI_Sendrecv_replace(b(3, 3, :), 2, MPI_2INTEGER, peer, 0, peer, 0, world, MPI_STATUS_IGNORE)
    wanted(3, 3, :) = theirs(3, 3, :)
    call check('pairs')

    position = 0
    call MPI_Pack(a(1, :, :), 20, MPI_INTEGER, packed(2, :), 80, position, world)
    position = 0
    call MPI_Unpack(packed(2, :), 80, position, b(4, :, :), 20, MPI_INTEGER, world)
    wanted(4, :, :) = a(1, :, :)
    call check('packing')
    call MPI_Type_free(alternate)
  end subroutine

  subroutine unusual_arrays()
    type(particle), asynchronous, target :: p(4), q(4)
    integer, allocatable, asynchronous :: grown(:, :)
    real(8), pointer :: x(:)
    character(3), asynchronous :: words(3)
    integer(MPI_ADDRESS_KIND) :: first, second
    p = [(particle(i, 10 * rank + i, 'abc'), i = 1, 4)]
    q = particle(0, 0, '...')
    x => q%x
    call start_receiving(x, requests(1))
    call MPI_Send(p%x, 4, MPI_REAL8, peer, 0, world)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (any(q%x /= 10 * peer + p%id) .or. any(q%id /= 0)) error stop 'components'

    words = merge('xyz', '...', rank == 0)
    call MPI_Ibcast(words(::2), 5, MPI_CHARACTER, 0, world, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (rank == 1 .and. any(words /= ['xyz', '...', 'xy.'])) error stop 'strings'

    call MPI_Get_address(a(3, 2, 1), first)
    call MPI_Get_address(a(3, 2:, 1), second)
    if (first /= second) error stop 'address'

    call send_anything(a(1, :, 1))
    wanted(:5, 1, 1) = theirs(1, :, 1)
    call check('polymorphic')

    grown = reshape(a(:, 1, 1), [3, 2], order=[2, 1])
    call MPI_Isend(grown, 6, MPI_INTEGER, peer, 0, world, requests(1))
    call receive_into_assumed_size(b)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    wanted(:, 1, 1) = theirs([1, 3, 5, 2, 4, 6], 1, 1)
    call check('contiguous')
  end subroutine

  ! gfortran copies a section of components for any procedure, unless it arrives as a pointer.
  subroutine start_receiving(x, request)
    real(8), pointer :: x(:)
    type(MPI_Request) :: request
    call MPI_Irecv(x, size(x), MPI_REAL8, peer, 0, world, request)
  end subroutine

  subroutine send_anything(array)
    class(*) :: array(:)
    call MPI_Sendrecv(array, 5, MPI_INTEGER, peer, 0, b, 5, MPI_INTEGER, peer, 0, world, MPI_STATUS_IGNORE)
  end subroutine

  subroutine receive_into_assumed_size(array)
    integer :: array(2, *)
    call MPI_Recv(array, 6, MPI_INTEGER, peer, 0, world, MPI_STATUS_IGNORE)
  end subroutine

  subroutine persistent_and_partitioned()
    call MPI_Recv_init(b(1, :, 1), 5, MPI_INTEGER, peer, 0, world, requests(1))
    call MPI_Send_init(a(2, :, 2), 5, MPI_INTEGER, peer, 0, world, requests(2))
    do i = 1, 2
      call next_round()
      call MPI_Startall(2, requests)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      wanted(1, :, 1) = theirs(2, :, 2)
      call check('persistent')
    end do
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))

    call MPI_Precv_init(b(2:3, :, 1), 5, 2_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, world, MPI_INFO_NULL, requests(1))
    call MPI_Psend_init(a(1, :, 1:2), 2, 5_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, world, MPI_INFO_NULL, requests(2))
    call MPI_Startall(2, requests)
    call next_round()
    call MPI_Pready_range(0, 1, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    wanted(2:3, :, 1) = reshape(theirs(1, :, 1:2), [2, 5])
    call check('partitioned')
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine next_round()
    a = a + 1
    theirs = theirs + 1
  end subroutine

  subroutine collectives()
    integer, asynchronous :: counts(2) = [1, 2], places(2) = [4, 0]
    logical :: done
    call MPI_Allreduce(a(1, :, 1), b(2, 2:, 1), 4, MPI_INTEGER, MPI_SUM, world)
    wanted(2, 2:, 1) = a(1, :4, 1) + theirs(1, :4, 1)
    call check('allreduce')

    ! What lies between the blocks stays the program's.
    call MPI_Iallgatherv(a(1, 1, :), 1 + rank, MPI_INTEGER, b(3, :, 3), counts, places, MPI_INTEGER, world, requests(1))
    b(3, 3, 3) = 7
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(requests(1), done, MPI_STATUS_IGNORE)
    end do
    wanted(3, :, 3) = [a(1, 1, :2) + 1000 * peer, 7, -1, a(1, 1, 1) - 1000 * rank]
    call check('allgatherv')
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    if (requests(1) /= MPI_REQUEST_NULL) error stop 'request'
    call check('written twice')

    call MPI_Allreduce_init(MPI_IN_PLACE, b(::5, :, 2), 10, MPI_INTEGER, MPI_MAX, world, MPI_INFO_NULL, requests(1))
    do i = 1, 2
      call next_round()
      b(::5, :, 2) = a(:2, :, 1)
      call MPI_Start(requests(1))
      call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE)
      wanted(::5, :, 2) = max(a(:2, :, 1), theirs(:2, :, 1))
      call check('persistent allreduce')
    end do
    call MPI_Request_free(requests(1))
  end subroutine

  subroutine one_sided()
    integer(MPI_ADDRESS_KIND), parameter :: start = 0, bytes = 40
    integer, asynchronous :: exposed(10)
    type(MPI_Win) :: window
    call MPI_Win_create(exposed, bytes, 4, MPI_INFO_NULL, world, window)
    call MPI_Win_fence(0, window)
    call MPI_Put(a(1, :, :2), 10, MPI_INTEGER, peer, start, 10, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    call MPI_Get_accumulate(a(2:3, :, 1), 9, MPI_INTEGER, b(1, :, :2), 9, MPI_INTEGER, peer, start, 9, &
                            MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_Get(b(4:5, :, 4), 10, MPI_INTEGER, peer, start, 10, MPI_INTEGER, window)
    call MPI_Fetch_and_op(a(1, :, 1), b(6, :, 1), MPI_INTEGER, peer, start, MPI_NO_OP, window)
    call MPI_Win_fence(0, window)
    wanted(1, :, :2) = a(1, :, :2)
    wanted(1, 5, 2) = -1
    wanted(4:5, :, 4) = reshape(a(1, :, :2), [2, 5]) + a(2:3, :, 1)
    wanted(5, 5, 4) = a(1, 5, 2)
    wanted(6, 1, 1) = wanted(4, 1, 4)
    call check('windows')
    call MPI_Win_free(window)
  end subroutine

  subroutine files()
    type(MPI_File) :: file
    call MPI_File_open(world, 'scratch', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
                       MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 0_MPI_OFFSET_KIND, MPI_INTEGER, MPI_INTEGER, 'external32', MPI_INFO_NULL)
    call MPI_File_iwrite_at(file, 5_MPI_OFFSET_KIND * rank, a(1, :, 1), 5, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_Barrier(world)
    call MPI_File_iread_at(file, 5_MPI_OFFSET_KIND * peer, b(2, :, 2), 5, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_File_read_at_all_begin(file, 5_MPI_OFFSET_KIND * rank, b(3, :, 3), 5, MPI_INTEGER)
    call MPI_File_read_at_all_end(file, b(3, :, 3), MPI_STATUS_IGNORE)
    wanted(2, :, 2) = theirs(1, :, 1)
    wanted(3, :, 3) = a(1, :, 1)
    call check('files')
    call MPI_File_close(file)
  end subroutine

  subroutine refusals()
    character(MPI_MAX_ERROR_STRING) :: text
    type(MPI_Win) :: window
    integer :: error, length
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)
    call MPI_Irecv(b(1, :, 1), 6, MPI_INTEGER, peer, 0, world, requests(1), error)
    call MPI_Error_string(error, text, length)
    if (error /= MPI_ERR_BUFFER .or. index(text, "MPI_Irecv: argument 'buf'") == 0) error stop 'too short'
    call MPI_Win_create(b(1, :, 1), 20_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, window, error)
    if (error /= MPI_ERR_BUFFER) error stop 'window with gaps'
    call MPI_Send(a(1, :, 1), -1, MPI_INTEGER, peer, 0, world, error)
    if (error /= MPI_ERR_COUNT) error stop 'negative count'
    call MPI_Psend_init(a(:4, :, 1), 10, 2_MPI_COUNT_KIND, MPI_INTEGER, peer, 0, world, MPI_INFO_NULL, requests(1), error)
    if (error /= MPI_ERR_UNSUPPORTED_OPERATION) error stop 'uneven partitions'
  end subroutine
end program

! A profiler replaces the standard's specific procedure, and passes the section on.
subroutine MPI_Isend_c_f08ts(buf, count, datatype, dest, tag, comm, request, ierror)
  use mpi_f08, original => MPI_Isend_c_f08ts
  use profile
  type(*), asynchronous, target :: buf(..)
  integer(MPI_COUNT_KIND) :: count
  type(MPI_Datatype) :: datatype
  integer :: dest, tag
  type(MPI_Comm) :: comm
  type(MPI_Request) :: request
  integer, optional :: ierror
  profiled = profiled + 1
  call PMPI_Isend(buf, count, datatype, dest, tag, comm, request, ierror)
end subroutine
