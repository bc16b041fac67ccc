//! Raw Snappy.

use std::cell::Cell;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use crate::{Error, Result, Scratch, reuse, size};

/// Three bytes copy 64.
pub(crate) const BEST_RATIO: usize = 22;

thread_local! {
    static ENCODER: reuse::Slot<Box<Encoder>> = const { Cell::new(None) };
}

pub(crate) fn encode(plain: &[u8], out: &mut Scratch) -> Result<()> {
    out.append_with(max_compress_len(plain.len()), |dst| compress(plain, dst))
}

/// `dst` must have room for the worst case, which is 32 bytes and a sixth more than `src`.
pub(crate) fn compress(src: &[u8], dst: &mut [u8]) -> Result<usize> {
    reuse::with(&ENCODER, || Ok(Box::new(Encoder::new())), |encoder| encoder.compress(src, dst))?
        .map_err(|cause| Error::Invalid(cause.to_string()))
}

pub(crate) fn decompress(src: &[u8], dst: &mut [u8]) -> Result<()> {
    size::check("snappy", Some(plain_len(src)?), dst.len())?;
    Decoder::new().decompress(src, dst).map(drop).map_err(|cause| size::damaged("snappy", cause))
}

pub(crate) fn plain_len(encoded: &[u8]) -> Result<usize> {
    let stated = decompress_len(encoded).map_err(|cause| size::damaged("snappy", cause))?;
    size::plausible("snappy", stated, encoded.len(), BEST_RATIO)
}
