//! The portable `external32` representation: big-endian, with sizes fixed by the standard.

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float as _, FloatConvert};

use crate::datatype::Repr;
use crate::predefined::{Float, Kind};
use crate::{Datatype, Predefined};

impl Datatype {
    /// The bytes of one element in external32.
    pub fn external32_size(&self) -> usize {
        self.summary().external_size
    }

    /// The packed size of the basic elements that `external` bytes of external32 hold in full.
    pub fn bytes_of_external32(&self, external: usize) -> usize {
        self.prefix(external, |summary| summary.external_size).1
    }

    /// Converts packed elements to external32, as far as both slices reach.
    pub fn encode_external32(&self, mut packed: &[u8], mut external: &mut [u8]) {
        self.each_scalar(self.elements_begun_in(packed.len()), &mut |scalar| {
            let from = packed.split_off(..scalar.native)?;
            scalar.encode(from, external.split_off_mut(..scalar.external)?);
            Some(())
        });
    }

    /// Converts external32 to packed elements, as far as both slices reach.
    pub fn decode_external32(&self, mut external: &[u8], mut packed: &mut [u8]) {
        self.each_scalar(self.elements_begun_in(packed.len()), &mut |scalar| {
            let from = external.split_off(..scalar.external)?;
            scalar.decode(from, packed.split_off_mut(..scalar.native)?);
            Some(())
        });
    }

    /// At least as many elements as `packed` bytes hold, counting an incomplete last one.
    fn elements_begun_in(&self, packed: usize) -> usize {
        packed.checked_div(self.size()).map_or(0, |whole| whole + 1)
    }

    /// Visits the numbers in `count` elements, until `visit` returns `None`.
    fn each_scalar(
        &self,
        count: usize,
        visit: &mut impl FnMut(Scalar) -> Option<()>,
    ) -> Option<()> {
        let named = match &self.0 {
            Repr::Named(named) => *named,
            Repr::Derived(derived) => {
                let signature = &derived.definition.signature;
                let mut parts = (0..count).flat_map(|_| signature);
                return parts.try_for_each(|(count, of)| of.each_scalar(*count, visit));
            }
        };
        (0..count).try_for_each(|_| match named.kind() {
            Kind::Pair(value, index) => {
                visit(Scalar::of(value, 1)).and_then(|()| visit(Scalar::of(index, 1)))
            }
            Kind::Complex(_) => (0..2).try_for_each(|_| visit(Scalar::of(named, 2))),
            _ => visit(Scalar::of(named, 1)),
        })
    }
}

/// One number, with its size in each representation.
struct Scalar {
    native: usize,
    external: usize,
    kind: Kind,
}

impl Scalar {
    fn of(named: Predefined, parts: usize) -> Self {
        Self {
            native: named.size() / parts,
            external: named.external_size() / parts,
            kind: named.kind(),
        }
    }

    fn is_extended(&self) -> bool {
        matches!(
            self.kind,
            Kind::Real(Float::Extended) | Kind::Complex(Float::Extended)
        )
    }

    fn encode(&self, from: &[u8], to: &mut [u8]) {
        let mut bytes = [0; 16];
        bytes[..from.len()].copy_from_slice(from);
        let mut bits = u128::from_le_bytes(bytes);
        if self.is_extended() {
            let value = X87DoubleExtended::from_bits(bits & ((1 << 80) - 1));
            bits = FloatConvert::<Quad>::convert(value, &mut false)
                .value
                .to_bits();
        }
        to.copy_from_slice(&bits.to_be_bytes()[16 - self.external..]);
    }

    fn decode(&self, from: &[u8], to: &mut [u8]) {
        let negative = matches!(self.kind, Kind::Signed(_)) && from[0] >= 0x80;
        let mut bytes = [if negative { 0xff } else { 0 }; 16];
        bytes[16 - from.len()..].copy_from_slice(from);
        let mut bits = u128::from_be_bytes(bytes);
        if self.is_extended() {
            let value: X87DoubleExtended = Quad::from_bits(bits).convert(&mut false).value;
            bits = value.to_bits();
        }
        to.copy_from_slice(&bits.to_le_bytes()[..self.native]);
    }
}

const _: () = assert!(
    cfg!(target_endian = "little"),
    "only little-endian hosts are supported"
);
