//! Byte codecs, shuffles, checksums and the sampler that swath's formats share. No I/O.

mod error;
pub mod numeric;
mod scratch;

pub use error::{Error, Result};
pub use scratch::Scratch;
