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

pub(crate) use block::Block;
pub(crate) use copy::{Target, gather};
pub(crate) use grid::{Axis, Grid};
pub use index::{Index, IndexArray};
pub use mask::Mask;
pub(crate) use plan::{Coverage, Mapping, Part, Plan};
pub use selection::Selection;
pub use strides::Layout;

/// One value an axis, held inline for the usual ranks.
pub(crate) type PerAxis<T> = smallvec::SmallVec<[T; 4]>;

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
