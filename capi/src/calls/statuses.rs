//! Reading and writing the fields of a status.

use trunkline::raw::datatype::Datatype;
use trunkline::raw::{self, Result};

use crate::abi::constants::*;
use crate::kinds::Status;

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

pub fn error(status: Status) -> i32 {
    status.field(F_ERROR)
}

pub fn source(status: Status) -> i32 {
    status.field(F_SOURCE)
}

pub fn tag(status: Status) -> i32 {
    status.field(F_TAG)
}

pub fn set_error(status: Status, error: i32) {
    status.set_field(F_ERROR, error);
}

pub fn set_source(status: Status, source: i32) {
    status.set_field(F_SOURCE, source);
}

pub fn set_tag(status: Status, tag: i32) {
    status.set_field(F_TAG, tag);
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
