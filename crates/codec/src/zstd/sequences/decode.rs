//! Reading the sequences of a block, and carrying them out.
//!
//! Each sequence's states wait for the last one's, which leaves room for other work. So while one batch is read, the one
//! before is carried out; and in between, all that does not depend on the last sequence is done in vectors.

#![expect(unsafe_code, reason = "bounds are checked once for a batch of sequences")]

use std::cell::Cell;

use super::Recent;
use super::batch::{BATCH, Batch, Coded};
use super::output::{Output, Reaches};
use super::reader::{HEADROOM, Reader};
use super::tables::Tables;
use crate::cpu::with_widest;
use crate::zstd::frame::BLOCK_LEN;
use crate::{Scratch, reuse};

thread_local! {
    static DECODER: reuse::Slot<Box<Decoder>> = const { Cell::new(None) };
}

/// What one block of a frame leaves to the next.
pub(in crate::zstd) struct Decoder {
    tables: Tables,
    recent: Recent,
    coded: Coded,
    batch: Batch,
    reaches: Reaches,
}

impl Decoder {
    /// Lends a decoder for one frame.
    pub(in crate::zstd) fn with(work: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let make = || {
            Ok(Box::new(Self {
                tables: Tables::default(),
                recent: Recent::START,
                coded: Coded::EMPTY,
                batch: Batch::EMPTY,
                reaches: [0; BATCH],
            }))
        };
        let work = |decoder: &mut Box<Self>| {
            decoder.tables.forget();
            decoder.recent = Recent::START;
            work(decoder)
        };
        reuse::with(&DECODER, make, work).ok()?
    }

    /// Carries out `section`, which lies in the frame `encoded`, until `enough` of the output is written. Returns how
    /// much is.
    pub(in crate::zstd) fn decode(
        &mut self,
        section: &[u8],
        encoded: &[u8],
        output: Output,
        enough: usize,
    ) -> Option<usize> {
        let (count, rest) = match *section {
            [count @ 1..128, ref rest @ ..] => (usize::from(count), rest),
            [255, low, high, ref rest @ ..] => {
                (0x7f00 + usize::from(u16::from_le_bytes([low, high])), rest)
            }
            [high @ 128..=254, low, ref rest @ ..] => {
                (usize::from(u16::from_be_bytes([high - 128, low])), rest)
            }
            _ => return None,
        };
        let stream = with_widest(
            #[inline(always)]
            |_| self.tables.read(rest),
        )?;
        let mut copy = Scratch::default();
        let padded = match encoded.element_offset(stream.first()?)?.checked_sub(HEADROOM) {
            Some(start) => &encoded[start..][..HEADROOM + stream.len()],
            None => {
                copy.grow(HEADROOM + stream.len()).ok()?[HEADROOM..].copy_from_slice(stream);
                &copy
            }
        };
        let reader = Reader::new(padded, &self.tables)?;
        // Copying more than is wanted costs less than a branch that is often mispredicted.
        match output.room().min(BLOCK_LEN).saturating_sub(output.literals_left()) / count.max(1) {
            ..9 => self.run::<32, 16>(count, reader, output, enough),
            9..16 => self.run::<32, 64>(count, reader, output, enough),
            _ => self.run::<16, 128>(count, reader, output, enough),
        }
    }

    fn run<const LITERALS: usize, const MATCH: usize>(
        &mut self,
        count: usize,
        mut reader: Reader,
        mut output: Output,
        enough: usize,
    ) -> Option<usize> {
        let (mut unread, mut nready) = (count, 0);
        loop {
            let nread = unread.min(BATCH);
            with_widest(
                #[inline(always)]
                // SAFETY: the reader is new or was checked below, where the batch, if there is one, was also admitted.
                |_| unsafe {
                    self.advance::<LITERALS, MATCH>(&mut reader, nread, &mut output, nready)
                },
            )?;
            if nread == 0 {
                return output.finish();
            }
            let unread_bits = reader.unread(self.coded.codes[nread - 1])?;
            (unread, nready) = (unread - nread, nread);
            if output.written() >= enough {
                return Some(output.written());
            }
            (unread > 0 || unread_bits == 0).then_some(())?;
            with_widest(
                #[inline(always)]
                |vectors| {
                    self.batch.expand(vectors, &self.coded, nready, &mut self.recent);
                    output.admit::<LITERALS, MATCH>(&self.batch, &mut self.reaches)
                },
            )?;
        }
    }

    /// Reads `nread` sequences while it carries out `nready`.
    ///
    /// # Safety
    /// `reader` may [read](Reader::read) a batch, and unless `nready` is 0, `output` has just [admitted](Output::admit)
    /// this one.
    #[inline(always)]
    unsafe fn advance<const LITERALS: usize, const MATCH: usize>(
        &mut self,
        kept_reader: &mut Reader,
        nread: usize,
        kept_output: &mut Output,
        nready: usize,
    ) -> Option<()> {
        // Copies stay in registers.
        let (mut reader, mut output, mut at) = (*kept_reader, *kept_output, 0);
        let Self { tables, coded, batch, reaches, .. } = self;
        // SAFETY: each sequence is read, and carried out, once and in order. The caller vouches for the rest.
        unsafe {
            while at < BATCH && nread == BATCH && nready == BATCH {
                // What is unusual leaves this loop, which then has registers enough.
                while at < BATCH {
                    let codes = reader.peek(tables);
                    if !codes.is_short()
                        || !output.write_simple::<LITERALS, MATCH>(batch, reaches, at)
                    {
                        std::hint::cold_path();
                        break;
                    }
                    (coded.codes[at], coded.further[at]) =
                        (codes, reader.read_short(tables, codes));
                    at += 1;
                }
                if at < BATCH {
                    output.write(batch, at)?;
                    coded.codes[at] = reader.peek(tables);
                    coded.further[at] = reader.read(tables, coded.codes[at]);
                    at += 1;
                }
            }
            for at in at..nread.min(BATCH) {
                coded.codes[at] = reader.peek(tables);
                coded.further[at] = reader.read(tables, coded.codes[at]);
            }
            for at in at..nready.min(BATCH) {
                if !output.write_simple::<LITERALS, MATCH>(batch, reaches, at) {
                    output.write(batch, at)?;
                }
            }
        }
        (*kept_reader, *kept_output) = (reader, output);
        Some(())
    }
}
