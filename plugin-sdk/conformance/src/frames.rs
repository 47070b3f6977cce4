//! The frames that the checks send, and the upcalls that verify them.
//!
//! A frame's header and payload follow from its number and length, so the receiver can tell a
//! lost, repeated or damaged frame without being told what was sent.

use anyhow::{Result, anyhow, bail, ensure};
use std::collections::HashMap;
use std::ptr;
use std::sync::LazyLock;
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, SinkTable, Status};
use trunkline_plugin_sdk::{Header, PeerId, Token};

/// No check sends a longer payload, whatever the module allows.
pub(crate) const LONGEST: usize = 4 << 20;
const OFFSETS: usize = 251;

/// The payload of frame `number`.
pub(crate) fn payload(number: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        // A prime period, so that no misplaced block looks right.
        let mut period = vec![0; 65_537];
        fastrand::Rng::with_seed(1).fill(&mut period);
        period.repeat((LONGEST + OFFSETS).div_ceil(period.len()))
    });
    &NOISE[number as usize % OFFSETS..][..len]
}

/// The header of frame `number`. It uses all 128 bits.
pub(crate) fn header(number: u64, len: usize) -> Header {
    Header {
        low: !number,
        high: (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ len as u64,
    }
}

/// What a process has seen of the upcalls.
#[derive(Default)]
pub(crate) struct Upcalls {
    pub peer: PeerId,
    pub received: u64,
    /// Whether `place` gives places.
    pub places: bool,
    /// Whether `deliver` answers that it has enough.
    pub has_enough: bool,
    /// Whether `failed` upcalls and failed operations are to be expected.
    pub expects_failures: bool,
    /// The pending operations, each with the memory that it borrows.
    pub pending: HashMap<Token, Vec<u8>>,
    pub failed_operations: u32,
    pub has_placed: bool,
    place: Option<Vec<u8>>,
    violation: Option<anyhow::Error>,
}

impl Upcalls {
    /// A table that is valid while `self` is neither moved nor otherwise used.
    pub fn sink(&mut self) -> SinkTable {
        SinkTable {
            size: size_of::<SinkTable>() as u32,
            context: ptr::from_mut(self).cast(),
            deliver,
            place,
            placed,
            complete,
            failed,
        }
    }

    /// Returns the first rule that an upcall broke.
    pub fn verdict(&mut self) -> Result<()> {
        self.violation.take().map_or(Ok(()), Err)
    }

    fn note(&mut self, outcome: Result<()>) {
        self.violation = self.violation.take().or(outcome.err());
    }

    fn arrive(&mut self, from: PeerId, got: Header, bytes: &[u8]) -> Result<()> {
        let (number, len) = (self.received, bytes.len());
        ensure!(
            from == self.peer,
            "a frame names the sender {from:#x}, not {:#x}",
            self.peer
        );
        ensure!(
            !got.low == number,
            "frame {} arrived when frame {number} was due",
            !got.low
        );
        ensure!(
            got == header(number, len) && len <= LONGEST,
            "frame {number} arrived with a wrong header or a wrong length, {len}"
        );
        let sent = payload(number, len);
        if bytes != sent {
            let offset = bytes.iter().zip(sent).take_while(|(a, b)| a == b).count();
            bail!("byte {offset} of a payload of {len} bytes is wrong");
        }
        self.received += 1;
        Ok(())
    }
}

/// # Safety
/// `context` must come from [`Upcalls::sink`], during the `progress` call that got that table.
unsafe fn upcalls<'a>(context: *mut ()) -> &'a mut Upcalls {
    // SAFETY: the caller vouches for the pointer, and upcalls do not overlap.
    unsafe { &mut *context.cast() }
}

unsafe extern "C" fn deliver(context: *mut (), from: PeerId, header: Header, bytes: Bytes) -> u32 {
    // SAFETY: the module passes the sink's context and lends the payload.
    let (upcalls, bytes) = unsafe { (upcalls(context), bytes.as_slice()) };
    let outcome = upcalls.arrive(from, header, bytes);
    upcalls.note(outcome);
    match upcalls.has_enough {
        true => abi::FLOW_ENOUGH,
        false => abi::FLOW_CONTINUE,
    }
}

unsafe extern "C" fn place(context: *mut (), _from: PeerId, _: Header, len: usize) -> *mut u8 {
    // SAFETY: the module passes the sink's context.
    let upcalls = unsafe { upcalls(context) };
    if upcalls.place.is_some() {
        upcalls.note(Err(anyhow!("place was called twice without placed")));
    } else if upcalls.places && len <= LONGEST {
        return upcalls.place.insert(vec![0; len]).as_mut_ptr();
    }
    ptr::null_mut()
}

unsafe extern "C" fn placed(context: *mut (), from: PeerId, header: Header, len: usize) {
    // SAFETY: the module passes the sink's context.
    let upcalls = unsafe { upcalls(context) };
    let outcome = match upcalls.place.take() {
        Some(place) if place.len() == len => upcalls.arrive(from, header, &place),
        _ => Err(anyhow!("placed does not match a call of place")),
    };
    upcalls.has_placed = true;
    upcalls.note(outcome);
}

unsafe extern "C" fn complete(context: *mut (), token: Token, status: Status) {
    // SAFETY: the module passes the sink's context.
    let upcalls = unsafe { upcalls(context) };
    match upcalls.pending.remove(&token) {
        // A module that still reads the memory will now send wrong bytes.
        Some(mut memory) => std::hint::black_box(&mut memory).fill(0),
        None => upcalls.note(Err(anyhow!(
            "operation {token} completed, but is not pending"
        ))),
    }
    if status != abi::OK {
        upcalls.failed_operations += 1;
        if !upcalls.expects_failures {
            upcalls.note(Err(anyhow!("operation {token} completed as failed")));
        }
    }
}

unsafe extern "C" fn failed(context: *mut (), _peer: PeerId, error: *const ErrorInfo) {
    // SAFETY: the module passes the sink's context and lends the error.
    let (upcalls, text) = unsafe { (upcalls(context), (*error).text.to_text()) };
    if !upcalls.expects_failures {
        upcalls.note(Err(anyhow!(
            "a healthy peer was reported as failed: {text}"
        )));
    }
}
