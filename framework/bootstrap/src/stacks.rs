//! What a rank tells its launcher so that the launcher can show its stack.
//!
//! A rank that is about to die connects to an abstract socket, and sends one [`LastWords`] together
//! with a descriptor of its memory. It then stands still until the other side hangs up.

use serde::{Deserialize, Serialize};
use trunkline_symbols::{Frame, python};

/// Set by our launcher to the name of that socket.
pub const ADDRESS_VARIABLE: &str = "TRUNKLINE_STACKS_ADDRESS";

/// Makes `trunkline-run` serve the listening socket whose number follows, under other launchers.
pub const SERVE_FLAG: &std::ffi::CStr = c"--print-stacks";

/// The most bytes of encoded [`LastWords`].
pub const LONGEST: usize = 1024;

/// Why a rank ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Cause<'a> {
    /// A fatal signal.
    Signal {
        /// Which.
        number: i32,
        /// Its `si_code`, `si_addr` and the address of its `ucontext_t`, if the handler got them.
        details: Option<(i32, u64, u64)>,
    },
    /// The function and the message of an error whose handler ends the job.
    Error(&'a str, &'a str),
    /// The program has asked for it.
    Abort,
}

/// The message of a rank that ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LastWords<'a> {
    /// The id of its world.
    pub job: u64,
    /// Its rank there.
    pub rank: u32,
    /// The size of that world.
    pub size: u32,
    /// Whether the job goes on, so that the survivors are waiting to hear of this death.
    pub is_survived: bool,
    /// Why it ends.
    #[serde(borrow)]
    pub cause: Cause<'a>,
    /// The address of a `ucontext_t` that the sending thread has filled.
    pub context: u64,
    /// That thread's Python frames.
    pub python: python::Thread,
}

/// Where the threads that a snapshot describes are. It accompanies the snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadStacks(pub Vec<(Option<String>, ThreadStack)>);

/// One thread of [`ThreadStacks`], where it follows the name of its MPI function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ThreadStack {
    /// The one that has answered, with its return addresses and its Python frames.
    Captured(Vec<u64>, Vec<Frame>),
    /// Another, by its id. The launcher must look at it from outside.
    Other(i32, python::Thread),
}
