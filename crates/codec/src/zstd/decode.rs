//! Reading a frame, as far as it is needed.
//!
//! Every function here and below gives `None` for input that is damaged or unusual, which is then libzstd's to judge.

use super::frame::{self, BLOCK_LEN, Block, Frame, Kind};
use super::literals::Section;
use super::sequences::{Decoder, NO_SEQUENCES, Output, SPARE_LITERALS};
use crate::Scratch;
use crate::need::{self, Need};

/// Decodes at least the needed bytes of `frame` into `dst`, which has its size. With a checksum, all are needed.
pub(super) fn decode(frame: &Frame, dst: &mut [u8], need: Need) -> Option<()> {
    decode_blocks(frame, dst, need.filter(|_| frame.checksum.is_none()))?;
    frame.checksum.is_none_or(|stored| stored == frame::checksum_of(dst)).then_some(())
}

fn decode_blocks(frame: &Frame, dst: &mut [u8], need: Need) -> Option<()> {
    let is_separate = |block: Block| {
        block.kind != Kind::Compressed
            || Section::parse(block.body).is_some_and(|(_, rest)| rest == NO_SEQUENCES)
    };
    // A match may refer to any byte before it.
    let enough = need::within(need, 0..dst.len()).map_or(0, |hull| hull.end);
    let start = 0..enough;
    let need =
        need.map(
            |need| {
                if frame.blocks().all(is_separate) { need } else { std::slice::from_ref(&start) }
            },
        );
    // A frame that is needed to its end is also checked to its end.
    let enough = if enough < dst.len() { enough } else { usize::MAX };
    Decoder::with(|decoder| {
        let (mut at, mut code) = (0, None);
        for block in frame.blocks() {
            let (section, sequences) = match block.kind {
                Kind::Compressed => Section::parse(block.body)?,
                kind => (Section::plain(kind, block.size, block.body), NO_SEQUENCES),
            };
            let room = dst.len().min(at + BLOCK_LEN);
            let span = Some(at..at + section.plain_len).filter(|span| span.end <= room)?;
            if sequences == NO_SEQUENCES {
                let wanted = need::within(need, span.clone())
                    .map_or(0..0, |part| part.start - at..part.end - at);
                at = span.end;
                section.decode(&mut code, &mut dst[span], wanted)?;
            } else {
                let mut literals = Scratch::new(span.len() + SPARE_LITERALS).ok()?;
                let wanted = 0..span.len().min(enough.saturating_sub(at));
                section.decode(&mut code, &mut literals[..span.len()], wanted)?;
                let output = Output::new(dst, at, &literals)?;
                at = decoder
                    .decode(sequences, frame.encoded, output, enough)
                    .filter(|&end| end <= room)?;
            }
            if at >= enough {
                return Some(());
            }
        }
        (at == dst.len()).then_some(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::tests::at_every_level;
    use crate::tests::{KINDS, data, noise};
    use crate::zstd::library;

    /// Decodes over bytes that mean nothing, and returns the needed ones.
    fn ours(encoded: &[u8], len: usize, need: std::ops::Range<usize>) -> Option<Vec<u8>> {
        let mut out = vec![0xa5; len];
        decode(&Frame::parse(encoded)?, &mut out, Some(std::slice::from_ref(&need)))?;
        Some(out[need].to_vec())
    }

    fn encoded(plain: &[u8], level: i32, checksum: bool) -> Vec<u8> {
        let mut dst = vec![0; 2 * plain.len() + 1024];
        let len = library::compress(plain, &mut dst, level, checksum).unwrap().unwrap();
        dst[..len].to_vec()
    }

    fn assert_any_part_is_read(plain: &[u8], level: i32, name: &str) {
        let (len, encoded) = (plain.len(), encoded(plain, level, false));
        at_every_level(|| {
            for need in
                [0..0, 0..len / 7, len / 3..len / 2, 0..len.saturating_sub(1), len / 2..len, 0..len]
            {
                let found = ours(&encoded, len, need.clone());
                assert!(
                    found.is_some_and(|found| found == plain[need.clone()]),
                    "{name}, {len}, {level}, {need:?}"
                );
            }
            assert_eq!(ours(&encoded, len + 1, 0..len + 1), None);
        });
    }

    #[test]
    fn any_part_of_what_libzstd_writes_is_read() {
        for kind in 0..KINDS {
            for len in [0, 1, 70, 150, 600, 1_500, 5_000, 40_000, 128 << 10, 280_000] {
                for level in [-5, 1, 3, 9, 16] {
                    assert_any_part_is_read(
                        &data(kind, len, len as u64),
                        level,
                        &format!("kind {kind}"),
                    );
                }
            }
        }
    }

    #[test]
    fn matches_of_every_length_and_distance_are_read() {
        for (seed, longest, furthest) in
            [(1, 9, 40), (2, 40, 9), (3, 300, 300), (4, 5_000, 200), (5, 70_000, 3 << 20)]
        {
            let (random, mut plain) = (noise(4 << 20, seed), noise(furthest, !seed));
            let mut numbers =
                random.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes) as usize);
            let mut below = |limit: usize| numbers.next().unwrap() % limit;
            while plain.len() < 2 * furthest + 300_000 {
                plain.extend(&random[below(1 << 20)..][..below(longest) >> below(8)]);
                let distance = 1 + below(furthest);
                (0..below(longest)).for_each(|_| plain.push(plain[plain.len() - distance]));
            }
            for level in [3, 19] {
                assert_any_part_is_read(
                    &plain,
                    if plain.len() > 1 << 20 { level / 2 } else { level },
                    &format!("seed {seed}"),
                );
            }
        }
    }

    /// Codes of nearly one length, and runs of one byte, keep a lane out of step with the true codes.
    #[test]
    fn literals_that_lanes_stay_out_of_step_with_are_read() {
        for (len, used, run_len) in [
            (3_000, 64, 0),
            (9_001, 65, 0),
            (100_000, 127, 0),
            (131_072, 40, 900),
            (20_000, 200, 3_000),
        ] {
            let mut plain: Vec<u8> = noise(2 * len, 7)
                .as_chunks()
                .0
                .iter()
                .map(|&pair| (u16::from_le_bytes(pair) % used) as u8)
                .collect();
            plain
                .chunks_mut(9_000)
                .for_each(|part| part.iter_mut().take(run_len).for_each(|byte| *byte = 5));
            let mut frame = vec![0; 2 * len + 512];
            let frame_len = crate::zstd::PlaneCoder::new(crate::sample::Histogram::of(&plain))
                .compress(&plain, &mut frame);
            assert!(frame_len < len);
            at_every_level(|| {
                assert!(
                    ours(&frame[..frame_len], len, 0..len).is_some_and(|found| found == plain),
                    "{len}"
                )
            });
        }
    }

    #[test]
    fn a_checksum_is_verified_however_little_is_needed() {
        let plain = noise(5_000, 1);
        let mut encoded = encoded(&plain, 3, true);
        assert_eq!(ours(&encoded, plain.len(), 0..9).as_deref(), Some(&plain[..9]));
        encoded[4_000] ^= 1;
        assert_eq!(ours(&encoded, plain.len(), 0..9), None);
    }

    #[test]
    fn damage_is_accepted_only_as_libzstd_reads_it() {
        let cases = [
            (3, 3, 1_500),
            (4, 1, 1_500),
            (5, 3, 1_500),
            (6, 16, 1_500),
            (7, 3, 1_500),
            (2, 3, 5_000),
            (4, 3, 30_000),
        ];
        for (kind, level, len) in cases {
            let (mut encoded, mut theirs) =
                (encoded(&data(kind, len, 1), level, false), vec![0; len]);
            at_every_level(|| {
                // The header's size is checked by the caller.
                for bit in 8 * 7..8 * encoded.len() {
                    encoded[bit / 8] ^= 1 << (bit % 8);
                    if let Some(ours) = ours(&encoded, len, 0..len) {
                        assert_eq!(
                            library::decompress(&encoded, &mut theirs),
                            Ok(Some(len)),
                            "kind {kind}, bit {bit}"
                        );
                        assert!(ours == theirs, "kind {kind}, bit {bit}");
                    }
                    encoded[bit / 8] ^= 1 << (bit % 8);
                }
            });
        }
    }
}
