//! Reading one version of an object.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use swath_codec::Scratch;

use super::local::Stamp;
use super::location::Place;
use super::memory::Stored;
use super::{Location, Operation};
use crate::base::error::{At, Error, Result};

/// What a reader will want first. Where opening costs a round trip, these bytes come with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prefetch {
    Nothing,
    Head(u64),
    Tail(u64),
    /// Everything, which is expected to be about this many bytes at most.
    All(u64),
}

/// One version of an object. Every read gives that version's bytes, or fails with
/// [`Conflict`](crate::ErrorKind::Conflict) if the store no longer has them.
pub(crate) struct Object {
    location: Location,
    len: u64,
    source: Source,
}

enum Source {
    File { file: File, stamp: Stamp, version: Version },
    Memory(Stored),
}

/// Equal versions of one location have equal bytes. The reverse need not hold.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Version {
    Settled(Stamp),
    /// A number that this process gives out once.
    Serial(u64),
}

/// Bytes that were read, wherever they landed.
pub(crate) enum Fetched<'a> {
    Borrowed(&'a [u8]),
    Scratch(Scratch),
    Shared(Bytes),
}

impl Object {
    pub(super) fn in_file(location: Location, (file, stamp): (File, Stamp)) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let version = if stamp.is_settled() {
            Version::Settled(stamp)
        } else {
            Version::Serial(SERIAL.fetch_add(1, Relaxed))
        };
        Self { location, len: stamp.len, source: Source::File { file, stamp, version } }
    }

    pub(super) fn in_memory(location: Location, stored: Stored) -> Self {
        Self { location, len: stored.bytes.len() as u64, source: Source::Memory(stored) }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// `None` if the store gives no way to tell versions apart; then nothing may be cached.
    pub fn version(&self) -> Option<Version> {
        Some(match &self.source {
            Source::File { version, .. } => version.clone(),
            Source::Memory(stored) => Version::Serial(stored.serial),
        })
    }

    /// Whether the store is known to hold another version by now. This never costs a round trip.
    ///
    /// The open descriptor keeps a file's inode from being reused, so a replaced file always
    /// differs; the size and change time catch writers that work in place.
    pub fn is_stale(&self) -> Result<bool> {
        match (&self.source, &self.location.0) {
            (Source::File { stamp, .. }, Place::Local(path)) => {
                Stamp::at(path).map(|now| now != Some(*stamp))
            }
            (Source::Memory(stored), Place::Memory(memory, key)) => {
                memory.get(key).map(|now| now.is_none_or(|now| now.serial != stored.serial))
            }
            _ => Ok(true),
        }
        .at(&self.location)
    }

    /// The bytes of `range`.
    ///
    /// # Errors
    /// A range that leaves the object is [`Corrupt`](crate::ErrorKind::Corrupt), before anything
    /// is allocated: offsets come from files.
    pub fn read(&self, range: Range<u64>) -> Result<Fetched<'_>> {
        self.check(&range)?;
        match &self.source {
            Source::File { .. } => {
                let mut buffer =
                    Scratch::new((range.end - range.start) as usize).at(&self.location)?;
                self.read_into(range.start, &mut buffer)?;
                Ok(Fetched::Scratch(buffer))
            }
            Source::Memory(stored) => {
                if let Place::Memory(memory, key) = &self.location.0 {
                    memory
                        .observe(Operation::Read(range.end - range.start), key)
                        .at(&self.location)?;
                }
                Ok(Fetched::Borrowed(&stored.bytes[range.start as usize..range.end as usize]))
            }
        }
    }

    /// Fills `out` from `offset`; from a file, with no copy in between.
    pub fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let range = offset..offset.saturating_add(out.len() as u64);
        let Some(file) = self.file() else {
            out.copy_from_slice(&self.read(range)?);
            return Ok(());
        };
        self.check(&range)?;
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Error::corrupt("the file was cut short while it was being read")
            }
            _ => error.into(),
        };
        file.read_exact_at(out, offset).map_err(explain).at(&self.location)
    }

    pub(super) fn file(&self) -> Option<&File> {
        match &self.source {
            Source::File { file, .. } => Some(file),
            Source::Memory(_) => None,
        }
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start <= range.end && range.end <= self.len {
            return Ok(());
        }
        Err(Error::corrupt(format!("bytes {range:?} lie outside an object of {} bytes", self.len))
            .at(&self.location))
    }
}

impl Deref for Fetched<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Scratch(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}
