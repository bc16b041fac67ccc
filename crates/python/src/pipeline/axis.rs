//! What a batch selects along one axis, put together from the shares of its entries.

use std::collections::BTreeMap;
use std::ops::Range;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PySlice;
use swath::Index;

use crate::zarr::key;

#[derive(Default)]
pub struct Axis {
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
    /// Notes that `term` of the object's `elements` go to `places` in the result, unless the share
    /// of that `id` is known. `None` if the two do not make one.
    pub fn add(
        &mut self,
        id: u64,
        elements: &Range<u64>,
        term: &Bound<'_, PyAny>,
        places: Option<&Bound<'_, PyAny>>,
    ) -> Option<()> {
        if self.shares.contains_key(&id) {
            return Some(());
        }
        let places = match places {
            Some(places) => Some(Positions::parse(places, i64::MAX as u64)?),
            None => None,
        };
        let mut positions = Positions::parse(term, elements.end - elements.start)?;
        if positions.len() != places.as_ref().map_or(1, Positions::len) {
            return None;
        }
        positions.shift(elements.start as i64);
        let (low, high) = positions.extremes();
        self.low = Some(self.low.map_or(low, |known| known.min(low)));
        (self.high, self.end) = (self.high.max(high), self.end.max(elements.end));
        self.count += positions.len();
        self.shares.insert(id, (positions, places));
        Some(())
    }

    /// Notes that the share of the object that holds `elements` is all of it inside the array.
    pub fn note_complete(&mut self, elements: &Range<u64>) {
        let end = self.shares[&elements.start].0.last() as u64 + 1;
        self.length = self.length.or((end < elements.end).then_some(end));
    }

    pub fn share_count(&self) -> usize {
        self.shares.len()
    }

    /// One past the last position selected.
    pub fn reach(&self) -> u64 {
        self.high as u64 + 1
    }

    /// The length that a write may assume: the true one where a complete entry shows it, and
    /// otherwise the end of the last object, so that nothing in that is taken for padding.
    pub fn bound(&self) -> u64 {
        self.length.unwrap_or(self.end)
    }

    /// `None` unless the shares fill the result's axis exactly.
    pub fn term(&self, as_list: bool) -> Option<Index> {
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
    pub fn chunks(&self, chunk_len: u64) -> usize {
        let spanned = self.high as u64 / chunk_len - self.low.unwrap_or(0) as u64 / chunk_len + 1;
        self.count.min(spanned as usize)
    }
}

/// One or more positions, none negative.
enum Positions {
    Run { start: i64, step: i64, len: usize },
    List(Vec<i64>),
}

impl Positions {
    /// `None` unless `term` selects something from an axis of `len`, counting forwards.
    fn parse(term: &Bound<'_, PyAny>, len: u64) -> Option<Self> {
        let positions = if let Ok(slice) = term.cast::<PySlice>() {
            let slice = slice.indices(len as isize).ok()?;
            Self::Run { start: slice.start as i64, step: slice.step as i64, len: slice.slicelength }
        } else if let Ok(array) = term.cast::<PyUntypedArray>() {
            let values = key::integers(term).ok()?.0;
            Self::List(match array.dtype().kind() {
                b'b' => (0..).zip(values).filter(|&(_, set)| set != 0).map(|(at, _)| at).collect(),
                _ => values,
            })
        } else {
            Self::Run { start: term.extract().ok()?, step: 1, len: 1 }
        };
        if positions.len() == 0 || matches!(positions, Self::Run { step: ..0, .. }) {
            return None;
        }
        let (low, high) = positions.extremes();
        (low >= 0 && (high as u64) < len).then_some(positions)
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
