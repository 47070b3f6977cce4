//! Data representations that programs define.

use std::sync::Arc;

use trunkline::raw::datatype::Predefined;
use trunkline::raw::file::{self, Converter, Elements};
use trunkline::raw::{Class, Error, Result};

use crate::abi::Word;
use crate::argument::{Arg, Call};
use crate::kinds::callback_handle;

// Handles and counts of any width travel in a register, so one signature serves every variant.
type ConversionFunction = unsafe extern "C" fn(*mut u8, Word, Word, *mut u8, i64, Word) -> i32;
type ExtentFunction = unsafe extern "C" fn(Word, *mut isize, Word) -> i32;

struct Callbacks {
    call: Call,
    read: Option<ConversionFunction>,
    write: Option<ConversionFunction>,
    extent: ExtentFunction,
    state: Word,
}

pub fn register(name: &str, read: Arg, write: Arg, extent: Arg, state: Arg) -> Result<()> {
    // SAFETY: these are the types that the standard gives the three functions.
    let callbacks = unsafe {
        Callbacks {
            call: extent.call,
            read: read.function(),
            write: write.function(),
            extent: extent.required_function()?,
            state: state.word,
        }
    };
    file::register_representation(name, Arc::new(callbacks))
}

fn failed(complaint: String) -> Error {
    Error::new(
        Class::Conversion,
        format!("the data representation's {complaint}"),
    )
}

impl Callbacks {
    /// # Safety
    /// `data` must be valid for what `function` does with it.
    unsafe fn convert(
        &self,
        function: Option<ConversionFunction>,
        data: Elements,
        items: usize,
        file: &mut [u8],
    ) -> Result<bool> {
        let Some(function) = function else {
            return Ok(false);
        };
        if !self.call.large && i32::try_from(items).is_err() {
            return Err(failed(format!(
                "function cannot take {items} items; use MPI_Register_datarep_c"
            )));
        }
        let datatype = callback_handle(self.call.abi, data.datatype);
        // SAFETY: the caller's promise, and `file` has room for the items.
        match unsafe {
            function(
                data.base,
                datatype,
                items as Word,
                file.as_mut_ptr(),
                0,
                self.state,
            )
        } {
            0 => Ok(true),
            code => Err(failed(format!("conversion function returned {code}"))),
        }
    }
}

impl Converter for Callbacks {
    fn size_in_file(&self, named: Predefined) -> Result<usize> {
        let (datatype, mut extent) = (callback_handle(self.call.abi, named.datatype()), 0);
        // SAFETY: these are the arguments that the standard gives the function.
        match unsafe { (self.extent)(datatype, &mut extent, self.state) } {
            0 if extent > 0 => Ok(extent as usize),
            code => Err(failed(format!(
                "extent function returned {code} and an extent of {extent} for {}",
                named.name()
            ))),
        }
    }

    unsafe fn read(&self, data: Elements, items: usize, file: &mut [u8]) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.convert(self.read, data, items, file) }
    }

    unsafe fn write(&self, data: Elements, items: usize, file: &mut [u8]) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.convert(self.write, data, items, file) }
    }
}
