//! Zstandard frames.
//!
//! swath reads single frames itself, which is faster than libzstd and can stop anywhere. Whatever it does not accept,
//! valid or not, libzstd decodes or refuses. libzstd also writes all but the kinds of data that `write` and the default
//! codec know a faster way for.

mod bits;
mod decode;
mod frame;
mod fse;
mod huffman;
mod library;
mod literals;
mod noisy;
mod planes;
mod sequences;

use self::frame::Frame;
pub(crate) use self::planes::{PlaneCoder, compress_constant};
pub(crate) use self::sequences::runs::{compress as compress_runs, max_len as max_runs_len};
use crate::need::Need;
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
    write(src, dst, level, false)
}

/// The size of `dst` that swath's own writers need, since they find out only afterwards that a block has grown.
fn room_for(len: usize) -> usize {
    bound(len).saturating_add(len.min(frame::BLOCK_LEN) + 1024)
}

/// Writes a frame that is as small as `level` would make it, in the fastest way that is known for such data.
fn write(src: &[u8], dst: &mut [u8], level: i32, checksum: bool) -> Result<Option<usize>> {
    /// Higher levels find savings even by chance.
    const THOROUGH: i32 = 9;
    let level = if level == 0 { noisy::LEVEL } else { level };
    if dst.len() >= room_for(src.len()) {
        if (noisy::LEVEL..=THOROUGH).contains(&level) && sample::is_memoryless(src)? {
            return Ok(Some(planes::compress_unmatched(src, checksum, dst)));
        }
        if level == noisy::LEVEL
            && let Some(len) = noisy::compress(src, checksum, dst)?
        {
            return Ok(Some(len));
        }
    }
    library::compress(src, dst, level, checksum)
}

/// Decodes the frames in `src` to exactly `dst.len()` bytes.
///
/// # Errors
/// [`Error::Corrupt`] if they are damaged or have another size.
pub fn decompress(src: &[u8], dst: &mut [u8]) -> Result<()> {
    decode_into(src, dst, None)
}

pub(crate) fn encode(plain: &[u8], level: i32, checksum: bool, out: &mut Scratch) -> Result<()> {
    let room = room_for(plain.len());
    out.append_with(room, |dst| {
        if !sample::worth_compressing(plain) {
            return Ok(frame::write(plain, frame::BLOCK_LEN, checksum, dst, |_, _| None));
        }
        write(plain, dst, level, checksum)?.ok_or(Error::OutOfMemory(room))
    })
}

/// Decodes at least what is needed, and all of a frame that does not vouch for its size or that has a checksum.
pub(crate) fn decode_into(encoded: &[u8], out: &mut [u8], need: Need) -> Result<()> {
    let states_size =
        need.is_some() && Frame::parse(encoded).is_some_and(|frame| frame.content_len.is_some());
    decode_frames(encoded, out, need.filter(|_| states_size))
}

/// Trusts that a frame which states no size has that of `out`.
pub(crate) fn decode_frames(encoded: &[u8], out: &mut [u8], need: Need) -> Result<()> {
    if let Some(frame) = Frame::parse(encoded) {
        if let Some(len) = frame.content_len {
            size::check("zstd", usize::try_from(len).ok(), out.len())?;
        }
        let is_outpaced = need.is_none() && huffman::is_outpaced(out.len(), encoded.len());
        if !is_outpaced && decode::decode(&frame, out, need).is_some() {
            return Ok(());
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
    size::retry_larger("zstd", guess, limit, |out| {
        let whole =
            Frame::parse(encoded).filter(|frame| frame.content_len == Some(out.len() as u64));
        match whole.and_then(|frame| decode::decode(&frame, out, None)) {
            Some(()) => Ok(Some(out.len())),
            None => library::decompress(encoded, out),
        }
    })
}
