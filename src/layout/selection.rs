//! Turning the terms of an indexing expression into checked, independent factors.

use std::ops::Range;
use std::sync::Arc;

use super::{Index, IndexArray, Mask, PerAxis, checked_product, show};
use crate::base::try_vec;
use crate::{Error, Result};

/// A mask with under one true element in this many is quicker as a list of points.
const SPARSE: usize = 1024;

/// Elements of an array, and the shape that they make. It has been checked against the array's shape.
#[derive(Debug, Clone)]
pub struct Selection {
    shape: PerAxis<usize>,
    array_shape: PerAxis<u64>,
    pub(super) factors: PerAxis<Factor>,
    /// The bytes taken of each element, if not all.
    pub(super) field: Option<Range<usize>>,
}

/// A sequence of positions on some axes. A selection is the product of its factors, and each axis
/// of the array belongs to exactly one.
#[derive(Debug, Clone)]
pub(super) enum Factor {
    /// `dim` is its dimension in the result, unless it was dropped.
    Run { run: Run, dim: Option<usize> },
    /// The points fill `dims` of the result in C order.
    Points { points: Arc<Points>, dims: PerAxis<usize> },
    /// The true elements of a mask over the axes from `axis` on. They are never listed.
    Masked { mask: Arc<Mask>, axis: usize, dim: usize },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub axis: usize,
    pub start: u64,
    pub step: i64,
    pub len: usize,
}

#[derive(Debug)]
pub(super) struct Points {
    /// Each axis with its coordinate of every point.
    pub axes: Vec<(usize, Vec<u64>)>,
    pub len: usize,
}

/// How index arrays combine, and where their dimensions go.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    NumPy,
    Vectorized,
    Outer,
}

impl Selection {
    /// What NumPy's `array[terms]` selects from an array of `shape`.
    ///
    /// # Errors
    /// [`Index`](crate::ErrorKind::Index) wherever NumPy raises `IndexError`. A zero step is
    /// [`Invalid`](crate::ErrorKind::Invalid).
    pub fn new(shape: &[u64], terms: impl IntoIterator<Item = Index>) -> Result<Self> {
        Builder::resolve(shape, terms.into_iter().collect(), Rule::NumPy)
    }

    /// As [`new`](Self::new), but each index array acts on its own axis, as a slice does: `oindex`.
    pub fn outer(shape: &[u64], terms: impl IntoIterator<Item = Index>) -> Result<Self> {
        Builder::resolve(shape, terms.into_iter().collect(), Rule::Outer)
    }

    /// As [`new`](Self::new), but the dimensions of the index arrays always come first: `vindex`.
    pub fn vectorized(shape: &[u64], terms: impl IntoIterator<Item = Index>) -> Result<Self> {
        Builder::resolve(shape, terms.into_iter().collect(), Rule::Vectorized)
    }

    /// Every element of an array of `shape`.
    pub fn all(shape: &[u64]) -> Self {
        Self::region(shape.iter().map(|&len| 0..len))
    }

    /// A box, which is checked against the array when it is used.
    pub fn region(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut selection = Self {
            shape: PerAxis::new(),
            array_shape: PerAxis::new(),
            factors: PerAxis::new(),
            field: None,
        };
        for (axis, range) in ranges.into_iter().enumerate() {
            let len = range.end.saturating_sub(range.start) as usize;
            selection.array_shape.push(range.end);
            selection.push_run(Run { axis, start: range.start, step: 1, len });
        }
        selection
    }

    /// Only these `bytes` of each element: one field of a structured type.
    #[must_use]
    pub fn field(self, bytes: Range<usize>) -> Self {
        Self { field: Some(bytes), ..self }
    }

    /// The range of each axis, if that is all there is to the selection.
    pub(crate) fn as_box(&self) -> Option<PerAxis<Range<u64>>> {
        let range = |(axis, factor): (usize, &Factor)| match factor {
            Factor::Run { run, .. } if run.axis == axis && run.step == 1 => {
                Some(run.start..run.start + run.len as u64)
            }
            _ => None,
        };
        self.factors
            .iter()
            .enumerate()
            .map(range)
            .collect::<Option<PerAxis<_>>>()
            .filter(|ranges| ranges.len() == self.array_shape.len())
    }

    pub(crate) fn field_nbytes(&self) -> Option<usize> {
        self.field.as_ref().map(Range::len)
    }

