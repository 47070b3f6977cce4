//! The buffers of collectives. Each is checked only when asked for, because the standard lets
//! the arguments that a rank does not need hold anything.

use trunkline::raw::{Result};

use super::Elements;
use crate::argument::Arg;

/// A buffer, a count and a datatype.
#[derive(Clone, Copy)]
pub struct Block {
    address: Arg,
    count: Arg,
    datatype: Arg,
}

pub type SendBlock = Block;
pub type RecvBlock = Block;

impl Block {
    #[inline(always)]
    pub fn read(address: Arg, count: Arg, datatype: Arg) -> Result<Self> {
        Ok(Self {
            address,
            count,
            datatype,
        })
    }

    #[inline(always)]
    pub fn elements(self) -> Result<Elements> {
        Elements::read(self.address, self.count, self.datatype)
    }
}
