//! Strings, in and out.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use trunkline::raw::Result;

use super::Int;
use crate::abi::Constant;
use crate::argument::{Arg, Input, Kind, Slot};

/// A string whose bytes need not be text, such as the name of a file.
pub fn os_string(string: Arg) -> Result<OsString> {
    string.require_address()?;
    // SAFETY: by the contract of `Arg`, a string that is not null is terminated.
    let bytes = unsafe { CStr::from_ptr(string.pointer()) }.to_bytes();
    Ok(OsStr::from_bytes(bytes).to_owned())
}

kinds!(String);

impl Input for String {
    type Value = std::string::String;

    fn read(arg: Arg) -> Result<Self::Value> {
        let mut decoded = Self::Value::new();
        for chunk in os_string(arg)?.as_bytes().utf8_chunks() {
            decoded.push_str(chunk.valid());
            decoded.extend(chunk.invalid().iter().filter_map(|&byte| escape(byte)));
        }
        Ok(decoded)
    }
}

/// C's strings need not be UTF-8. A byte that is not becomes one of Unicode's last characters,
/// which are for private use, so that the program gets it back.
fn escape(byte: u8) -> Option<char> {
    char::from_u32(0x10_ff00 | u32::from(byte))
}

/// The bytes that C knows `text` by.
pub fn c_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match character as u8 {
            byte @ 0x80.. if escape(byte) == Some(character) => bytes.push(byte),
            _ => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}

/// A program's character buffer.
pub struct TextOut(Arg);

impl Kind for TextOut {}

impl Input for TextOut {
    type Value = Self;

    fn read(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl TextOut {
    /// Stores as much of `text`, and a terminator, as fits the buffer's `capacity`, which the
    /// standard or another argument gives. Returns the length stored.
    pub fn write(&self, text: &str, capacity: usize) -> Result<usize> {
        let Some(room) = capacity.checked_sub(1) else {
            return Ok(0);
        };
        self.0.require_address()?;
        let text = c_bytes(text);
        let length = text.len().min(room);
        // SAFETY: by the contract of `Arg` the buffer holds `capacity` bytes, and `length` is less.
        unsafe {
            ptr::copy_nonoverlapping(text.as_ptr(), self.0.pointer(), length);
            *self.0.pointer::<u8>().add(length) = 0;
        }
        Ok(length)
    }

    /// Like `write`, for a buffer whose capacity is the constant `limit`.
    pub fn write_within(&self, text: &str, limit: Constant) -> Result<()> {
        self.write(text, self.0.abi().value(limit) as usize)
            .map(drop)
    }
}

/// A buffer of a fixed capacity, and where to store the length of its text.
pub struct NameOut(TextOut, Slot<Int>);

impl NameOut {
    pub fn read(text: Arg, length: Arg) -> Result<Self> {
        Ok(Self(TextOut(text), Slot::new(length)))
    }

    pub fn write(&self, text: &str, limit: Constant) -> Result<()> {
        let capacity = self.0.0.abi().value(limit) as usize;
        self.1.set(self.0.write(text, capacity)?)
    }
}
