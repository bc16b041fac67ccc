//! The elements that one copy moves between a chunk and a buffer.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Layout, Mask, PerAxis};

/// An offset or a stride in the chunk, and the matching one in the buffer.
pub(super) type Pair = (isize, isize);

/// A contiguous run of bytes, repeated along each of `dims`.
#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub(super) first: Pair,
    pub(super) run: usize,
    /// In the order of the chunk's memory, slowest first.
    pub(super) dims: PerAxis<Dim>,
}

#[derive(Debug, Clone)]
pub(super) enum Dim {
    /// The chunk's stride is never negative.
    Strided { len: usize, stride: Pair },
    /// `rank` places it among the other dimensions, as a stride would.
    /// `bounds` are the least and the greatest offsets.
    Listed { offsets: Vec<Pair>, rank: isize, bounds: (Pair, Pair) },
}

impl Dim {
    pub fn len(&self) -> usize {
        match self {
            Self::Strided { len, .. } => *len,
            Self::Listed { offsets, .. } => offsets.len(),
        }
    }

    #[inline]
    pub fn offset(&self, i: usize) -> Pair {
        match self {
            Self::Strided { stride, .. } => (i as isize * stride.0, i as isize * stride.1),
            Self::Listed { offsets, .. } => offsets[i],
        }
    }

    /// The least and the greatest offset on one `side`.
    fn reach(&self, side: impl Fn(Pair) -> isize + Copy) -> (isize, isize) {
        match self {
            Self::Strided { len, .. } => {
                (side(self.offset(len - 1)).min(0), side(self.offset(len - 1)).max(0))
            }
            Self::Listed { bounds, .. } => (side(bounds.0), side(bounds.1)),
        }
    }
}

impl Block {
    /// The copy that reorders a whole array from `from` strides, its "buffer", to `to` strides.
    pub fn between(shape: &[u64], to: &[isize], from: &[isize], item_size: usize) -> Self {
        let mut block = Self::item(0, item_size);
        for ((&len, &to), &from) in shape.iter().zip(to).zip(from) {
            block.repeat((0, 0), len as usize, (to, from));
        }
        block.simplified()
    }

    /// The copy of one item, its "chunk", to every element of `layout`, which has some.
    pub fn filling(layout: &Layout) -> Self {
        let mut block = Self::item(layout.origin, layout.item_size);
        layout
            .shape()
            .iter()
            .zip(&layout.strides)
            .for_each(|(&len, &stride)| block.repeat((0, 0), len, (0, stride)));
        block.simplified()
    }

    pub(super) fn item(in_buffer: usize, item_size: usize) -> Self {
        Self { first: (0, in_buffer as isize), run: item_size, dims: PerAxis::new() }
    }

    /// Adds a dimension of `len` evenly spaced places, from `first`.
    pub(super) fn repeat(&mut self, first: Pair, len: usize, stride: Pair) {
        self.first = add(self.first, first);
        if len == 1 {
            return;
        }
        let mut dim = Dim::Strided { len, stride };
        if stride.0 < 0 {
            self.first = add(self.first, dim.offset(len - 1));
            dim = Dim::Strided { len, stride: (-stride.0, -stride.1) };
        }
        self.dims.push(dim);
    }

    /// Adds a dimension of listed places.
    pub(super) fn repeat_at(&mut self, offsets: impl ExactSizeIterator<Item = Pair>, rank: isize) {
        if offsets.len() == 1 {
            self.first = offsets.fold(self.first, add);
        } else {
            self.push_listed(offsets.collect(), rank);
        }
    }

    /// Adds a dimension of the true elements of `mask` in `boxes`, each of which starts a chunk.
    pub(super) fn repeat_masked(
        &mut self,
        mask: &Mask,
        boxes: impl Iterator<Item = PerAxis<Range<usize>>>,
        in_chunk: &[isize],
        in_buffer: isize,
    ) {
        let (mut offsets, along_row) = (Vec::new(), in_chunk[in_chunk.len() - 1]);
        for ranges in boxes {
            mask.each_row(&ranges, |row, place| {
                let steps =
                    place.iter().zip(&ranges).map(|(at, range)| (at - range.start) as isize);
                let (first, mut rank) = (
                    steps.zip(in_chunk).map(|(steps, stride)| steps * stride).sum::<isize>(),
                    mask.rank(row.start),
                );
                mask.each_stretch(row.clone(), |stretch| {
                    let start = (
                        first + (stretch.start - row.start) as isize * along_row,
                        rank as isize * in_buffer,
                    );
                    offsets.extend(
                        (0..stretch.len() as isize)
                            .map(|i| add(start, (i * along_row, i * in_buffer))),
                    );
                    rank += stretch.len();
                });
                true
            });
        }
        self.push_listed(offsets, in_chunk.iter().copied().min().unwrap_or(0));
    }

    fn push_listed(&mut self, offsets: Vec<Pair>, rank: isize) {
        let widen = |(low, high): (Pair, Pair), at: &Pair| {
            ((low.0.min(at.0), low.1.min(at.1)), (high.0.max(at.0), high.1.max(at.1)))
        };
        match offsets[..] {
            [only] => self.first = add(self.first, only),
            _ => self.dims.push(Dim::Listed {
                bounds: offsets.iter().fold((offsets[0], offsets[0]), widen),
                offsets,
                rank,
            }),
        }
    }