    /// The shape of the result.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements in the result.
    ///
    /// # Errors
    /// More than memory could address is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn count(&self) -> Result<usize> {
        let too_large =
            || Error::invalid(format!("a selection of shape {} is too large", show(&self.shape)));
        checked_product(self.shape.iter().map(|&len| len as u64)).ok_or_else(too_large)
    }

    /// Fails if this was made for another rank, or for an array that has shrunk since.
    pub(crate) fn check_within(&self, shape: &[u64], item_size: usize) -> Result<()> {
        if let Some(field) =
            self.field.as_ref().filter(|field| field.is_empty() || field.end > item_size)
        {
            return Err(Error::index(format!(
                "bytes {field:?} are no field of an element of {item_size} bytes"
            )));
        }
        if self.array_shape.len() == shape.len()
            && self.array_shape.iter().zip(shape).all(|(ours, len)| ours <= len)
        {
            return Ok(());
        }
        Err(Error::index(format!(
            "a selection within {} does not fit shape {}",
            show(&self.array_shape),
            show(shape)
        )))
    }

    /// Only runs can lie after `at`: index arrays are placed once, or else always last.
    fn insert_dims(&mut self, at: usize, lengths: &[usize]) {
        for factor in &mut self.factors {
            if let Factor::Run { dim: Some(dim), .. } = factor
                && *dim >= at
            {
                *dim += lengths.len();
            }
        }
        self.shape.insert_from_slice(at, lengths);
    }

    fn push_run(&mut self, run: Run) {
        self.factors.push(Factor::Run { run, dim: Some(self.shape.len()) });
        self.shape.push(run.len);
    }
}

/// Checked positions on one axis, or on none for a mask of no dimensions.
struct Positions {
    axis: Option<usize>,
    array: IndexArray,
}

struct Builder<'a> {
    array_shape: &'a [u64],
    selection: Selection,
    axis: usize,
    /// Index arrays that wait to be broadcast together.
    joint: Vec<Positions>,
    /// Whether a mask would have no other index array to be broadcast with.
    stands_alone: bool,
    /// Such a mask and its first axis, waiting likewise.
    mask: Option<(Mask, usize)>,
}

impl<'a> Builder<'a> {
    fn resolve(array_shape: &'a [u64], terms: PerAxis<Index>, rule: Rule) -> Result<Selection> {
        let unnamed = unnamed_axes(&terms, array_shape.len())?;
        let selection = Selection {
            shape: PerAxis::new(),
            array_shape: array_shape.into(),
            factors: PerAxis::new(),
            field: None,
        };
        let arrays =
            terms.iter().filter(|term| matches!(term, Index::Array(_) | Index::Mask(_))).count();
        let stands_alone = arrays == 1 || rule == Rule::Outer;
        let mut builder =
            Self { array_shape, selection, axis: 0, joint: Vec::new(), stands_alone, mask: None };

        // NumPy puts the joint dimensions where the index arrays stood, if nothing stood between
        // them, and otherwise first. For this, integers count as arrays.
        let is_joint =
            |term: &Index| matches!(term, Index::At(_) | Index::Array(_) | Index::Mask(_));
        let together = terms
            .iter()
            .skip_while(|term| !is_joint(term))
            .skip_while(|term| is_joint(term))
            .all(|term| !is_joint(term));
        let mut joint_at = (rule == Rule::Vectorized || !together).then_some(0);
        for term in terms {
            if is_joint(&term) {
                joint_at.get_or_insert(builder.selection.shape.len());
            }
            builder.add(term, unnamed)?;
            if rule == Rule::Outer {
                builder.join(builder.selection.shape.len())?;
            }
        }
        builder.take_whole(array_shape.len() - builder.axis);
        builder.join(joint_at.unwrap_or(0))?;
        Ok(builder.selection)
    }

    fn add(&mut self, term: Index, unnamed: usize) -> Result<()> {
        let axis = self.axis;
        match term {
            Index::NewAxis => self.selection.shape.push(1),
            Index::Ellipsis => self.take_whole(unnamed),
            Index::Mask(mask) => self.add_mask(mask)?,
            Index::At(position) => {
                let run = Run {
                    axis,
                    start: wrap(position, axis, self.array_shape[axis])?,
                    step: 1,
                    len: 1,
                };
                self.selection.factors.push(Factor::Run { run, dim: None });
                self.axis += 1;
            }
            Index::Slice { start, stop, step } => {
                self.selection.push_run(clip(start, stop, step, axis, self.array_shape[axis])?);
                self.axis += 1;
            }
            Index::Array(array) => {
                self.joint.push(Positions { axis: Some(axis), array });
                self.axis += 1;
            }
        }
        Ok(())
    }

    fn take_whole(&mut self, axes: usize) {
        for axis in self.axis..self.axis + axes {
            self.selection.push_run(Run {
                axis,
                start: 0,
                step: 1,
                len: self.array_shape[axis] as usize,
            });
        }
        self.axis += axes;
    }

