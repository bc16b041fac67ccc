//! Which elements go where. No I/O.
//!
//! A [`Selection`] is a product of independent factors, so it is solved one factor at a time.
//! Bound to a buffer's [`Layout`] it is a `Mapping`; a `Plan` cuts mappings along a `Grid`; and each
//! part that falls in one chunk is a `Block`, which one strided copy moves.

mod block;
mod copy;
mod dim;
mod grid;
mod index;
mod mask;
mod plan;
mod selection;
mod strides;
mod tiles;

pub(crate) use block::Block;
pub(crate) use copy::{Target, gather};
pub(crate) use grid::{Axis, Grid};
pub use index::{Index, IndexArray};
pub use mask::Mask;
pub(crate) use plan::{Coverage, Mapping, Part, Plan};
pub use selection::Selection;
pub use strides::Layout;
pub(crate) use strides::ordered_strides;
pub(crate) use tiles::{Tiles, lengths, positions};

/// One value an axis, held inline for the usual ranks.
pub(crate) type PerAxis<T> = smallvec::SmallVec<[T; 4]>;

/// A box of elements.
pub(crate) type Ranges = PerAxis<std::ops::Range<u64>>;

/// The product of `lengths`, or the largest number if it does not fit.
pub(crate) fn volume(lengths: impl IntoIterator<Item = u64>) -> u64 {
    lengths.into_iter().fold(1, u64::saturating_mul)
}

/// The bytes of a box of `lengths`, as far as an array of `shape` reaches.
pub(crate) fn nbytes_within(lengths: &[u64], shape: &[u64], item_nbytes: u64) -> u64 {
    volume(lengths.iter().zip(shape).map(|(&a, &b)| a.min(b)).chain([item_nbytes]))
}

/// The product of `lengths`, if it fits.
pub(crate) fn checked_product(lengths: impl IntoIterator<Item = u64>) -> Option<usize> {
    let product =
        lengths.into_iter().fold(1u128, |product, len| product.saturating_mul(len.into()));
    isize::try_from(product).ok().map(isize::cast_unsigned)
}

/// Shows a shape as NumPy does: `(4, 5)`.
pub(crate) fn show<T: ToString>(shape: &[T]) -> String {
    let lengths: Vec<String> = shape.iter().map(T::to_string).collect();
    format!("({}{})", lengths.join(", "), if shape.len() == 1 { "," } else { "" })
}
