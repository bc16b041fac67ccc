//! Compiling portable loops a second time for wider vectors, chosen at run time.

#![expect(unsafe_code, reason = "calls code compiled for features that were detected")]

/// Runs `work` compiled for AVX2 and BMI2 if the processor has them. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    with_vectors(
        #[inline(always)]
        |_| work(),
    )
}

/// As [`vectorized`], for work that compares bytes in a way that the compiler does not vectorize by itself.
#[inline(always)]
pub(crate) fn with_vectors<R>(work: impl FnOnce(Vectors) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if allows(Level::Avx2)
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt")]
        fn wide<R>(work: impl FnOnce(Vectors) -> R) -> R {
            work(Vectors { avx2: true })
        }
        // SAFETY: the processor has these features.
        return unsafe { wide(work) };
    }
    work(Vectors::BASIC)
}

/// As [`with_vectors`], or compiled for AVX-512 on the processors that it does not slow down.
#[inline(always)]
pub(crate) fn with_widest<R>(work: impl FnOnce(Vectors) -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Avx512::detect().is_some() {
        #[target_feature(
            enable = "avx512vbmi,avx512vbmi2,avx512bw,avx512vl,bmi1,bmi2,lzcnt,popcnt"
        )]
        fn widest<R>(work: impl FnOnce(Vectors) -> R) -> R {
            work(Vectors { avx2: true })
        }
        // SAFETY: the processor has these features.
        return unsafe { widest(work) };
    }
    with_vectors(work)
}

/// Shows that the processor has AVX-512 with VBMI, VBMI2, BW and VL, and BMI1, BMI2, LZCNT and POPCNT.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

#[cfg(target_arch = "x86_64")]
impl Avx512 {
    #[inline]
    pub(crate) fn detect() -> Option<Self> {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        (allows(Level::Avx512)
            && has!(
                "avx512vbmi",
                "avx512vbmi2",
                "avx512bw",
                "avx512vl",
                "bmi1",
                "bmi2",
                "lzcnt",
                "popcnt"
            ))
        .then_some(Self(()))
    }
}

/// As [`vectorized`] with BMI2 alone, for chains of shifts and table look-ups that vectors would slow down.
#[inline(always)]
pub(crate) fn with_bit_instructions<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if allows(Level::Avx2)
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
    {
        #[target_feature(enable = "bmi1,bmi2,lzcnt")]
        fn scalar<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has these features.
        return unsafe { scalar(work) };
    }
    work()
}

/// The vector instructions that may be used.
#[derive(Clone, Copy)]
pub(crate) struct Vectors {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    avx2: bool,
}

impl Vectors {
    /// Those that every processor has.
    pub(crate) const BASIC: Self = Self { avx2: false };

    /// Bit `i` is set if `a[i] == b[i]`.
    #[inline(always)]
    pub(crate) fn equal_mask(self, a: &[u8; 64], b: &[u8; 64]) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            use std::arch::x86_64::{__m256i, _mm256_cmpeq_epi8, _mm256_movemask_epi8};
            let (a, b): ([__m256i; 2], [__m256i; 2]) = (bytemuck::cast(*a), bytemuck::cast(*b));
            // SAFETY: `avx2` is set only where the processor has it.
            let (low, high) = unsafe {
                (
                    _mm256_movemask_epi8(_mm256_cmpeq_epi8(a[0], b[0])),
                    _mm256_movemask_epi8(_mm256_cmpeq_epi8(a[1], b[1])),
                )
            };
            return u64::from(high as u32) << 32 | u64::from(low as u32);
        }
        // The product gathers the lowest bit of each byte into the highest byte.
        let equal: [u8; 64] = std::array::from_fn(|at| (a[at] == b[at]).into());
        let gather =
            |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        equal.as_chunks().0.iter().rfold(0, |mask, eight| mask << 8 | gather(eight))
    }
}

#[cfg(any(test, target_arch = "x86_64"))]
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    #[cfg(test)]
    Basic,
    Avx2,
    Avx512,
}

/// Tests can rule out instructions that the processor has.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn allows(_level: Level) -> bool {
    #[cfg(test)]
    return _level <= tests::HIGHEST.get();
    #[cfg(not(test))]
    true
}

#[cfg(test)]
pub(crate) mod tests {
    use std::cell::Cell;

    use super::Level;

    thread_local! {
        pub(super) static HIGHEST: Cell<Level> = const { Cell::new(Level::Avx512) };
    }

    /// Runs `test` as each kind of processor would, as far as this one can.
    pub(crate) fn at_every_level(mut test: impl FnMut()) {
        for level in [Level::Basic, Level::Avx2, Level::Avx512] {
            HIGHEST.set(level);
            test();
        }
    }
}
