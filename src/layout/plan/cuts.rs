//! Cutting one factor of a selection at the edges of chunks and objects.

use std::ops::Range;

use crate::Result;
use crate::base::try_vec;
use crate::layout::selection::{Factor, Points, Run};
use crate::layout::{Grid, Mask, PerAxis};

/// A factor's members, arranged so that each *cut* of consecutive ones lies in one chunk, and each
/// *group* of consecutive cuts in one object.
pub(super) struct Cuts {
    /// The points in that arrangement. Within a cut they keep their order, so of repeated points
    /// the last is written last. Empty for a run, which is in order already.
    order: Vec<usize>,
    /// For a mask, the points are the first elements of the chunks that it touches.
    corners: Option<Box<Points>>,
    /// The first member of each cut, and then the number of members.
    cut_starts: PerAxis<usize>,
    /// The first cut of each group, and then the number of cuts.
    group_starts: PerAxis<usize>,
}

/// A lower bound, found in constant time, on the objects that `factor` touches.
pub(super) fn least_objects(factor: &Factor, grid: &Grid) -> u64 {
    least_pieces(factor, |axis| grid.axes[axis].longest())
}

/// The same for its cuts, where shards make them more than its objects.
pub(super) fn least(factor: &Factor, grid: &Grid) -> u64 {
    grid.inner.as_ref().map_or(1, |inner| least_pieces(factor, |axis| inner[axis]))
}

fn least_pieces(factor: &Factor, piece_len: impl Fn(usize) -> u64) -> u64 {
    match factor {
        Factor::Run { run, .. } if run.len > 1 << 10 => {
            run.len as u64 / piece_len(run.axis).div_ceil(run.step.unsigned_abs())
        }
        _ => 1,
    }
}

impl Cuts {
    pub fn new(factor: &Factor, grid: &Grid) -> Result<Self> {
        let mut cuts = Self {
            order: Vec::new(),
            corners: None,
            cut_starts: PerAxis::new(),
            group_starts: PerAxis::new(),
        };
        let len = match factor {
            Factor::Run { run, .. } => cuts.cut_run(run, grid).map(|()| run.len)?,
            Factor::Points { points, .. } => cuts.cut_points(points, grid).map(|()| points.len)?,
            Factor::Masked { mask, axis, .. } => {
                let corners = touched_chunks(mask, *axis, grid);
                cuts.cut_points(&corners, grid)?;
                cuts.corners.insert(corners.into()).len
            }
        };
        cuts.begin_cut(len, true)?;
        Ok(cuts)
    }

    fn cut_run(&mut self, run: &Run, grid: &Grid) -> Result<()> {
        let (mut member, mut object) = (0, None);
        while member < run.len {
            let at = run.at(member);
            let cell = grid.locate(run.axis, at);
            self.begin_cut(member, object.replace(cell.object) != Some(cell.object))?;
            let room =
                if run.step > 0 { cell.elements.end - at } else { at - cell.elements.start + 1 };
            member += room.div_ceil(run.step.unsigned_abs()) as usize;
        }
        Ok(())
    }

    /// Sorts the points by object and chunk: by counting if those are few, else by comparing.
    fn cut_points(&mut self, points: &Points, grid: &Grid) -> Result<()> {
        let Some((keys, chunks_per_object, key_count)) = packed_keys(points, grid)? else {
            let key = |point: usize| {
                let cells = points.axes.iter().map(|(axis, at)| grid.locate(*axis, at[point]));
                cells.map(|cell| (cell.object, cell.chunk)).unzip::<_, _, PerAxis<_>, PerAxis<_>>()
            };
            self.order = (0..points.len).collect();
            self.order.sort_by_cached_key(|&point| key(point));
            return self.cut_where_keys_change(key);
        };
        self.order = try_vec(points.len)?;
        if key_count > 4 * points.len as u64 {
            let mut keyed: Vec<(u64, usize)> = keys.iter().copied().zip(0..).collect();
            keyed.sort_unstable();
            self.order.extend(keyed.iter().map(|(_, point)| point));
            return self
                .cut_where_keys_change(|point| (keys[point] / chunks_per_object, keys[point]));
        }

        let mut next = vec![0; key_count as usize];
        keys.iter().for_each(|&key| next[key as usize] += 1);
        let (mut member, mut object) = (0, None);
        for (key, slot) in (0..).zip(&mut next).filter(|(_, count)| **count > 0) {
            self.begin_cut(
                member,
                object.replace(key / chunks_per_object) != Some(key / chunks_per_object),
            )?;
            member += std::mem::replace(slot, member);
        }
        self.order.resize(points.len, 0);
        for (point, &key) in keys.iter().enumerate() {
            self.order[next[key as usize]] = point;
            next[key as usize] += 1;
        }
        Ok(())
    }

