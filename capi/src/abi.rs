//! The two ABIs and their constants.

/// A C parameter, widened: a signed integer, a handle or an address.
pub type Word = i64;

/// The library through which a call came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
}

impl Abi {
    /// The value of `constant` in this ABI.
    #[inline(always)]
    pub const fn value(self, constant: Constant) -> Word {
        match self {
            Abi::Mpich => constant.mpich,
            Abi::Standard => constant.standard,
        }
    }
}

/// A named constant of MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant {
    pub name: &'static str,
    mpich: Word,
    standard: Word,
}

impl Constant {
    pub const fn new(name: &'static str, mpich: Word, standard: Word) -> Self {
        Self {
            name,
            mpich,
            standard,
        }
    }
}

/// The constants of `table/constants.txt`, without their `MPI_`.
#[allow(
    dead_code,
    reason = "the table also has constants that only programs use"
)]
pub mod constants {
    use super::Constant;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    // Variables of the MPICH ABI, to which c/mpich.c gives the standard ABI's values.
    pub const UNWEIGHTED: Constant = Constant::new("MPI_UNWEIGHTED", 10, 10);
    pub const WEIGHTS_EMPTY: Constant = Constant::new("MPI_WEIGHTS_EMPTY", 11, 11);
}
