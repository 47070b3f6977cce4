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

  interface
    subroutine MPI_F_sync_reg(buf)
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buf
      type(*), target :: buf(*)
    end subroutine
  end interface
end module

module mpi_f08
  use trunkline_mpi_types
  implicit none
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .true., MPI_ASYNC_PROTECTS_NONBLOCKING = .true.
  type(MPI_Status) :: MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)
  !@f08 constants
  !@f08 interfaces
  include 'callbacks.inc'

  interface MPI_F_sync_reg
    subroutine MPI_F_sync_reg_f08ts(buf)
      type(*), asynchronous, target :: buf(..)
    end subroutine
  end interface
end module

! Programs that were written for Open MPI take its extensions from these.
module mpi_ext
  use mpi
end module

module mpi_f08_ext
  use mpi_f08
end module
