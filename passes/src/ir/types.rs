//! Element, tensor and tuple types.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;

/// Why a type could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TypeError {
    /// The element type is not one of XLA's.
    #[error("unknown dtype `{}`; use XLA's names, such as f32, bf16, s64 or pred", .0.escape_debug())]
    UnknownDType(String),
    /// The text is not `dtype[dims]`.
    #[error("`{}` is not a type; write it like f32[8,4], with whole dimensions", .0.escape_debug())]
    Syntax(String),
    /// The size does not fit 64 bits.
    #[error("the size of {0} overflows 64 bits")]
    Overflow(String),
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        /// An element type, named as in XLA.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// XLA's name for this type.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bits that one element takes.
            pub fn bits(self) -> u64 {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    F32 "f32" 32, Bf16 "bf16" 16, F16 "f16" 16, F64 "f64" 64, Pred "pred" 8,
    S1 "s1" 1, S2 "s2" 2, S4 "s4" 4, S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64,
    U1 "u1" 1, U2 "u2" 2, U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    F4E2M1Fn "f4e2m1fn" 4, F6E2M3Fn "f6e2m3fn" 6, F6E3M2Fn "f6e3m2fn" 6,
    F8E3M4 "f8e3m4" 8, F8E4M3 "f8e4m3" 8, F8E4M3Fn "f8e4m3fn" 8, F8E4M3Fnuz "f8e4m3fnuz" 8,
    F8E4M3B11Fnuz "f8e4m3b11fnuz" 8, F8E5M2 "f8e5m2" 8, F8E5M2Fnuz "f8e5m2fnuz" 8,
    F8E8M0Fnu "f8e8m0fnu" 8, C64 "c64" 64, C128 "c128" 128, Token "token" 0, Opaque "opaque" 0,
}

impl FromStr for DType {
    type Err = TypeError;

    fn from_str(name: &str) -> Result<Self, TypeError> {
        let known = Self::ALL
            .iter()
            .find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        known
            .copied()
            .ok_or_else(|| TypeError::UnknownDType(name.into()))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An element type and dimensions, whose size is known to fit 64 bits. Clones are cheap.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorType(Arc<Shape>);

#[derive(PartialEq, Eq, Hash)]
struct Shape {
    dtype: DType,
    dims: SmallVec<[u64; 4]>,
    elements: u64,
    bytes: u64,
}

impl TensorType {
    /// The type `dtype[dims]`, unless its size overflows.
    pub fn new(dtype: DType, dims: &[u64]) -> Result<Self, TypeError> {
        let overflow = || TypeError::Overflow(format!("{dtype}[{}]", dims.iter().format(",")));
        let product = dims
            .iter()
            .try_fold(1u64, |product, &dim| product.checked_mul(dim));
        let elements = if dims.contains(&0) {
            0
        } else {
            product.ok_or_else(overflow)?
        };
        let bits = u128::from(elements) * u128::from(dtype.bits());
        let bytes = u64::try_from(bits.div_ceil(8)).map_err(|_| overflow())?;
        Ok(Self(Arc::new(Shape {
            dtype,
            dims: dims.into(),
            elements,
            bytes,
        })))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The dimensions; none for a scalar.
    pub fn dims(&self) -> &[u64] {
        &self.0.dims
    }

    /// The number of elements.
    pub fn elements(&self) -> u64 {
        self.0.elements
    }

    /// The size in bytes, with elements of under a byte packed.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }
}

impl FromStr for TensorType {
    type Err = TypeError;

    fn from_str(text: &str) -> Result<Self, TypeError> {
        let syntax = || TypeError::Syntax(text.into());
        let open = text.trim().strip_suffix(']').ok_or_else(syntax)?;
        let (dtype, dims) = open.split_once('[').ok_or_else(syntax)?;
        let dims = dims
            .trim()
            .split_terminator(',')
            .map(|dim| dim.trim().parse::<u64>());
        let dims: SmallVec<[u64; 4]> = dims.try_collect().map_err(|error| match error.kind() {
            std::num::IntErrorKind::PosOverflow => {
                TypeError::Overflow(text.escape_debug().to_string())
            }
            _ => syntax(),
        })?;
        Self::new(dtype.trim().parse()?, &dims)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype(), self.dims().iter().format(","))
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The type of a node's result. Clones are cheap.
///
/// ```
/// use gradfuse_passes::ir::Type;
///
/// let weight: Type = "bf16[1024,8]".parse()?;
/// assert_eq!(Type::tuple([weight.clone(), weight]).bytes(), 32768);
/// # Ok::<(), gradfuse_passes::ir::TypeError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// One tensor.
    Tensor(TensorType),
    /// Several values; the empty tuple is no value.
    Tuple(Arc<[Type]>),
}

impl Type {
    /// A tuple of `parts`.
    pub fn tuple(parts: impl IntoIterator<Item = Type>) -> Self {
        Self::Tuple(parts.into_iter().collect())
    }

    /// No value: the empty tuple.
    pub fn unit() -> Self {
        Self::tuple([])
    }

    /// The tensor type, unless this is a tuple.
    pub fn as_tensor(&self) -> Option<&TensorType> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Tuple(_) => None,
        }
    }

    /// The elements, unless this is a tensor.
    pub fn as_tuple(&self) -> Option<&[Type]> {
        match self {
            Self::Tensor(_) => None,
            Self::Tuple(parts) => Some(parts),
        }
    }

    /// The elements of a tuple; a tensor is its own only part.
    pub fn parts(&self) -> &[Type] {
        self.as_tuple().unwrap_or(std::slice::from_ref(self))
    }

    /// The size in bytes. It saturates, but never does so in a verified graph.
    #[inline]
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Tensor(tensor) => tensor.bytes(),
            Self::Tuple(parts) => Self::bytes_of(parts),
        }
    }

    /// Out of line, so that the recursion does not keep `bytes` from being inlined.
    #[inline(never)]
    fn bytes_of(parts: &[Type]) -> u64 {
        parts.iter().map(Self::bytes).fold(0, u64::saturating_add)
    }
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Self {
        Self::Tensor(tensor)
    }
}

/// Reads a tensor type such as `f32[8,4]`.
impl FromStr for Type {
    type Err = TypeError;

    fn from_str(text: &str) -> Result<Self, TypeError> {
        text.parse().map(Self::Tensor)
    }
}

impl TryFrom<&str> for Type {
    type Error = TypeError;

    fn try_from(text: &str) -> Result<Self, TypeError> {
        text.parse()
    }
}

impl From<std::convert::Infallible> for TypeError {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Tuple(parts) => write!(f, "({})", parts.iter().format(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dtype_reads_back() {
        for &dtype in DType::ALL {
            let tensor = TensorType::new(dtype, &[3, 5]).unwrap();
            assert_eq!(tensor.to_string().parse(), Ok(tensor));
        }
    }

    #[test]
    fn small_elements_are_packed() {
        assert_eq!("s4[3]".parse::<Type>().unwrap().bytes(), 2);
        assert_eq!(" F32[ 2, 3 ]".parse::<Type>().unwrap().bytes(), 24);
    }

    #[test]
    fn bad_types_name_their_cause() {
        let error = |text: &str| text.parse::<Type>().unwrap_err();
        assert!(matches!(error("float[3]"), TypeError::UnknownDType(_)));
        assert!(matches!(error("f32[-1]"), TypeError::Syntax(_)));
        assert!(matches!(
            error("f32[4294967296,4294967296]"),
            TypeError::Overflow(_)
        ));
        assert!(matches!(
            error("f32[99999999999999999999]"),
            TypeError::Overflow(_)
        ));
    }
}
