//! Arrays: opening, creating, reading and writing.

use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::buffers::{check_number, exact_layout};
use super::chunks::{Chunks, Found, Output, WriteMode};
use super::document::{self, Document};
use super::json::Object;
use super::node::{self, Access};
use super::{
    ArrayOptions, Destination, Element, Format, Metadata, OpenOptions, Region, Strings, Values,
    create,
};
use crate::base::error::At;
use crate::engine::IndexCache;
use crate::layout::{Index, Layout, Mapping, Selection, show};
use crate::store::{Batch, Locate, Location, Stamp};
use crate::{Error, ErrorKind, Result};

/// A Zarr array. Threads may share it, and other processes may use the same array at once.
///
/// A read always sees finished writes. The shape and attributes are those found on opening, until
/// this handle changes them or is [refreshed](Self::refresh).
///
/// # Errors
/// Any call that touches the store can fail with [`Io`](ErrorKind::Io), and one that decodes with
/// [`Corrupt`](ErrorKind::Corrupt). Values or buffers of the wrong type or shape are
/// [`Invalid`](ErrorKind::Invalid), before anything is written. After a failed write, each shard is
/// wholly old or wholly new.
pub struct Array {
    pub(super) location: Location,
    pub(super) access: Access,
    pub(super) metadata: ArcSwap<Metadata>,
    indexes: IndexCache,
    /// False if the metadata is the caller's, and so need not match what is stored.
    owns_metadata: bool,
}

impl Array {
    /// Opens an array to read. [`OpenOptions`] has the other ways, and the errors.
    pub fn open(location: impl Locate) -> Result<Self> {
        OpenOptions::default().open(location)?.into_array()
    }

    /// Creates an empty array. [`OpenOptions::create_array`] has the other ways, and the errors.
    pub fn create(location: impl Locate, options: &ArrayOptions) -> Result<Self> {
        OpenOptions::default().create_array(location, options, None)
    }

    /// The chunks at `location`, taken to be as `metadata` says. No document is read, so this is
    /// for a caller that keeps the metadata itself.
    pub fn assume(location: Location, metadata: Metadata, options: OpenOptions) -> Self {
        Self { owns_metadata: false, ..Self::new(metadata, location, Access::new(options)) }
    }

    pub(super) fn new(metadata: Metadata, location: Location, access: Access) -> Self {
        Self {
            location,
            access,
            metadata: ArcSwap::from_pointee(metadata),
            indexes: IndexCache::default(),
            owns_metadata: true,
        }
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// How it was opened.
    pub fn options(&self) -> &OpenOptions {
        &self.access.options
    }

    /// Its type, chunks, attributes and the rest.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.metadata.load_full()
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.metadata.load().shape.to_vec()
    }

    /// What NumPy's `array[terms]` selects. [`Selection`] has the other rules, and the errors.
    pub fn select(&self, terms: impl IntoIterator<Item = Index>) -> Result<Selection> {
        Selection::new(&self.metadata.load().shape, terms)
    }