    /// `key` gives a point's object and chunk.
    fn cut_where_keys_change<K: PartialEq>(&mut self, key: impl Fn(usize) -> (K, K)) -> Result<()> {
        let mut last: Option<(K, K)> = None;
        for member in 0..self.order.len() {
            let key = key(self.order[member]);
            if last.as_ref() != Some(&key) {
                self.begin_cut(member, last.is_none_or(|last| last.0 != key.0))?;
            }
            last = Some(key);
        }
        Ok(())
    }

    fn begin_cut(&mut self, member: usize, in_new_object: bool) -> Result<()> {
        let failed = |_| swath_codec::Error::OutOfMemory(2 * member * size_of::<usize>());
        if in_new_object {
            self.group_starts.try_reserve(1).map_err(failed)?;
            self.group_starts.push(self.cut_starts.len());
        }
        self.cut_starts.try_reserve(1).map_err(failed)?;
        self.cut_starts.push(member);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.cut_starts.len() - 1
    }

    pub fn groups(&self) -> usize {
        self.group_starts.len() - 1
    }

    /// The cuts of a group.
    pub fn group(&self, group: usize) -> Range<usize> {
        self.group_starts[group]..self.group_starts[group + 1]
    }

    pub fn members(&self, cuts: Range<usize>) -> Range<usize> {
        self.cut_starts[cuts.start]..self.cut_starts[cuts.end]
    }

    pub fn points(&self, members: Range<usize>) -> &[usize] {
        &self.order[members]
    }

    /// Gives `visit` each axis of `factor`, and the position there of the first member of `cut`.
    pub fn each_axis(&self, factor: &Factor, cut: usize, mut visit: impl FnMut(usize, u64)) {
        let member = self.cut_starts[cut];
        let points = match (factor, &self.corners) {
            (Factor::Run { run, .. }, _) => return visit(run.axis, run.at(member)),
            (Factor::Points { points, .. }, _) => &**points,
            (Factor::Masked { .. }, corners) => corners.as_deref().expect("a mask has corners"),
        };
        points.axes.iter().for_each(|(axis, at)| visit(*axis, at[self.order[member]]));
    }

    /// What `mask` has of the chunk of `cut`.
    pub fn mask_box(
        &self,
        factor: &Factor,
        mask: &Mask,
        cut: usize,
        grid: &Grid,
    ) -> PerAxis<Range<usize>> {
        let mut ranges = PerAxis::new();
        self.each_axis(factor, cut, |axis, at| {
            ranges.push(within(mask.shape[ranges.len()], grid, axis, at))
        });
        ranges
    }

    /// How many different elements `cut` has; or zero, if that is surely under `of_interest`.
    pub fn distinct(&self, factor: &Factor, cut: usize, grid: &Grid, of_interest: u64) -> u64 {
        let members = self.members(cut..cut + 1);
        match factor {
            Factor::Run { .. } => members.len() as u64,
            Factor::Masked { mask, .. } => {
                let mut count = 0;
                mask.each_row(&self.mask_box(factor, mask, cut, grid), |row, _| {
                    count += mask.rank(row.end) - mask.rank(row.start);
                    true
                });
                count as u64
            }
            Factor::Points { .. } if (members.len() as u64) < of_interest => 0,
            Factor::Points { points, .. } => {
                let place = |point: usize| points.axes.iter().map(move |(_, at)| at[point]);
                let mut sorted = self.points(members).to_vec();
                sorted.sort_unstable_by(|&a, &b| place(a).cmp(place(b)));
                sorted.dedup_by(|a, b| place(*a).eq(place(*b)));
                sorted.len() as u64
            }
        }
    }
}

