//! The named datatypes of the standard.

use std::ffi::c_char;

use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;

/// The facts about a type that need no walk.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Summary {
    pub bounds: Bounds,
    /// One element is a single run of bytes, in order.
    pub one_run: bool,
    /// Any number of elements are a single run.
    pub contiguous: bool,
    pub elements: usize,
    pub external_size: usize,
    pub uniform: Option<Predefined>,
    pub depth: usize,
}

/// How a floating-point number is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Float {
    Half,
    Single,
    Double,
    /// The x87's 80 bits, stored in 16 bytes.
    Extended,
    Quad,
}

impl Float {
    pub const fn size(self) -> usize {
        match self {
            Half => 2,
            Single => 4,
            Double => 8,
            Extended | Quad => 16,
        }
    }
}

const LONG: Float = if cfg!(target_arch = "x86_64") {
    Extended
} else {
    Quad
};
const PLAIN_CHAR: Kind = if c_char::MIN == 0 {
    Unsigned(1)
} else {
    Signed(1)
};

/// What the bytes of a predefined type mean. Numbers are sizes in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Signed(usize),
    Unsigned(usize),
    Logical(usize),
    Real(Float),
    Complex(Float),
    /// Bytes that take bitwise operations only.
    Bits,
    /// Characters or packed data, which take no operation.
    Opaque(usize),
    /// A value and its index, laid out as a C structure.
    Pair(Predefined, Predefined),
    LowerMarker,
    UpperMarker,
}

use Float::*;
use Kind::*;

macro_rules! predefined {
    ($($variant:ident $constant:ident $name:literal $kind:expr;)*) => {
        /// A named datatype. `as usize` gives its index in [`Predefined::ALL`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[repr(u8)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Predefined {
            /// Every named datatype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The standard's name, such as `MPI_INT`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) const fn kind(self) -> Kind {
                match self { $(Self::$variant => $kind,)* }
            }
        }

        static SUMMARIES: [Summary; COUNT] = [$(Predefined::$variant.summarize()),*];
    };
}

pub(crate) const COUNT: usize = Predefined::ALL.len();

