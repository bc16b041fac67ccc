//! Carrying out sequences: copying literals, and then a match from what is already written.

#![expect(unsafe_code, reason = "three comparisons cover all of a sequence's copies")]

use std::hint::cold_path;

/// Bytes are copied this many at a time, however few are wanted, while there is room for that.
pub(super) const STRIDE: usize = 16;

pub(super) struct Output<'a> {
    dst: &'a mut [u8],
    /// At most `dst.len()`.
    at: usize,
    /// The unused literals, and then at least `STRIDE` bytes that mean nothing.
    literals: &'a [u8],
    /// A sequence that ends before this has `STRIDE` bytes of `dst` after it, and is not enough.
    limit: usize,
    enough: usize,
}

impl<'a> Output<'a> {
    /// Writes `dst` from `at` on. `literals` ends with `STRIDE` spare bytes.
    pub(super) fn new(
        dst: &'a mut [u8],
        at: usize,
        literals: &'a [u8],
        enough: usize,
    ) -> Option<Self> {
        let limit = enough.min(dst.len().saturating_sub(STRIDE));
        (at <= dst.len() && literals.len() >= STRIDE).then_some(Self {
            dst,
            at,
            literals,
            limit,
            enough,
        })
    }

    /// Writes a sequence. Once `enough` is written, it gives how much is. `None` if the sequence is impossible.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        nliterals: u32,
        distance: usize,
        len: u32,
    ) -> Option<Option<usize>> {
        const { assert!(usize::BITS >= 64, "sums of a place and two lengths must not overflow") };
        let (nliterals, len) = (nliterals as usize, len as usize);
        let (middle, end) = (self.at + nliterals, self.at + nliterals + len);
        if nliterals + STRIDE > self.literals.len() || distance > middle {
            return None;
        }
        if end < self.limit && distance >= len.min(STRIDE) {
            let dst = self.dst.as_mut_ptr();
            // SAFETY: each copy overruns by at most `STRIDE`, for which both `literals` and `dst` have room, and the
            // match starts within `dst`.
            unsafe {
                copy(self.literals.as_ptr(), dst.add(self.at), nliterals);
                copy(dst.add(middle - distance), dst.add(middle), len);
            }
        } else {
            cold_path();
            write_exactly(
                self.dst.get_mut(..end)?,
                self.at,
                &self.literals[..nliterals],
                distance,
            )?;
            if end >= self.enough {
                return Some(Some(end));
            }
        }
        (self.literals, self.at) = (&self.literals[nliterals..], end);
        Some(None)
    }

    /// Writes the remaining literals, and returns where they end.
    #[inline(always)]
    pub(super) fn finish(self) -> Option<usize> {
        let last = &self.literals[..self.literals.len() - STRIDE];
        self.dst.get_mut(self.at..self.at + last.len())?.copy_from_slice(last);
        Some(self.at + last.len())
    }
}

/// # Safety
/// Both must be valid for `len + STRIDE` bytes.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    let mut done = 0;
    loop {
        // SAFETY: `done` is at most `len`, and the caller vouches for the rest.
        unsafe { to.add(done).copy_from(from.add(done), STRIDE) };
        done += STRIDE;
        if done >= len {
            return;
        }
        cold_path();
    }
}

/// Fills `dst` from `at` with `literals`, and then with the match.
#[inline(never)]
fn write_exactly(dst: &mut [u8], at: usize, literals: &[u8], distance: usize) -> Option<()> {
    let mut to = at + literals.len();
    dst[at..to].copy_from_slice(literals);
    let from = to.checked_sub(distance).filter(|_| distance > 0)?;
    // A match that overlaps itself repeats, so each copy may be twice as long as the last.
    while to < dst.len() {
        let len = (to - from).min(dst.len() - to);
        dst.copy_within(from..from + len, to);
        to += len;
    }
    Some(())
}
