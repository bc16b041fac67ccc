//! Zstandard frames.

mod bits;
mod frame;
mod fse;
mod huffman;
mod library;
mod literals;
mod planes;
mod sequences;

use self::frame::{Block, Frame, Kind};
use self::literals::Section;
pub(crate) use self::planes::{PlaneCoder, compress_constant};
pub(crate) use self::sequences::compress as compress_runs;
use crate::need::{self, Need};
use crate::{Error, Result, Scratch, sample, size};

/// Four bytes repeat one byte for a whole block.
pub(crate) const BEST_RATIO: usize = frame::BLOCK_LEN / 4;

/// A size of `dst` with which [`compress`] succeeds for `len` bytes.
pub fn bound(len: usize) -> usize {
    len.saturating_add(len / 256 + frame::MAX_HEADER_LEN + 64)
}

/// Writes `src` as one frame with no checksum and returns its size, or `None` if it does not fit.
///
/// # Errors
/// [`Error::OutOfMemory`] if there is none for zstd's tables.
pub fn compress(src: &[u8], dst: &mut [u8], level: i32) -> Result<Option<usize>> {
    library::compress(src, dst, level, false)
}

/// Decodes the frames in `src` to exactly `dst.len()` bytes.
///
/// # Errors
/// [`Error::Corrupt`] if they are damaged or have another size.
pub fn decompress(src: &[u8], dst: &mut [u8]) -> Result<()> {
    decode_into(src, dst, None)
}

/// Decodes at least the first `enough` bytes of `src`, whose size, that of `dst`, is known from elsewhere.
///
/// This is for input that a checksum already covers: it stops as soon as it can, even inside a block and in a frame that
/// states no size.
///
/// # Errors
/// [`Error::Corrupt`] if what is decoded is damaged, or shows that the size is another.
pub fn decompress_start(src: &[u8], dst: &mut [u8], enough: usize) -> Result<()> {
    const SHORT_LEN: usize = 1200;
    let len = dst.len();
    // libzstd can stop between the blocks of a frame that states its size, which is enough if there are many.
    let has_many_stops = || len > 4 * frame::BLOCK_LEN && Frame::parse(src).is_some();
    if (len <= SHORT_LEN || (enough <= len / 5 * 4 && !has_many_stops()))
        && let Some(frame) = Frame::parse_assuming(src, Some(len as u64))
        && frame.content_len == len as u64
        && sequences::decode(&frame, src, dst, enough).is_some()
    {
        return Ok(());
    }
    let start = 0..enough;
    decode_into(src, dst, (enough < len).then_some(std::slice::from_ref(&start)))
}

pub(crate) fn encode(plain: &[u8], level: i32, checksum: bool, out: &mut Scratch) -> Result<()> {
    let bound = bound(plain.len());
    out.append_with(bound, |dst| {
        if !sample::worth_compressing(plain) {
            return Ok(frame::write_raw(plain, checksum, dst));
        }
        library::compress(plain, dst, level, checksum)?.ok_or(Error::OutOfMemory(bound))
    })
}

pub(crate) fn decode_into(encoded: &[u8], out: &mut [u8], need: Need) -> Result<()> {
    if let Some(frame) = Frame::parse(encoded) {
        size::check("zstd", usize::try_from(frame.content_len).ok(), out.len())?;
        // Where codes are so long that a look-up decodes one byte, libzstd's Huffman decoder is the faster.
        let long_codes = (out.len() - out.len() / 8..out.len()).contains(&encoded.len());
        let mostly_needed =
            need::within(need, 0..out.len()).is_some_and(|hull| hull.len() > out.len() / 2);
        if !(long_codes && mostly_needed) && decode_separate_blocks(&frame, out, need).is_some() {
            return Ok(());
        }
        let enough = need::within(need, 0..out.len()).map_or(0, |hull| hull.end);
        if enough < out.len() && frame.blocks().nth(1).is_some() {
            return match library::decompress_start(encoded, out, enough)? {
                Some(len) if len >= enough => Ok(()),
                other => size::check("zstd", other, out.len()),
            };
        }
    }
    size::check("zstd", library::decompress(encoded, out)?, out.len())
}

pub(crate) fn decode(encoded: &[u8], limit: usize) -> Result<Scratch> {
    let stated = zstd_safe::get_frame_content_size(encoded)
        .ok()
        .flatten()
        .and_then(|len| usize::try_from(len).ok());
    let guess = match stated {
        Some(len) if len > limit => return Err(size::more_than("zstd", limit)),
        Some(len) => size::plausible("zstd", len, encoded.len(), BEST_RATIO)?,
        None => encoded.len().saturating_mul(8),
    };
    size::retry_larger("zstd", guess, limit, |out| library::decompress(encoded, out))
}

/// Decodes the needed blocks of a frame that has no matches. `None` for other frames and for damaged ones.
fn decode_separate_blocks(frame: &Frame, out: &mut [u8], need: Need) -> Option<()> {
    let len =
        frame.blocks().try_fold(0_usize, |len, block| len.checked_add(separate_len(&block)?))?;
    (len == out.len()).then_some(())?;
    let (mut at, mut code) = (0, None);
    for block in frame.blocks() {
        let span = at..at + separate_len(&block)?;
        at = span.end;
        let Some(part) = need::within(need, span.clone()) else {
            if block.kind == Kind::Compressed {
                code = Section::parse(block.body)?.0.code().or(code);
            }
            continue;
        };
        match block.kind {
            Kind::Raw => need::copy(block.body, out, span.start, need),
            Kind::Run => out[part].fill(block.body[0]),
            Kind::Compressed => Section::parse(block.body)?.0.decode(&mut code, &mut out[span])?,
        }
    }
    Some(())
}

/// The decoded size of a block that stands on its own.
fn separate_len(block: &Block) -> Option<usize> {
    if block.kind != Kind::Compressed {
        return Some(block.size);
    }
    let (literals, sequences) = Section::parse(block.body)?;
    (sequences == [0]).then_some(literals.plain_len)
}
