//! The calls on info objects.

use trunkline::raw::{Info, Result};

use crate::argument::{Arg, Input, Slot};
use crate::kinds::{self, Size, TextOut, c_bytes, open_info};

pub fn environment(argc: i32, argv: Arg) -> Result<Info> {
    let words = (0..argc.max(0) as usize).map(|index| argv.address_at(index));
    let words = words
        .take_while(|word| word.word != 0)
        .map(kinds::String::read);
    Ok(Info::for_command(words.collect::<Result<_>>()?))
}

/// Passes the value of `key`, if it has one, to `found`.
fn look_up(info: Arg, key: &str, found: impl FnOnce(&str) -> Result<()>) -> Result<bool> {
    Ok(open_info(info)?.get(key).map(found).transpose()?.is_some())
}

pub fn get(info: Arg, key: &str, longest: usize, text: TextOut) -> Result<bool> {
    look_up(info, key, |value| text.write(value, longest + 1).map(drop))
}

pub fn get_string(info: Arg, key: &str, capacity: Slot<Size>, text: TextOut) -> Result<bool> {
    look_up(info, key, |value| {
        text.write(value, capacity.get()?)?;
        capacity.set(c_bytes(value).len() + 1)
    })
}

pub fn value_length(info: Arg, key: &str, length: Slot<Size>) -> Result<bool> {
    look_up(info, key, |value| length.set(c_bytes(value).len()))
}
