//! The options of writers and readers, and the strings that `array_record` spells them in.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, Result};

const MAX_COUNT: i64 = i32::MAX as i64;

/// How a writer compresses each chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    /// Records are stored as they are.
    None,
    /// Zstandard, at a level from -131072 to 22. What does not compress is stored in raw blocks.
    Zstd(i32),
    /// Brotli, at a level from 0 to 11.
    Brotli(u8),
    /// Snappy.
    Snappy,
}

impl Compression {
    /// Zstandard at its default level.
    pub const ZSTD: Self = Self::Zstd(3);
    /// Brotli at its default level.
    pub const BROTLI: Self = Self::Brotli(6);
}

/// How a [`Writer`](super::Writer) lays out a file.
///
/// It parses from an option string of `array_record`, and displays as the string that the file
/// will hold. `transpose` is accepted, but chunks are never transposed, and the file says so.
///
/// ```
/// use swath::record::{Compression, WriterOptions};
///
/// let options: WriterOptions = "group_size:64,brotli:9".parse()?;
/// assert_eq!((options.group_size, options.compression), (64, Compression::Brotli(9)));
/// # Ok::<(), swath::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WriterOptions {
    /// Records in each chunk. Larger groups compress better; one, the default, suits random reads.
    pub group_size: u32,
    /// Zstandard at level 3 by default.
    pub compression: Compression,
    /// The base-2 logarithm of Brotli's window, of which at most 24 is used. Zstandard picks its
    /// window from the level and the chunk's size, so there the value is only recorded.
    pub window_log: Option<u8>,
    /// Whether every chunk starts at a multiple of 64 KiB.
    pub pad_to_block_boundary: bool,
}

/// How a [`Reader`](super::Reader) fetches. It parses from an option string of `array_record`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct ReaderOptions {
    /// How many bytes a sequential read may fetch and keep ahead of what it was asked for.
    pub readahead_nbytes: usize,
    /// How much of a remote footer comes with the request that opens the file. By default 1 MiB,
    /// and less when there are many files.
    pub footer_prefetch_nbytes: Option<u64>,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self {
            group_size: 1,
            compression: Compression::ZSTD,
            window_log: None,
            pad_to_block_boundary: false,
        }
    }
}

impl FromStr for WriterOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut items = Items::parse(text)?;
        if text
            .split(',')
            .find(|item| !item.is_empty())
            .is_some_and(|first| first.strip_suffix(':').unwrap_or(first) == "default")
        {
            items.0.remove("default");
        }
        let level = |range| move |text: &str| optional(text, "", |text| integer(text, range));
        let compressions = [
            items.take("uncompressed", |text| word(text, &[("", Compression::None)]))?,
            (items.take("zstd", level(-131_072..=22))?)
                .map(|level| level.map_or(Compression::ZSTD, |n| Compression::Zstd(n as i32))),
            (items.take("brotli", level(0..=11))?)
                .map(|level| level.map_or(Compression::BROTLI, |n| Compression::Brotli(n as u8))),
            items.take("snappy", level(1..=2))?.map(|_| Compression::Snappy),
        ];
        let mut compressions = compressions.into_iter().flatten();
        let compression = compressions.next().unwrap_or(Compression::ZSTD);
        if compressions.next().is_some() {
            return Err(Error::invalid("give only one of uncompressed, zstd, brotli and snappy"));
        }
        let window_log = items.take("window_log", |text| {
            let range = match compression {
                Compression::Zstd(_) => 10..=31,
                Compression::Brotli(_) => 10..=30,
                _ => return Err(Error::invalid("it applies only to zstd and brotli")),
            };
            optional(text, "auto", |text| integer(text, range))
        })?;
        let switch =
            |bare| move |text: &str| word(text, &[("", bare), ("true", true), ("false", false)]);
        let options = Self {
            group_size: items.take("group_size", count)?.unwrap_or(1) as u32,
            compression,
            window_log: window_log.flatten().map(|log| log as u8),
            pad_to_block_boundary: items.take("pad_to_block_boundary", switch(false))?
                == Some(true),
        };
        items.take("transpose", switch(true))?;
        items.take("transpose_bucket_size", |text| {
            optional(text, "auto", |text| size(text, 1..=u64::MAX))
        })?;
        items.take("max_parallelism", |text| optional(text, "auto", count))?;
        items.take("saturation_delay_ms", count)?;
        items.finish().map(|()| options)
    }
}

