//! Huffman encoding with AVX-512 VBMI, which looks up 64 codes at once and joins them in fours or eights.

#![expect(unsafe_code, reason = "vector instructions")]

use std::arch::x86_64::*;

use super::Code;
use super::encode::write_rest;
use super::x86::{look_up, table, vector};
use crate::cpu::Avx512;
use crate::zstd::bits::Writer;

/// What [`write_rest`] returns, or `None` if the processor lacks the instructions.
pub(super) fn write_stream(src: &[u8], code: &Code, dst: &mut [u8]) -> Option<Option<usize>> {
    // SAFETY: the token shows that the processor has these features.
    Avx512::detect().map(|_| unsafe { write_vbmi(src, code, dst) })
}

/// Codes, and their lengths in lanes of the same width.
type Codes = (__m512i, __m512i);

#[target_feature(enable = "avx512vbmi,avx512bw,bmi2")]
fn write_vbmi(src: &[u8], code: &Code, dst: &mut [u8]) -> Option<usize> {
    /// Vectors that are joined before any is written, so that the writer's loads do not wait for their stores.
    const BATCH: usize = 8;
    // Unpacking takes the low or the high half of each 128-bit lane. This order makes the low halves the even
    // groups of four, counted from the end, and the high halves the odd ones.
    let order = vector(std::array::from_fn::<u8, 64, _>(|at| {
        let group = at / 16 * 4 + at / 4 % 2 * 2 + at / 8 % 2;
        (63 - 4 * group - at % 4) as u8
    }));
    let lengths = table(code.lengths);
    let (lows, highs) = (
        table(code.values.map(|value| value as u8)),
        table(code.values.map(|value| (value >> 8) as u8)),
    );
    let mut out = Writer::new(dst);
    let (first, vectors) = src.as_rchunks::<64>();
    let mut fours = [[(_mm512_setzero_si512(), _mm512_setzero_si512()); 2]; BATCH];
    let mut eights = [(_mm512_setzero_si512(), _mm512_setzero_si512()); BATCH];
    for batch in vectors.rchunks(BATCH) {
        let (mut missing, mut too_long) = (0, [0; BATCH]);
        for (index, &bytes) in batch.iter().rev().enumerate() {
            let bytes = _mm512_permutexvar_epi8(order, vector(bytes));
            let (len, low, high) =
                (look_up(&lengths, bytes), look_up(&lows, bytes), look_up(&highs, bytes));
            missing |= _mm512_testn_epi8_mask(len, len);
            let even = join_fours((
                _mm512_unpacklo_epi8(low, high),
                _mm512_unpacklo_epi8(len, _mm512_setzero_si512()),
            ));
            let odd = join_fours((
                _mm512_unpackhi_epi8(low, high),
                _mm512_unpackhi_epi8(len, _mm512_setzero_si512()),
            ));
            fours[index] = [even, odd];
            eights[index] = (
                _mm512_or_si512(even.0, _mm512_sllv_epi64(odd.0, even.1)),
                _mm512_add_epi64(even.1, odd.1),
            );
            too_long[index] = _mm512_cmpgt_epu64_mask(
                eights[index].1,
                _mm512_set1_epi64(Writer::MAX_BITS.into()),
            );
        }
        if missing != 0 {
            return None;
        }
        for index in 0..batch.len() {
            let mut put = |(values, lens): &Codes, lane: usize| {
                out.put(words(values)[lane], words(lens)[lane] as u32);
            };
            if too_long[index] == 0 {
                (0..8).for_each(|lane| put(&eights[index], lane));
            } else {
                (0..16).for_each(|group| put(&fours[index][group % 2], group / 2));
            }
        }
    }
    write_rest(first, code, out)
}

/// Joins the codes in 16-bit lanes into 64-bit lanes, the first in the lowest bits.
#[inline]
#[target_feature(enable = "avx512bw")]
fn join_fours((values, lens): Codes) -> Codes {
    let low = _mm512_set1_epi32(0xffff);
    let second = _mm512_sllv_epi32(_mm512_srli_epi32::<16>(values), _mm512_and_si512(lens, low));
    let values = _mm512_or_si512(_mm512_and_si512(values, low), second);
    let lens = _mm512_madd_epi16(lens, _mm512_set1_epi16(1));
    let low = _mm512_set1_epi64(0xffff_ffff);
    let first_len = _mm512_and_si512(lens, low);
    let second = _mm512_sllv_epi64(_mm512_srli_epi64::<32>(values), first_len);
    (
        _mm512_or_si512(_mm512_and_si512(values, low), second),
        _mm512_add_epi64(first_len, _mm512_srli_epi64::<32>(lens)),
    )
}

fn words(vector: &__m512i) -> &[u64; 8] {
    // SAFETY: the sizes are equal, the vector is the more aligned, and any bits are integers.
    unsafe { &*std::ptr::from_ref(vector).cast() }
}