    /// The elements of `region`, in C order.
    pub fn read<'r, T: Element>(&self, region: impl Into<Region<'r>>) -> Result<Vec<T>> {
        let region = region.into();
        let nbytes = Layout::c_order(region.shape(), size_of::<T>())?.extent().len();
        let mut out = bytemuck::try_zeroed_vec(nbytes / size_of::<T>())
            .map_err(|()| swath_codec::Error::OutOfMemory(nbytes))?;
        swath_codec::prefer_huge(bytemuck::cast_slice_mut::<T, u8>(&mut out));
        self.read_typed(region, &mut out, true)?;
        Ok(out)
    }

    /// [`read`](Self::read), into a buffer of exactly that many elements.
    pub fn read_into<'r, T: Element>(
        &self,
        region: impl Into<Region<'r>>,
        out: &mut [T],
    ) -> Result<()> {
        self.read_typed(region.into(), out, false)
    }

    /// Reads elements of any fixed-size type, in the array's own byte order. Returns the keys of the
    /// objects that were not found, whose elements are the fill value.
    pub fn read_bytes<'r>(
        &self,
        region: impl Into<Region<'r>>,
        out: Destination<'_>,
    ) -> Result<Vec<String>> {
        let (region, metadata, Destination { bytes, layout, is_zeroed }) =
            (region.into(), self.metadata.load(), out);
        let item_size = metadata
            .data_type()
            .size()
            .ok_or_else(|| Error::invalid("strings cannot be read into a buffer"))?;
        region.check_within(&metadata.shape, item_size)?;
        layout.check_buffer(bytes.len(), region.field_nbytes().unwrap_or(item_size))?;
        if layout.shape() != region.shape() || !layout.is_disjoint() {
            let (found, wanted) = (show(layout.shape()), show(region.shape()));
            return Err(Error::invalid(format!(
                "the output has shape {found}; it must have shape {wanted} and no elements that share memory"
            )));
        }
        let output = Output::new(bytes).zeroed(is_zeroed);
        region.padded(&layout).iter().for_each(|block| output.fill(block, &metadata.encoding.fill));
        self.confirm(self.chunks(&metadata).read(region.mappings(&layout), &output))
    }

    /// Reads elements of varying length. The keys are as for [`read_bytes`](Self::read_bytes).
    pub fn read_strings<'r>(
        &self,
        region: impl Into<Region<'r>>,
    ) -> Result<(Strings, Vec<String>)> {
        let (region, metadata) = (region.into(), self.metadata.load());
        if metadata.data_type().size().is_some() {
            return Err(Error::invalid(format!(
                "the array holds {}, not strings",
                metadata.data_type()
            )));
        }
        region.check_within(&metadata.shape, 0)?;
        match self.chunks(&metadata).read_strings(region.shape(), |layout| region.mappings(&layout))
        {
            Ok((strings, found)) => Ok((strings, self.confirm(Ok(found))?)),
            Err(error) => self.check_not_replaced().and(Err(error)),
        }
    }

    /// Writes `items`, in C order, to `selection`. A single item is written to all of it.
    pub fn write<T: Element>(&self, selection: &Selection, items: &[T]) -> Result<()> {
        let (metadata, shape) =
            (self.metadata(), if items.len() == 1 { &[] } else { selection.shape() });
        if !metadata.data_type().has_big_endian_part() {
            return self.write_values(selection, Values::new(items, shape)?);
        }
        check_number(T::NUMBER, metadata.data_type())?;
        let mut swapped: Vec<u8> = bytemuck::cast_slice(items).to_vec();
        metadata.data_type().swap(&mut swapped);
        self.write_values(
            selection,
            Values::bytes(&swapped, exact_layout(shape, size_of::<T>(), items.len())?),
        )
    }

    /// Writes values of any type and strides. Of repeated positions, the last keeps its value.
    pub fn write_values(&self, selection: &Selection, values: Values<'_>) -> Result<()> {
        let batch = self.access.batch(&self.location)?;
        self.check_not_replaced()?;
        let written =
            self.write_to(self.chunks(&self.metadata.load()), selection, &values, false, &batch);
        written.and(batch.finish())
    }

    /// Applies `change` to the attributes as they are stored now, so no other writer's is lost.
    pub fn update_attributes(&self, change: impl FnMut(&mut Object)) -> Result<()> {
        let known = self.metadata();
        let attributes = node::update_attributes(
            &self.location,
            &known.document,
            &self.access.batch(&self.location)?,
            change,
        )?;
        self.adopt(
            &known,
            Metadata {
                document: Document { attributes, ..known.document.clone() },
                ..Metadata::clone(&known)
            },
        )
    }

    /// Reads the metadata again, to see the shape and attributes that other writers have left.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict) if the array has been replaced by one stored differently.
    pub fn refresh(&self) -> Result<()> {
        loop {
            let known = self.metadata();
            let loaded = document::load(&self.location, Some(known.format()))?
                .ok_or_else(|| node::not_found(&self.location))?;
            if Arc::ptr_eq(
                &self.metadata.compare_and_swap(&known, Arc::new(self.successor(loaded.document)?)),
                &known,
            ) {
                return Ok(());
            }
        }
    }

    pub(super) fn chunks<'a>(&'a self, metadata: &'a Metadata) -> Chunks<'a> {
        let (indexes, decoded) = (Some(&self.indexes), self.access.decoded.as_deref());
        Chunks {
            location: &self.location,
            keys: metadata.keys,
            encoding: &metadata.encoding,
            shape: &metadata.shape,
            indexes,
            decoded,
        }
    }

    pub(super) fn write_to(
        &self,
        chunks: Chunks<'_>,
        selection: &Selection,
        values: &Values<'_>,
        is_new: bool,
        batch: &Batch,
    ) -> Result<()> {
        let data_type = &chunks.encoding.data_type;
        selection.check_within(chunks.shape, data_type.size().unwrap_or(0))?;
        values.check(data_type, selection.field_nbytes())?;
        let mode = WriteMode {
            is_new,
            keeps_empty_chunks: self.access.options.write_empty_chunks,
            ..WriteMode::default()
        };
        chunks.write(
            [Mapping { selection, layout: values.layout.broadcast_to(selection.shape())? }],
            values.input,
            mode,
            batch,
        )
    }

    /// Takes `changed` as the metadata, unless another thread has changed it since it was `known`.
    pub(super) fn adopt(&self, known: &Arc<Metadata>, changed: Metadata) -> Result<()> {
        if Arc::ptr_eq(&self.metadata.compare_and_swap(known, Arc::new(changed)), known) {
            Ok(())
        } else {
            self.refresh()
        }
    }

    /// The metadata in a later version of this array's document.
    pub(super) fn successor(&self, document: Document) -> Result<Metadata> {
        let known = self.metadata.load();
        let found =
            document.is_array.then(|| Self::interpret(&self.location, document)).transpose()?;
        let replaced = || {
            Error::new(
                ErrorKind::Conflict,
                "the array was replaced by one that is stored differently; open it again",
            )
            .at(&self.location)
        };
        found
            .filter(|found| found.encoding == known.encoding && found.keys == known.keys)
            .ok_or_else(replaced)
    }

    pub(super) fn interpret(location: &Location, document: Document) -> Result<Metadata> {
        let name = document.name();
        let mut metadata =
            Metadata::new(document).map_err(|error| error.at(location.join(name)))?;
        // Old v2 writers nested their chunks in folders without saying so.
        if metadata.format() == Format::V2
            && metadata.shape.len() > 1
            && !metadata.fields().contains_key("dimension_separator")
        {
            let is_chunk = |member: &std::fs::DirEntry| {
                member
                    .file_name()
                    .as_encoded_bytes()
                    .iter()
                    .all(|byte| b"0123456789.".contains(byte))
            };
            let first =
                location.as_path().and_then(|path| path.read_dir().ok()?.flatten().find(is_chunk));
            if first.is_some_and(|member| member.path().is_dir()) {
                metadata.keys.separator = '/';
            }
        }
        Ok(metadata)
    }

    fn read_typed<T: Element>(
        &self,
        region: Region<'_>,
        out: &mut [T],
        is_zeroed: bool,
    ) -> Result<()> {
        let metadata = self.metadata.load();
        check_number(T::NUMBER, metadata.data_type())?;
        let layout = exact_layout(region.shape(), size_of::<T>(), out.len())?;
        self.read_bytes(
            region,
            Destination { bytes: bytemuck::cast_slice_mut(out), layout, is_zeroed },
        )?;
        metadata.data_type().swap(bytemuck::cast_slice_mut(out));
        Ok(())
    }

    /// Objects that were open before belong to the array that was; any others may not.
    fn confirm(&self, read: Result<Found>) -> Result<Vec<String>> {
        if read
            .as_ref()
            .map_or_else(|error| error.kind() == ErrorKind::Corrupt, |found| found.anything_new)
        {
            self.check_not_replaced()?;
        }
        read.map(|found| found.missing)
    }

    /// Fails if a local array has been removed, or replaced by one whose chunks would be misread.
    fn check_not_replaced(&self) -> Result<()> {
        let (known, Some(folder), true) =
            (self.metadata(), self.location.as_path(), self.owns_metadata)
        else {
            return Ok(());
        };
        if Stamp::at(&folder.join(known.document.name())).at(&self.location)?
            == known.document.stamp
        {
            return Ok(());
        }
        let loaded = document::load(&self.location, Some(known.format()))?
            .ok_or_else(|| node::not_found(&self.location))?;
        let stamp = self.successor(loaded.document)?.document.stamp;
        self.metadata.compare_and_swap(
            &known,
            Arc::new(Metadata {
                document: Document { stamp, ..known.document.clone() },
                ..Metadata::clone(&known)
            }),
        );
        Ok(())
    }
}

