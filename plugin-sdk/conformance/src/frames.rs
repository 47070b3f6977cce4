//! Frames that describe themselves, and the upcalls that check them.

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
pub(crate) struct Ledger {
    pub peer: PeerId,
    pub received: u64,
    /// Whether `place` gives places.
    pub places: bool,
    /// Whether `deliver` answers that it has enough.
    pub sated: bool,
    /// Whether `failed` upcalls and failed operations are to be expected.
    pub tolerant: bool,
    /// The pending operations, each with the memory that it borrows.
    pub pending: HashMap<Token, Vec<u8>>,
    pub failed_operations: u32,
    pub has_placed: bool,
    place: Option<Vec<u8>>,
    violation: Option<anyhow::Error>,
}

impl Ledger {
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
/// `context` must come from [`Ledger::sink`], during the `progress` call that got that table.
unsafe fn ledger<'a>(context: *mut ()) -> &'a mut Ledger {
    // SAFETY: the caller vouches for the pointer, and upcalls do not overlap.
    unsafe { &mut *context.cast() }
}

unsafe extern "C" fn deliver(context: *mut (), from: PeerId, header: Header, bytes: Bytes) -> u32 {
    // SAFETY: the module passes the sink's context and lends the payload.
    let (ledger, bytes) = unsafe { (ledger(context), bytes.as_slice()) };
    let outcome = ledger.arrive(from, header, bytes);
    ledger.note(outcome);
    match ledger.sated {
        true => abi::FLOW_ENOUGH,
        false => abi::FLOW_CONTINUE,
    }
}

unsafe extern "C" fn place(context: *mut (), _from: PeerId, _: Header, len: usize) -> *mut u8 {
    // SAFETY: the module passes the sink's context.
    let ledger = unsafe { ledger(context) };
    if ledger.place.is_some() {
        ledger.note(Err(anyhow!("place was called twice without placed")));
    } else if ledger.places && len <= LONGEST {
        return ledger.place.insert(vec![0; len]).as_mut_ptr();
    }
    ptr::null_mut()
}

unsafe extern "C" fn placed(context: *mut (), from: PeerId, header: Header, len: usize) {
    // SAFETY: the module passes the sink's context.
    let ledger = unsafe { ledger(context) };
    let outcome = match ledger.place.take() {
        Some(place) if place.len() == len => ledger.arrive(from, header, &place),
        _ => Err(anyhow!("placed does not match a call of place")),
    };
    ledger.has_placed = true;
    ledger.note(outcome);
}

unsafe extern "C" fn complete(context: *mut (), token: Token, status: Status) {
    // SAFETY: the module passes the sink's context.
    let ledger = unsafe { ledger(context) };
    match ledger.pending.remove(&token) {
        // A module that still reads the memory will now send wrong bytes.
        Some(mut memory) => std::hint::black_box(&mut memory).fill(0),
        None => ledger.note(Err(anyhow!(
            "operation {token} completed, but is not pending"
        ))),
    }
    if status != abi::OK {
        ledger.failed_operations += 1;
        if !ledger.tolerant {
            ledger.note(Err(anyhow!("operation {token} completed as failed")));
        }
    }
}

unsafe extern "C" fn failed(context: *mut (), _peer: PeerId, error: *const ErrorInfo) {
    // SAFETY: the module passes the sink's context and lends the error.
    let (ledger, text) = unsafe { (ledger(context), (*error).text.to_text()) };
    if !ledger.tolerant {
        ledger.note(Err(anyhow!(
            "a healthy peer was reported as failed: {text}"
        )));
    }
}