/// Passes the table of named datatypes to the macro `$define`.
macro_rules! with_predefined {
    ($define:ident) => { $define! {
        Byte BYTE "MPI_BYTE" Bits;
        Packed PACKED "MPI_PACKED" Opaque(1);
        Char CHAR "MPI_CHAR" PLAIN_CHAR;
        SignedChar SIGNED_CHAR "MPI_SIGNED_CHAR" Signed(1);
        UnsignedChar UNSIGNED_CHAR "MPI_UNSIGNED_CHAR" Unsigned(1);
        Wchar WCHAR "MPI_WCHAR" Opaque(4);
        Short SHORT "MPI_SHORT" Signed(2);
        UnsignedShort UNSIGNED_SHORT "MPI_UNSIGNED_SHORT" Unsigned(2);
        Int INT "MPI_INT" Signed(4);
        Unsigned UNSIGNED "MPI_UNSIGNED" Unsigned(4);
        Long LONG "MPI_LONG" Signed(8);
        UnsignedLong UNSIGNED_LONG "MPI_UNSIGNED_LONG" Unsigned(8);
        LongLong LONG_LONG "MPI_LONG_LONG_INT" Signed(8);
        UnsignedLongLong UNSIGNED_LONG_LONG "MPI_UNSIGNED_LONG_LONG" Unsigned(8);
        Float FLOAT "MPI_FLOAT" Real(Single);
        Double DOUBLE "MPI_DOUBLE" Real(Double);
        LongDouble LONG_DOUBLE "MPI_LONG_DOUBLE" Real(LONG);
        Int8 INT8 "MPI_INT8_T" Signed(1);
        Int16 INT16 "MPI_INT16_T" Signed(2);
        Int32 INT32 "MPI_INT32_T" Signed(4);
        Int64 INT64 "MPI_INT64_T" Signed(8);
        Uint8 UINT8 "MPI_UINT8_T" Unsigned(1);
        Uint16 UINT16 "MPI_UINT16_T" Unsigned(2);
        Uint32 UINT32 "MPI_UINT32_T" Unsigned(4);
        Uint64 UINT64 "MPI_UINT64_T" Unsigned(8);
        Aint AINT "MPI_AINT" Signed(8);
        Offset OFFSET "MPI_OFFSET" Signed(8);
        Count COUNT "MPI_COUNT" Signed(8);
        CBool C_BOOL "MPI_C_BOOL" Logical(1);
        CFloatComplex C_FLOAT_COMPLEX "MPI_C_COMPLEX" Complex(Single);
        CDoubleComplex C_DOUBLE_COMPLEX "MPI_C_DOUBLE_COMPLEX" Complex(Double);
        CLongDoubleComplex C_LONG_DOUBLE_COMPLEX "MPI_C_LONG_DOUBLE_COMPLEX" Complex(LONG);
        CFloat16 C_FLOAT16 "MPIX_C_FLOAT16" Real(Half);
        CxxBool CXX_BOOL "MPI_CXX_BOOL" Logical(1);
        CxxFloatComplex CXX_FLOAT_COMPLEX "MPI_CXX_FLOAT_COMPLEX" Complex(Single);
        CxxDoubleComplex CXX_DOUBLE_COMPLEX "MPI_CXX_DOUBLE_COMPLEX" Complex(Double);
        CxxLongDoubleComplex CXX_LONG_DOUBLE_COMPLEX "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex(LONG);
        Character CHARACTER "MPI_CHARACTER" Opaque(1);
        Logical LOGICAL "MPI_LOGICAL" Logical(4);
        Integer INTEGER "MPI_INTEGER" Signed(4);
        Real REAL "MPI_REAL" Real(Single);
        DoublePrecision DOUBLE_PRECISION "MPI_DOUBLE_PRECISION" Real(Double);
        Complex COMPLEX "MPI_COMPLEX" Complex(Single);
        DoubleComplex DOUBLE_COMPLEX "MPI_DOUBLE_COMPLEX" Complex(Double);
        Logical1 LOGICAL1 "MPI_LOGICAL1" Logical(1);
        Logical2 LOGICAL2 "MPI_LOGICAL2" Logical(2);
        Logical4 LOGICAL4 "MPI_LOGICAL4" Logical(4);
        Logical8 LOGICAL8 "MPI_LOGICAL8" Logical(8);
        Logical16 LOGICAL16 "MPI_LOGICAL16" Logical(16);
        Integer1 INTEGER1 "MPI_INTEGER1" Signed(1);
        Integer2 INTEGER2 "MPI_INTEGER2" Signed(2);
        Integer4 INTEGER4 "MPI_INTEGER4" Signed(4);
        Integer8 INTEGER8 "MPI_INTEGER8" Signed(8);
        Integer16 INTEGER16 "MPI_INTEGER16" Signed(16);
        Real2 REAL2 "MPI_REAL2" Real(Half);
        Real4 REAL4 "MPI_REAL4" Real(Single);
        Real8 REAL8 "MPI_REAL8" Real(Double);
        Real16 REAL16 "MPI_REAL16" Real(Quad);
        Complex4 COMPLEX4 "MPI_COMPLEX4" Complex(Half);
        Complex8 COMPLEX8 "MPI_COMPLEX8" Complex(Single);
        Complex16 COMPLEX16 "MPI_COMPLEX16" Complex(Double);
        Complex32 COMPLEX32 "MPI_COMPLEX32" Complex(Quad);
        FloatInt FLOAT_INT "MPI_FLOAT_INT" Pair(Predefined::Float, Predefined::Int);
        DoubleInt DOUBLE_INT "MPI_DOUBLE_INT" Pair(Predefined::Double, Predefined::Int);
        LongInt LONG_INT "MPI_LONG_INT" Pair(Predefined::Long, Predefined::Int);
        ShortInt SHORT_INT "MPI_SHORT_INT" Pair(Predefined::Short, Predefined::Int);
        LongDoubleInt LONG_DOUBLE_INT "MPI_LONG_DOUBLE_INT"
            Pair(Predefined::LongDouble, Predefined::Int);
        TwoInt TWO_INT "MPI_2INT" Pair(Predefined::Int, Predefined::Int);
        TwoInteger TWO_INTEGER "MPI_2INTEGER" Pair(Predefined::Integer, Predefined::Integer);
        TwoReal TWO_REAL "MPI_2REAL" Pair(Predefined::Real, Predefined::Real);
        TwoDoublePrecision TWO_DOUBLE_PRECISION "MPI_2DOUBLE_PRECISION"
            Pair(Predefined::DoublePrecision, Predefined::DoublePrecision);
        Lb LB "MPI_LB" LowerMarker;
        Ub UB "MPI_UB" UpperMarker;
    } };
}
pub(crate) use with_predefined;

