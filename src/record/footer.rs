//! The index at the end of a file.
//!
//! Both parts are simple chunks of protobuf messages.
//! ```text
//! footer      {1: {1: version, 2: chunks, 3: records, 4: writer options}},
//!             then for each chunk {1: position, 2: decoded size, 3: records}
//! postscript  at the start of the last block, three times {1: the footer's position, 2: magic}
//! ```

use std::ops::Range;
use std::sync::OnceLock;

use swath_codec::Scratch;

use super::block::{self, BLOCK};
use super::chunk::{self, Chunk, Group, Header};
use super::varint::{self, Message};
use super::{Compression, MAX_CHUNK_NBYTES, WriterOptions};
use crate::base::try_vec;
use crate::store::{Fetched, Object};
use crate::{Error, ErrorKind, Result};

const MAGIC: u64 = 0x7193_0e70_4fda_e05e;
/// The first read of a chunk of unknown size: enough for a postscript or a small footer.
const FIRST_READ_NBYTES: u64 = 2048;

/// What a file says of itself.
pub struct Footer {
    pub records: u64,
    pub chunks: u64,
    pub writer_options: Option<String>,
    /// Differs between files whose chunks differ in number, place or size. Never zero.
    pub fingerprint: u64,
    table: OnceLock<Table>,
}

/// Where each chunk is. Positions rise, and lie before the footer.
pub struct Table {
    /// One for each chunk, and one for the footer.
    rows: Vec<Row>,
    numbering: Numbering,
    records: u64,
}

/// Twelve bytes, since there is often one for each record.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Row {
    position: u64,
    decoded_nbytes: u32,
}

enum Numbering {
    /// Every chunk has this many records, but the last may have fewer.
    Even(u64),
    /// The first record of each chunk.
    Uneven(Vec<u64>),
}

/// What the footer says of one chunk.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The chunk, and any padding after it.
    pub stored: Range<u64>,
    pub records: Range<u64>,
    pub decoded_nbytes: usize,
}

impl Footer {
    /// Reads the footer of `object`. The table of more than `eager_chunks` waits for its first use.
    pub fn read(object: &Object, eager_chunks: u64) -> Result<Self> {
        let position = Self::find(object)?;
        let parse = || Self::parse(&read_chunk(object, position)?, position, eager_chunks);
        parse().map_err(|error| error.within("the footer"))
    }

    /// The position that the postscript gives.
    pub fn find(object: &Object) -> Result<u64> {
        let find = || {
            let start = object.len().checked_sub(BLOCK).filter(|start| start % BLOCK == 0);
            let start = start.ok_or_else(|| {
                Error::corrupt(format!("{} bytes are not whole blocks of 64 KiB", object.len()))
            })?;
            let position = parse_postscript(&read_chunk(object, start)?)?;
            (position < start).then_some(position).ok_or_else(|| {
                Error::corrupt(format!("the postscript puts the footer at byte {position}"))
            })
        };
        find().map_err(|error| match error.kind() {
            ErrorKind::Corrupt => error.within("not an ArrayRecord file, or its end is lost"),
            _ => error,
        })
    }

    /// Fails unless `chunk`, which lies at `position`, is a footer.
    pub fn parse(chunk: &Chunk<'_>, position: u64, eager_chunks: u64) -> Result<Self> {
        let chunks = chunk.header.records.checked_sub(1);
        let chunks = chunks.filter(|&chunks| chunks <= position / chunk::HEADER as u64);
        let chunks = chunks.ok_or_else(|| Error::corrupt("it lists more chunks than can fit"))?;
        let is_eager = chunks <= eager_chunks;
        let group = chunk.decode(if is_eager { usize::MAX } else { 1 })?;
        let about = Message::parse(Message::parse(group.get(0))?.string(1).unwrap_or_default())?;
        let (version, records) = (about.number(1)?, about.number(3)?);
        if version != 1 {
            return Err(Error::corrupt(format!("expected version 1, found {version}")));
        }
        if about.number(2)? != chunks || records > position {
            return Err(Error::corrupt("its counts disagree with the file"));
        }
        let table = is_eager.then(|| Table::parse(&group, position, records)).transpose()?;
        Ok(Self {
            records,
            chunks,
            writer_options: about.string(4).map(|text| String::from_utf8_lossy(text).into_owned()),
            fingerprint: (chunk.header.data_hash ^ position).max(1),
            table: table.map_or_else(OnceLock::new, OnceLock::from),
        })
    }

    /// The table, if it has been read.
    #[inline]
    pub fn loaded_table(&self) -> Option<&Table> {
        self.table.get()
    }

    /// The chunk that holds `record`, if there is one and the table has been read.
    #[inline]
    pub fn entry_of(&self, record: u64) -> Option<Entry> {
        let table = self.table.get().filter(|_| record < self.records)?;
        Some(table.entry(table.chunk_of(record)))
    }

