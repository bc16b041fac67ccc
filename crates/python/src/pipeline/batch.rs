//! Joining a batch into the one selection that zarr-python cut it from.
//!
//! A batch has an entry for each stored object: `(store_path, spec, in_object, in_result,
//! is_complete)`. For points, `in_object` has an array for each axis and `in_result` is one slice or
//! array. Otherwise the entries are a product over the axes, and both are tuples of integers,
//! slices, masks, or arrays shaped as by `np.ix_`; `in_result` leaves out the dropped axes.

use std::collections::BTreeMap;
use std::ops::Range;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PySlice, PyTuple};
use swath::zarr::Metadata;
use swath::{Index, Selection};

use crate::call::attached;
use crate::zarr::key;

type Any<'py> = Bound<'py, PyAny>;

/// Returns `Ok(None)` unless there is a value.
macro_rules! some {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

pub struct Batch {
    pub selection: Selection,
    /// One past the last position selected on each axis.
    pub reach: Vec<u64>,
    /// The shape that a write may assume: an axis's true length where a complete entry shows it,
    /// and otherwise the end of the last object, so that nothing in that is taken for padding.
    pub bounds: Vec<u64>,
    /// About how many chunks are touched.
    pub chunks: usize,
}

impl Batch {
    /// `None` if `entries` are not the parts of one selection of the array at `prefix`.
    pub fn join(
        metadata: &Metadata,
        prefix: &str,
        entries: &Any<'_>,
        drop_axes: &[usize],
    ) -> PyResult<Option<Self>> {
        let mut axes: Vec<Axis> = metadata.shape().iter().map(|_| Axis::default()).collect();
        let (mut count, mut are_points, mut checked_spec) = (0, false, None);
        for entry in entries.try_iter()? {
            let entry = some!(Entry::parse(&entry?, metadata, prefix, &mut checked_spec)?);
            are_points = !entry.in_result.is_instance_of::<PyTuple>();
            some!(entry.add_to(&mut axes, drop_axes, count)?);
            count += 1;
        }
        let objects = axes.iter().fold(1usize, |all, axis| all.saturating_mul(axis.shares.len()));
        if !are_points && objects != count {
            return Ok(None);
        }

        let reach: Vec<u64> = axes.iter().map(|axis| axis.high as u64 + 1).collect();
        let terms: Vec<Index> = some!(axes.iter().map(|axis| axis.term(are_points)).collect());
        let selection = attached(|| match are_points {
            true => Selection::vectorized(&reach, terms),
            false => Selection::outer(&reach, terms),
        })?;
        let chunks = match metadata.shard_shape().and(metadata.chunk_shape()) {
            None => count,
            Some(chunk) => (axes.iter().zip(chunk))
                .fold(1usize, |all, (axis, len)| all.saturating_mul(axis.chunks(len)))
                .min(selection.count().unwrap_or(usize::MAX)),
        };
        let bounds = axes.iter().map(|axis| axis.length.unwrap_or(axis.end)).collect();
        Ok(Some(Self { selection, reach, bounds, chunks }))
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
    ) -> PyResult<Option<Self>> {
        let py = entry.py();
        let (store_path, spec, in_object, in_result, is_complete): (Any, Any, Any, Any, Any) =
            entry.extract()?;
        let path: PyBackedStr = store_path.getattr(intern!(py, "path"))?.extract()?;
        let elements =
            some!(path.strip_prefix(prefix).and_then(|key| metadata.elements_of_key(key)));
        // A resize can add objects of a new shape to a rectilinear grid.
        if checked_spec.as_ref().is_none_or(|checked| !checked.is(&spec)) {
            let shape: Vec<u64> = spec.getattr(intern!(py, "shape"))?.extract()?;
            if !elements.iter().map(|range| range.end - range.start).eq(shape) {
                return Ok(None);
            }
            *checked_spec = Some(spec);
        }
        let in_object = some!(in_object.cast_into::<PyTuple>().ok());
        let fits = in_object.len() == elements.len()
            && elements.iter().all(|range| i64::try_from(range.end).is_ok());
        let is_complete = is_complete.is_truthy()?;
        Ok(fits.then_some(Self { elements, in_object, in_result, is_complete }))
    }

    /// Gives each axis its share of this, the batch's entry of that `number`.
    fn add_to(
        &self,
        axes: &mut [Axis],
        drop_axes: &[usize],
        number: usize,
    ) -> PyResult<Option<()>> {
        let Ok(in_result) = self.in_result.cast::<PyTuple>() else {
            let places = some!(Positions::parse(&self.in_result, i64::MAX as u64)?);
            for ((axis, elements), term) in axes.iter_mut().zip(&self.elements).zip(&self.in_object)
            {
                some!(axis.add(number as u64, elements, &term, Some(places.clone()))?);
            }
            return Ok(Some(()));
        };
        let mut in_result = in_result.iter();
        for (at, (axis, term)) in axes.iter_mut().zip(&self.in_object).enumerate() {
            let elements = &self.elements[at];
            let is_kept = !drop_axes.contains(&at)
                && (term.is_instance_of::<PySlice>() || term.is_instance_of::<PyUntypedArray>());
            let places = if is_kept { Some(some!(in_result.next())) } else { None };
            if !axis.shares.contains_key(&elements.start) {
                let places = match places {
                    Some(places) => Some(some!(Positions::parse(&places, i64::MAX as u64)?)),
                    None => None,
                };
                some!(axis.add(elements.start, elements, &term, places)?);
            }
            if self.is_complete {
                let end = axis.shares[&elements.start].0.last() as u64 + 1;
                axis.length = axis.length.or((end < elements.end).then_some(end));
            }
        }
        Ok(in_result.next().is_none().then_some(()))
    }
}

/// What a batch selects along one axis.
#[derive(Default)]
struct Axis {
    /// Positions in the array with their places in the result, which a dropped axis lacks. There
    /// is a share for each object along the axis, or for each entry if the batch is of points.
    shares: BTreeMap<u64, (Positions, Option<Positions>)>,
    count: usize,
    /// The first and last positions selected.
    low: Option<i64>,
    high: i64,
    /// The end of the last object.
    end: u64,
    /// The array's length, if it is seen to end inside an object.
    length: Option<u64>,
}

impl Axis {
    fn add(
        &mut self,
        id: u64,
        elements: &Range<u64>,
        term: &Any<'_>,
        places: Option<Positions>,
    ) -> PyResult<Option<()>> {
        let mut positions = some!(Positions::parse(term, elements.end - elements.start)?);
        if positions.len() != places.as_ref().map_or(1, Positions::len) {
            return Ok(None);
        }
        positions.shift(elements.start as i64);
        let (low, high) = positions.extremes();
        self.low = Some(self.low.map_or(low, |known| known.min(low)));
        (self.high, self.end) = (self.high.max(high), self.end.max(elements.end));
        self.count += positions.len();
        self.shares.insert(id, (positions, places));
        Ok(Some(()))
    }

    /// `None` unless the shares fill the result's axis exactly.
    fn term(&self, as_list: bool) -> Option<Index> {
        let (first, places) = self.shares.values().next()?;
        if places.is_none() {
            return (self.count == 1).then_some(Index::At(first.at(0)));
        }
        if let Some(step) = self.step().filter(|_| !as_list) {
            return Some(Index::Slice { start: self.low, stop: Some(self.high + 1), step });
        }
        let mut list = vec![-1; self.count];
        for (positions, places) in self.shares.values() {
            let places = places.as_ref()?;
            for at in 0..positions.len() {
                *list.get_mut(places.at(at) as usize)? = positions.at(at);
            }
        }
        (!list.contains(&-1)).then(|| list.into())
    }

    /// The step of the one slice that the shares make up, if they do.
    fn step(&self) -> Option<i64> {
        let &(Positions::Run { start: first, step, .. }, _) = self.shares.values().next()? else {
            return None;
        };
        let mut done = 0;
        for share in self.shares.values() {
            match *share {
                (
                    Positions::Run { start, step: own_step, len },
                    Some(Positions::Run { start: place, step: 1, .. }),
                ) if (own_step, place) == (step, done)
                    && start - first == done.checked_mul(step)? =>
                {
                    done += len as i64;
                }
                _ => return None,
            }
        }
        Some(step)
    }

    /// The most chunks of `chunk_len` that are touched.
    fn chunks(&self, chunk_len: u64) -> usize {
        let spanned = self.high as u64 / chunk_len - self.low.unwrap_or(0) as u64 / chunk_len + 1;
        self.count.min(spanned as usize)
    }
}

/// One or more positions, none negative.
#[derive(Clone)]
enum Positions {
    Run { start: i64, step: i64, len: usize },
    List(Vec<i64>),
}

impl Positions {
    /// `None` unless `term` selects something from an axis of `len`, counting forwards.
    fn parse(term: &Any<'_>, len: u64) -> PyResult<Option<Self>> {
        let positions = if let Ok(slice) = term.cast::<PySlice>() {
            let slice = slice.indices(len as isize)?;
            Self::Run { start: slice.start as i64, step: slice.step as i64, len: slice.slicelength }
        } else if let Ok(array) = term.cast::<PyUntypedArray>() {
            let values = key::integers(term)?.0;
            Self::List(match array.dtype().kind() {
                b'b' => (0..).zip(values).filter(|&(_, set)| set != 0).map(|(at, _)| at).collect(),
                _ => values,
            })
        } else {
            Self::Run { start: some!(term.extract().ok()), step: 1, len: 1 }
        };
        if positions.len() == 0 || matches!(positions, Self::Run { step: ..0, .. }) {
            return Ok(None);
        }
        let (low, high) = positions.extremes();
        Ok((low >= 0 && (high as u64) < len).then_some(positions))
    }

    fn len(&self) -> usize {
        match self {
            Self::Run { len, .. } => *len,
            Self::List(list) => list.len(),
        }
    }

    fn at(&self, index: usize) -> i64 {
        match self {
            Self::Run { start, step, .. } => start + step * index as i64,
            Self::List(list) => list[index],
        }
    }

    fn last(&self) -> i64 {
        self.at(self.len() - 1)
    }

    fn extremes(&self) -> (i64, i64) {
        match self {
            Self::Run { start, .. } => (*start, self.last()),
            Self::List(list) => {
                list.iter().fold((i64::MAX, 0), |(low, high), &at| (low.min(at), high.max(at)))
            }
        }
    }

    fn shift(&mut self, by: i64) {
        match self {
            Self::Run { start, .. } => *start += by,
            Self::List(list) => list.iter_mut().for_each(|at| *at += by),
        }
    }
}
