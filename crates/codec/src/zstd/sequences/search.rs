//! Finding matches, one whole sequence in each step.

use super::Recent;
use crate::cpu::Vectors;
use crate::matches::{common_len, read_u64};

/// Places are kept in 16 bits.
pub(super) const MAX_LEN: usize = 1 << 16;

/// The shortest match that is looked for.
pub(super) const MIN_LEN: usize = 4;

/// Bytes that are compared at once, and that may be copied past the end of the literals.
pub(super) const WINDOW: usize = 64;

/// What a literal and a new distance cost, in bytes of match.
const LITERAL_COST: i32 = 3;
const DISTANCE_COST: i32 = 4;

/// Writes each sequence's literal count, offset and match length, and the literals. Returns how many there are of each.
#[inline(always)]
pub(super) fn search(
    vectors: Vectors,
    src: &[u8],
    sequences: &mut [[u32; 3]],
    literals: &mut [u8],
) -> (usize, usize) {
    const TABLE_LOG: u32 = 12;
    let mut table = [0_u16; 1 << TABLE_LOG];
    let (mut at, mut pending, mut recent) = (8, 0, Recent::START);
    let (mut nsequences, mut nliterals) = (0, 0);
    while let Some(here) = src.get(at..).and_then(<[u8]>::first_chunk::<WINDOW>) {
        // A step starts where a match ended, often at an edge, and the bytes around it find the last such edge.
        let hash = read_u64(src, at - 1).wrapping_mul(0x9e37_79b1_85eb_ca87);
        let seen = std::mem::replace(&mut table[(hash >> (64 - TABLE_LOG)) as usize], at as u16);
        let hashed = at - usize::from(seen);
        let [first, second, _] = recent.0;
        let mut best = i64::MIN;
        for (distance, cost) in [(first, 0), (second, 0), (1, 1), (hashed, DISTANCE_COST)] {
            let equal =
                vectors.equal_mask(here, src[at - distance..].first_chunk().unwrap_or(here));
            let twice = equal & equal >> 1;
            let skip = (twice & twice >> 2).trailing_zeros();
            let len = equal.wrapping_shr(skip).trailing_ones();
            // With its score above a match, the best is the largest number.
            let score = len as i32 - LITERAL_COST * skip as i32 - cost;
            best = best
                .max(i64::from(score) << 32 | i64::from((distance as u32) << 16 | skip << 8 | len));
        }
        let (distance, skip, mut len) = (
            usize::from((best >> 16) as u16),
            usize::from((best >> 8) as u8),
            usize::from(best as u8),
        );
        if skip > WINDOW / 4 {
            at += WINDOW / 4;
            continue;
        }
        at += skip;
        if skip + len == WINDOW {
            len += common_len(&src[at + len - distance..], &src[at + len..]);
        }
        let nskipped = at - pending;
        if nskipped <= 16 {
            literals[nliterals..][..16].copy_from_slice(&src[pending..][..16]);
        } else {
            literals[nliterals..][..nskipped].copy_from_slice(&src[pending..at]);
        }
        sequences[nsequences] =
            [nskipped as u32, recent.offset_of(distance, nskipped == 0) as u32, len as u32];
        (nsequences, nliterals) = (nsequences + 1, nliterals + nskipped);
        (at, pending) = (at + len, at + len);
    }
    // Less than a window is left, in which only runs are looked for.
    while at < src.len() {
        let len = common_len(&src[at - 1..], &src[at..]);
        if len >= MIN_LEN {
            literals[nliterals..][..at - pending].copy_from_slice(&src[pending..at]);
            sequences[nsequences] =
                [(at - pending) as u32, recent.offset_of(1, at == pending) as u32, len as u32];
            (nsequences, nliterals, pending) = (nsequences + 1, nliterals + at - pending, at + len);
        }
        at += len + 1;
    }
    literals[nliterals..][..src.len() - pending].copy_from_slice(&src[pending..]);
    (nsequences, nliterals + src.len() - pending)
}
