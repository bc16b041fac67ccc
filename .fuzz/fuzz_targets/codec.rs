//! Encoded bytes: Blosc, swath's own Zstandard decoder, and the framing around the other codecs.
//!
//! The first byte picks the codec, and the next two the part of the output that is needed.

#![no_main]

use libfuzzer_sys::fuzz_target;
use swath_codec::blosc::{Compressor, Options, Shuffle};
use swath_codec::{Codec, LzmaFormat};

const LIMIT: usize = 1 << 20;

const BLOSC: Options = Options {
    compressor: Compressor::Auto,
    level: 1,
    shuffle: Shuffle::Byte,
    typesize: 1,
    blocksize: 0,
};

/// In the order of `CODECS` in `seeds.py`.
const CODECS: [Codec; 7] = [
    Codec::Blosc(BLOSC),
    Codec::Zstd { level: 0, checksum: false },
    Codec::Gzip { level: 1 },
    Codec::Zlib { level: 1 },
    Codec::Lz4 { acceleration: 1 },
    Codec::Bz2 { level: 1 },
    Codec::Lzma { format: LzmaFormat::Xz, preset: 0 },
];

fuzz_target!(|input: &[u8]| {
    let Some((&[codec, start, len], encoded)) = input.split_first_chunk() else { return };
    let Some(codec) = CODECS.into_iter().nth(codec.into()) else { return };
    let whole = codec.decode(encoded, LIMIT).ok();
    let stated = zstd_safe::get_frame_content_size(encoded).ok().flatten();
    let nbytes = match (&whole, stated) {
        (Some(whole), _) => whole.len(),
        (None, stated) => stated.map_or(4096, |stated| stated.min(LIMIT as u64) as usize),
    };
    let start = nbytes * usize::from(start) / 256;
    let part = start..nbytes.min(start + 1 + nbytes * usize::from(len) / 256);

    if let (Codec::Zstd { .. }, Some(whole)) = (&codec, &whole) {
        let mut theirs = vec![0; nbytes];
        assert_eq!(
            zstd_safe::decompress(&mut theirs[..], encoded),
            Ok(nbytes),
            "libzstd refuses it"
        );
        assert!(theirs == **whole, "libzstd reads it otherwise");
    }
    for need in [0..nbytes, part] {
        let mut out = vec![0xa5; nbytes];
        let decoded = codec.decode_into(encoded, &mut out, Some(std::slice::from_ref(&need)));
        if let (Some(whole), Ok(())) = (&whole, decoded) {
            assert!(out[need.clone()] == whole[need], "two ways of decoding disagree");
        }
    }
});