    /// Orders the dimensions, and joins those that continue one another on both sides.
    pub(super) fn simplified(mut self) -> Self {
        self.dims.sort_by_key(|dim| match dim {
            Dim::Strided { stride, .. } => Reverse((stride.0, stride.1.abs())),
            Dim::Listed { rank, .. } => Reverse((*rank, isize::MAX)),
        });
        for i in (1..self.dims.len()).rev() {
            if let [Dim::Strided { len: outer_len, stride: outer }, Dim::Strided { len, stride }] =
                self.dims[i - 1..=i]
                && outer == self.dims[i].offset(len)
            {
                self.dims[i - 1] = Dim::Strided { len: outer_len * len, stride };
                self.dims.remove(i);
            }
        }
        if let Some(&Dim::Strided { len, stride }) = self.dims.last()
            && stride == (self.run as isize, self.run as isize)
        {
            self.run *= len;
            self.dims.pop();
        }
        self
    }

    /// How many bytes it moves.
    pub fn nbytes(&self) -> usize {
        self.dims.iter().map(Dim::len).product::<usize>() * self.run
    }

    /// If the block is one run: where it is in the chunk and in the buffer.
    pub fn as_run(&self) -> Option<(Range<usize>, Range<usize>)> {
        self.dims.is_empty().then(|| (self.in_chunk(), self.in_buffer()))
    }

    /// From its first byte in the chunk to its last.
    pub fn in_chunk(&self) -> Range<usize> {
        self.hull(self.first, &self.dims, |pair| pair.0)
    }

    pub(super) fn in_buffer(&self) -> Range<usize> {
        self.hull(self.first, &self.dims, |pair| pair.1)
    }

    fn hull(&self, first: Pair, dims: &[Dim], side: impl Fn(Pair) -> isize + Copy) -> Range<usize> {
        let (low, high) =
            dims.iter().map(|dim| dim.reach(side)).fold((side(first), side(first)), add);
        low as usize..high as usize + self.run
    }

    /// Adds ranges of the chunk that hold the block, leaving out stretches of over `gap` bytes.
    pub fn push_spans(&self, gap: usize, spans: &mut impl Extend<Range<usize>>) {
        self.spans_from(self.first, &self.dims, gap, spans);
    }

    fn spans_from(
        &self,
        first: Pair,
        dims: &[Dim],
        gap: usize,
        spans: &mut impl Extend<Range<usize>>,
    ) {
        let hull = self.hull(first, dims, |pair| pair.0);
        match dims.split_first() {
            Some((outer, inner))
                if hull.len() / (outer.len() - 1).max(1)
                    > self.hull((0, 0), inner, |pair| pair.0).len() + gap =>
            {
                (0..outer.len())
                    .for_each(|i| self.spans_from(add(first, outer.offset(i)), inner, gap, spans));
            }
            _ => spans.extend([hull]),
        }
    }

    /// Makes chunk offsets count from `start`.
    pub fn rebase(&mut self, start: usize) {
        self.first.0 -= start as isize;
    }

    /// Cuts the block, slowest dimension first, until `size` of each piece is about `limit` at most.
    pub fn split(mut self, limit: usize, size: fn(&Self) -> usize, pieces: &mut Vec<Self>) {
        let count = size(&self).div_ceil(limit);
        if count <= 1 {
            return pieces.push(self);
        }
        if self.dims.is_empty() {
            let piece = |at: usize| Self {
                first: add(self.first, (at as isize, at as isize)),
                run: limit.min(self.run - at),
                dims: PerAxis::new(),
            };
            return pieces.extend((0..self.run).step_by(limit).map(piece));
        }
        let mut outer = self.dims.remove(0);
        if let Dim::Listed { offsets, .. } = &mut outer {
            offsets.sort_unstable();
        }
        let share = (outer.len() / count).max(1);
        for start in (0..outer.len()).step_by(share) {
            let (mut piece, len) = (self.clone(), share.min(outer.len() - start));
            match &outer {
                Dim::Strided { stride, .. } => piece.repeat(outer.offset(start), len, *stride),
                Dim::Listed { offsets, rank, .. } => {
                    piece.repeat_at(offsets[start..start + len].iter().copied(), *rank)
                }
            }
            piece.dims.rotate_right(usize::from(len > 1));
            piece.split(limit, size, pieces);
        }
    }

    /// Gives `visit` the offset of each item in the chunk and in the buffer.
    pub fn each_item(&self, item_size: usize, mut visit: impl FnMut(usize, usize)) {
        each_offset(self.first, &self.dims, &mut |first| {
            (0..self.run)
                .step_by(item_size)
                .for_each(|at| visit(first.0 as usize + at, first.1 as usize + at));
        });
    }
}

/// Visits every combination of offsets along `dims`, the last fastest.
pub(super) fn each_offset(first: Pair, dims: &[Dim], visit: &mut impl FnMut(Pair)) {
    match dims {
        [] => visit(first),
        [Dim::Listed { offsets, .. }] => {
            offsets.iter().for_each(|&offset| visit(add(first, offset)))
        }
        [last] => (0..last.len()).for_each(|i| visit(add(first, last.offset(i)))),
        [outer, inner @ ..] => {
            (0..outer.len()).for_each(|i| each_offset(add(first, outer.offset(i)), inner, visit))
        }
    }
}

#[inline]
fn add(a: Pair, b: Pair) -> Pair {
    (a.0 + b.0, a.1 + b.1)
}
