//! Reading and writing the private fields of a status: the length, and whether it was cancelled.

use trunkline::raw::datatype::Datatype;
use trunkline::raw::{self, Result};

use crate::kinds::Status;

#[inline]
pub fn count(status: Status, datatype: &Datatype) -> Option<usize> {
    let (bytes, _) = status.private();
    raw::Status {
        bytes,
        ..raw::Status::EMPTY
    }
    .count(datatype)
}

pub fn elements(status: Status, datatype: &Datatype) -> Option<usize> {
    datatype.elements_in(status.private().0)
}

pub fn cancelled(status: Status) -> bool {
    status.private().1
}

pub fn set_cancelled(status: Status, cancelled: bool) -> Result<()> {
    let (bytes, _) = status.required()?.private();
    status.set_private(bytes, cancelled);
    Ok(())
}

pub fn set_elements(status: Status, datatype: &Datatype, elements: usize) -> Result<()> {
    let (_, cancelled) = status.required()?.private();
    status.set_private(datatype.bytes_of_elements(elements), cancelled);
    Ok(())
}
