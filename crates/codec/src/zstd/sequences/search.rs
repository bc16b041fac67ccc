//! Finding matches of whole items, one sequence in each step.

use bytemuck::{Pod, Zeroable};

use super::Recent;
use crate::cpu::Vectors;
use crate::matches::{common_len, long_common_len};

/// Places are kept in 16 bits.
pub(super) const MAX_ITEMS: usize = 1 << 16;

/// The shortest match that is looked for, in bytes.
pub(super) const MIN_LEN: usize = 4;

/// The items around a place by which a place like it is found.
const CONTEXT: usize = 8;
/// Literals are copied this many bytes at a time, which may be past their end.
pub(super) const STRIDE: usize = 16;

/// What a literal byte and a new distance cost, in items of match.
const LITERAL_COST: u32 = 3;
const DISTANCE_COST: u32 = 14;

/// Writes each sequence's literal count, offset and match length, and the literals. Returns how many there are of each.
///
/// `WINDOW` items of the size of `T`, at most 64, are compared at once.
#[inline(always)]
pub(super) fn search<T: Pod + PartialEq, const WINDOW: usize>(
    vectors: Vectors,
    src: &[u8],
    sequences: &mut [[u32; 3]],
    literals: &mut [u8],
) -> (usize, usize) {
    const TABLE_LOG: u32 = 12;
    let size = size_of::<T>();
    let items: &[Unaligned<T>] = bytemuck::cast_slice(&src[..src.len() / size * size]);
    let mut found = Found {
        src,
        size,
        sequences,
        literals,
        nsequences: 0,
        nliterals: 0,
        pending: 0,
        recent: Recent::START,
    };
    let (mut table, mut at) = ([0_u16; 1 << TABLE_LOG], CONTEXT);
    let window = |at: usize| items.get(at..)?.first_chunk::<WINDOW>();
    while let Some(&here) = window(at) {
        // A step starts where a match ended, often at an edge, and the items around it find the last such edge.
        let words = src[(at - 1) * size..][..CONTEXT * size].as_chunks().0.iter();
        let mixed =
            (0..).zip(words).map(|(index, &word)| u64::from_le_bytes(word).rotate_left(7 * index));
        let hash = mixed.fold(0, u64::wrapping_add).wrapping_mul(0x9e37_79b1_85eb_ca87);
        let seen = std::mem::replace(&mut table[(hash >> (64 - TABLE_LOG)) as usize], at as u16);
        let [first, second, third] = found.recent.0.map(|distance| (distance / size).max(1));
        let mut best = 0;
        for (distance, cost) in
            [(first, 0), (second, 0), (third, 0), (1, 1), (at - usize::from(seen), DISTANCE_COST)]
        {
            let before = window(at - distance).expect("it lies before a whole window");
            let equal = equal_items(vectors, &here, before);
            let skip =
                (1..MIN_LEN / size).fold(equal, |all, shift| all & equal >> shift).trailing_zeros();
            let len = equal.wrapping_shr(skip).trailing_ones();
            // With its score above a match, the best is the largest number.
            let score = (1 << 15) + len - LITERAL_COST * size as u32 * skip - cost;
            best = u64::max(best, u64::from(score << 16 | skip << 8 | len) << 16 | distance as u64);
        }
        let (distance, mut len, skip) = (
            usize::from(best as u16),
            usize::from((best >> 16) as u8),
            usize::from((best >> 24) as u8),
        );
        if skip > WINDOW / 4 {
            at = std::hint::black_box(at + WINDOW / 4);
            continue;
        }
        at += skip;
        if skip + len == WINDOW {
            len += long_common_len(
                vectors,
                &src[(at + len - distance) * size..],
                &src[(at + len) * size..],
            ) / size;
        }
        found.push(at, distance, len);
        at += len;
    }
    // Less than a window is left, in which only runs are looked for.
    while at < items.len() {
        let len = common_len(&src[(at - 1) * size..], &src[at * size..]) / size;
        if len * size >= MIN_LEN {
            found.push(at, 1, len);
        }
        at += len + 1;
    }
    found.take_literals(src.len());
    (found.nsequences, found.nliterals)
}

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// Bit `i` is set if `a[i] == b[i]`.
#[inline(always)]
fn equal_items<T: Pod + PartialEq, const N: usize>(
    vectors: Vectors,
    a: &[T; N],
    b: &[T; N],
) -> u64 {
    if let (Ok(a), Ok(b), 1) =
        (bytemuck::try_cast_ref(a), bytemuck::try_cast_ref(b), size_of::<T>())
    {
        return vectors.equal_mask(a, b);
    }
    let mut is_equal = [0; 64];
    for at in 0..N {
        is_equal[at] = if a[at] == b[at] { u8::MAX } else { 0 };
    }
    vectors.equal_mask(&is_equal, &[u8::MAX; 64])
}

/// The sequences so far, which cover `src` up to `pending`.
struct Found<'a> {
    src: &'a [u8],
    size: usize,
    sequences: &'a mut [[u32; 3]],
    literals: &'a mut [u8],
    nsequences: usize,
    nliterals: usize,
    pending: usize,
    recent: Recent,
}

impl Found<'_> {
    /// Adds a match, which is measured in items.
    #[inline(always)]
    fn push(&mut self, at: usize, distance: usize, len: usize) {
        let [at, distance, len] = [at, distance, len].map(|items| items * self.size);
        let nliterals = self.take_literals(at);
        let offset = self.recent.offset_of(distance, nliterals == 0);
        self.sequences[self.nsequences] = [nliterals as u32, offset as u32, len as u32];
        (self.nsequences, self.pending) = (self.nsequences + 1, at + len);
    }

    #[inline(always)]
    fn take_literals(&mut self, end: usize) -> usize {
        let (len, from, to) =
            (end - self.pending, &self.src[self.pending..], &mut self.literals[self.nliterals..]);
        match from.first_chunk::<STRIDE>() {
            Some(stride) if len <= STRIDE => to[..STRIDE].copy_from_slice(stride),
            _ => to[..len].copy_from_slice(&from[..len]),
        }
        self.nliterals += len;
        len
    }
}
