//! The datatype handle and what can be asked of it.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use crate::layout::Piece;
use crate::predefined::{self, Kind, Summary, with_predefined};
use crate::typemap::TypeMap;
use crate::{Constructor, Error, Layout, MAX_NESTING, Predefined, Result};

/// An MPI datatype. Cloning is cheap, and free for predefined types.
///
/// Two values are equal when they are the same object, not when they describe the same memory.
#[derive(Clone)]
pub struct Datatype(pub(crate) Repr);

#[derive(Clone)]
pub(crate) enum Repr {
    Named(Predefined),
    Derived(Arc<Derived>),
}

pub(crate) struct Derived {
    summary: Summary,
    layout: Arc<Layout>,
    pub definition: Definition,
    // Both are plain values that publish nothing else, so relaxed ordering is enough.
    committed: AtomicBool,
    tag: AtomicUsize,
}

/// So many elements of each type, in order. No entry is empty.
type Signature = SmallVec<[(usize, Datatype); 2]>;

/// The types that a constructor is applied to, which are mostly one.
type Types = SmallVec<[Datatype; 1]>;

/// How a derived type was made.
#[derive(Clone)]
pub(crate) struct Definition {
    pub constructor: Constructor,
    pub types: Types,
    pub signature: Signature,
    /// Whether a large-count (`_c`) call made it.
    pub large: bool,
}

impl Datatype {
    /// Builds the type that `constructor` makes of `types`: one per block for a structure, none
    /// for the Fortran 90 constructors, and otherwise one. `large` records that a large-count
    /// call asked, which decides the form of the type's contents.
    pub fn new(constructor: Constructor, types: Vec<Datatype>, large: bool) -> Result<Self> {
        Self::make(constructor, types.into(), large)
    }

    #[inline(always)]
    fn make(constructor: Constructor, types: Types, large: bool) -> Result<Self> {
        let nested = types.iter().map(|of| of.summary().depth).max();
        let depth = nested.unwrap_or(0) + constructor.levels();
        if depth > MAX_NESTING {
            return Err(Error::TooDeep);
        }
        let (map, signature) = build(&constructor, &types)?;
        let total = |each: fn(&Summary) -> usize| {
            let parts = signature.iter();
            parts.map(|(count, of)| count * each(of.summary())).sum()
        };
        let first = signature.first().map(|(_, of)| of).or(types.first());
        let uniform = first.and_then(Datatype::uniform);
        let layout = Layout::new(map.piece, map.bounds.extent());
        let summary = Summary {
            bounds: map.bounds,
            one_run: layout.is_one_run(),
            contiguous: layout.is_contiguous(),
            elements: total(|summary| summary.elements),
            external_size: total(|summary| summary.external_size),
            uniform: uniform.filter(|_| signature.iter().all(|(_, of)| of.uniform() == uniform)),
            depth,
        };
        let committed = match constructor {
            Constructor::Dup => types[0].is_committed(),
            _ => types.is_empty() && constructor.is_f90(),
        };
        Ok(Self(Repr::Derived(Arc::new(Derived {
            summary,
            layout: Arc::new(layout),
            definition: Definition {
                constructor,
                types,
                signature,
                large,
            },
            committed: committed.into(),
            tag: 0.into(),
        }))))
    }

    /// The type that a constructor of one old type makes of this one.
    pub fn derive(&self, constructor: Constructor) -> Result<Self> {
        self.derive_as(constructor, false)
    }

    /// Like [`derive`](Self::derive), for a call that may be a `large`-count one.
    pub fn derive_as(&self, constructor: Constructor, large: bool) -> Result<Self> {
        Self::make(constructor, Types::from_buf([self.clone()]), large)
    }

    /// `count` successive elements.
    pub fn contiguous(count: usize, of: &Self) -> Result<Self> {
        of.derive(Constructor::Contiguous { count })
    }

    /// `count` blocks of `length` elements, `stride` elements apart.
    pub fn vector(count: usize, length: usize, stride: isize, of: &Self) -> Result<Self> {
        of.derive(Constructor::Vector {
            count,
            length,
            stride,
        })
    }

    /// Blocks, each a length in elements and a displacement in bytes.
    pub fn hindexed(blocks: Vec<(usize, isize)>, of: &Self) -> Result<Self> {
        of.derive(Constructor::Hindexed { blocks })
    }

