//! What every search for repeats needs.

#[inline(always)]
pub(crate) fn read_u32(data: &[u8], at: usize) -> u32 {
    u32::from_le(bytemuck::pod_read_unaligned(&data[at..at + 4]))
}

#[inline(always)]
pub(crate) fn read_u64(data: &[u8], at: usize) -> u64 {
    u64::from_le(bytemuck::pod_read_unaligned(&data[at..at + 8]))
}

/// The number of bytes that are equal at the start of both.
#[inline(always)]
pub(crate) fn common_len(a: &[u8], b: &[u8]) -> usize {
    let mut len = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let differing = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if differing != 0 {
            return len + differing.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
    len + a[len..].iter().zip(&b[len..]).take_while(|(a, b)| a == b).count()
}

/// Bit `i` is set if `a[i] == b[i]`.
#[inline(always)]
pub(crate) fn equal_mask(a: &[u8; 64], b: &[u8; 64]) -> u64 {
    let lanes = a.as_chunks().0.iter().zip(b.as_chunks().0);
    lanes
        .enumerate()
        .fold(0, |mask, (lane, (a, b))| mask | u64::from(equal_lanes(*a, *b)) << (16 * lane))
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "vector instructions")]
#[inline(always)]
fn equal_lanes(a: [u8; 16], b: [u8; 16]) -> u16 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8};
    // SAFETY: every x86-64 processor has SSE2.
    unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(bytemuck::cast(a), bytemuck::cast(b))) as u16 }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn equal_lanes(a: [u8; 16], b: [u8; 16]) -> u16 {
    (0..16).fold(0, |mask, at| mask | u16::from(a[at] == b[at]) << at)
}
