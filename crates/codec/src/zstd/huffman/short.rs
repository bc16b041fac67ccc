//! Reading few coded literals, where making the table costs as much as using it: one byte for each look.

use super::decode::Stream;
use super::{Lengths, MAX_BITS, description, for_each_nonzero};
use crate::Scratch;
use crate::cpu::vectorized;
use crate::zstd::bits;

/// Beyond this, a table of several bytes an entry pays for itself.
pub(super) const MAX_LEN: usize = 2000;
/// Entries are written this many at a time, however few a code has.
const STRIDE: usize = 32;
/// Looks into the table for each load of input.
const LOOKS: usize = (bits::WORD_BITS / MAX_BITS) as usize;

/// An entry is a byte above the length of its code.
struct Table<'a> {
    entries: &'a [u16; 1 << MAX_BITS],
    shift: u32,
}

/// Fills the places of `streams`, all but the last of which are equally long. `None` unless that takes exactly their bits.
pub(super) fn decode<const N: usize>(
    description: &[u8],
    body: &[u8],
    streams: &[Stream; N],
    dst: &mut [u8],
) -> Option<()> {
    let mut entries = Scratch::new(size_of::<u16>() * ((1 << MAX_BITS) + STRIDE)).ok()?;
    vectorized(
        #[inline(always)]
        || {
            let table = Table::build(
                &description::read(description)?,
                bytemuck::cast_slice_mut(&mut entries),
            )?;
            let mut ends = streams.each_ref().map(|stream| stream.bits.end);
            let shared = streams[N - 1].out.len() / LOOKS * LOOKS;
            for at in (0..shared).step_by(LOOKS) {
                for (stream, end) in streams.iter().zip(&mut ends) {
                    let out: &mut [u8; LOOKS] =
                        dst.get_mut(stream.out.start + at..)?.first_chunk_mut()?;
                    *end = table.take(body, *end, out)?;
                }
            }
            for (Stream { bits, out }, end) in streams.iter().zip(ends) {
                table.finish(body, bits.start, end, dst.get_mut(out.start + shared..out.end)?)?;
            }
            Some(())
        },
    )
}

impl<'a> Table<'a> {
    #[inline(always)]
    fn build(lengths: &Lengths, entries: &'a mut [u16]) -> Option<Self> {
        // Longer codes have the lower values, so a counting sort gives the order of the table.
        let (mut codes, mut count, mut places) = ([0_u16; 256], 0, [0_u16; 16]);
        for_each_nonzero(lengths, |byte, len| {
            codes[count % 256] = u16::from_le_bytes([len, byte]);
            count += 1;
            places[usize::from(len) % 16] += 1;
        });
        let longest = lengths.iter().fold(0, |longest, &len| len.max(longest));
        places.iter_mut().rev().fold(0, |first, place| first + std::mem::replace(place, first));
        let mut sorted = [0_u16; 256];
        for &code in &codes[..count] {
            let place = &mut places[usize::from(code) % 16];
            sorted[usize::from(*place) % 256] = code;
            *place += 1;
        }
        let mut at = 0;
        for &code in &sorted[..count] {
            let span = 1 << (longest - code as u8);
            *entries.get_mut(at..)?.first_chunk_mut()? = [code; STRIDE];
            if span > STRIDE {
                entries.get_mut(at..at + span)?.as_chunks_mut().0.fill([code; STRIDE]);
            }
            at += span;
        }
        Some(Self { entries: entries.first_chunk()?, shift: 64 - u32::from(longest) })
    }

    /// Decodes up to `LOOKS` bytes from the bits before `end`, and returns where the unread ones end.
    #[inline(always)]
    fn take(&self, body: &[u8], end: usize, out: &mut [u8]) -> Option<usize> {
        let (mut word, mut taken) = (bits::word_before(body, end)? << (8 - end % 8), 0_u32);
        for byte in out {
            let entry = u32::from(self.entries[(word >> self.shift) as usize % (1 << MAX_BITS)]);
            (*byte, word) = ((entry >> 8) as u8, word.wrapping_shl(entry));
            taken += entry;
        }
        Some(end.wrapping_sub(taken as usize & 0xff))
    }

    /// Decodes the rest of a stream, which must bring it to bit `start`.
    #[inline(always)]
    fn finish(&self, body: &[u8], start: usize, mut end: usize, dst: &mut [u8]) -> Option<()> {
        let (rounds, last) = dst.as_chunks_mut::<LOOKS>();
        for out in rounds {
            end = self.take(body, end, out)?;
        }
        (self.take(body, end, last)? == start).then_some(())
    }
}
