//! HighwayHash with Riegeli's key, which covers every chunk of a record file.

use highway::{HighwayHash, HighwayHasher, Key};

const KEY: [u64; 4] = {
    let half = [u64::from_le_bytes(*b"Riegeli/"), u64::from_le_bytes(*b"records\n")];
    [half[0], half[1], half[0], half[1]]
};

/// The 64-bit HighwayHash of `data` with Riegeli's key.
#[inline]
pub fn highway(data: &[u8]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if let Some(hash) = x86::hash(data) {
        return hash;
    }
    by_library(data)
}

fn by_library(data: &[u8]) -> u64 {
    HighwayHasher::new(Key(KEY)).hash64(data)
}

/// Each round waits for the last, so the time is that of the longest chain of instructions in one. The library's
/// has six. Adding the same terms in another order takes a quarter less time.
#[cfg(target_arch = "x86_64")]
mod x86 {
    #![expect(unsafe_code, reason = "vector instructions that are detected at run time")]

    use std::arch::asm;
    use std::arch::x86_64::*;

    use bytemuck::cast;

    /// `None` if the processor lacks AVX2.
    #[inline]
    pub fn hash(data: &[u8]) -> Option<u64> {
        // SAFETY: the processor has AVX2.
        is_x86_feature_detected!("avx2").then(|| unsafe { hash_avx2(data) })
    }

    #[target_feature(enable = "avx2")]
    fn hash_avx2(data: &[u8]) -> u64 {
        let (packets, rest) = data.as_chunks::<32>();
        let mut state = State::new();
        for packet in packets {
            state.update(cast(*packet));
        }
        if !rest.is_empty() {
            state.update_with_rest(rest);
        }
        for _ in 0..4 {
            let order = _mm256_setr_epi32(5, 4, 7, 6, 1, 0, 3, 2);
            state.update(_mm256_permutevar8x32_epi32(state.v0, order));
        }
        let State { v0, v1, owed, mul0, mul1 } = state;
        let first_lane = |vector| cast::<__m256i, [u64; 4]>(vector)[0];
        [v0, v1, owed, mul0, mul1].map(first_lane).into_iter().fold(0, u64::wrapping_add)
    }

    struct State {
        v0: __m256i,
        v1: __m256i,
        /// A term of `v1` that is ready last, and so is added last, in the next round.
        owed: __m256i,
        mul0: __m256i,
        mul1: __m256i,
    }

    impl State {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn new() -> Self {
            let mul0 = cast::<[u64; 4], _>([
                0xdbe6_d5d5_fe4c_ce2f,
                0xa409_3822_299f_31d0,
                0x1319_8a2e_0370_7344,
                0x243f_6a88_85a3_08d3,
            ]);
            let mul1 = cast::<[u64; 4], _>([
                0x3bd3_9e10_cb0e_f593,
                0xc0ac_f169_b5f1_8a8c,
                0xbe54_66cf_34e9_0c6c,
                0x4528_21e6_38d0_1377,
            ]);
            let v0 = _mm256_xor_si256(mul0, cast(super::KEY));
            let v1 = _mm256_xor_si256(mul1, cast(super::KEY.map(|word| word.rotate_left(32))));
            Self { v0, v1, owed: _mm256_setzero_si256(), mul0, mul1 }
        }

        #[inline]
        #[target_feature(enable = "avx2")]
        fn update(&mut self, packet: __m256i) {
            let product = |low, high| _mm256_mul_epu32(low, _mm256_srli_epi64::<32>(high));
            let zip = |vector| {
                let order = [3_u8, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7];
                _mm256_shuffle_epi8(vector, cast([order; 2]))
            };
            self.v1 = add(add(add(self.v1, packet), self.mul0), self.owed);
            self.mul0 = _mm256_xor_si256(self.mul0, product(self.v1, self.v0));
            self.v0 = add(self.v0, self.mul1);
            self.mul1 = _mm256_xor_si256(self.mul1, product(self.v0, self.v1));
            self.v0 = add(self.v0, zip(self.v1));
            self.owed = zip(self.v0);
        }

        /// The round for the last 1 to 31 bytes.
        #[inline]
        #[target_feature(enable = "avx2")]
        fn update_with_rest(&mut self, rest: &[u8]) {
            let (len, lanes) = (rest.len() as i32, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            let v1 = add(self.v1, self.owed);
            self.v0 = add(self.v0, _mm256_set1_epi32(len));
            self.v1 = _mm256_sllv_epi32(v1, _mm256_set1_epi32(len));
            self.owed = _mm256_srlv_epi32(v1, _mm256_set1_epi32(32 - len));

            let is_whole = _mm256_cmpgt_epi32(_mm256_set1_epi32(len / 4), lanes);
            // SAFETY: the mask selects only the words that lie wholly inside `rest`.
            let words = unsafe { _mm256_maskload_epi32(rest.as_ptr().cast(), is_whole) };
            let (lane, last) = match (rest.last_chunk(), rest.as_chunks::<4>().1) {
                (Some(&last), _) if len >= 16 => (7, last),
                (_, odd @ [first, ..]) => (4, [*first, odd[odd.len() / 2], odd[odd.len() - 1], 0]),
                _ => (4, [0; 4]),
            };
            let is_last = _mm256_cmpeq_epi32(_mm256_set1_epi32(lane), lanes);
            self.update(_mm256_blendv_epi8(words, cast([last; 8]), is_last));
        }
    }

    /// A sum that the compiler cannot regroup with others.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(a: __m256i, b: __m256i) -> __m256i {
        let mut sum = _mm256_add_epi64(a, b);
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {} */", inout(ymm_reg) sum, options(pure, nomem, nostack, preserves_flags))
        };
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::noise;

    #[test]
    fn the_hash_is_that_of_riegeli() {
        let counting: Vec<u8> = (0..100).collect();
        assert_eq!(highway(b""), 0x72c3_b1e9_c013_9fe1);
        assert_eq!(highway(b"abc"), 0x672f_e946_c18d_0ed9);
        assert_eq!(highway(&counting[..19]), 0x357e_d625_31a8_6044);
        assert_eq!(highway(&counting), 0xe809_4874_65a4_4f74);
    }

    #[test]
    fn every_length_hashes_as_in_the_library() {
        let data = noise(100_000, 1);
        for len in (0..300).chain([99_000]) {
            let data = &data[len % 7..][..len];
            assert_eq!(highway(data), by_library(data), "{len} bytes");
        }
    }
}
