//! Changing byte order.

use crate::cpu::vectorized;

/// Reverses each `width` bytes of `data`. Bytes after the last whole item stay as they are.
pub fn swap_bytes(data: &mut [u8], width: usize) {
    match width {
        0 | 1 => {}
        2 => map_items(data, |item| u16::from_be_bytes(item).to_le_bytes()),
        4 => map_items(data, |item| u32::from_be_bytes(item).to_le_bytes()),
        8 => map_items(data, |item| u64::from_be_bytes(item).to_le_bytes()),
        _ => data.chunks_exact_mut(width).for_each(<[u8]>::reverse),
    }
}

fn map_items<const N: usize>(data: &mut [u8], map: impl Fn([u8; N]) -> [u8; N]) {
    vectorized(
        #[inline(always)]
        || {
            for item in data.as_chunks_mut().0 {
                *item = map(*item);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_whole_item_is_reversed() {
        for width in 1..=16 {
            let mut data: Vec<u8> = (0..=250).collect();
            let mut expected = data.clone();
            expected.chunks_exact_mut(width).for_each(<[u8]>::reverse);
            swap_bytes(&mut data, width);
            assert_eq!(data, expected, "width {width}");
        }
    }
}
