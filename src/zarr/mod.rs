//! Zarr arrays and groups, in versions 2 and 3, in any store.
//!
//! ```
//! use swath::s;
//! use swath::zarr::{Array, ArrayOptions};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("scan.zarr");
//! let array = Array::create(&path, &ArrayOptions::of::<u16>(&[100, 200, 200]))?;
//! array.write(&array.select(s![10, 0..2, 0..3])?, &[1u16, 2, 3, 4, 5, 6])?;
//!
//! let array = Array::open(&path)?;
//! let column: Vec<u16> = array.read(&array.select(s![10, 0..3, 1])?)?;
//! assert_eq!(column, [2, 5, 0]);
//! # Ok::<(), swath::Error>(())
//! ```

mod array;
mod buffers;
mod chunks;
mod consolidated;
mod contents;
pub mod convert;
mod create;
mod defaults;
mod descent;
mod document;
mod dtype;
mod elements;
mod folder;
mod format;
mod group;
pub(crate) mod hierarchy;
pub mod json;
pub(crate) mod metadata;
mod narrow;
mod node;
pub(crate) mod npy;
mod options;
mod patches;
mod replacement;
mod resize;
mod snapshot;
mod verify;
mod watch;

pub use array::Array;
pub use buffers::{Destination, Values};
pub use chunks::Strings;
pub use consolidated::consolidate;
pub use create::is_vacant;
pub use dtype::{DataType, Element, Field, TimeUnit};
pub use format::Format;
pub use group::{Group, Turn};
pub use metadata::Metadata;
pub use narrow::Narrow;
pub use node::{Node, OpenOptions};
pub use options::{ArrayOptions, FillValue, Shards};
pub use patches::{Patches, Region};
pub use replacement::Replacement;
pub use swath_codec::numeric::Number;
pub use verify::{Fault, Verification, verify};