impl fmt::Display for WriterOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group_size, compression, mut window_log, pad_to_block_boundary: pad } = *self;
        write!(f, "group_size:{group_size},transpose:false,pad_to_block_boundary:{pad},")?;
        match compression {
            Compression::None => f.write_str("uncompressed")?,
            Compression::Snappy => f.write_str("snappy")?,
            Compression::Brotli(level) => write!(f, "brotli:{level}")?,
            Compression::Zstd(level) => {
                window_log.get_or_insert(20);
                write!(f, "zstd:{level}")?;
            }
        }
        if let Some(log) = window_log {
            write!(f, ",window_log:{log}")?;
        }
        f.write_str(",max_parallelism:1")
    }
}

impl FromStr for ReaderOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut items = Items::parse(text)?;
        let nbytes = |text: &str| optional(text, "auto", |text| size(text, 0..=1 << 30));
        let readahead = items.take("readahead_buffer_size", nbytes)?.flatten().unwrap_or(0);
        let footer_prefetch_nbytes = items.take("footer_prefetch_bytes", nbytes)?.flatten();
        let parallelism = items.take("max_parallelism", |text| {
            optional(text, "auto", |text| integer(text, 0..=MAX_COUNT))
        })?;
        let offloaded = items.take("index_storage_option", |text| {
            word(text, &[("", false), ("in_memory", false), ("offloaded", true)])
        })?;
        if offloaded == Some(true) && footer_prefetch_nbytes > Some(0) {
            return Err(Error::invalid("footer_prefetch_bytes must be 0 with an offloaded index"));
        }
        let readahead_nbytes = if parallelism == Some(Some(0)) { 0 } else { readahead as usize };
        items.finish().map(|()| Self { readahead_nbytes, footer_prefetch_nbytes })
    }
}

/// The `key:value` items of an option string that have not been taken yet.
struct Items<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Items<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut items = BTreeMap::new();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            let (key, value) = item.split_once(':').unwrap_or((item, ""));
            if items.insert(key, value).is_some() {
                return Err(Error::invalid(format!("option {key:?} is given twice")));
            }
        }
        Ok(Self(items))
    }

    fn take<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let parsed = self.0.remove(key).map(parse).transpose();
        parsed.map_err(|error| error.within(format_args!("option {key}")))
    }

    fn finish(self) -> Result<()> {
        let unknown = |key| Err(Error::invalid(format!("unknown or misplaced option {key:?}")));
        self.0.into_keys().next().map_or(Ok(()), unknown)
    }
}

fn optional<T>(text: &str, none: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    (text != none).then(|| parse(text)).transpose()
}

fn word<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(word, _)| *word == text).map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| word).collect();
        Error::invalid(format!("expected one of {words:?}, found {text:?}"))
    })
}

fn count(text: &str) -> Result<i64> {
    integer(text, 1..=MAX_COUNT)
}

fn integer(text: &str, range: RangeInclusive<i64>) -> Result<i64> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        Error::invalid(format!("expected a whole number from {least} to {most}, found {text:?}"))
    })
}

/// A number with at most one letter for a power of 1024.
fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64> {
    let units = [('B', 0), ('k', 1), ('K', 1), ('M', 2), ('G', 3), ('T', 4), ('P', 5), ('E', 6)];
    let suffixed = units.iter().find_map(|&(unit, power)| Some((text.strip_suffix(unit)?, power)));
    let (number, power) = suffixed.unwrap_or((text, 0));
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let nbytes = number.map(|number| (number * 1024f64.powi(power)).round() as u64);
    nbytes.filter(|nbytes| range.contains(nbytes)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        Error::invalid(format!(
            "expected a size such as 512K or 16M, from {least} to {most} bytes, found {text:?}"
        ))
    })
}
