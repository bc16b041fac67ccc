//! Joining a batch into the one selection that zarr-python cut it from.
//!
//! A batch has an entry for each stored object: `(store_path, spec, in_object, in_result,
//! is_complete)`. For points, `in_object` has an array for each axis and `in_result` is one slice or
//! array. Otherwise the entries are a product over the axes, and both are tuples of integers,
//! slices, masks, or arrays shaped as by `np.ix_`; `in_result` leaves out the dropped axes.

use std::ops::Range;

use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PySlice, PyTuple};
use swath::zarr::Metadata;
use swath::{Index, Selection};

use super::axis::Axis;
use crate::call::attached;

type Any<'py> = Bound<'py, PyAny>;

pub struct Batch {
    pub selection: Selection,
    /// One past the last position selected on each axis.
    pub reach: Vec<u64>,
    /// The shape that a write may assume.
    pub bounds: Vec<u64>,
    /// About how many chunks are touched.
    pub chunks: usize,
}

impl Batch {
    /// `None` if `entries` are not the parts of one selection of the array at `prefix`.
    /// zarr-python's own pipeline then has them, and raises whatever they deserve.
    pub fn join(
        metadata: &Metadata,
        prefix: &str,
        entries: &Any<'_>,
        drop_axes: &[usize],
    ) -> Option<Self> {
        let mut axes: Vec<Axis> = metadata.shape().iter().map(|_| Axis::default()).collect();
        let (mut count, mut are_points, mut checked_spec) = (0, false, None);
        for entry in entries.try_iter().ok()? {
            let entry = Entry::parse(&entry.ok()?, metadata, prefix, &mut checked_spec)?;
            are_points = !entry.in_result.is_instance_of::<PyTuple>();
            entry.add_to(&mut axes, drop_axes, count)?;
            count += 1;
        }
        let objects = axes.iter().fold(1usize, |all, axis| all.saturating_mul(axis.share_count()));
        if !are_points && objects != count {
            return None;
        }

        let reach: Vec<u64> = axes.iter().map(Axis::reach).collect();
        let terms: Vec<Index> =
            axes.iter().map(|axis| axis.term(are_points)).collect::<Option<_>>()?;
        let selection = attached(|| match are_points {
            true => Selection::vectorized(&reach, terms),
            false => Selection::outer(&reach, terms),
        })
        .ok()?;
        let chunks = match metadata.shard_shape().and(metadata.chunk_shape()) {
            None => count,
            Some(chunk) => (axes.iter().zip(chunk))
                .fold(1usize, |all, (axis, len)| all.saturating_mul(axis.chunks(len)))
                .min(selection.count().unwrap_or(usize::MAX)),
        };
        let bounds = axes.iter().map(Axis::bound).collect();
        Some(Self { selection, reach, bounds, chunks })
    }
}

struct Entry<'py> {
    elements: Vec<Range<u64>>,
    in_object: Bound<'py, PyTuple>,
    in_result: Any<'py>,
    is_complete: bool,
}

impl<'py> Entry<'py> {
    fn parse(
        entry: &Any<'py>,
        metadata: &Metadata,
        prefix: &str,
        checked_spec: &mut Option<Any<'py>>,
    ) -> Option<Self> {
        let py = entry.py();
        let (store_path, spec, in_object, in_result, is_complete): (Any, Any, Any, Any, Any) =
            entry.extract().ok()?;
        let path: PyBackedStr = store_path.getattr(intern!(py, "path")).ok()?.extract().ok()?;
        let elements = path.strip_prefix(prefix).and_then(|key| metadata.elements_of_key(key))?;
        // A resize can add objects of a new shape to a rectilinear grid.
        if checked_spec.as_ref().is_none_or(|checked| !checked.is(&spec)) {
            let shape: Vec<u64> = spec.getattr(intern!(py, "shape")).ok()?.extract().ok()?;
            if !elements.iter().map(|range| range.end - range.start).eq(shape) {
                return None;
            }
            *checked_spec = Some(spec);
        }
        let in_object = in_object.cast_into::<PyTuple>().ok()?;
        let fits = in_object.len() == elements.len()
            && elements.iter().all(|range| i64::try_from(range.end).is_ok());
        let is_complete = is_complete.is_truthy().ok()?;
        fits.then_some(Self { elements, in_object, in_result, is_complete })
    }

    /// Gives each axis its share of this, the batch's entry of that `number`.
    fn add_to(&self, axes: &mut [Axis], drop_axes: &[usize], number: usize) -> Option<()> {
        let mut terms = axes.iter_mut().zip(&self.elements).zip(&self.in_object);
        let Ok(in_result) = self.in_result.cast::<PyTuple>() else {
            return terms.try_for_each(|((axis, elements), term)| {
                axis.add(number as u64, elements, &term, Some(&self.in_result))
            });
        };
        let mut in_result = in_result.iter();
        for (at, ((axis, elements), term)) in terms.enumerate() {
            let is_kept = !drop_axes.contains(&at)
                && (term.is_instance_of::<PySlice>() || term.is_instance_of::<PyUntypedArray>());
            let places = if is_kept { Some(in_result.next()?) } else { None };
            axis.add(elements.start, elements, &term, places.as_ref())?;
            if self.is_complete {
                axis.note_complete(elements);
            }
        }
        in_result.next().is_none().then_some(())
    }
}
