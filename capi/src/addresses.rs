//! The handles of Open MPI's C ABI, in which a predefined one is the address of an exported object.
//!
//! The rest of the crate knows a handle by the number that Fortran has for it. Addresses are looked
//! up and never read, since programs pass garbage for the handles that a call ignores. Any other
//! handle is its number under an upper half that no address of a program has.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8};

use crate::abi::constants::OPEN_MPI_OBJECTS;
use crate::abi::{Abi, HandleType, Word};

/// The numbers of predefined objects are below this.
const PREDEFINED: usize = 128;
const UPPER_HALF: Word = -1 << 32;
/// The number of a pointer that is no handle.
const UNKNOWN: Word = 0x7fff_ffff;

/// The objects take a multiple of this many bytes, and together less than a turn of the table. Only
/// those that the program has copied into its own image can collide with the others.
const GRAIN: Word = 256;
const BUCKETS: usize = 1024;

// The library's constructor fills all three, before any code that calls MPI runs.
static BY_NUMBER: [[AtomicI64; PREDEFINED]; HandleType::Keyval as usize] =
    [const { [const { AtomicI64::new(0) }; PREDEFINED] }; _];
/// An open hash table, with the numbers in `NUMBERS`.
static ADDRESSES: [AtomicI64; BUCKETS] = [const { AtomicI64::new(0) }; _];
static NUMBERS: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; _];

#[inline(always)]
fn bucket_of(address: Word) -> usize {
    (address as usize / GRAIN as usize) % BUCKETS
}

fn buckets_from(address: Word) -> impl Iterator<Item = usize> {
    (0..BUCKETS).map(move |step| (bucket_of(address) + step) % BUCKETS)
}

/// For the library's constructor: where the dynamic linker has put each object of the table.
#[unsafe(export_name = "trunkline_open_mpi_objects")]
extern "C" fn note_addresses(addresses: &[Word; OPEN_MPI_OBJECTS.len()]) {
    for (&address, &(handle_type, number)) in addresses.iter().zip(OPEN_MPI_OBJECTS) {
        BY_NUMBER[handle_type as usize][usize::from(number)].store(address, Relaxed);
        if let Some(bucket) = buckets_from(address).find(|&it| ADDRESSES[it].load(Relaxed) == 0) {
            ADDRESSES[bucket].store(address, Relaxed);
            NUMBERS[bucket].store(number, Relaxed);
        }
    }
}

/// The number of a handle that the program has passed.
#[inline(always)]
pub fn number_of(handle: Word) -> Word {
    if handle < 0 {
        return Word::from(handle as u32);
    }
    let bucket = bucket_of(handle);
    if ADDRESSES[bucket].load(Relaxed) == handle && handle != 0 {
        return NUMBERS[bucket].load(Relaxed).into();
    }
    search(handle)
}

#[inline(never)]
fn search(address: Word) -> Word {
    buckets_from(address)
        .take_while(|&bucket| ADDRESSES[bucket].load(Relaxed) != 0)
        .find(|&bucket| ADDRESSES[bucket].load(Relaxed) == address)
        .map_or(UNKNOWN, |bucket| NUMBERS[bucket].load(Relaxed).into())
}

/// The handle to give the program for a number.
#[inline(always)]
pub fn handle_of(handle_type: HandleType, number: Word) -> Word {
    let objects = BY_NUMBER.get(handle_type as usize);
    match objects.and_then(|objects| objects.get(number as usize)) {
        Some(address) => address.load(Relaxed),
        None => number | UPPER_HALF,
    }
}

impl Abi {
    /// What the program knows the handle `word` as.
    #[inline(always)]
    pub fn handle(self, handle_type: HandleType, word: Word) -> Word {
        match self {
            Abi::OpenMpi => handle_of(handle_type, word),
            _ => word,
        }
    }
}
