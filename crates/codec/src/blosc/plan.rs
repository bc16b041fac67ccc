//! Laying out a frame whose codec, level and shuffle the user chose.

use super::header::{Format, Header, MAX_BLOCK_LEN, MAX_PLANES, MIN_PLANE_LEN};
use super::{Compressor, Options, blosclz};
use crate::deflate::{self, Wrapper};
use crate::{Result, lz4, sample, snappy, zstd};

/// c-blosc stores shorter input, and makes no shorter block.
const MIN_LEN: usize = 128;

pub(super) struct Explicit {
    pub(super) header: Header,
    compressor: Compressor,
    level: u8,
}

impl Explicit {
    pub(super) fn new(plain: &[u8], options: &Options) -> Result<Self> {
        let &Options { compressor, shuffle, typesize, .. } = options;
        let level = options.level.min(9);
        let format = match compressor {
            Compressor::BloscLz => Format::BloscLz,
            Compressor::Lz4 | Compressor::Lz4Hc => Format::Lz4,
            Compressor::Snappy => Format::Snappy,
            Compressor::Zlib => Format::Zlib,
            Compressor::Zstd | Compressor::Auto => Format::Zstd,
        };
        let split = typesize <= MAX_PLANES && format != Format::Zstd;
        let wanted = if options.blocksize > 0 {
            options.blocksize
        } else {
            block_len(compressor, level, typesize, split)
        };
        let block_len =
            whole_items(wanted.clamp(MIN_LEN, MAX_BLOCK_LEN).min(plain.len()), typesize);
        let split = split && block_len >= MIN_PLANE_LEN * typesize;
        let stored = level == 0 || plain.len() < MIN_LEN;
        let header =
            Header { format, shuffle, stored, split, typesize, plain_len: plain.len(), block_len };
        Ok(Self { header, compressor, level })
    }

    /// Compresses a stream, with levels mapped as c-blosc maps them.
    pub(super) fn compress(&self, src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
        let level = i32::from(self.level);
        match self.compressor {
            // These three skip through noise as fast as it can be recognized.
            Compressor::BloscLz => blosclz::compress(src, dst),
            Compressor::Lz4 => Ok(lz4::compress(src, dst, 10 - level)),
            Compressor::Snappy => snappy::compress(src, dst).map(Some),
            _ if sample::is_noise(src) => Ok(None),
            Compressor::Lz4Hc => lz4::compress_hc(src, dst, level),
            Compressor::Zlib => deflate::compress(Wrapper::Zlib, src, dst, self.level.into()),
            Compressor::Zstd | Compressor::Auto => {
                zstd::compress(src, dst, if level < 9 { 2 * level - 1 } else { 22 })
            }
        }
    }
}

/// The block size that c-blosc would use. A smaller one costs more than 3% on very compressible data.
fn block_len(compressor: Compressor, level: u8, typesize: usize, split: bool) -> usize {
    let thorough = matches!(compressor, Compressor::Lz4Hc | Compressor::Zlib | Compressor::Zstd);
    let kib = [8, 16, 32, 64, 128, 128, 256, 256, 256, if thorough { 512 } else { 256 }]
        [usize::from(level)];
    let len = kib << 10 << usize::from(thorough);
    if split { (len.min(256 << 10) * typesize).clamp(64 << 10, 1 << 20) } else { len }
}

fn whole_items(len: usize, typesize: usize) -> usize {
    if len > typesize { len - len % typesize } else { len.max(1) }
}
