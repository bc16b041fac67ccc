//! Reading records in order.

use std::borrow::Borrow;
use std::ops::Range;

use bytes::Bytes;

use super::Reader;
use crate::{ErrorKind, Result};

/// The window that a run of reads starts with. Each later one is four times the last.
const FIRST_NBYTES: usize = 64 << 10;
/// Past these, a larger window is no faster: locally it leaves the caches.
const LOCAL_NBYTES: usize = 2 << 20;
const REMOTE_NBYTES: usize = 32 << 20;

/// The records that a sequential reader holds: the rest of a group, and whatever it may read ahead.
#[derive(Debug, Default)]
pub struct ReadAhead {
    nbytes: usize,
    start: u64,
    records: Vec<Bytes>,
}

impl ReadAhead {
    /// The record at `index`, if it is held.
    #[inline]
    pub fn get(&self, index: u64) -> Option<&Bytes> {
        self.records.get(index.checked_sub(self.start)? as usize)
    }

    /// Lets go of what it holds, and reads from `wanted.start` on, but not past `wanted.end`:
    /// `max_nbytes` of records at most, or else one group. Returns the first record.
    ///
    /// # Errors
    /// Those of [`Reader::get`], for that record: a fault further on waits until it is reached.
    pub fn fill(
        &mut self,
        reader: &Reader,
        wanted: Range<u64>,
        max_nbytes: usize,
    ) -> Result<&Bytes> {
        let follows = wanted.start == self.start + self.records.len() as u64;
        let (first, most) = match reader.is_remote() {
            true => (LOCAL_NBYTES, REMOTE_NBYTES),
            false => (FIRST_NBYTES, LOCAL_NBYTES),
        };
        self.nbytes = if follows { (4 * self.nbytes).clamp(first, most) } else { first };
        (self.start, self.records) = (wanted.start, Vec::new());
        let read = |nbytes| reader.read_range(reader.window(wanted.clone(), nbytes)?);
        self.records = match read(self.nbytes.min(max_nbytes)) {
            Err(error) if max_nbytes > 0 && error.kind() != ErrorKind::Interrupted => {
                self.nbytes = 0;
                read(0)?
            }
            records => records?,
        };
        Ok(&self.records[0])
    }
}

/// An iterator over consecutive records, which reads ahead in parallel. It ends after an error.
pub struct Records<R> {
    reader: R,
    wanted: Range<u64>,
    ahead: ReadAhead,
}

impl<R: Borrow<Reader>> Records<R> {
    /// The `wanted` records of `reader`, which may be borrowed, owned or shared.
    pub fn new(reader: R, wanted: Range<u64>) -> Self {
        Self { reader, wanted, ahead: ReadAhead::default() }
    }

    /// The next record, if it needs no reading.
    #[inline]
    pub fn next_held(&mut self) -> Option<&Bytes> {
        let record = self.ahead.get(self.wanted.start)?;
        self.wanted.next().map(|_| record)
    }
}

impl<R: Borrow<Reader>> Iterator for Records<R> {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(record) = self.next_held() {
            return Some(Ok(record.clone()));
        }
        let rest = self.wanted.next()?..self.wanted.end;
        let reader = self.reader.borrow();
        let max_nbytes = Some(reader.options().readahead_nbytes).filter(|&nbytes| nbytes > 0);
        let filled = self.ahead.fill(reader, rest, max_nbytes.unwrap_or(usize::MAX)).cloned();
        Some(filled.inspect_err(|_| self.wanted = 0..0))
    }
}
