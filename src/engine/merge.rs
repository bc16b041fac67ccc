//! Grouping the pieces of one object into reads.

use std::ops::Range;

/// Bytes of an object that a format wants, and the format's note of what they are.
#[derive(Debug)]
pub struct Piece<T> {
    pub range: Range<u64>,
    /// About how many bytes decoding it produces.
    pub work: usize,
    pub tag: T,
}

/// Neighbouring pieces that one read serves.
#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    pub range: Range<u64>,
    pub pieces: Range<usize>,
}

impl Span {
    pub fn nbytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// When one read is better than two.
#[derive(Debug, Clone, Copy)]
pub struct Merging {
    /// The most unwanted bytes to read between two pieces.
    pub gap: u64,
    /// The longest read, unless a single piece is longer.
    pub nbytes: u64,
    /// The most work in one span, so that there are enough spans to share out.
    pub work: usize,
}

/// Sorts `pieces` by position and groups them. Pieces may overlap.
pub fn merge<T>(pieces: &mut [Piece<T>], limits: Merging) -> Vec<Span> {
    pieces.sort_unstable_by_key(|piece| piece.range.start);
    let mut spans: Vec<Span> = Vec::new();
    let mut work = 0;
    for (i, piece) in pieces.iter().enumerate() {
        work += piece.work;
        match spans.last_mut() {
            Some(span)
                if piece.range.start <= span.range.end.saturating_add(limits.gap)
                    && piece.range.end - span.range.start <= limits.nbytes
                    && work <= limits.work =>
            {
                span.range.end = span.range.end.max(piece.range.end);
                span.pieces.end = i + 1;
            }
            _ => {
                spans.push(Span { range: piece.range.clone(), pieces: i..i + 1 });
                work = piece.work;
            }
        }
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_pieces_share_a_read_and_far_or_long_ones_do_not() {
        let mut pieces = [300..310, 0..10, 12..20, 5..8, 310..500].map(|range| Piece {
            range,
            work: 1,
            tag: (),
        });
        let spans = merge(&mut pieces, Merging { gap: 4, nbytes: 100, work: 10 });
        let expected = [(0..20, 0..3), (300..310, 3..4), (310..500, 4..5)];
        assert_eq!(spans, expected.map(|(range, pieces)| Span { range, pieces }));
    }
}