    fn add_mask(&mut self, mask: Mask) -> Result<()> {
        let axes = self.axis..self.axis + mask.shape.len();
        let covered = &self.array_shape[axes.clone()];
        if !mask.shape.iter().map(|&len| len as u64).eq(covered.iter().copied()) {
            let (found, expected) = (show(&mask.shape), show(covered));
            return Err(Error::index(format!(
                "a mask of shape {found} does not match axes of shape {expected}"
            )));
        }
        self.axis = axes.end;
        let count = mask.rank(mask.len());
        if axes.is_empty() {
            self.joint.push(Positions { axis: None, array: vec![0; count].into() });
        } else if self.stands_alone && count > mask.len() / SPARSE {
            self.mask = Some((mask, axes.start));
        } else {
            let arrays = axes.zip(mask.positions()?);
            self.joint.extend(
                arrays.map(|(axis, positions)| Positions {
                    axis: Some(axis),
                    array: positions.into(),
                }),
            );
        }
        Ok(())
    }

    /// Broadcasts the waiting index arrays, and gives them the result's dimensions from `at` on.
    ///
    /// Arrays that vary along different dimensions, as those of `np.ix_` do, become different
    /// factors, so their product is never written out.
    fn join(&mut self, at: usize) -> Result<()> {
        if let Some((mask, axis)) = self.mask.take() {
            self.selection.insert_dims(at, &[mask.rank(mask.len())]);
            self.selection.factors.push(Factor::Masked { mask: Arc::new(mask), axis, dim: at });
        }
        if self.joint.is_empty() {
            return Ok(());
        }
        let mut arrays = std::mem::take(&mut self.joint);
        let shape = broadcast(&mut arrays)?;
        self.selection.insert_dims(at, &shape);
        if shape.contains(&0) {
            // Nothing is selected, and NumPy then checks no position.
            return Ok(());
        }

        let mut groups: Vec<(u64, Vec<Positions>)> = (0..shape.len())
            .filter(|&dim| shape[dim] > 1)
            .map(|dim| (1 << dim, Vec::new()))
            .collect();
        for positions in arrays {
            let stored = positions.array.stored_shape.iter().enumerate();
            let varies =
                stored.filter(|&(_, &len)| len > 1).fold(0u64, |dims, (dim, _)| dims | 1 << dim);
            let mut merged = (varies, vec![positions]);
            for (dims, members) in groups.extract_if(.., |(dims, _)| *dims & varies != 0) {
                merged.0 |= dims;
                merged.1.extend(members);
            }
            groups.push(merged);
        }
        for (dims, members) in groups {
            let dims: PerAxis<usize> =
                (0..shape.len()).filter(|dim| dims >> dim & 1 == 1).collect();
            let points = self.points(members, &shape, &dims)?;
            self.selection
                .factors
                .push(Factor::from_points(points, dims.iter().map(|dim| at + dim).collect()));
        }
        Ok(())
    }

    fn points(&self, members: Vec<Positions>, shape: &[usize], dims: &[usize]) -> Result<Points> {
        let too_large =
            || Error::invalid(format!("index arrays of shape {} are too large", show(shape)));
        let len =
            checked_product(dims.iter().map(|&dim| shape[dim] as u64)).ok_or_else(too_large)?;
        let mut axes = Vec::new();
        for Positions { axis, array } in members {
            let Some(axis) = axis else { continue };
            let values = if array.values.len() == len {
                array.values
            } else {
                expand(&array, shape, dims, len)?
            };
            let axis_len = self.array_shape[axis];
            axes.push((
                axis,
                values
                    .into_iter()
                    .map(|position| wrap(position, axis, axis_len))
                    .collect::<Result<_>>()?,
            ));
        }
        axes.sort_unstable_by_key(|(axis, _)| *axis);
        Ok(Points { axes, len })
    }
}

impl Factor {
    /// Evenly spaced points on one axis are a run, which copies faster.
    fn from_points(points: Points, dims: PerAxis<usize>) -> Self {
        if let ([(axis, positions)], 0..=1) = (&points.axes[..], dims.len()) {
            let gap = |pair: &[u64]| pair[1] as i64 - pair[0] as i64;
            let step = positions.get(..2).map_or(1, gap);
            if step != 0 && positions.windows(2).all(|pair| gap(pair) == step) {
                let run = Run { axis: *axis, start: positions[0], step, len: points.len };
                return Self::Run { run, dim: dims.first().copied() };
            }
        }
        Self::Points { points: Arc::new(points), dims }
    }
}

impl Run {
    pub fn at(&self, position: usize) -> u64 {
        self.start.wrapping_add_signed(self.step.wrapping_mul(position as i64))
    }
}

