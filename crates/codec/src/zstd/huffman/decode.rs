//! Reading coded literals: finding their streams, and the quickest of three ways to decode them.

use std::ops::Range;

use super::{NSTREAMS, SIZES_LEN, short, wide};
use crate::zstd::bits;

/// Bits of a section, which are read from the last, and the place for what they decode to.
#[derive(Clone, Default)]
pub(super) struct Stream {
    pub(super) bits: Range<usize>,
    pub(super) out: Range<usize>,
}

/// Fills at least `wanted` of `dst` from `body`, which is one stream, or four after their sizes. `None` if it is invalid.
pub(in crate::zstd) fn decode(
    description: &[u8],
    body: &[u8],
    one_stream: bool,
    dst: &mut [u8],
    wanted: Range<usize>,
) -> Option<()> {
    if one_stream {
        let stream = Stream { bits: 0..bits::closed_len(body)?, out: 0..dst.len() };
        return short::decode(description, body, &[stream], dst);
    }
    let streams = split(body, dst.len())?;
    if dst.len() <= short::MAX_LEN {
        return short::decode(description, body, &streams, dst);
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(avx512) = crate::cpu::Avx512::detect() {
        let quarter = streams[0].out.len();
        let wanted = streams.get(wanted.start / quarter..wanted.end.div_ceil(quarter))?;
        if super::lanes::pays(wanted) {
            return super::lanes::decode(avx512, description, body, wanted, dst);
        }
    }
    let _ = wanted;
    wide::decode(description, body, &streams, dst)
}

/// Whether libzstd is the faster at all of `len` literals that are coded in `coded_len` bytes.
pub(in crate::zstd) fn is_outpaced(len: usize, coded_len: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if crate::cpu::Avx512::detect().is_some() {
        return false;
    }
    // Codes are then so long that a wide entry holds one byte.
    (len - len / 8..len).contains(&coded_len)
}

fn split(body: &[u8], len: usize) -> Option<[Stream; NSTREAMS]> {
    let sizes = body.get(..SIZES_LEN)?.as_chunks().0;
    let quarter = Some(len.div_ceil(NSTREAMS)).filter(|quarter| 3 * quarter <= len)?;
    let (mut streams, mut start) = (<[Stream; NSTREAMS]>::default(), SIZES_LEN);
    for (index, stream) in streams.iter_mut().enumerate() {
        let end = sizes
            .get(index)
            .map_or(body.len(), |&size| start + usize::from(u16::from_le_bytes(size)));
        let nbits = bits::closed_len(body.get(start..end)?)?;
        let out = index * quarter..len.min((index + 1) * quarter);
        (*stream, start) = (Stream { bits: 8 * start..8 * start + nbits, out }, end);
    }
    Some(streams)
}
