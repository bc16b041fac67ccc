//! Strided copies between chunks and callers' buffers.

#![expect(unsafe_code, reason = "threads share one output, and bounds are checked once a block")]

use std::marker::PhantomData;
use std::{ptr, slice};

use super::block::{Block, Dim, Pair, each_offset};

/// A buffer that the threads of one read fill together.
///
/// They must not write the same bytes at once. The blocks of a `Plan` never do, if its layouts are
/// [disjoint](super::Layout::is_disjoint): each element of a selection is in exactly one part.
pub(crate) struct Target<'a> {
    start: *mut u8,
    len: usize,
    borrows: PhantomData<&'a mut [u8]>,
}

// SAFETY: this is a `&mut [u8]` whose users write different bytes.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { start: buffer.as_mut_ptr(), len: buffer.len(), borrows: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Has the kernel map the pages under `range` now, rather than when they are first written.
    pub fn fault_in(&self, range: std::ops::Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len);
        swath_codec::prefault(ptr::slice_from_raw_parts_mut(
            self.start.wrapping_add(range.start),
            range.len(),
        ));
    }

    /// Copies `block` out of `chunk`.
    pub fn scatter(&self, block: &Block, chunk: &[u8]) {
        check(block, chunk.len(), self.len);
        // SAFETY: in bounds by the check, and `chunk` is not part of a buffer that `self` borrows.
        unsafe { copy::<true>(block, chunk.as_ptr(), self.start) }
    }

    /// Lends the bytes of a block that is one run, to be decoded into.
    pub fn with_run<T>(&self, block: &Block, fill: impl FnOnce(&mut [u8]) -> T) -> T {
        let (_, range) = block.as_run().expect("the caller found one run");
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assert, and no other block has these bytes.
        fill(unsafe { slice::from_raw_parts_mut(self.start.add(range.start), range.len()) })
    }
}

/// Copies `block` out of `buffer` into `chunk`.
pub(crate) fn gather(block: &Block, buffer: &[u8], chunk: &mut [u8]) {
    check(block, chunk.len(), buffer.len());
    // SAFETY: in bounds by the check; a shared and an exclusive borrow cannot overlap.
    unsafe { copy::<false>(block, buffer.as_ptr(), chunk.as_mut_ptr()) }
}

fn check(block: &Block, chunk_len: usize, buffer_len: usize) {
    for (range, len) in [(block.in_chunk(), chunk_len), (block.in_buffer(), buffer_len)] {
        assert!(range.start <= range.end && range.end <= len, "bytes {range:?} lie outside {len}");
    }
}

/// `len` steps of a stride in the source and one in the destination.
#[derive(Clone, Copy)]
struct Steps {
    len: usize,
    from: isize,
    to: isize,
}

/// # Safety
/// Every byte of `block` must lie inside both allocations, and the two must not overlap.
unsafe fn copy<const FROM_CHUNK: bool>(block: &Block, from: *const u8, to: *mut u8) {
    // A run of a size that the compiler knows is a few vector moves and no call.
    // SAFETY: the caller's contract, and `RUN` is zero or `block.run`.
    unsafe {
        match block.run {
            1 => copy_runs::<FROM_CHUNK, 1>(block, from, to),
            2 => copy_runs::<FROM_CHUNK, 2>(block, from, to),
            4 => copy_runs::<FROM_CHUNK, 4>(block, from, to),
            8 => copy_runs::<FROM_CHUNK, 8>(block, from, to),
            16 => copy_runs::<FROM_CHUNK, 16>(block, from, to),
            32 => copy_runs::<FROM_CHUNK, 32>(block, from, to),
            64 => copy_runs::<FROM_CHUNK, 64>(block, from, to),
            128 => copy_runs::<FROM_CHUNK, 128>(block, from, to),
            _ => copy_runs::<FROM_CHUNK, 0>(block, from, to),
        }
    }
}

/// # Safety
/// As [`copy`]. `RUN` is `block.run`, or zero for any length.
unsafe fn copy_runs<const FROM_CHUNK: bool, const RUN: usize>(
    block: &Block,
    from: *const u8,
    to: *mut u8,
) {
    let run = block.run;
    let directed = |pair: Pair| if FROM_CHUNK { pair } else { (pair.1, pair.0) };
    let ends =
        |pair: Pair| (from.wrapping_offset(directed(pair).0), to.wrapping_offset(directed(pair).1));
    let steps = |len, stride| Steps { len, from: directed(stride).0, to: directed(stride).1 };

    let Some((&Dim::Strided { len, stride }, outer)) = block.dims.split_last() else {
        return each_offset(block.first, &block.dims, &mut |at| {
            let (from, to) = ends(at);
            // SAFETY: a run of the block.
            unsafe { copy_run::<RUN>(from, to, run) }
        });
    };
    let inner = steps(len, stride);

    // The chunk's fastest axis is not the buffer's: move square tiles, which both sides find in cache.
    let fastest_in_buffer =
        |dim: &Dim| matches!(dim, Dim::Strided { stride, .. } if stride.1 == run as isize);
    if matches!(RUN, 1 | 2 | 4 | 8)
        && stride.0 == run as isize
        && let Some(at) = outer.iter().position(fastest_in_buffer)
    {
        let mut rest = outer.to_vec();
        let other = rest.remove(at);
        let other = steps(other.len(), other.offset(1));
        let (along_source, along_target) = if FROM_CHUNK { (inner, other) } else { (other, inner) };
        return each_offset(block.first, &rest, &mut |at| {
            let (from, to) = ends(at);
            // SAFETY: two dimensions of the block, each contiguous on the side that it is named for.
            unsafe { transpose::<RUN>(from, to, along_source, along_target) }
        });
    }

    each_offset(block.first, outer, &mut |at| {
        let (from, to) = ends(at);
        // SAFETY: one dimension of the block.
        unsafe {
            match (inner.from, inner.to) {
                // With constant strides the compiler vectorizes the loop.
                (0, stride) if RUN > 0 && stride == RUN as isize => {
                    copy_line::<RUN>(from, to, run, Steps { from: 0, to: RUN as isize, ..inner })
                }

                _ => copy_line::<RUN>(from, to, run, inner),
            }
        }
    });
}

