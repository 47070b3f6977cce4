! The calls of MPI-1 whose addresses and attributes are default integers.
program mpi1
  use mpi
  implicit none
  integer, parameter :: untouched = -7
  integer :: e, key, copy, kinds(3), got(2, 5), values(4)
  integer(MPI_ADDRESS_KIND) :: attribute
  logical :: found
  external :: negate

  call MPI_Init(e)
  call MPI_Type_hvector(3, 1, -12, MPI_INTEGER, kinds(1), e)
  call MPI_Type_hindexed(2, [1, 2], [-24, -4], MPI_INTEGER, kinds(2), e)
  call MPI_Type_struct(2, [1, 1], [-24, 0], [MPI_REAL, MPI_INTEGER], kinds(3), e)
  do key = 1, 3
    got = untouched
    call MPI_Type_lb(kinds(key), got(1, 1), e)
    call MPI_Type_ub(kinds(key), got(1, 2), e)
    call MPI_Type_extent(kinds(key), got(1, 3), e)
    call MPI_Address(values(1), got(1, 4), e)
    call MPI_Address(values(4), got(1, 5), e)
    if (any(got(1, :3) /= [-24, 4, 28]) .or. got(1, 5) - got(1, 4) /= 12) error stop 1
    if (any(got(2, :) /= untouched)) error stop 2
  end do
  call MPI_Type_contiguous(2**30, MPI_INTEGER, kinds(1), e)
  call MPI_Type_extent(kinds(1), got(1, 1), e)
  if (got(1, 1) /= MPI_UNDEFINED) error stop 3

  got = untouched
  call MPI_DUP_FN(MPI_COMM_WORLD, key, 0, 5, got(1, 1), found, e)
  if (any(got(:, 1) /= [5, untouched])) error stop 4
  call MPI_Keyval_create(negate, MPI_NULL_DELETE_FN, key, 1, e)
  call MPI_Attr_put(MPI_COMM_WORLD, key, 5, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, e)
  call MPI_Comm_get_attr(copy, key, attribute, found, e)
  if (.not. found .or. attribute /= -6) error stop 5

  call MPI_Finalize(e)
  print '(a)', 'passed'
end program

subroutine negate(comm, key, state, value, copy, flag, e)
  integer :: comm, key, state, value, copy, e
  logical :: flag
  copy = -(value + state)
  flag = .true.
  e = 0
end subroutine
