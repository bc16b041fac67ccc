//! Reading the needed blocks of a frame.

use std::ops::Range;

use super::header::{Format, HEADER_LEN, Header, MAX_PLANES, WORD_LEN, damaged};
use super::{Shuffle, blosclz};
use crate::deflate::{self, Wrapper};
use crate::need::{self, Need};
use crate::{Result, Scratch, lz4, shuffle, size, snappy, zstd};

pub(crate) fn decode_into(encoded: &[u8], out: &mut [u8], need: Need) -> Result<()> {
    let (header, frame) = Header::parse(encoded)?;
    size::check("blosc", Some(header.plain_len), out.len())?;
    if header.stored {
        need::copy(&frame[HEADER_LEN..], out, 0, need);
        return Ok(());
    }
    let mut shuffled = match header.shuffle {
        Shuffle::None => Scratch::default(),
        _ => Scratch::new(header.block_len.min(out.len()))?,
    };
    let (offsets, _) = frame[HEADER_LEN..].as_chunks::<WORD_LEN>();
    let blocks_start = HEADER_LEN + header.nblocks() * WORD_LEN;
    for (index, (block, &offset)) in out.chunks_mut(header.block_len).zip(offsets).enumerate() {
        let start = index * header.block_len;
        let Some(part) = need::within(need, start..start + block.len()) else { continue };
        let offset = u32::from_le_bytes(offset) as usize;
        let Some(streams) = frame.get(offset..).filter(|_| offset >= blocks_start) else {
            return Err(damaged(format_args!(
                "block {index} starts at {offset}, outside {blocks_start}..{}",
                frame.len()
            )));
        };
        decode_block(&header, streams, block, part.start - start..part.end - start, &mut shuffled)?;
    }
    Ok(())
}

/// The plain size that a frame states, if the frame could hold that much.
pub(crate) fn plain_len(encoded: &[u8]) -> Result<usize> {
    let (header, frame) = Header::parse(encoded)?;
    let best_ratio = match header.format {
        Format::BloscLz | Format::Lz4 => lz4::BEST_RATIO,
        Format::Snappy => snappy::BEST_RATIO,
        Format::Zlib => deflate::BEST_RATIO,
        Format::Zstd => zstd::BEST_RATIO,
    };
    size::plausible("blosc", header.plain_len, frame.len(), best_ratio)
}

/// Decodes at least `part` of a block.
fn decode_block(
    header: &Header,
    mut streams: &[u8],
    block: &mut [u8],
    part: Range<usize>,
    shuffled: &mut [u8],
) -> Result<()> {
    let (len, typesize, nstreams) = (block.len(), header.typesize, header.nstreams(block.len()));
    if !len.is_multiple_of(nstreams) {
        return Err(damaged(format_args!(
            "a block of {len} bytes does not split into {nstreams} streams"
        )));
    }
    let stream_len = len / nstreams;
    match header.shuffle {
        Shuffle::None if nstreams == 1 && header.format == Format::Zstd => {
            match take_stream(&mut streams)? {
                raw if raw.len() == len => {
                    block[part.clone()].copy_from_slice(&raw[part]);
                    Ok(())
                }
                compressed => zstd::decode_into(compressed, block, Some(&[part])),
            }
        }
        Shuffle::None => decode_streams(header.format, streams, block, stream_len),
        Shuffle::Bit => {
            decode_streams(header.format, streams, &mut shuffled[..len], stream_len)?;
            shuffle::bit_unshuffle(&shuffled[..len], block, typesize)
        }
        Shuffle::Byte => {
            // Raw streams are read where they lie in the frame.
            let mut plain: [&[u8]; MAX_PLANES] = [&[]; MAX_PLANES];
            for (plain, buffer) in
                plain.iter_mut().zip(shuffled[..len].chunks_exact_mut(stream_len))
            {
                *plain = take_stream(&mut streams)?;
                if plain.len() != stream_len {
                    decompress(header.format, plain, buffer)?;
                    *plain = buffer;
                }
            }
            let nitems = len / typesize;
            let (first, end) = (part.start / typesize, part.end.div_ceil(typesize).min(nitems));
            let plane = |k: usize| {
                if nstreams > 1 { &plain[k][first..] } else { &plain[0][k * nitems + first..] }
            };
            shuffle::interleave(plane, &mut block[first * typesize..end * typesize], typesize);
            if nstreams == 1 {
                block[nitems * typesize..].copy_from_slice(&plain[0][nitems * typesize..]);
            }
            Ok(())
        }
    }
}

fn decode_streams(
    format: Format,
    mut streams: &[u8],
    dst: &mut [u8],
    stream_len: usize,
) -> Result<()> {
    for plain in dst.chunks_exact_mut(stream_len) {
        match take_stream(&mut streams)? {
            raw if raw.len() == stream_len => plain.copy_from_slice(raw),
            compressed => decompress(format, compressed, plain)?,
        }
    }
    Ok(())
}

fn take_stream<'a>(streams: &mut &'a [u8]) -> Result<&'a [u8]> {
    let parts = streams
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u32::from_le_bytes(*len) as usize));
    let (stream, rest) = parts.ok_or_else(|| damaged("a stream runs past the end of its frame"))?;
    *streams = rest;
    Ok(stream)
}

fn decompress(format: Format, src: &[u8], dst: &mut [u8]) -> Result<()> {
    match format {
        Format::BloscLz => blosclz::decompress(src, dst),
        Format::Lz4 => lz4::decompress(src, dst),
        Format::Snappy => snappy::decompress(src, dst),
        Format::Zlib => deflate::decode_into(Wrapper::Zlib, src, dst),
        Format::Zstd => zstd::decompress(src, dst),
    }
}
