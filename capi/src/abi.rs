//! The ABIs and their constants.

/// A C parameter, widened: a signed integer, a handle or an address.
pub type Word = i64;

/// The library through which a call came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
    OpenMpi,
    /// Open MPI's constants with integer handles, which its Fortran libraries call.
    OpenMpiFortran,
}

impl Abi {
    /// One for each column of the table of constants.
    pub const COLUMNS: [Abi; 3] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi];

    #[inline(always)]
    pub const fn column(self) -> usize {
        match self {
            Abi::OpenMpiFortran => Abi::OpenMpi as usize,
            own => own as usize,
        }
    }

    /// The value of `constant` in this ABI. For a handle of Open MPI's this is Fortran's number.
    #[inline(always)]
    pub const fn value(self, constant: Constant) -> Word {
        constant.values[self.column()]
    }

    #[inline(always)]
    pub fn is_open_mpi(self) -> bool {
        matches!(self, Abi::OpenMpi | Abi::OpenMpiFortran)
    }

    /// Whether handles other than files are `int`s rather than pointers.
    #[inline(always)]
    pub fn has_integer_handles(self) -> bool {
        matches!(self, Abi::Mpich | Abi::OpenMpiFortran)
    }
}

/// The types of handle. Each numbers its predefined objects from zero.
#[derive(Clone, Copy)]
pub enum HandleType {
    Comm,
    Datatype,
    Errhandler,
    File,
    Group,
    Info,
    Message,
    Op,
    Request,
    Session,
    Win,
    /// It is an `int` in every ABI, and so never an address.
    Keyval,
}

/// A named constant of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant {
    pub name: &'static str,
    values: [Word; Abi::COLUMNS.len()],
}

impl Constant {
    pub const fn new(name: &'static str, values: [Word; Abi::COLUMNS.len()]) -> Self {
        Self { name, values }
    }
}

/// The constants of `table/constants.txt`, without their `MPI_`.
#[allow(
    dead_code,
    reason = "the table also has constants that only programs use"
)]
pub mod constants {
    use super::{Constant, HandleType};

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    // Variables of the MPICH ABI, to which c/mpich.c gives the standard ABI's values.
    pub const UNWEIGHTED: Constant = Constant::new("MPI_UNWEIGHTED", [10, 10, 2]);
    pub const WEIGHTS_EMPTY: Constant = Constant::new("MPI_WEIGHTS_EMPTY", [11, 11, 3]);
    pub const T_PVAR_ALL_HANDLES: Constant = Constant::new("MPI_T_PVAR_ALL_HANDLES", [1, 1, -1]);
}