/// The chunks in which `mask`, whose first axis is the array's `first_axis`, has a true element.
fn touched_chunks(mask: &Mask, first_axis: usize, grid: &Grid) -> Points {
    fn search(mask: &Mask, grid: &Grid, ranges: &mut PerAxis<Range<usize>>, found: &mut Points) {
        let Some(&len) = mask.shape.get(ranges.len()) else {
            let mut is_empty = true;
            mask.each_row(ranges, |row, _| {
                is_empty = mask.rank(row.start) == mask.rank(row.end);
                is_empty
            });
            if !is_empty {
                found
                    .axes
                    .iter_mut()
                    .zip(ranges)
                    .for_each(|((_, at), range)| at.push(range.start as u64));
                found.len += 1;
            }
            return;
        };
        let (axis, mut at) = (found.axes[ranges.len()].0, 0);
        while at < len {
            ranges.push(within(len, grid, axis, at as u64));
            search(mask, grid, ranges, found);
            at = ranges.pop().map_or(len, |range| range.end);
        }
    }
    let mut found = Points {
        axes: (first_axis..).take(mask.shape.len()).map(|axis| (axis, Vec::new())).collect(),
        len: 0,
    };
    search(mask, grid, &mut PerAxis::new(), &mut found);
    found
}

/// The elements below `len` of the chunk that holds `position`.
fn within(len: usize, grid: &Grid, axis: usize, position: u64) -> Range<usize> {
    let elements = grid.locate(axis, position).elements;
    elements.start as usize..len.min(elements.end as usize)
}

/// For each point one number, `object * chunks_per_object + chunk`; then `chunks_per_object`, and a
/// bound on the numbers. `None` if the points lie so far apart that they would not fit 64 bits.
fn packed_keys(points: &Points, grid: &Grid) -> Result<Option<(Vec<u64>, u64, u64)>> {
    let chunks_along = |axis: usize| {
        grid.inner.as_ref().map_or(1, |inner| grid.axes[axis].longest() / inner[axis])
    };
    let chunks_per_object: u64 = points.axes.iter().map(|(axis, _)| chunks_along(*axis)).product();
    let mut keys = try_vec(points.len)?;
    keys.resize(points.len, 0u64);
    let (mut object_stride, mut chunk_stride) = (chunks_per_object, 1);
    for (axis, positions) in points.axes.iter().rev() {
        let (low, high) =
            positions.iter().fold((u64::MAX, 0), |(low, high), &at| (low.min(at), high.max(at)));
        let first = grid.axes[*axis].object_at(low);
        let Some(next_stride) =
            object_stride.checked_mul(grid.axes[*axis].object_at(high) - first + 1)
        else {
            return Ok(None);
        };
        let key_at = |at: u64| {
            let cell = grid.locate(*axis, at);
            (cell.object - first) * object_stride + cell.chunk * chunk_stride
        };
        if high - low < points.len as u64 / 2 {
            // Many points on a short axis: a table spares each its divisions.
            let table: Vec<u64> = (low..=high).map(key_at).collect();
            keys.iter_mut().zip(positions).for_each(|(key, at)| *key += table[(at - low) as usize]);
        } else {
            keys.iter_mut().zip(positions).for_each(|(key, &at)| *key += key_at(at));
        }
        (object_stride, chunk_stride) = (next_stride, chunk_stride * chunks_along(*axis));
    }
    Ok(Some((keys, chunks_per_object, object_stride)))
}