    /// The table, from `object` if need be, which is the version that this footer came from.
    pub fn table(&self, object: &Object) -> Result<&Table> {
        if let Some(table) = self.table.get() {
            return Ok(table);
        }
        let again = Self::read(object, u64::MAX)?;
        let table = again.table.into_inner().filter(|_| again.fingerprint == self.fingerprint);
        let table = table.ok_or_else(replaced)?;
        Ok(self.table.get_or_init(|| table))
    }
}

/// The error for a file that is no longer the one that was opened.
pub fn replaced() -> Error {
    Error::new(ErrorKind::Conflict, "the file has changed since it was opened; open it again")
}

/// The footer's position, if `chunk` is a postscript.
pub fn parse_postscript(chunk: &Chunk<'_>) -> Result<u64> {
    let missing = || Error::corrupt("the last block holds no postscript");
    if chunk.header.decoded_nbytes > BLOCK || chunk.header.records > BLOCK {
        return Err(missing());
    }
    let group = chunk.decode(1)?;
    let message = Message::parse(group.iter().next().ok_or_else(missing)?)?;
    if message.number(2)? == MAGIC { message.number(1) } else { Err(missing()) }
}

fn read_chunk(object: &Object, start: u64) -> Result<Chunk<'_>> {
    let first = object.read(start..object.len().min(start + FIRST_READ_NBYTES))?;
    let extent = Header::read(&first, start)?.extent(start);
    let is_whole = extent.end - start <= first.len() as u64;
    Chunk::read(if is_whole { first } else { object.read(extent)? }, start)
}

impl Table {
    fn parse(group: &Group<'_>, footer_position: u64, records: u64) -> Result<Self> {
        let (chunks, values) = (group.ends.len() - 1, &group.values[..]);
        let mut rows = try_vec(chunks + 1)?;
        let (mut numbering, mut first, mut free) = (Numbering::Even(1), 0, 0);
        for chunk in 0..chunks {
            let [position, decoded_nbytes, count] = parse_entry(group, values, chunk)?;
            if !(free..footer_position).contains(&position) || count > footer_position - position {
                let found =
                    format!("chunk {chunk} cannot be at byte {position} with {count} records");
                return Err(Error::corrupt(found));
            }
            let decoded_nbytes = decoded_nbytes.try_into().map_err(|_| {
                Error::corrupt(format!(
                    "chunk {chunk} has {decoded_nbytes} bytes; the limit is 4 GiB"
                ))
            })?;
            rows.push(Row { position, decoded_nbytes });
            free = position + count.max(chunk::HEADER as u64);

            match &mut numbering {
                Numbering::Even(size) if chunk == 0 && count > 0 => *size = count,
                Numbering::Even(size)
                    if count == *size || (count < *size && chunk + 1 == chunks) => {}
                Numbering::Even(size) => {
                    let mut firsts = try_vec(chunks)?;
                    firsts.extend((0..=chunk as u64).map(|chunk| chunk * *size));
                    numbering = Numbering::Uneven(firsts);
                }
                Numbering::Uneven(firsts) => firsts.push(first),
            }
            first += count;
        }
        if first != records {
            let found = format!("its chunks hold {first} records, not the stated {records}");
            return Err(Error::corrupt(found));
        }
        rows.push(Row { position: footer_position, decoded_nbytes: 0 });
        Ok(Self { rows, numbering, records })
    }

    pub fn len(&self) -> usize {
        self.rows.len() - 1
    }

    /// The chunk that holds `record`, which the file has.
    #[inline]
    pub fn chunk_of(&self, record: u64) -> usize {
        match &self.numbering {
            Numbering::Even(1) => record as usize,
            Numbering::Even(size) => (record / size) as usize,
            Numbering::Uneven(firsts) => firsts.partition_point(|&first| first <= record) - 1,
        }
    }

    /// The first chunk at or after `position`, or the number of chunks.
    pub fn chunk_from(&self, position: u64) -> usize {
        self.rows[..self.len()].partition_point(|row| { row.position } < position)
    }

    /// The number of records before `chunk`, which may be the number of chunks.
    #[inline]
    pub fn first_record(&self, chunk: usize) -> u64 {
        match &self.numbering {
            Numbering::Even(size) => self.records.min(chunk as u64 * size),
            Numbering::Uneven(firsts) => firsts.get(chunk).copied().unwrap_or(self.records),
        }
    }

    /// Where `chunk` starts; for the number of chunks, where the footer does.
    pub fn position(&self, chunk: usize) -> u64 {
        self.rows[chunk].position
    }