/// How many axes an ellipsis stands for.
fn unnamed_axes(terms: &[Index], ndim: usize) -> Result<usize> {
    if terms.iter().filter(|term| matches!(term, Index::Ellipsis)).count() > 1 {
        return Err(Error::index("an index can have only one ellipsis"));
    }
    let axes = |term: &Index| match term {
        Index::Ellipsis | Index::NewAxis => 0,
        Index::Mask(mask) => mask.shape.len(),
        _ => 1,
    };
    let named: usize = terms.iter().map(axes).sum();
    ndim.checked_sub(named).ok_or_else(|| {
        Error::index(format!("too many indices: {named} for an array of {ndim} dimensions"))
    })
}

#[inline]
fn wrap(position: i64, axis: usize, len: u64) -> Result<u64> {
    let wrapped = if position < 0 { len.wrapping_add_signed(position) } else { position as u64 };
    if wrapped < len {
        return Ok(wrapped);
    }
    Err(Error::index(format!(
        "index {position} is out of bounds for axis {axis} with length {len}"
    )))
}

/// The run that a slice selects, by Python's rules.
fn clip(start: Option<i64>, stop: Option<i64>, step: i64, axis: usize, len: u64) -> Result<Run> {
    if step == 0 {
        return Err(Error::invalid("a slice's step cannot be zero"));
    }
    let len = len as i64;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let bound = |position: i64| {
        (if position < 0 { position.saturating_add(len) } else { position }).clamp(low, high)
    };
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, stop) = (start.map_or(from, bound), stop.map_or(to, bound));
    let count = (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs());
    Ok(Run {
        axis,
        start: start.max(0) as u64,
        step: if count > 1 { step } else { 1 },
        len: count as usize,
    })
}

/// The common shape of `arrays`, to whose rank each one's stored shape is padded.
fn broadcast(arrays: &mut [Positions]) -> Result<PerAxis<usize>> {
    let ndim = arrays.iter().map(|positions| positions.array.shape.len()).max().unwrap_or(0);
    let mut shape = PerAxis::from_elem(1, ndim);
    let mut agree = ndim <= u64::BITS as usize;
    for Positions { array, .. } in arrays.iter_mut() {
        array.stored_shape.insert_many(0, std::iter::repeat_n(1, ndim - array.shape.len()));
        for (common, &len) in
            shape.iter_mut().rev().zip(array.shape.iter().rev()).filter(|(_, len)| **len != 1)
        {
            agree &= *common == 1 || *common == len;
            *common = len;
        }
    }
    if agree {
        return Ok(shape);
    }
    let shapes: Vec<String> = arrays.iter().map(|positions| show(&positions.array.shape)).collect();
    Err(Error::index(format!(
        "index arrays of shapes {} cannot be broadcast together",
        shapes.join(" ")
    )))
}

/// The `len` values of `array` when it is broadcast over `dims` of `shape`.
fn expand(array: &IndexArray, shape: &[usize], dims: &[usize], len: usize) -> Result<Vec<i64>> {
    fn append(values: &[i64], lengths: &[(usize, usize)], out: &mut Vec<i64>) {
        let Some((&(stored, len), inner)) = lengths.split_first() else {
            return out.push(values[0]);
        };
        values
            .chunks_exact(values.len() / stored)
            .cycle()
            .take(len)
            .for_each(|slab| append(slab, inner, out));
    }
    let lengths: PerAxis<_> =
        dims.iter().map(|&dim| (array.stored_shape[dim], shape[dim])).collect();
    let mut values = try_vec(len)?;
    append(&array.values, &lengths, &mut values);
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, s};

    const SHAPE: [u64; 3] = [5, 6, 7];

    #[test]
    fn index_arrays_take_their_place_as_in_numpy() {
        let shape = |terms: [Index; 3]| Selection::new(&SHAPE, terms).unwrap().shape().to_vec();
        assert_eq!(shape(s![.., vec![0, 3], 1]), [5, 2]);
        assert_eq!(shape(s![1, .., vec![0, 3]]), [2, 6]);
        assert_eq!(Selection::outer(&SHAPE, s![1, .., vec![0, 3]]).unwrap().shape(), [6, 2]);
        assert_eq!(Selection::vectorized(&SHAPE, s![.., vec![0, 3], 1]).unwrap().shape(), [2, 5]);
    }

    #[test]
    fn extreme_slices_are_clipped() {
        let slice = Index::Slice { start: Some(i64::MAX), stop: Some(i64::MIN), step: i64::MIN };
        assert_eq!(Selection::new(&SHAPE, [slice]).unwrap().shape(), [1, 6, 7]);
    }

    #[test]
    fn a_position_outside_the_array_is_refused() {
        for term in s![5, -6, i64::MIN, vec![0, 5]] {
            assert_eq!(Selection::new(&SHAPE, [term]).unwrap_err().kind(), ErrorKind::Index);
        }
    }
}
