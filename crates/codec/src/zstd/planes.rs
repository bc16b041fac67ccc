//! Frames with no matches, for planes whose bytes are skewed but do not repeat.

use super::frame::{self, BLOCK_LEN, put};
use super::huffman::Code;
use super::literals::{self, write_coded};
use super::sequences::NO_SEQUENCES;
use crate::matches::is_run;
use crate::sample::Histogram;

/// Codes one plane of every block of a chunk, with one Huffman code for as long as that serves.
pub(crate) struct PlaneCoder {
    sample: Histogram,
    code: Option<Code>,
}

impl PlaneCoder {
    pub(crate) fn new(sample: Histogram) -> Self {
        Self { sample, code: None }
    }

    /// Writes `src`, which is not empty, as a frame and returns its size. `dst` must be longer than `src` by half a
    /// block (or half of `src`) and 512 bytes.
    pub(crate) fn compress(&mut self, src: &[u8], dst: &mut [u8]) -> usize {
        frame::write(src, BLOCK_LEN, false, dst, |block, body| {
            self.compress_block(&src[block], body)
        })
    }

    /// Writes the body of a compressed block, and returns its size.
    fn compress_block(&mut self, src: &[u8], dst: &mut [u8]) -> Option<usize> {
        if self.code.is_none() {
            self.code = Code::fit(&widened(self.sample.counts()), src.len());
        }
        let len =
            self.code.as_ref().and_then(|code| write_coded(src, code, dst)).or_else(|| {
                self.learn(src);
                write_coded(src, self.code.as_ref()?, dst)
            })?;
        Some(len + put(NO_SEQUENCES, &mut dst[len..]))
    }

    /// Makes a code that also has the bytes of `src` that the sample missed.
    fn learn(&mut self, src: &[u8]) {
        for (byte, &count) in (0..=u8::MAX).zip(Histogram::of(src).counts()) {
            if count > 0 && self.sample.counts()[usize::from(byte)] == 0 {
                self.sample.add(&[byte]);
            }
        }
        self.code = Code::fit(&widened(self.sample.counts()), src.len());
    }
}

/// The counts of a sample, with a small one for each byte near a rare byte: the sample has likely missed some there.
fn widened(counts: &[u32; 256]) -> [u32; 256] {
    const REACH: usize = 6;
    const RARE: u32 = 4;
    let mut near_rare = [false; 256 + 2 * REACH];
    for (byte, _) in counts.iter().enumerate().filter(|&(_, count)| (1..=RARE).contains(count)) {
        near_rare[byte..=byte + 2 * REACH].fill(true);
    }
    std::array::from_fn(|byte| (8 * counts[byte]).max(near_rare[byte + REACH].into()))
}

/// Writes `src` as a frame with a code for each block, and returns its size. `dst` is as for [`PlaneCoder::compress`].
pub(super) fn compress_unmatched(src: &[u8], checksum: bool, dst: &mut [u8]) -> usize {
    frame::write(src, BLOCK_LEN, checksum, dst, |block, body| {
        let len = literals::write(&src[block], body);
        Some(len + put(NO_SEQUENCES, &mut body[len..]))
    })
}

/// If `src` repeats one byte, writes a frame that says so and returns its size.
pub(crate) fn compress_constant(src: &[u8], dst: &mut [u8]) -> Option<usize> {
    is_run(src).then(|| frame::write(src, BLOCK_LEN, false, dst, |_, _| None))
}

#[cfg(test)]
mod tests {
    use super::super::{Frame, decode::decode, library};
    use super::*;
    use crate::tests::noise;

    /// Bytes of up to `used` values, the rarer ones ever more so with `skew`.
    fn skewed(len: usize, used: u32, skew: i32, seed: u64) -> Vec<u8> {
        let value = |bytes: &[u8; 2]| {
            ((f32::from(u16::from_le_bytes(*bytes)) / 65536.0).powi(skew) * used as f32) as u8
        };
        let scatter = |value: u8| {
            value.wrapping_mul([1, 1, 37][seed as usize % 3]).wrapping_add((seed % 4 * 60) as u8)
        };
        noise(2 * len, seed).as_chunks().0.iter().map(value).map(scatter).collect()
    }

    fn compress(src: &[u8]) -> Vec<u8> {
        let mut dst = vec![0; 2 * src.len() + 512];
        let len = PlaneCoder::new(Histogram::of(&src[..50])).compress(src, &mut dst);
        dst[..len].to_vec()
    }

    #[test]
    fn libzstd_and_our_decoder_read_every_kind_of_code() {
        let mut seed = 0;
        for len in [64, 65, 1023, 1024, 5_001, 16_383, 16_384, 140_000] {
            for used in [2, 3, 4, 9, 64, 128, 129, 192, 256] {
                for skew in [1, 2, 8, 60] {
                    seed += 1;
                    let src = skewed(len, used, skew, seed);
                    let (encoded, mut ours, mut theirs) =
                        (compress(&src), vec![0; len], vec![0; len]);
                    assert!(len < 5_000 || used > 9 || encoded.len() < len * 9 / 10, "seed {seed}");
                    assert_eq!(
                        library::decompress(&encoded, &mut theirs),
                        Ok(Some(len)),
                        "seed {seed}"
                    );
                    assert!(
                        decode(&Frame::parse(&encoded).unwrap(), &mut ours, None).is_some(),
                        "seed {seed}"
                    );
                    assert!(ours == src && theirs == src, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn damage_that_our_decoder_accepts_means_the_same_to_libzstd() {
        for (used, skew) in [(3, 8), (40, 2), (256, 8)] {
            let mut encoded = compress(&skewed(1_500, used, skew, 2));
            for bit in 0..8 * encoded.len() {
                encoded[bit / 8] ^= 1 << (bit % 8);
                let (mut ours, mut theirs) = ([0; 1_500], [0; 1_500]);
                if Frame::parse(&encoded)
                    .and_then(|frame| decode(&frame, &mut ours, None))
                    .is_some()
                    && library::decompress(&encoded, &mut theirs).is_ok()
                {
                    assert_eq!(ours, theirs, "bit {bit}");
                }
                encoded[bit / 8] ^= 1 << (bit % 8);
            }
        }
    }
}
