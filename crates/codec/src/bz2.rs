//! bzip2.

use std::io::{self, Read};

use bzip2::Compression;
use bzip2::bufread::{BzEncoder, MultiBzDecoder};

use crate::{Error, Result, Scratch};

pub(crate) fn encode(plain: &[u8], level: u32, out: &mut Scratch) -> Result<()> {
    let mut encoder = BzEncoder::new(plain, Compression::new(level.clamp(1, 9)));
    io::copy(&mut encoder, out).map(drop).map_err(|cause| Error::Invalid(format!("bz2: {cause}")))
}

pub(crate) fn reader(encoded: &[u8]) -> impl Read {
    MultiBzDecoder::new(encoded)
}
