//! What a target registers for one-sided operations, and what it tells its origins about that.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use bytemuck::{Pod, Zeroable};
use trunkline_framework::{OneSidedKeys, OneSidedLink, RegisteredMemory};

use super::gate::Tables;

/// All zeros if the target has nothing to offer.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(in super::super) struct Offer {
    /// Where its lock tables begin, and how many origins they have room for.
    pub(super) tables: usize,
    pub(super) capacity: usize,
    /// The place of this origin's entries, or 0 if it has none.
    pub(super) place: usize,
    /// Whether single words are updated only by the adapter's atomics.
    pub(super) uses_atomics: usize,
    pub(super) table_keys: OneSidedKeys,
    /// There are none if the segment is empty.
    pub(super) segment_keys: OneSidedKeys,
}

impl Offer {
    pub fn is_empty(&self) -> bool {
        self.table_keys.is_empty()
    }
}

/// It must be dropped before the tables and the segment.
pub(in super::super) struct Exposure {
    offer: Offer,
    /// The addresses of the tables and of the segment.
    areas: [Range<usize>; 2],
    /// The way to this rank's own adapter and the key to its segment, if that `uses_atomics`.
    pub loopback: Option<(OneSidedLink, u64)>,
    _tables: RegisteredMemory,
}

impl Exposure {
    /// `None` if the tables or the `segment` could not be registered.
    ///
    /// # Safety
    /// Both must stay writable until this is dropped.
    pub unsafe fn new(
        tables: Tables,
        segment: Range<usize>,
        registration: Option<&RegisteredMemory>,
        uses_atomics: bool,
    ) -> Option<Self> {
        let (start, len) = (tables.words.as_ptr() as usize, size_of_val(tables.words));
        // SAFETY: the caller's promise.
        let registered = unsafe { RegisteredMemory::for_one_sided(start as *mut u8, len) };
        let segment_keys = registration.map(RegisteredMemory::one_sided_keys);
        let atomic_keys = segment_keys
            .filter(|_| uses_atomics)
            .map(|it| it.for_atomics());
        let loopback = atomic_keys.and_then(|keys| {
            // An update that found no connection later could not be made in any other way.
            let link = keys.loopback().filter(|it| it.connect() == Some(true))?;
            Some((link, keys.over(link)?))
        });
        let offer = Offer {
            tables: start,
            capacity: tables.capacity,
            place: 0,
            uses_atomics: loopback.is_some().into(),
            table_keys: registered.one_sided_keys(),
            segment_keys: segment_keys.unwrap_or_default(),
        };
        (!offer.is_empty() && segment_keys.is_none_or(|it| !it.is_empty())).then_some(Self {
            offer,
            areas: [start..start + len, segment],
            loopback,
            _tables: registered,
        })
    }

    /// An offer with `count` new entries in its `tables`, if they have room for those.
    pub fn offer(&self, tables: Tables, count: usize) -> Offer {
        Offer {
            place: tables.assign(count).unwrap_or(0),
            ..self.offer
        }
    }

    fn covers(&self, address: usize, len: usize) -> bool {
        let lies_in = |area: &Range<usize>| area.contains(&address) && len <= area.end - address;
        self.areas.iter().any(lies_in)
    }

    /// Stands in for the adapter of an origin that has lost its link.
    pub fn read(&self, address: usize, len: usize) -> Option<Vec<u8>> {
        self.covers(address, len).then(|| {
            let mut bytes = vec![0; len];
            // SAFETY: the range lies in exposed memory. The origin's protocol allows for others'
            // writes during the copy, as it must for an adapter's.
            unsafe { (address as *const u8).copy_to(bytes.as_mut_ptr(), len) };
            // An adapter's later operations do not pass this one either.
            fence(SeqCst);
            bytes
        })
    }

    /// Likewise. Returns whether the range is exposed.
    pub fn write(&self, address: usize, bytes: &[u8]) -> bool {
        let is_exposed = self.covers(address, bytes.len());
        if is_exposed {
            // SAFETY: as in `read`.
            unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
            fence(SeqCst);
        }
        is_exposed
    }
}
