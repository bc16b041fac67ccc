//! An array's stored objects: coding chunks, indexing shards, and moving selections in and out.

mod cache;
mod categories;
mod chain;
mod check;
mod encoded;
mod keys;
mod nested;
mod read;
mod shard;
mod strings;
mod write;

pub(crate) use self::cache::ChunkCache;
pub(crate) use self::categories::Categories;
pub(crate) use self::chain::{Chain, Stage};
pub(crate) use self::keys::{KeyEncoding, are_nested};
pub(crate) use self::read::{Found, Output};
pub(crate) use self::shard::{IndexFormat, ShardWriter};
pub use self::strings::Strings;
pub(crate) use self::write::{Emit, Input, WriteMode};
use super::DataType;
use crate::Error;
use crate::engine::IndexCache;
use crate::layout::{Grid, PerAxis, ordered_strides, show};
use crate::store::Location;

/// The most bytes in one decoded chunk.
pub(crate) const MAX_CHUNK_NBYTES: usize = 2 << 30;

/// How an array's elements become stored objects.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Encoding {
    pub data_type: DataType,
    /// The element that missing chunks hold.
    pub fill: Vec<u8>,
    /// False for Zarr v2's `null`: other readers may then make anything of a missing chunk.
    pub has_fill: bool,
    pub grid: Grid,
    /// `Some` if each object is a shard.
    pub index: Option<IndexFormat>,
    pub chain: Chain,
}

/// The objects of one array.
#[derive(Clone, Copy)]
pub(crate) struct Chunks<'a> {
    pub location: &'a Location,
    pub keys: KeyEncoding,
    pub encoding: &'a Encoding,
    pub shape: &'a [u64],
    pub indexes: Option<&'a IndexCache>,
    pub decoded: Option<&'a ChunkCache>,
    /// Told when a read is about to ask for a remote object that it has not kept.
    pub before_opening: Option<&'a (dyn Fn() + Sync)>,
}

/// What is common to the chunks of one object.
struct ChunkLayout {
    shape: PerAxis<u64>,
    /// Of the decoded chunk.
    strides: PerAxis<isize>,
    count: usize,
}

impl Encoding {
    /// About how many bytes the largest chunk decodes to.
    pub fn chunk_nbytes(&self) -> usize {
        let count: u64 = match &self.grid.inner {
            Some(inner) => inner.iter().product(),
            None => self.grid.axes.iter().map(|axis| axis.longest()).product(),
        };
        count as usize * self.data_type.usual_size()
    }

    /// The layout of `object`'s chunks, when each element takes `item_size`.
    fn layout(&self, object: &[u64], item_size: usize) -> ChunkLayout {
        let shape = self.grid.chunk_shape(object);
        ChunkLayout {
            strides: ordered_strides(&shape, &self.chain.order, item_size),
            count: shape.iter().product::<u64>() as usize,
            shape,
        }
    }

    /// Adds to `error` which of a shard's chunks it concerns.
    fn in_chunk(&self, error: Error, object: &[u64], chunk: usize) -> Error {
        match self.index {
            Some(_) => error.within(format_args!(
                "inner chunk {}",
                show(&self.grid.chunk_place(object, chunk))
            )),
            None => error,
        }
    }
}

impl<'a> Chunks<'a> {
    /// The objects at `location`, with nothing kept between calls.
    pub fn new(
        location: &'a Location,
        keys: KeyEncoding,
        encoding: &'a Encoding,
        shape: &'a [u64],
    ) -> Self {
        Self { location, keys, encoding, shape, indexes: None, decoded: None, before_opening: None }
    }

    pub fn locate(&self, object: &[u64]) -> Location {
        self.location.join(&self.keys.key(object))
    }
}
