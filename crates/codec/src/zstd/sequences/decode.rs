//! Reading a frame, as far as it is needed.
//!
//! libzstd is a sixth faster on long input, but it cannot stop inside a block, and its tables cost more to make. Every function here gives
//! `None` for input that is damaged or unusual, which is then libzstd's to judge.

use std::cell::Cell;
use std::hint::cold_path;

use super::output::{Output, STRIDE};
use super::{CODES, CONSTANT, DESCRIBED, LITERAL_LEN, MATCH_LEN, OFFSET, PREDEFINED, Recent};
use crate::cpu::{vectorized, with_bit_instructions};
use crate::zstd::bits::{self, WORD_BITS};
use crate::zstd::frame::{BLOCK_LEN, Frame, Kind};
use crate::zstd::fse::Distribution;
use crate::zstd::huffman;
use crate::zstd::literals::Section;
use crate::{Scratch, reuse};

const NSTATES: usize = 512;

/// For each number, the log of its states and its codes' shares, with 0 for "less than one".
#[rustfmt::skip]
const PREDEFINED_SHARES: [(u32, &[u8]); 3] = [
    (6, &[4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, 0, 0, 0, 0]),
    (5, &[1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0]),
    (6, &[1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
          1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0]),
];

thread_local! {
    static TABLES: reuse::Slot<Box<Tables>> = const { Cell::new(None) };
}

/// What to do in a state: add further bits to the base of the number, and others to the base of the next state.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Entry {
    number: u32,
    next: u16,
    next_bits: u8,
    /// Those of the number and of the next state together.
    nbits: u8,
}

struct Tables {
    entries: [[Entry; NSTATES]; 3],
    /// `None` until a block of this frame has set the table.
    logs: [Option<u32>; 3],
    /// Such a table is kept from frame to frame.
    is_predefined: [bool; 3],
}

/// Decodes `frame`, which lies in `encoded`, until `enough` bytes of `dst` are filled. `dst` has the frame's size.
pub(in crate::zstd) fn decode(
    frame: &Frame,
    encoded: &[u8],
    dst: &mut [u8],
    enough: usize,
) -> Option<()> {
    let entries = || [[Entry::default(); NSTATES]; 3];
    let make =
        || Ok(Box::new(Tables { entries: entries(), logs: [None; 3], is_predefined: [false; 3] }));
    reuse::with(&TABLES, make, |tables| decode_blocks(frame, encoded, tables, dst, enough)).ok()?
}

fn decode_blocks(
    frame: &Frame,
    encoded: &[u8],
    tables: &mut Tables,
    dst: &mut [u8],
    enough: usize,
) -> Option<()> {
    // A frame that is needed to its end is also checked to its end.
    let enough = if enough < dst.len() { enough } else { usize::MAX };
    let (mut at, mut code, mut recent) = (0, None, Recent::START);
    tables.logs = [None; 3];
    for block in frame.blocks() {
        match block.kind {
            Kind::Raw => dst.get_mut(at..at + block.size)?.copy_from_slice(block.body),
            Kind::Run => dst.get_mut(at..at + block.size)?.fill(block.body[0]),
            Kind::Compressed => {}
        }
        at = if block.kind == Kind::Compressed {
            let (section, sequences) = Section::parse(block.body)?;
            let end = dst.len().min(at + BLOCK_LEN);
            let nliterals = Some(section.plain_len).filter(|&len| len <= end - at)?;
            let mut literals = Scratch::new(nliterals + STRIDE).ok()?;
            section.decode_with(huffman::decode_once, &mut code, &mut literals[..nliterals])?;
            let output = Output::new(&mut dst[..end], at, &literals, enough)?;
            decode_sequences(sequences, encoded, tables, &mut recent, output)?
        } else {
            at + block.size
        };
        if at >= enough {
            return Some(());
        }
    }
    (at == dst.len()).then_some(())
}

