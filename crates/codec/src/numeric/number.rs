//! The numeric types, and NumPy's rules for mixing them.

use std::fmt;
use std::ops::RangeInclusive;

/// The type of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    /// One byte, true unless zero.
    Bool,
    /// `int8`
    I8,
    /// `int16`
    I16,
    /// `int32`
    I32,
    /// `int64`
    I64,
    /// `uint8`
    U8,
    /// `uint16`
    U16,
    /// `uint32`
    U32,
    /// `uint64`
    U64,
    /// `float16`
    F16,
    /// `bfloat16`
    BF16,
    /// `float32`
    F32,
    /// `float64`
    F64,
    /// `complex64`
    C64,
    /// `complex128`
    C128,
}

use Number::*;

impl Number {
    /// The size of an item in bytes.
    pub fn size(self) -> usize {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    pub(super) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    pub(super) fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, U8 | U16 | U32 | U64)
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub(super) fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    /// The type of each half of a complex number. Other types are their own component.
    pub(super) fn component(self) -> Self {
        match self {
            C64 => F32,
            C128 => F64,
            real => real,
        }
    }

    /// The values of an integer type.
    pub(super) fn range(self) -> RangeInclusive<i128> {
        let count = 1 << (8 * self.size());
        if self.is_signed() { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
    }

    /// The type in which NumPy combines arrays of these two types.
    pub(super) fn promote(self, other: Self) -> Self {
        if self == other {
            return self;
        }
        let candidates = [I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64, C64];
        candidates.into_iter().find(|wide| wide.holds(self) && wide.holds(other)).unwrap_or(C128)
    }

    /// The type in which NumPy combines an array of this type with a Python number.
    pub(super) fn promote_scalar(self, scalar: Scalar) -> Self {
        match scalar {
            Scalar::Int(_) if self == Bool => I64,
            Scalar::Float(_) if !self.is_float() => F64,
            _ => self,
        }
    }

    /// Whether NumPy calls the cast from `other` safe, as it does that of `int64` to `float64`.
    fn holds(self, other: Self) -> bool {
        if self == other || other == Bool || (self == F64 && other.is_integer()) {
            return true;
        }
        let fits_kind = match self {
            U8 | U16 | U32 | U64 => other.is_integer() && !other.is_signed(),
            I8 | I16 | I32 | I64 => other.is_integer(),
            _ => !other.is_complex(),
        };
        fits_kind && self.size() > other.size()
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Bool => return f.write_str("bool"),
            I8 | I16 | I32 | I64 => "int",
            U8 | U16 | U32 | U64 => "uint",
            F16 | F32 | F64 => "float",
            BF16 => "bfloat",
            C64 | C128 => "complex",
        };
        write!(f, "{kind}{}", 8 * self.size())
    }
}

/// A JSON number as Python would hold it. `2` and `2.0` lead NumPy to different arithmetic.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    /// Written without a fraction or an exponent.
    Int(i128),
    /// Any other number.
    Float(f64),
}

impl Scalar {
    pub(super) fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value, if the integer type `number` holds it exactly.
    pub(super) fn to_integer(self, number: Number) -> Option<i128> {
        let whole = match self {
            Self::Int(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        };
        whole.filter(|value| number.range().contains(value))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
