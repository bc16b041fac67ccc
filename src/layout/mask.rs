//! Boolean masks, a bit an element.

use std::ops::Range;

use super::{PerAxis, checked_product, show};
use crate::base::try_vec;
use crate::{Error, Result};

/// An array of booleans used as an index.
#[derive(Debug, Clone, PartialEq)]
pub struct Mask {
    /// Each 64 elements, in C order, with how many before them are true. One word is to spare.
    words: Vec<(u64, usize)>,
    pub(super) shape: PerAxis<usize>,
}

impl Mask {
    /// `values` in C order.
    ///
    /// # Errors
    /// A count that does not match `shape` is [`Index`](crate::ErrorKind::Index).
    pub fn new(values: &[bool], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice(values), shape)
    }

    /// As [`new`](Self::new), where any byte but zero is true.
    pub fn from_bytes(values: &[u8], shape: &[usize]) -> Result<Self> {
        if checked_product(shape.iter().map(|&len| len as u64)) != Some(values.len()) {
            return Err(Error::index(format!(
                "{} values do not make a mask of shape {}",
                values.len(),
                show(shape)
            )));
        }
        let (whole, rest) = values.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let (mut words, mut count) = (try_vec(whole.len() + 1)?, 0);
        for bits in whole.iter().chain([&last]).map(pack) {
            words.push((bits, count));
            count += bits.count_ones() as usize;
        }
        Ok(Self { words, shape: shape.into() })
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// How many of the elements before `element` are true.
    pub(super) fn rank(&self, element: usize) -> usize {
        let (bits, before) = self.words[element / 64];
        before + (bits & !(u64::MAX << (element % 64))).count_ones() as usize
    }

    /// Gives `visit` each stretch of true elements within `elements`. Long ones may come in parts.
    #[inline]
    pub(super) fn each_stretch(&self, elements: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let mut at = elements.start;
        while at < elements.end {
            let bits = self.words[at / 64].0 >> (at % 64);
            if bits == 0 {
                at += 64 - at % 64;
                continue;
            }
            let start = at + bits.trailing_zeros() as usize;
            at = start + (bits >> bits.trailing_zeros()).trailing_ones() as usize;
            if start < elements.end {
                visit(start..at.min(elements.end));
            }
        }
    }

    /// Gives `visit` the elements of each row of a box, and the row's place on the other axes,
    /// until it returns false.
    pub(super) fn each_row(
        &self,
        ranges: &[Range<usize>],
        mut visit: impl FnMut(Range<usize>, &[usize]) -> bool,
    ) {
        let Some((last, outer)) = ranges.split_last() else { return };
        let mut place: PerAxis<usize> = outer.iter().map(|range| range.start).collect();
        loop {
            let row = place.iter().zip(&self.shape[1..]).fold(0, |row, (at, len)| (row + at) * len);
            let Some(axis) = visit(row + last.start..row + last.end, &place)
                .then(|| (0..outer.len()).rfind(|&axis| place[axis] + 1 < outer[axis].end))
                .flatten()
            else {
                return;
            };
            place[axis] += 1;
            (axis + 1..outer.len()).for_each(|later| place[later] = outer[later].start);
        }
    }

    /// For each axis, the coordinates of the true elements.
    pub(super) fn positions(&self) -> Result<Vec<Vec<i64>>> {
        let mut axes = self
            .shape
            .iter()
            .map(|_| try_vec(self.rank(self.len())))
            .collect::<Result<Vec<Vec<i64>>>>()?;
        self.each_stretch(0..self.len(), |elements| {
            for mut element in elements {
                for (positions, len) in axes.iter_mut().zip(&self.shape).rev() {
                    positions.push((element % len) as i64);
                    element /= len;
                }
            }
        });
        Ok(axes)
    }
}

/// One bit for each byte that is not zero. The multiplication gathers the top bits of eight bytes.
fn pack(bytes: &[u8; 64]) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let tops = |word: u64| (((word & LOW) + LOW) | word) & !LOW;
    let words: [u64; 8] = bytemuck::cast(*bytes);
    if words == [0; 8] {
        return 0;
    }
    (0..8).fold(0, |bits, at| {
        bits | (tops(words[at]).wrapping_mul(0x0002_0408_1020_4081) >> 56) << (8 * at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_true_element_is_found_in_order() {
        let values: Vec<u8> = (0..300)
            .map(|at: usize| if at % 7 < 3 || (100..250).contains(&at) { 1 << (at % 8) } else { 0 })
            .collect();
        let (mask, mut found) = (Mask::from_bytes(&values, &[300]).unwrap(), Vec::new());
        mask.each_stretch(5..281, |stretch| found.extend(stretch));
        assert!(found.iter().copied().eq((5..281).filter(|&at| values[at] != 0)));
        assert_eq!(mask.rank(281) - mask.rank(5), found.len());
    }
}
