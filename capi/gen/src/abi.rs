//! The ABIs for which libraries and headers are generated.

/// A binary interface of the C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// The ABI of MPICH and its derivatives.
    Mpich,
    /// The ABI of MPI 5.0.
    Standard,
    /// The ABI of Open MPI 3 to 5.
    OpenMpi,
    /// Open MPI's constants with the integer handles of Fortran, for its Fortran libraries to call.
    OpenMpiFortran,
}

impl Abi {
    /// Every ABI that has entry points.
    pub const ALL: [Abi; 4] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi, Abi::OpenMpiFortran];
    /// Those that have a library of their own, in the order of the table's columns.
    pub const LIBRARIES: [Abi; 3] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi];
    /// Those for which programs can be compiled with our headers.
    pub const WITH_HEADER: [Abi; 2] = [Abi::Mpich, Abi::Standard];

    /// The ABI whose library and constants this one uses.
    pub fn library(self) -> Abi {
        match self {
            Abi::OpenMpiFortran => Abi::OpenMpi,
            own => own,
        }
    }

    /// The name by which programs ask for this ABI's library.
    pub fn soname(self) -> &'static str {
        match self {
            Abi::Mpich => "libmpi.so.12",
            Abi::Standard => "libmpi_abi.so.1",
            Abi::OpenMpi | Abi::OpenMpiFortran => "libmpi.so.40",
        }
    }

    /// The name of this ABI's header, if it is one of [`Self::WITH_HEADER`].
    pub fn header(self) -> &'static str {
        match self {
            Abi::Standard => "mpi_abi.h",
            _ => "mpi.h",
        }
    }

    /// Whether handles other than files are `int`s rather than pointers.
    pub fn has_integer_handles(self) -> bool {
        matches!(self, Abi::Mpich | Abi::OpenMpiFortran)
    }
}
