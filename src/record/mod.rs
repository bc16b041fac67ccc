//! ArrayRecord files: byte strings, compressed in small groups and read at random.
//!
//! ```text
//! signature | a chunk for each group of records | footer, padded | postscript, padded
//!                ^------------ positions -----------'  ^-------------'
//! ```
//! A [`Writer`] makes a file, a [`Reader`] reads one or many as a single list, and [`repair`]
//! rebuilds one that is cut or damaged. Every hash is verified as its bytes are read.
//!
//! ```
//! use swath::record::{Reader, Writer, WriterOptions};
//! use swath::store::Location;
//!
//! # let folder = tempfile::tempdir()?;
//! let file = Location::local(folder.path().join("words.array_record"))?;
//! let mut writer = Writer::create(&file, WriterOptions::default())?;
//! for word in ["zero", "one", "two"] {
//!     writer.write(word.as_bytes())?;
//! }
//! writer.finish()?;
//!
//! let reader = Reader::open(&file)?;
//! assert_eq!(reader.len(), 3);
//! assert_eq!(reader.read(&[2, 0])?, ["two", "zero"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod block;
mod chunk;
mod files;
mod footer;
mod found;
mod inspect;
mod listing;
mod options;
#[cfg(feature = "cli")]
pub mod pack;
mod reader;
mod recover;
mod sequence;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod tfrecord;
mod transposed;
mod varint;
mod writer;

pub use batch::Slot;
pub use bytes::Bytes;
pub use chunk::decode_chunk;
pub use found::Found;
pub use inspect::{Summary, is_record_file, summarize, verify};
pub use listing::files_below;
pub use options::{Compression, ReaderOptions, WriterOptions};
pub use reader::{Part, Reader};
pub use recover::{Loss, Recovery, Repaired, repair};
pub use sequence::{ReadAhead, Records};
pub use tfrecord::TfRecords;
pub use writer::Writer;

/// The most that the records of one chunk may add up to, and so the largest record.
pub const MAX_CHUNK_NBYTES: u64 = u32::MAX as u64;