    /// Fields, each a length in elements, a displacement in bytes and a type.
    pub fn structure(fields: impl IntoIterator<Item = (usize, isize, Self)>) -> Result<Self> {
        let fields = fields.into_iter();
        let (blocks, types) = fields.map(|(length, at, of)| ((length, at), of)).unzip();
        Self::new(Constructor::Struct { blocks }, types, false)
    }

    /// The same data with other bounds.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        self.derive(Constructor::Resized { lower, extent })
    }

    /// A new object with the same definition and its own tag.
    pub fn alias(&self) -> Self {
        let Some(derived) = self.derived() else {
            return self.clone();
        };
        Self(Repr::Derived(Arc::new(Derived {
            summary: derived.summary,
            layout: derived.layout.clone(),
            definition: derived.definition.clone(),
            committed: self.is_committed().into(),
            tag: 0.into(),
        })))
    }

    #[inline]
    pub(crate) fn summary(&self) -> &Summary {
        match &self.0 {
            Repr::Named(named) => named.summary(),
            Repr::Derived(derived) => &derived.summary,
        }
    }

    #[inline]
    pub(crate) fn derived(&self) -> Option<&Derived> {
        match &self.0 {
            Repr::Named(_) => None,
            Repr::Derived(derived) => Some(derived),
        }
    }

    /// Which named type this is, if it is one.
    #[inline]
    pub fn as_predefined(&self) -> Option<Predefined> {
        match self.0 {
            Repr::Named(named) => Some(named),
            Repr::Derived(_) => None,
        }
    }

    /// The one named type that all the data has, if there is one.
    #[inline]
    pub fn uniform(&self) -> Option<Predefined> {
        self.summary().uniform
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.summary().bounds.size
    }

    /// The lower bound.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.summary().bounds.lower
    }

    /// The distance from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.summary().bounds.extent()
    }

    /// The displacement of the lowest byte of data.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.summary().bounds.true_lower
    }

    /// The distance from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.summary().bounds.true_upper - self.true_lower_bound()
    }

    /// The memory that `count` elements touch: its displacement from their base, and its length.
    #[inline(always)]
    pub fn span(&self, count: usize) -> (isize, usize) {
        if count == 0 || self.size() == 0 {
            return (0, 0);
        }
        if self.is_contiguous() {
            let count = count.min(1 << (usize::BITS - 1));
            return (self.true_lower_bound(), self.size().saturating_mul(count));
        }
        let steps = isize::try_from(count - 1).unwrap_or(isize::MAX);
        let last = self.extent().saturating_mul(steps);
        let len = last
            .unsigned_abs()
            .saturating_add(self.true_extent() as usize);
        (self.true_lower_bound().saturating_add(last.min(0)), len)
    }

    /// Whether any number of elements form one run of bytes, from the true lower bound.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.summary().contiguous
    }

    /// Whether, within one element, every byte lies above the one before it.
    pub fn is_ascending(&self) -> bool {
        self.summary().bounds.ascending
    }

    /// Marks the type as ready for communication. Nothing in this crate requires it.
    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.committed.store(true, Relaxed);
        }
    }

    /// Whether the type is predefined or was committed.
    #[inline]
    pub fn is_committed(&self) -> bool {
        self.derived()
            .is_none_or(|derived| derived.committed.load(Relaxed))
    }

    /// Notes a word on a derived type: a binding's handle, which user operations are given.
    pub fn set_tag(&self, tag: usize) {
        if let Some(derived) = self.derived() {
            derived.tag.store(tag, Relaxed);
        }
    }

    /// The word last given to [`set_tag`](Self::set_tag), or zero.
    pub fn tag(&self) -> usize {
        self.derived()
            .map_or(0, |derived| derived.tag.load(Relaxed))
    }

    /// The constructor and types that made a derived type.
    pub fn contents(&self) -> Option<(&Constructor, &[Datatype])> {
        let definition = &self.derived()?.definition;
        Some((&definition.constructor, &definition.types))
    }

    /// Whether a large-count call made this type.
    pub fn is_large(&self) -> bool {
        self.derived()
            .is_some_and(|derived| derived.definition.large)
    }

    /// The compiled copy loops.
    pub fn layout(&self) -> &Arc<Layout> {
        static NAMED: [OnceLock<Arc<Layout>>; predefined::COUNT] =
            [const { OnceLock::new() }; predefined::COUNT];
        match &self.0 {
            Repr::Derived(derived) => &derived.layout,
            Repr::Named(named) => NAMED[*named as usize].get_or_init(|| {
                let piece = match named.kind() {
                    Kind::Pair(value, index) => Piece::list([
                        Piece::block(0, value.size()),
                        Piece::block(self.extent() / 2, index.size()),
                    ]),
                    _ => Piece::block(0, self.size()),
                };
                Arc::new(Layout::new(piece, self.extent()))
            }),
        }
    }

    /// How many basic elements `bytes` of packed data hold; `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let (elements, used) = self.prefix(bytes, |summary| summary.bounds.size);
        (used == bytes).then_some(elements)
    }

    /// The packed size of the first `elements` basic elements.
    pub fn bytes_of_elements(&self, elements: usize) -> usize {
        self.prefix(elements, |summary| summary.elements).1
    }

    /// The basic elements and bytes of the longest start of the stream that costs at most `budget`.
    pub(crate) fn prefix(&self, budget: usize, cost: fn(&Summary) -> usize) -> (usize, usize) {
        let (mut left, mut elements, mut bytes) = (budget, 0, 0usize);
        let mut parts: Signature = smallvec![(usize::MAX, self.clone())];
        'deeper: while left > 0 {
            for (count, of) in std::mem::take(&mut parts) {
                let summary = of.summary();
                let whole = left.checked_div(cost(summary)).unwrap_or(0).min(count);
                left -= whole * cost(summary);
                elements += whole * summary.elements;
                bytes = bytes.saturating_add(whole.saturating_mul(summary.bounds.size));
                if whole < count {
                    parts = of.parts();
                    continue 'deeper;
                }
            }
            break;
        }
        (elements, bytes)
    }

    fn type_map(&self) -> TypeMap {
        TypeMap {
            bounds: self.summary().bounds,
            piece: self.layout().piece().clone(),
        }
    }

    /// One level of the type signature; empty for a basic type.
    fn parts(&self) -> Signature {
        match &self.0 {
            Repr::Derived(derived) => derived.definition.signature.clone(),
            Repr::Named(named) => match named.kind() {
                Kind::Pair(value, index) => [(1, value.into()), (1, index.into())].into(),
                _ => Signature::new(),
            },
        }
    }
}

