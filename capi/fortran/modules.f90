! The modules mpi and mpi_f08. The generator replaces each line that starts with "!@".

! What both modules offer.
module trunkline_mpi_types
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private :: c_int

  type, bind(C) :: MPI_Status
    integer(c_int) :: MPI_internal(2)
    integer(c_int) :: MPI_SOURCE, MPI_TAG, MPI_ERROR
  end type

  !@handle types

  interface
    subroutine MPI_F_sync_reg(buf)
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
      type(*) :: buf(*)
    end subroutine
  end interface

contains

  !@handle comparisons

  subroutine MPI_Sizeof(x, size, ierror)
    class(*), intent(in) :: x(..)
    integer, intent(out) :: size
    integer, optional, intent(out) :: ierror
    size = storage_size(x) / 8
    if (present(ierror)) ierror = 0
  end subroutine
end module

module mpi
  use trunkline_mpi_types
  implicit none
  !@integer constants
  !@integer interfaces
end module

module mpi_f08
  use trunkline_mpi_types
  implicit none
  type(MPI_Status) :: MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)
  !@f08 constants
  !@f08 interfaces

  abstract interface
    subroutine MPI_User_function(invec, inoutvec, len, datatype)
      use, intrinsic :: iso_c_binding, only: c_ptr
      import
      type(c_ptr), value :: invec, inoutvec
      integer :: len
      type(MPI_Datatype) :: datatype
    end subroutine

    subroutine MPI_Comm_errhandler_function(comm, error_code)
      import
      type(MPI_Comm) :: comm
      integer :: error_code
    end subroutine
  end interface
end module
