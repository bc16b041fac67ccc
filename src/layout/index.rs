//! The terms of an indexing expression.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::{Mask, PerAxis, checked_product, show};
use crate::{Error, Result};

/// One term between the brackets, with NumPy's meaning. Negative positions count from the end.
///
/// Integers, ranges and vectors convert into it, and [`s!`](crate::s) builds a list of them.
#[derive(Debug, Clone, PartialEq)]
pub enum Index {
    /// One position; the axis is dropped.
    At(i64),
    /// `start:stop:step`. Bounds past either end are clipped.
    Slice {
        /// The first position, or `None` for the end that `step` leaves from.
        start: Option<i64>,
        /// The position before which it stops, or `None` to run through.
        stop: Option<i64>,
        /// The distance between positions. Not zero.
        step: i64,
    },
    /// All of every axis that no other term names.
    Ellipsis,
    /// A new axis of length one.
    NewAxis,
    /// Positions on one axis, in any order, with repeats.
    Array(IndexArray),
    /// The true positions, on as many axes as the mask has.
    Mask(Mask),
}

/// An array of positions used as an index.
#[derive(Debug, Clone, PartialEq)]
pub struct IndexArray {
    /// In C order, by `stored_shape`.
    pub(super) values: Vec<i64>,
    /// `shape`, with one in place of each length along which the values only repeat.
    pub(super) stored_shape: PerAxis<usize>,
    pub(super) shape: PerAxis<usize>,
}

/// Builds the terms of a selection: `s![3, 10..20, .., vec![7, 2]]`.
#[macro_export]
macro_rules! s {
    ($($term:expr),* $(,)?) => { [$($crate::Index::from($term)),*] };
}

impl Index {
    /// This slice with another step: `Index::from(..).step(-1)` is `::-1`. Other terms are unchanged.
    #[must_use]
    pub fn step(self, step: i64) -> Self {
        match self {
            Self::Slice { start, stop, .. } => Self::Slice { start, stop, step },
            other => other,
        }
    }
}

impl IndexArray {
    /// `values` in C order.
    ///
    /// # Errors
    /// A count that does not match `shape` is [`Index`](crate::ErrorKind::Index).
    pub fn new(values: Vec<i64>, shape: &[usize]) -> Result<Self> {
        if checked_product(shape.iter().map(|&len| len as u64)) != Some(values.len()) {
            return Err(Error::index(format!(
                "{} indices do not make an array of shape {}",
                values.len(),
                show(shape)
            )));
        }
        Ok(Self { values, stored_shape: shape.into(), shape: shape.into() })
    }

    /// Repeats the positions along their axes of length one, at no cost in memory or planning.
    ///
    /// # Errors
    /// A shape that differs in another way is [`Index`](crate::ErrorKind::Index).
    pub fn broadcast_to(mut self, shape: &[usize]) -> Result<Self> {
        let fits = |(&stored, &len): (&usize, &usize)| stored == len || stored == 1;
        if shape.len() != self.shape.len() || !self.stored_shape.iter().zip(shape).all(fits) {
            return Err(Error::index(format!(
                "cannot broadcast indices {} to {}",
                show(&self.shape),
                show(shape)
            )));
        }
        self.shape = shape.into();
        Ok(self)
    }
}

impl From<Vec<i64>> for IndexArray {
    fn from(values: Vec<i64>) -> Self {
        let shape = PerAxis::from_elem(values.len(), 1);
        Self { values, stored_shape: shape.clone(), shape }
    }
}

impl From<i64> for Index {
    fn from(position: i64) -> Self {
        Self::At(position)
    }
}

impl From<Vec<i64>> for Index {
    fn from(positions: Vec<i64>) -> Self {
        Self::Array(positions.into())
    }
}

impl From<Range<i64>> for Index {
    fn from(range: Range<i64>) -> Self {
        Self::Slice { start: Some(range.start), stop: Some(range.end), step: 1 }
    }
}

impl From<RangeFrom<i64>> for Index {
    fn from(range: RangeFrom<i64>) -> Self {
        Self::Slice { start: Some(range.start), stop: None, step: 1 }
    }
}

impl From<RangeTo<i64>> for Index {
    fn from(range: RangeTo<i64>) -> Self {
        Self::Slice { start: None, stop: Some(range.end), step: 1 }
    }
}

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Self {
        Self::Slice { start: None, stop: None, step: 1 }
    }
}
