//! Writing with the codec, level and shuffle that the user chose.

use super::encode::write_frame;
use super::header::{Format, Header, MAX_PLANES};
use super::{Compressor, Options, Shuffle, blosclz};
use crate::deflate::{self, Wrapper};
use crate::sample::{self, Histogram};
use crate::{Result, Scratch, lz4, shuffle, snappy, zstd};

/// c-blosc stores shorter input.
const MIN_LEN: usize = 128;

pub(super) fn encode(plain: &[u8], options: &Options, out: &mut Scratch) -> Result<()> {
    let format = match options.compressor {
        Compressor::BloscLz => Format::BloscLz,
        Compressor::Lz4 | Compressor::Lz4Hc => Format::Lz4,
        Compressor::Snappy => Format::Snappy,
        Compressor::Zlib => Format::Zlib,
        Compressor::Zstd | Compressor::Auto => Format::Zstd,
    };
    let mut header =
        Header::new(format, options.shuffle, options.typesize, plain.len(), block_len(options));
    header.stored = options.level == 0 || plain.len() < MIN_LEN;
    if format == Format::Zstd && header.split && !header.stored {
        header.split = options.shuffle == Shuffle::Byte && splitting_helps(plain, &header)?;
    }
    write_frame(plain, header, out, |_, src, dst| compress(options, src, dst))
}

/// Compresses a stream, with levels mapped as c-blosc maps them.
fn compress(options: &Options, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    let level = i32::from(options.level);
    match options.compressor {
        // These three skip through noise as fast as it can be recognized.
        Compressor::BloscLz => blosclz::compress(src, dst, options.level),
        Compressor::Lz4 => Ok(lz4::compress(src, dst, 10 - level)),
        Compressor::Snappy => snappy::compress(src, dst).map(Some),
        _ if sample::is_noise(src) => Ok(None),
        Compressor::Lz4Hc => lz4::compress_hc(src, dst, level),
        Compressor::Zlib => deflate::compress(Wrapper::Zlib, src, dst, options.level.into()),
        Compressor::Zstd | Compressor::Auto => match zstd::compress_constant(src, dst) {
            None => zstd::compress(src, dst, if level < 9 { 2 * level - 1 } else { 22 }),
            constant => Ok(constant),
        },
    }
}

/// The block size that c-blosc would use. A smaller one costs more than 3% on very compressible data.
fn block_len(options: &Options) -> usize {
    if options.blocksize > 0 {
        return options.blocksize;
    }
    let thorough =
        matches!(options.compressor, Compressor::Lz4Hc | Compressor::Zlib | Compressor::Zstd);
    let kib = [8, 16, 32, 64, 128, 128, 256, 256, 256, if thorough { 512 } else { 256 }]
        [usize::from(options.level)];
    let len = kib << 10 << usize::from(thorough);
    match options.compressor {
        Compressor::Zstd => len,
        _ if options.typesize > MAX_PLANES => len,
        _ => (len.min(256 << 10) * options.typesize).clamp(64 << 10, 1 << 20),
    }
}

/// c-blosc never splits for zstd. But where a plane is noisy, a frame for each costs little, lets that plane be stored
/// raw, and gives each its own statistics. That is, unless planes repeat each other, as in 8-bit data scaled to 16.
fn splitting_helps(plain: &[u8], header: &Header) -> Result<bool> {
    const PLANE_LEN: usize = 512;
    let typesize = header.typesize;
    if header.block_len < 2 * PLANE_LEN * typesize {
        return Ok(false);
    }
    let mut planes = Scratch::new(PLANE_LEN * typesize)?;
    for place in sample::places(plain.len(), typesize) {
        let Some(items) = plain[place].get(..planes.len()) else { return Ok(false) };
        shuffle::shuffle(items, &mut planes, typesize);
        let planes = planes.as_chunks::<PLANE_LEN>().0;
        let varied = |plane: &&[u8; PLANE_LEN]| Histogram::of(*plane).huffman_bits() > 4.0;
        let copied =
            |plane: &[u8; PLANE_LEN]| planes.iter().filter(|other| *other == plane).count() > 1;
        let noisy = |plane: &[u8; PLANE_LEN]| sample::Estimate::of([&plane[..]]).zstd > 0.5;
        let mut varied = planes.iter().filter(varied);
        if !varied.next().is_some_and(|first| !copied(first) && noisy(first)) || varied.any(copied)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
