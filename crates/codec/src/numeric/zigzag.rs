//! First or second differences of integers, folded so that small ones of either sign have zero high bytes.
//!
//! 0, -1, 1, -2 become 0, 1, 2, 3. Items are as in [`delta`]. The first `order` items, the *head*, have no such
//! difference and must be kept apart.

use super::delta;
use super::lanes::{self, with_unsigned};

/// Fills `out` with the differences of `order` 1 or 2, using `spare`, which is as long, for the second.
/// The head gets copies of the next item's difference, which keeps an even ramp constant.
pub(crate) fn encode(width: usize, order: usize, plain: &[u8], spare: &mut [u8], out: &mut [u8]) {
    let mut items = plain;
    if order == 2 {
        delta::encode(width, plain, spare);
        items = spare;
    }
    with_unsigned!(width, U => lanes::zip(&items[width..], items, &mut out[width..], |item: U, before: U| {
        let difference = item.wrapping_sub(before);
        difference << 1 ^ (difference >> (U::BITS - 1)).wrapping_neg()
    }));
    match out.split_at_mut_checked(order * width) {
        Some((head, rest)) if !rest.is_empty() => {
            head.chunks_exact_mut(width).for_each(|item| item.copy_from_slice(&rest[..width]));
        }
        _ => out.fill(0),
    }
}

/// Undoes [`encode`], given the `head`, whose length tells the order.
pub(crate) fn decode(width: usize, head: &[u8], folded: &[u8], out: &mut [u8]) {
    with_unsigned!(width, U => lanes::map(folded, out, |item: U| item >> 1 ^ (item & 1).wrapping_neg()));
    delta::encode(width, head, &mut out[..head.len()]);
    for start in (0..head.len()).step_by(width).rev() {
        delta::decode_in_place(width, &mut out[start..]);
    }
}