/// # Safety
/// The run must lie inside both allocations, and the two must not overlap. `RUN` is `run` or zero.
#[inline(always)]
unsafe fn copy_run<const RUN: usize>(from: *const u8, to: *mut u8, run: usize) {
    // SAFETY: the caller's contract. A short run is two moves of a fixed size, which may overlap.
    unsafe {
        let ends = |nbytes: usize| {
            ptr::copy_nonoverlapping(from, to, nbytes);
            ptr::copy_nonoverlapping(from.add(run - nbytes), to.add(run - nbytes), nbytes);
        };
        match (RUN, run) {
            (1.., _) => ptr::copy_nonoverlapping(from, to, RUN),
            (_, 2..4) => ends(2),
            (_, 4..8) => ends(4),
            (_, 8..16) => ends(8),
            (_, 16..32) => ends(16),
            (_, 32..64) => ends(32),
            (_, 64..128) => ends(64),
            _ => ptr::copy_nonoverlapping(from, to, run),
        }
    }
}

/// # Safety
/// As [`copy_run`], for each of the runs.
#[inline(always)]
unsafe fn copy_line<const RUN: usize>(from: *const u8, to: *mut u8, run: usize, steps: Steps) {
    for i in 0..steps.len as isize {
        // SAFETY: the caller's contract.
        unsafe { copy_run::<RUN>(from.offset(i * steps.from), to.offset(i * steps.to), run) }
    }
}

/// # Safety
/// As [`copy_line`], for every item of the plane; `along_source.from` and `along_target.to` are `SIZE`.
unsafe fn transpose<const SIZE: usize>(
    from: *const u8,
    to: *mut u8,
    along_source: Steps,
    along_target: Steps,
) {
    let side = 16 / SIZE;
    let (columns, rows) = (along_source.len / side * side, along_target.len / side * side);
    let ends = |column: usize, row: usize| {
        let (column, row) = (column as isize, row as isize);
        (
            from.wrapping_offset(column * along_source.from + row * along_target.from),
            to.wrapping_offset(column * along_source.to + row * along_target.to),
        )
    };
    // A band of rows fills whole cache lines of the destination before it moves on.
    for band in (0..rows).step_by(4 * side) {
        for column in (0..columns).step_by(side) {
            for row in (band..rows.min(band + 4 * side)).step_by(side) {
                let (from, to) = ends(column, row);
                // SAFETY: the tile lies inside the plane.
                unsafe { transpose_tile::<SIZE>(from, along_target.from, to, along_source.to) }
            }
        }
    }
    for column in 0..along_source.len {
        let done = if column < columns { rows } else { 0 };
        let (from, to) = ends(column, done);
        // SAFETY: the rest of a line of the plane.
        unsafe {
            copy_line::<SIZE>(
                from,
                to,
                SIZE,
                Steps { len: along_target.len - done, ..along_target },
            )
        }
    }
}

/// Transposes `16 / SIZE` lines of 16 bytes. Interleaving the two halves of the lines, once for
/// each bit of their number, does it; each interleave compiles to one vector instruction.
///
/// # Safety
/// That many lines must be readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn transpose_tile<const SIZE: usize>(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
) {
    let side = 16 / SIZE;
    let mut lines = [[0u8; 16]; 16];
    for (i, line) in lines[..side].iter_mut().enumerate() {
        // SAFETY: the caller's contract.
        *line = unsafe { from.offset(i as isize * from_stride).cast::<[u8; 16]>().read() };
    }
    for _ in 0..side.ilog2() {
        let before = lines;
        for i in 0..side / 2 {
            [lines[2 * i], lines[2 * i + 1]] = interleave::<SIZE>(before[i], before[i + side / 2]);
        }
    }
    for (i, line) in lines[..side].iter().enumerate() {
        // SAFETY: the caller's contract.
        unsafe { to.offset(i as isize * to_stride).cast::<[u8; 16]>().write(*line) }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<const SIZE: usize>(a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: every x86-64 processor has SSE2.
    bytemuck::cast(unsafe {
        match SIZE {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn interleave<const SIZE: usize>(a: [u8; 16], b: [u8; 16]) -> [[u8; 16]; 2] {
    let byte = |at: usize| [&a, &b][at / SIZE % 2][at / (2 * SIZE) * SIZE + at % SIZE];
    [std::array::from_fn(byte), std::array::from_fn(|at| byte(16 + at))]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_transposing_copy_matches_one_item_at_a_time(rows in 1usize..70, columns in 1usize..70, size in 1usize..10) {
            let buffer: Vec<u8> = (0..rows * columns * size).map(|at| (at * 31 + at / 251) as u8).collect();
            let strides = |a: usize, b: usize| [(a * size) as isize, (b * size) as isize];
            let block = Block::between(&[rows as u64, columns as u64], &strides(1, rows), &strides(columns, 1), size);

            let (mut expected, mut chunk, mut back) = (vec![0; buffer.len()], vec![0; buffer.len()], vec![0; buffer.len()]);
            block.each_item(size, |to, from| expected[to..to + size].copy_from_slice(&buffer[from..from + size]));
            gather(&block, &buffer, &mut chunk);
            Target::new(&mut back).scatter(&block, &chunk);
            prop_assert_eq!((chunk, back), (expected, buffer));
        }
    }
}
