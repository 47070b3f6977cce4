//! The kinds of the tool information interface.

use trunkline::raw::Result;

use super::{Int, Offset, TextOut};
use crate::argument::{Arg, Input, Slot};

/// The handles of this interface are plain numbers, as wide as a pointer.
pub type CvarHandle = Offset;
pub type PvarSession = CvarHandle;
pub type PvarHandle = CvarHandle;
pub type Enumtype = CvarHandle;

/// A buffer and its capacity, which becomes the room that the text took or, without a buffer, needs.
pub struct SizedTextOut(Arg, Arg);

impl SizedTextOut {
    pub fn read(text: Arg, length: Arg) -> Result<Self> {
        Ok(Self(text, length))
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let Self(buffer, length) = *self;
        if length.word == 0 {
            return Ok(());
        }
        let length = Slot::<Int>::new(length);
        let stored = match usize::try_from(length.get()?) {
            Ok(capacity @ 1..) if buffer.word != 0 => {
                TextOut::read(buffer)?.write(text, capacity)?
            }
            _ => text.len(),
        };
        length.set(stored + 1)
    }
}