impl OpenOptions {
    /// Creates an array, with `values` in all of it if they are given.
    ///
    /// The array appears only once it is whole. On a local disk, one that it overwrites stays
    /// until then too.
    ///
    /// # Errors
    /// [`Exists`](ErrorKind::Exists) if a node is there and `overwrite` is not set, or if the folder
    /// holds anything else. Bad options are [`Invalid`](ErrorKind::Invalid).
    pub fn create_array(
        &self,
        location: impl Locate,
        options: &ArrayOptions,
        values: Option<Values<'_>>,
    ) -> Result<Array> {
        let location = location.locate()?;
        let array = Array::new(
            options.metadata().at(&location)?,
            location,
            Access::new(Self { writable: true, ..self.clone() }),
        );
        let (metadata, batch, everything) = (
            array.metadata(),
            array.access.batch(&array.location)?,
            Selection::all(&options.shape),
        );
        if let Some(values) = &values {
            values.check(metadata.data_type(), None)?;
            values.layout.broadcast_to(everything.shape())?;
        }
        let populate = values.map(|values| {
            let (array, metadata) = (&array, &metadata);
            move |location: &Location, batch: &Batch| {
                array.write_to(
                    Chunks { location, ..array.chunks(metadata) },
                    &everything,
                    &values,
                    true,
                    batch,
                )
            }
        });
        create::create(
            &array.location,
            &metadata.document,
            self.overwrite,
            &batch,
            populate.as_ref().map(|populate| populate as _),
        )?;
        let stamp = array
            .location
            .join(metadata.document.name())
            .as_path()
            .map(Stamp::at)
            .transpose()?
            .flatten();
        array.adopt(
            &metadata,
            Metadata {
                document: Document { stamp, ..metadata.document.clone() },
                ..Metadata::clone(&metadata)
            },
        )?;
        Ok(array)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let metadata = self.metadata.load();
        write!(f, "Array({}, {}, {})", self.location, show(&metadata.shape), metadata.data_type())
    }
}