/// Returns how much of the frame is then decoded.
fn decode_sequences(
    section: &[u8],
    encoded: &[u8],
    tables: &mut Tables,
    recent: &mut Recent,
    output: Output,
) -> Option<usize> {
    let (count, rest) = match *section {
        [0] => return output.finish(),
        [count @ 1..128, ref rest @ ..] => (usize::from(count), rest),
        [255, low, high, ref rest @ ..] => {
            (0x7f00 + usize::from(u16::from_le_bytes([low, high])), rest)
        }
        [high @ 128..=254, low, ref rest @ ..] => {
            (usize::from(u16::from_be_bytes([high - 128, low])), rest)
        }
        _ => return None,
    };
    let stream = vectorized(
        #[inline(always)]
        || tables.read(rest),
    )?;
    // The headers of the frame and the block make room for a whole word before any bit of the stream.
    let start = 8 * encoded.element_offset(stream.first()?)?.checked_sub(WORD_BITS as usize / 8)?;
    let reader = Reader {
        encoded,
        left: start + bits::closed_len(stream)?,
        start,
        states: [0; 3],
        last_bits: 0,
    };
    with_bit_instructions(
        #[inline(always)]
        || run(count, reader, tables, recent, output),
    )
}

#[inline(always)]
fn run(
    count: usize,
    mut reader: Reader,
    tables: &Tables,
    history: &mut Recent,
    mut output: Output,
) -> Option<usize> {
    for field in [LITERAL_LEN, OFFSET, MATCH_LEN] {
        reader.states[field] = reader.take(tables.logs[field]?)? as usize;
    }
    let mut recent = *history;
    for _ in 0..count {
        let sequence = reader.next(&tables.entries)?;
        let distance = recent.distance_of(sequence[OFFSET] as usize, sequence[LITERAL_LEN] == 0);
        if let Some(at) = output.write(sequence[LITERAL_LEN], distance, sequence[MATCH_LEN])? {
            return reader.unread().map(|_| at);
        }
    }
    *history = recent;
    output.finish().filter(|_| reader.unread() == Some(0))
}

/// Reads a stream backwards. Places are in bits, counted from `WORD_BITS` into `encoded`.
struct Reader<'a> {
    encoded: &'a [u8],
    /// Where the unread bits end.
    left: usize,
    start: usize,
    states: [usize; 3],
    /// How many bits the latest states took. After the last sequence there are no such bits.
    last_bits: u32,
}

impl Reader<'_> {
    #[inline(always)]
    fn next(&mut self, tables: &[[Entry; NSTATES]; 3]) -> Option<[u32; 3]> {
        let entries = [LITERAL_LEN, OFFSET, MATCH_LEN]
            .map(|field| &tables[field][self.states[field] % NSTATES]);
        let nbits = entries.map(|entry| u32::from(entry.nbits));
        let next_bits = entries.map(|entry| u32::from(entry.next_bits));
        let (total, last_bits) = (nbits.iter().sum::<u32>(), next_bits.iter().sum::<u32>());
        let (mut numbers, mut steps);
        if total <= WORD_BITS {
            steps = self.take_under_others(total)?;
            numbers = steps >> last_bits;
        } else {
            cold_path();
            numbers = self.take(total - last_bits)?;
            steps = self.take(last_bits)?;
        }
        self.last_bits = last_bits;
        // Fields are taken from the low end, so in the reverse of their order in the stream.
        for field in [OFFSET, MATCH_LEN, LITERAL_LEN] {
            self.states[field] =
                usize::from(entries[field].next) + take_low(&mut steps, next_bits[field]) as usize;
        }
        let mut sequence = [0; 3];
        for field in [LITERAL_LEN, MATCH_LEN, OFFSET] {
            sequence[field] = entries[field].number
                + take_low(&mut numbers, nbits[field] - next_bits[field]) as u32;
        }
        Some(sequence)
    }

    /// The bits after the latest sequence, or `None` if that ran past the stream.
    fn unread(&self) -> Option<isize> {
        let unread =
            self.left.wrapping_add(self.last_bits as usize).wrapping_sub(self.start) as isize;
        (unread >= 0).then_some(unread)
    }

    #[inline(always)]
    fn take(&mut self, nbits: u32) -> Option<u64> {
        (nbits <= WORD_BITS).then_some(())?;
        Some(take_low(&mut self.take_under_others(nbits)?, nbits))
    }

    /// At most `WORD_BITS` bits, below others that mean nothing.
    #[inline(always)]
    fn take_under_others(&mut self, nbits: u32) -> Option<u64> {
        let first = self.left / 8;
        let word = u64::from_le_bytes(*self.encoded.get(first..first + 8)?.first_chunk()?);
        let shift = (self.left as u32 & 7 | WORD_BITS) - nbits;
        self.left = self.left.wrapping_sub(nbits as usize);
        Some(word >> shift)
    }
}

