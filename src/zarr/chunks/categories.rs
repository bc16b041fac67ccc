//! numcodecs' `categorize`: each text is stored as its place in a list, from one, or else as zero.

use std::collections::HashMap;

use swath_codec::Scratch;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Categories {
    /// Each in the array's encoding, without the padding of an element.
    pub labels: Vec<Vec<u8>>,
    pub item_size: usize,
    /// The bytes of a stored number, which is little-endian.
    pub number_size: usize,
}

impl Categories {
    pub(super) fn encoded_len(&self, plain_len: usize) -> usize {
        (plain_len / self.item_size).saturating_mul(self.number_size)
    }

    pub(super) fn encode(&self, plain: &[u8], out: &mut Scratch) -> Result<()> {
        let numbers: HashMap<&[u8], u64> =
            self.labels.iter().map(|label| unpadded(label)).zip(1..).collect();
        let number = |item| numbers.get(unpadded(item)).copied().unwrap_or(0).to_le_bytes();
        plain
            .chunks_exact(self.item_size)
            .try_for_each(|item| Ok(out.append(&number(item)[..self.number_size])?))
    }

    pub(super) fn decode_into(&self, numbers: &[u8], out: &mut [u8]) -> Result<()> {
        if numbers.len() != self.encoded_len(out.len()) {
            return Err(Error::corrupt(format!(
                "categorize: found {} bytes, expected {}",
                numbers.len(),
                self.encoded_len(out.len())
            )));
        }
        out.fill(0);
        for (item, number) in
            out.chunks_exact_mut(self.item_size).zip(numbers.chunks_exact(self.number_size))
        {
            let number = number.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte));
            if let Some(label) = number.checked_sub(1).and_then(|at| self.labels.get(at)) {
                item.iter_mut().zip(label).for_each(|(to, from)| *to = *from);
            }
        }
        Ok(())
    }
}

fn unpadded(item: &[u8]) -> &[u8] {
    &item[..item.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