    #[inline]
    pub fn entry(&self, chunk: usize) -> Entry {
        Entry {
            stored: self.position(chunk)..self.position(chunk + 1),
            records: self.first_record(chunk)..self.first_record(chunk + 1),
            decoded_nbytes: self.rows[chunk].decoded_nbytes as usize,
        }
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry> {
        (0..self.len()).map(|chunk| self.entry(chunk))
    }
}

/// The position, the decoded size and the number of records.
#[inline(always)]
fn parse_entry(group: &Group<'_>, values: &[u8], chunk: usize) -> Result<[u64; 3]> {
    let (start, end) = (group.ends[chunk] as usize, group.ends[chunk + 1] as usize);
    // Nearly every entry has its fields in order, and short enough to be read a word at a time.
    if let Some(bytes) = values[start..].first_chunk::<24>()
        && let Some((position, first)) = varint::short_field(1, bytes, 0)
        && let Some((nbytes, second)) = varint::short_field(2, bytes, first)
        && let Some((count, third)) = varint::short_field(3, bytes, second)
        && start + third == end
    {
        return Ok([position, nbytes, count]);
    }
    let entry = Message::parse(&values[start..end])?;
    Ok([entry.number(1)?, entry.number(2)?, entry.number(3)?])
}

impl Entry {
    /// Checks that `stored` begins with the chunk that this describes, and lends it to `decode`.
    #[inline]
    pub fn open<T>(
        &self,
        stored: Fetched<'_>,
        decode: impl FnOnce(&Chunk<'_>) -> Result<T>,
    ) -> Result<T> {
        let decoded = Chunk::read(stored, self.stored.start).and_then(|chunk| {
            let Header { records, decoded_nbytes, .. } = chunk.header;
            if (records, decoded_nbytes) != (self.count(), self.decoded_nbytes as u64) {
                return Err(Error::corrupt(format!(
                    "it has {records} records of {decoded_nbytes} bytes, but the footer says {} of {}",
                    self.count(),
                    self.decoded_nbytes
                )));
            }
            decode(&chunk)
        });
        decoded.map_err(|error| self.blame(error))
    }

    /// Names this chunk in `error`.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        let (Range { start, end }, position) = (&self.records, self.stored.start);
        error.within(match self.count() {
            1 => format!("the chunk of record {start}, at byte {position}"),
            _ => format!("the chunk of records {start}:{end}, at byte {position}"),
        })
    }

    pub fn count(&self) -> u64 {
        self.records.end - self.records.start
    }

    /// The length of the chunk's only record, if it has just one and the claim is one to allocate
    /// for before the chunk is seen.
    #[inline]
    pub fn record_len(&self) -> Option<usize> {
        let is_credible = self.decoded_nbytes as u64 / 256 <= self.stored.end - self.stored.start;
        (self.count() == 1 && is_credible).then_some(self.decoded_nbytes)
    }

    /// About how much memory its records take once they are read.
    pub fn weight(&self) -> usize {
        self.nbytes() + self.count() as usize * 64
    }

    /// The most bytes that it takes, stored or decoded.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.decoded_nbytes.max((self.stored.end - self.stored.start) as usize)
    }
}

/// A footer in the making.
#[derive(Default)]
pub struct FooterBuilder {
    lengths: Vec<u8>,
    entries: Vec<u8>,
    records: u64,
}

impl FooterBuilder {
    pub fn add(&mut self, position: u64, header: &Header) -> Result<()> {
        let start = self.entries.len();
        if start as u64 > MAX_CHUNK_NBYTES - 1024 {
            return Err(Error::invalid("too many chunks for one file; use larger groups"));
        }
        varint::put_numbers(&[position, header.decoded_nbytes, header.records], &mut self.entries);
        // An entry is under 128 bytes long, so its length is its own varint.
        self.lengths.push((self.entries.len() - start) as u8);
        self.records += header.records;
        Ok(())
    }

    /// Appends the footer chunk.
    pub fn encode(mut self, options: &WriterOptions, out: &mut Scratch) -> Result<Header> {
        let (chunks, mut about, mut first) = (self.lengths.len() as u64, Vec::new(), Vec::new());
        varint::put_numbers(&[1, chunks, self.records], &mut about);
        varint::put_string(4, options.to_string().as_bytes(), &mut about);
        varint::put_string(1, &about, &mut first);
        self.lengths.splice(..0, varint::encode(first.len() as u64));
        self.entries.splice(..0, first);
        let compression = (options.compression, options.window_log);
        chunk::encode((chunks + 1, &self.lengths, &self.entries), compression, out)
    }
}

/// Appends the postscript chunk.
pub fn encode_postscript(footer_position: u64, out: &mut Scratch) -> Result<Header> {
    let mut message = Vec::new();
    varint::put_numbers(&[footer_position, MAGIC], &mut message);
    let records = (3, &[message.len() as u8; 3][..], &message.repeat(3)[..]);
    chunk::encode(records, (Compression::None, None), out)
}

/// How many data bytes make a padding chunk at `position` end on a block boundary.
pub fn padding_nbytes(position: u64) -> Option<usize> {
    let header = chunk::HEADER as u64;
    match position.next_multiple_of(BLOCK) - position {
        0 => None,
        gap if gap >= header => Some((gap - header) as usize),
        gap => Some((gap + BLOCK - block::HEADER - header) as usize),
    }
}