with_predefined!(predefined);

/// A family of Fortran types, for [`Predefined::matching_size`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TypeClass {
    /// `INTEGER`.
    Integer,
    /// `REAL`.
    Real,
    /// `COMPLEX`.
    Complex,
    /// `LOGICAL`.
    Logical,
}

impl Predefined {
    /// The bytes of data in one element, without padding.
    #[inline]
    pub fn size(self) -> usize {
        self.summary().bounds.size
    }

    /// The sized Fortran type of a class, as `MPI_Type_match_size` finds it.
    pub fn matching_size(class: TypeClass, size: usize) -> Option<Self> {
        use Predefined as P;
        let family: &[P] = match class {
            TypeClass::Integer => &[
                P::Integer1,
                P::Integer2,
                P::Integer4,
                P::Integer8,
                P::Integer16,
            ],
            TypeClass::Logical => &[
                P::Logical1,
                P::Logical2,
                P::Logical4,
                P::Logical8,
                P::Logical16,
            ],
            TypeClass::Real => &[P::Real2, P::Real4, P::Real8, P::Real16],
            TypeClass::Complex => &[P::Complex4, P::Complex8, P::Complex16, P::Complex32],
        };
        family.iter().copied().find(|named| named.size() == size)
    }

    /// The named pair of a value and an index, if there is one.
    pub fn pair_of(value: Self, index: Self) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|named| named.kind() == Pair(value, index))
    }

    /// Whether elements are integers, logicals or bytes, which compare-and-swap accepts.
    pub fn is_integral(self) -> bool {
        matches!(self.kind(), Signed(_) | Unsigned(_) | Logical(_) | Bits)
    }

    #[inline]
    pub(crate) fn summary(self) -> &'static Summary {
        &SUMMARIES[self as usize]
    }

    const fn bounds(self) -> Bounds {
        match self.kind() {
            Signed(size) | Unsigned(size) | Logical(size) | Opaque(size) => {
                Bounds::dense(size, size)
            }
            Bits => Bounds::dense(1, 1),
            Real(float) => Bounds::dense(float.size(), float.size()),
            Complex(float) => Bounds::dense(2 * float.size(), float.size()),
            Pair(value, index) => {
                let (value, index) = (value.bounds().size, index.bounds().size);
                let align = if value > index { value } else { index };
                Bounds {
                    upper: 2 * align as isize,
                    true_upper: (align + index) as isize,
                    ..Bounds::dense(value + index, align)
                }
            }
            LowerMarker => Bounds {
                lower_marked: true,
                ..Bounds::EMPTY
            },
            UpperMarker => Bounds {
                upper_marked: true,
                ..Bounds::EMPTY
            },
        }
    }

    /// The bytes of one element in the external32 representation.
    pub(crate) const fn external_size(self) -> usize {
        match (self, self.kind()) {
            (Self::Long | Self::UnsignedLong, _) => 4,
            (Self::Wchar, _) => 2,
            (_, Pair(value, index)) => value.external_size() + index.external_size(),
            _ => self.bounds().size,
        }
    }

    const fn summarize(self) -> Summary {
        let bounds = self.bounds();
        Summary {
            bounds,
            one_run: bounds.true_upper as usize == bounds.size,
            contiguous: bounds.upper as usize == bounds.size,
            elements: match self.kind() {
                Pair(..) => 2,
                LowerMarker | UpperMarker => 0,
                _ => 1,
            },
            external_size: self.external_size(),
            uniform: Some(self),
            depth: 0,
        }
    }
}
