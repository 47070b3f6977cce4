//! Requests that the program completes itself.

use trunkline::raw::{self, Request, Result};

use crate::abi::Word;
use crate::argument::{Arg, Call};
use crate::codes::from_callback;
use crate::kinds::Status;

struct Callbacks {
    call: Call,
    query: unsafe extern "C" fn(Word, Word) -> i32,
    free: unsafe extern "C" fn(Word) -> i32,
    cancel: unsafe extern "C" fn(Word, i32) -> i32,
    state: Word,
}

impl raw::Callbacks for Callbacks {
    fn query(&self) -> Result<raw::Status> {
        Status::collect(self.call, |status| {
            // SAFETY: the program gave the function for this purpose, and `status` is one.
            from_callback(unsafe { (self.query)(self.state, status) })
        })
    }

    fn free(&self) -> Result<()> {
        // SAFETY: the program gave the function for this purpose.
        from_callback(unsafe { (self.free)(self.state) })
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        // SAFETY: the program gave the function for this purpose.
        from_callback(unsafe { (self.cancel)(self.state, complete.into()) })
    }
}

pub fn start(query: Arg, free: Arg, cancel: Arg, state: Arg) -> Result<Request> {
    // SAFETY: the fields have the standard's signatures, with words for pointers.
    let callbacks = unsafe {
        Callbacks {
            call: state.call,
            query: query.required_function()?,
            free: free.required_function()?,
            cancel: cancel.required_function()?,
            state: state.word,
        }
    };
    Ok(Request::generalized(callbacks).0)
}