#[inline(always)]
fn build(constructor: &Constructor, types: &[Datatype]) -> Result<(TypeMap, Signature)> {
    let of = match (constructor, types) {
        (Constructor::Struct { blocks }, _) if blocks.len() == types.len() => {
            return structure(blocks, types);
        }
        (_, []) if constructor.is_f90() => constructor.f90_kind()?.datatype(),
        (_, [of])
            if !constructor.is_f90() && !matches!(constructor, Constructor::Struct { .. }) =>
        {
            of
        }
        _ => {
            let given = types.len();
            return Err(Error::Argument(format!(
                "the constructor does not take {given} types"
            )));
        }
    };
    let map = constructor.apply(of.type_map())?;
    let mut signature = Signature::new();
    if let Some(count @ 1..) = map.bounds.size.checked_div(of.size()) {
        signature.push((count, of.clone()));
    }
    Ok((map, signature))
}

fn structure(blocks: &[(usize, isize)], types: &[Datatype]) -> Result<(TypeMap, Signature)> {
    let fields = || blocks.iter().zip(types);
    let mut map =
        TypeMap::join(fields().map(|(&(length, at), of)| of.type_map().block(at, length)))?;
    map.bounds = map.bounds.padded()?;
    let signature = fields()
        .filter(|((length, _), of)| *length > 0 && of.size() > 0)
        .map(|(&(length, _), of)| (length, of.clone()));
    Ok((map, signature.collect()))
}

macro_rules! constants {
    ($($variant:ident $constant:ident $name:literal $kind:expr;)*) => {
        impl Datatype {
            $(
                #[doc = concat!("`", $name, "`.")]
                pub const $constant: Self = Self(Repr::Named(Predefined::$variant));
            )*
        }

        static DATATYPES: [Datatype; predefined::COUNT] = [$(Datatype::$constant),*];
    };
}
with_predefined!(constants);

impl Predefined {
    /// This type as a [`Datatype`].
    #[inline]
    pub fn datatype(self) -> &'static Datatype {
        &DATATYPES[self as usize]
    }
}

impl From<Predefined> for Datatype {
    #[inline]
    fn from(named: Predefined) -> Self {
        Self(Repr::Named(named))
    }
}

impl PartialEq for Datatype {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Named(a), Repr::Named(b)) => a == b,
            (Repr::Derived(a), Repr::Derived(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Datatype {}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_predefined() {
            Some(named) => f.write_str(named.name()),
            None => write!(f, "a derived type of {} bytes", self.size()),
        }
    }
}
