//! The kinds of the tool information interface.

use trunkline::raw::Result;

use super::{Int, TextOut};
use crate::abi::Word;
use crate::argument::{Arg, Input, Output, Slot};

kinds!(CvarHandle);

pub type PvarSession = CvarHandle;
pub type PvarHandle = CvarHandle;
pub type Enumtype = CvarHandle;

impl Input for CvarHandle {
    type Value = Word;

    fn read(arg: Arg) -> Result<Word> {
        Ok(arg.word)
    }
}

impl Output<Word> for CvarHandle {
    fn word(_: Arg, handle: Word) -> Result<Word> {
        Ok(handle)
    }
}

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
