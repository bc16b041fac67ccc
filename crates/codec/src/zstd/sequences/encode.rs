//! Writing a frame of one block.

use super::search::{MAX_ITEMS, MIN_LEN, STRIDE, search};
use super::{CODES, CONSTANT, Codes, DESCRIBED, LITERAL_LEN, MATCH_LEN, MIN_MATCH, OFFSET};
use crate::cpu::{with_bit_instructions, with_widest};
use crate::zstd::bits::Writer;
use crate::zstd::frame::{self, BLOCK_HEADER_LEN, Kind, put};
use crate::zstd::fse::{Distribution, Encoder};
use crate::zstd::{compress_constant, literals};
use crate::{Result, Scratch};

/// The most that offsets may have, and enough for the other numbers.
const NSTATES: usize = 256;

/// The most bytes that [`compress`] takes.
pub(crate) fn max_len(item_size: usize) -> usize {
    frame::BLOCK_LEN.min(MAX_ITEMS * item_size)
}

/// Writes `src`, whose items have 1, 2, 4 or 8 bytes, as a frame and returns its size. `None` if it is longer than
/// [`max_len`] or does not shrink.
///
/// `dst` must be twice as long as `src`, and 512 bytes more.
pub(crate) fn compress(src: &[u8], item_size: usize, dst: &mut [u8]) -> Result<Option<usize>> {
    if src.len() > max_len(item_size) {
        return Ok(None);
    }
    if let Some(len) = compress_constant(src, dst) {
        return Ok(Some(len));
    }
    let mut sequences = Scratch::new(src.len() / MIN_LEN * size_of::<[u32; 3]>())?;
    let sequences: &mut [[u32; 3]] = bytemuck::cast_slice_mut(&mut sequences);
    let mut literals = Scratch::new(src.len() + STRIDE)?;
    let (nsequences, nliterals) = with_widest(
        #[inline(always)]
        |vectors| match item_size {
            2 => search::<u16, 64>(vectors, src, sequences, &mut literals),
            4 => search::<u32, 32>(vectors, src, sequences, &mut literals),
            8 => search::<u64, 32>(vectors, src, sequences, &mut literals),
            _ => search::<u8, 64>(vectors, src, sequences, &mut literals),
        },
    );
    let start = frame::write_header(src.len(), false, dst);
    let (header, body) = dst[start..].split_at_mut(BLOCK_HEADER_LEN);
    let mut len = literals::write(&literals[..nliterals], body);
    len += with_bit_instructions(
        #[inline(always)]
        || write_sequences(&mut sequences[..nsequences], &mut body[len..]),
    );
    Ok((len < src.len())
        .then(|| start + frame::write_block_header(Kind::Compressed, len, true, header) + len))
}

#[inline(always)]
fn write_sequences(sequences: &mut [[u32; 3]], dst: &mut [u8]) -> usize {
    let mut at = match sequences.len() {
        0 => return put(&[0], dst),
        count @ ..128 => put(&[count as u8], dst),
        count @ ..0x7f00 => put(&(0x8000 | count as u16).to_be_bytes(), dst),
        count => put(&[255], dst) + put(&((count - 0x7f00) as u16).to_le_bytes(), &mut dst[1..]),
    };
    // Each number is replaced by its further bits above its code.
    let mut counts = [[0; 64]; 3];
    for sequence in &mut *sequences {
        for (field, number) in sequence.iter_mut().enumerate() {
            let code = code_of(field, *number) % 64;
            counts[field][code] += 1;
            *number = (*number - CODES[field].bases[code]) << 8 | code as u32;
        }
    }
    let (modes_at, last) = (at, sequences[sequences.len() - 1]);
    at += put(&[0], &mut dst[at..]);
    let encoders = [LITERAL_LEN, OFFSET, MATCH_LEN].map(|field| {
        let code = last[field] as u8;
        let (mode, distribution) = if counts[field][usize::from(code)] as usize == sequences.len() {
            at += put(&[code], &mut dst[at..]);
            (CONSTANT, Distribution::constant(code))
        } else {
            let distribution = Distribution::<NSTATES>::fit(&counts[field][..CODES[field].count]);
            at += distribution.write(&mut dst[at..]);
            (DESCRIBED, distribution)
        };
        dst[modes_at] |= mode << (6 - 2 * field);
        distribution.encoder()
    });
    at + write_stream(sequences, &encoders, &mut dst[at..])
}

/// Everything is written in the reverse of the order in which it is read.
#[inline(always)]
fn write_stream(sequences: &[[u32; 3]], encoders: &[Encoder<NSTATES>; 3], dst: &mut [u8]) -> usize {
    let join =
        |(low, nlow): (u64, u32), (high, nhigh): (u64, u32)| (low | high << nlow, nlow + nhigh);
    let further = |sequence: &[u32; 3]| {
        let bits = |field: usize| {
            (
                u64::from(sequence[field] >> 8),
                CODES[field].nbits[sequence[field] as usize % 64].into(),
            )
        };
        join(join(bits(LITERAL_LEN), bits(MATCH_LEN)), bits(OFFSET))
    };
    let mut out = Writer::new(dst);
    let Some((last, others)) = sequences.split_last() else { return 0 };
    let mut states =
        [LITERAL_LEN, OFFSET, MATCH_LEN].map(|field| encoders[field].start(last[field] as u8));
    let (value, nbits) = further(last);
    out.put(value, nbits);
    for sequence in others.iter().rev() {
        let mut step =
            |field: usize| encoders[field].step(&mut states[field], sequence[field] as u8);
        let (steps, further) =
            (join(join(step(OFFSET), step(MATCH_LEN)), step(LITERAL_LEN)), further(sequence));
        if steps.1 + further.1 <= Writer::MAX_BITS {
            let (value, nbits) = join(steps, further);
            out.put(value, nbits);
        } else {
            out.put(steps.0, steps.1);
            out.put(further.0, further.1);
        }
    }
    for field in [MATCH_LEN, OFFSET, LITERAL_LEN] {
        encoders[field].finish(states[field], &mut out);
    }
    out.close()
}

#[inline(always)]
fn code_of(field: usize, number: u32) -> usize {
    /// Beyond this, counted from the smallest number, there is one code for each power of two.
    const SMALL: usize = 128;
    const fn small_codes(codes: &Codes) -> [u8; SMALL + 1] {
        let (mut table, mut index, mut code) = ([0; SMALL + 1], 0, 0);
        while index <= SMALL {
            code += (codes.bases[code + 1] == codes.bases[0] + index as u32) as usize;
            table[index] = code as u8;
            index += 1;
        }
        table
    }
    let (table, index) = match field {
        OFFSET => return number.ilog2() as usize,
        LITERAL_LEN => (&const { small_codes(&CODES[LITERAL_LEN]) }, number as usize),
        _ => (&const { small_codes(&CODES[MATCH_LEN]) }, number as usize - MIN_MATCH),
    };
    usize::from(table[index.min(SMALL)]) + ((index | SMALL).ilog2() - SMALL.ilog2()) as usize
}
