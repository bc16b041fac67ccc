//! Recognizing data that no general codec shrinks, at a fraction of the cost of trying.

use super::places;
use crate::Scratch;
use crate::matches::{equal_mask, read_u64};

/// Of each sample, this many runs of 64 bytes are counted.
const RUNS: usize = 16;

/// True if the samples use all byte values evenly, and nothing in the whole of `data` repeats.
pub(crate) fn is_noise(data: &[u8]) -> bool {
    data.len() >= 64 * RUNS
        && places(data.len(), 1).all(|place| is_flat(&data[place]))
        && !has_structure(data)
}

/// Whether Huffman codes would save under 2%.
///
/// The chance that two bytes are equal bounds the entropy from below and, unlike the entropy itself, can be
/// estimated from few bytes without bias. At 7.84 bits it is 1.12 / 256.
fn is_flat(sample: &[u8]) -> bool {
    let runs = sample.as_chunks::<64>().0;
    let mut counts = [0_u16; 256];
    for index in 0..RUNS {
        for &byte in &runs[index * runs.len() / RUNS] {
            counts[usize::from(byte)] += 1;
        }
    }
    let equal_pairs =
        counts.iter().map(|&count| u32::from(count).pow(2)).sum::<u32>() as usize - 64 * RUNS;
    equal_pairs * 256 * 100 <= 64 * RUNS * (64 * RUNS - 1) * 112
}

/// Looks between and across the samples, at *anchors*: places where a byte is followed by the same byte.
///
/// Content decides where anchors lie, so both copies of a repeat have the same ones, however far apart they are.
/// Noise has one in 256 bytes; runs and text have many more, and short patterns and ramps often have none.
fn has_structure(data: &[u8]) -> bool {
    const SPAN: usize = 2048;
    // Noise averages 8 anchors in a span, and falls outside this range once in 2,500 spans.
    const USUAL: std::ops::RangeInclusive<u32> = 1..=20;
    let table_log = (data.len() / 128).ilog2().clamp(6, 16);
    let Ok(mut seen) = Scratch::new(size_of::<u32>() << table_log) else { return true };
    seen.fill(0);
    let seen: &mut [u32] = bytemuck::cast_slice_mut(&mut seen);
    let (mut anchors, mut doubtful) = ([0_u16; SPAN + 64], 0);
    for start in (0..data.len() - 8).step_by(SPAN) {
        let span = &data[start..data.len().min(start + SPAN + 8)];
        let mut count = 0;
        for (index, (here, next)) in
            span[..span.len() - 8].as_chunks().0.iter().zip(span[1..].as_chunks().0).enumerate()
        {
            // Two anchors are noted whether they exist or not, since a branch on noise is mispredicted.
            let mut mask = equal_mask(here, next);
            for _ in 0..2 {
                anchors[count] = (64 * index) as u16 + mask.trailing_zeros() as u16;
                count += usize::from(mask != 0);
                mask &= mask.wrapping_sub(1);
            }
        }
        for &anchor in &anchors[..count] {
            let hash = (read_u64(span, anchor.into()) << 16).wrapping_mul(0x9e37_79b1_85eb_ca87);
            let (slot, print) =
                (&mut seen[(hash >> (64 - table_log)) as usize], (hash >> 16) as u32);
            doubtful += if std::mem::replace(slot, print) == print { 256 } else { 0 };
        }
        doubtful += if USUAL.contains(&(count as u32)) || span.len() < SPAN { 0 } else { SPAN };
        if doubtful > data.len() / 100 {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::noise;

    #[test]
    fn noise_is_recognized() {
        for len in [1024, 5_000, 50_001, 110_000, 1 << 20] {
            let recognized = (0..40).filter(|&seed| is_noise(&noise(len, seed))).count();
            assert!(recognized >= 37, "{recognized} of 40 at {len} bytes");
        }
    }

    #[test]
    fn repeats_further_apart_than_a_sample_are_found() {
        for period in [100, 12_345, 300_001] {
            assert!(!is_noise(&noise(period, 1).repeat(700_000 / period)), "period {period}");
        }
    }

    #[test]
    fn compressible_stretches_between_the_samples_are_found() {
        let ramp: Vec<u8> = (0..=255).collect();
        for filling in [&[0][..], b"some text, ", &ramp] {
            let mut data = noise(1 << 20, 2);
            data[50_000..90_000]
                .iter_mut()
                .zip(filling.iter().cycle())
                .for_each(|(byte, new)| *byte = *new);
            assert!(!is_noise(&data));
        }
    }
}