#[inline(always)]
fn take_low(word: &mut u64, nbits: u32) -> u64 {
    let rest = word.wrapping_shr(nbits);
    std::mem::replace(word, rest) & !u64::MAX.wrapping_shl(nbits)
}

impl Tables {
    /// Reads a block's tables, and returns what follows them.
    #[inline(always)]
    fn read<'a>(&mut self, src: &'a [u8]) -> Option<&'a [u8]> {
        let (&modes, mut src) = src.split_first().filter(|&(modes, _)| modes & 3 == 0)?;
        for field in [LITERAL_LEN, OFFSET, MATCH_LEN] {
            let (mode, codes, (log, shares)) =
                (modes >> (6 - 2 * field) & 3, &CODES[field], PREDEFINED_SHARES[field]);
            let distribution: Distribution<NSTATES> = match mode {
                PREDEFINED if self.is_predefined[field] => {
                    self.logs[field] = Some(log);
                    continue;
                }
                PREDEFINED => Distribution::predefined(log, shares),
                CONSTANT => Distribution::constant(
                    *src.split_off_first().filter(|&&code| usize::from(code) < codes.count)?,
                ),
                DESCRIBED => Distribution::read(&mut src, codes.count)?,
                _ => continue,
            };
            let entries = &mut self.entries[field];
            distribution.for_each_state(|index, state| {
                let code = usize::from(state.symbol) % 64;
                let (number, nbits) = (codes.bases[code], codes.nbits[code] + state.nbits);
                entries[index % NSTATES] =
                    Entry { number, next: state.base, next_bits: state.nbits, nbits };
            });
            (self.logs[field], self.is_predefined[field]) =
                (Some(distribution.log), mode == PREDEFINED);
        }
        Some(src)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{KINDS, data};
    use crate::zstd::{compress, library};

    fn ours(encoded: &[u8], len: usize, enough: usize) -> Option<Vec<u8>> {
        let mut out = vec![0; len];
        decode(&Frame::parse(encoded)?, encoded, &mut out, enough)?;
        out.truncate(enough);
        Some(out)
    }

    fn encoded(plain: &[u8], level: i32) -> Vec<u8> {
        let mut dst = vec![0; 2 * plain.len() + 1024];
        let len = compress(plain, &mut dst, level).unwrap().unwrap();
        dst[..len].to_vec()
    }

    #[test]
    fn any_start_of_what_libzstd_writes_is_read() {
        for kind in 0..KINDS {
            for len in [0, 1, 70, 150, 600, 1_500, 5_000, 40_000, 128 << 10, 280_000] {
                let plain = data(kind, len, len as u64);
                for level in [-5, 1, 3, 9, 16] {
                    let encoded = encoded(&plain, level);
                    for enough in [0, len / 7, len / 2, len.saturating_sub(1), len] {
                        let found = ours(&encoded, len, enough);
                        assert!(
                            found.is_some_and(|found| found == plain[..enough]),
                            "{kind}, {len}, {level}, {enough}"
                        );
                    }
                    assert_eq!(ours(&encoded, len + 1, len + 1), None);
                }
            }
        }
    }

    #[test]
    fn damage_that_is_accepted_means_the_same_to_libzstd() {
        for (kind, level) in [(3, 3), (4, 1), (5, 3), (6, 16), (7, 3)] {
            let (len, mut theirs) = (1_500, [0; 1_500]);
            let mut encoded = encoded(&data(kind, len, 1), level);
            for bit in 0..8 * encoded.len() {
                encoded[bit / 8] ^= 1 << (bit % 8);
                if let Some(ours) = ours(&encoded, len, len)
                    && library::decompress(&encoded, &mut theirs) == Ok(Some(len))
                {
                    assert!(ours == theirs, "kind {kind}, bit {bit}");
                }
                encoded[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
}
