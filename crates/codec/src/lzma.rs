//! LZMA, in the three containers of Python's `lzma` module.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use lzma_rust2::filter::delta::{DeltaReader, DeltaWriter};
use lzma_rust2::{
    DICT_SIZE_MAX, DICT_SIZE_MIN, Lzma2Options, Lzma2Reader, Lzma2Writer, LzmaOptions, LzmaReader,
    LzmaWriter, XzOptions, XzReader, XzWriter,
};

use crate::{Error, Result, Scratch, size};

/// What surrounds an LZMA stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LzmaFormat {
    /// `.xz`. Several streams are read.
    Xz,
    /// The older `.lzma`.
    Alone,
    /// Nothing. The filters are in the order of encoding: up to three deltas, then LZMA2.
    Raw(Vec<LzmaFilter>),
}

/// A step of a raw LZMA chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LzmaFilter {
    /// Subtracts an earlier byte from each byte.
    Delta {
        /// How far back, from 1 to 256.
        dist: u32,
    },
    /// The compressor.
    Lzma2 {
        /// How far back a match may reach.
        dict_size: u32,
    },
}

pub(crate) fn encode(
    plain: &[u8],
    format: &LzmaFormat,
    preset: u32,
    out: &mut Scratch,
) -> Result<()> {
    const LEVEL_BITS: u32 = 0x1f;
    let mut options = LzmaOptions::with_preset(preset & LEVEL_BITS);
    // The encoder's tables grow with the dictionary, which is no use beyond the input's size.
    let enough = plain.len().clamp(DICT_SIZE_MIN as usize, 1 << 29).next_power_of_two() as u32;
    options.dict_size = options.dict_size.min(enough);
    let written = match format {
        LzmaFormat::Xz => write_xz(plain, options, out),
        LzmaFormat::Alone => write_alone(plain, &options, out),
        LzmaFormat::Raw(filters) => {
            let (distances, dict_size) = raw_chain(filters)?;
            options.dict_size = dict_size.min(enough);
            write_raw(plain, &distances, options, out)
        }
    };
    written.map_err(|cause| Error::Invalid(format!("lzma: {cause}")))
}

/// The decoders grow their dictionaries with their output, whatever size a header states.
pub(crate) fn reader<'a>(encoded: &'a [u8], format: &LzmaFormat) -> Result<Box<dyn Read + 'a>> {
    Ok(match format {
        LzmaFormat::Xz => Box::new(XzReader::new(encoded, true)),
        LzmaFormat::Alone => Box::new(
            LzmaReader::new_mem_limit(encoded, u32::MAX, None)
                .map_err(|cause| size::damaged("lzma", cause))?,
        ),
        LzmaFormat::Raw(filters) => {
            let (distances, dict_size) = raw_chain(filters)?;
            let inner: Box<dyn Read> = Box::new(Lzma2Reader::new(encoded, dict_size, None));
            distances
                .into_iter()
                .rfold(inner, |inner, distance| Box::new(DeltaReader::new(inner, distance)))
        }
    })
}

/// The distances of the deltas, and the size of the dictionary.
fn raw_chain(filters: &[LzmaFilter]) -> Result<(Vec<usize>, u32)> {
    let invalid = || {
        Error::Invalid(
            "raw lzma takes up to three deltas with distances from 1 to 256, then LZMA2".into(),
        )
    };
    let (LzmaFilter::Lzma2 { dict_size }, deltas) =
        filters.split_last().filter(|_| filters.len() <= 4).ok_or_else(invalid)?
    else {
        return Err(invalid());
    };
    let distances = deltas.iter().map(|filter| match *filter {
        LzmaFilter::Delta { dist: dist @ 1..=256 } => Ok(dist as usize),
        _ => Err(invalid()),
    });
    Ok((distances.collect::<Result<_>>()?, (*dict_size).clamp(DICT_SIZE_MIN, DICT_SIZE_MAX)))
}

fn write_xz(plain: &[u8], lzma_options: LzmaOptions, out: &mut Scratch) -> io::Result<()> {
    let mut writer = XzWriter::new(out, XzOptions { lzma_options, ..XzOptions::default() })?;
    writer.write_all(plain)?;
    writer.finish().map(drop)
}

fn write_alone(plain: &[u8], options: &LzmaOptions, out: &mut Scratch) -> io::Result<()> {
    let mut writer = LzmaWriter::new_use_header(out, options, None)?;
    writer.write_all(plain)?;
    writer.finish().map(drop)
}

fn write_raw(
    plain: &[u8],
    distances: &[usize],
    lzma_options: LzmaOptions,
    out: &mut Scratch,
) -> io::Result<()> {
    let mut filtered = Cow::Borrowed(plain);
    for &distance in distances {
        let mut delta = DeltaWriter::new(Vec::new(), distance);
        delta.write_all(&filtered)?;
        filtered = delta.into_inner().into();
    }
    let mut writer = Lzma2Writer::new(out, Lzma2Options { lzma_options, chunk_size: None });
    writer.write_all(&filtered)?;
    writer.finish().map(drop)
}
