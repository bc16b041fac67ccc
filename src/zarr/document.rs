//! The JSON documents that make a folder an array or a group.

use std::sync::OnceLock;

use serde_json::Value;

use super::Format;
use super::json::{self, Object, unexpected};
use super::metadata::check_understood;
use crate::base::cancel::Backoff;
use crate::base::error::At;
use crate::engine::{self, Cost, Index, Indexed, Piece, Reading, Request, Stored, pool};
use crate::store::{self, Batch, Location, Prefetch, Staged, Stamp};
use crate::{Error, ErrorKind, Result};

pub(crate) const ZARR_JSON: &str = "zarr.json";
pub(crate) const ZARRAY: &str = ".zarray";
pub(crate) const ZGROUP: &str = ".zgroup";
pub(crate) const ZATTRS: &str = ".zattrs";
pub(crate) const ZMETADATA: &str = ".zmetadata";
pub(crate) const NAMES: [&str; 5] = [ZARR_JSON, ZARRAY, ZGROUP, ZATTRS, ZMETADATA];
pub(super) const CONSOLIDATED: &str = "consolidated_metadata";

const MAX_NBYTES: u64 = 256 << 20;
/// What is fetched of a remote document before its size is known.
const USUAL: Prefetch = Prefetch::All(64 << 10);
/// For a node that is opened alone, and may hold the consolidated metadata of thousands.
const ROOMY: Prefetch = Prefetch::All(4 << 20);
/// Reading and parsing a document takes about as long as decoding this much.
pub(super) const WORK: usize = 16 << 10;

/// What is stored about a node. Fields that swath does not know are kept.
#[derive(Debug, Clone)]
pub(crate) struct Document {
    pub format: Format,
    pub is_array: bool,
    /// `zarr.json` without its attributes, or `.zarray` or `.zgroup`.
    pub fields: Object,
    pub attributes: Object,
    /// Of a local file, taken before it was read.
    pub stamp: Option<Stamp>,
}

/// A node's document, and any snapshot of those below it: `.zmetadata`, or v3's inline one.
pub(super) struct Loaded {
    pub document: Document,
    pub consolidated: Option<(Object, Option<Stamp>)>,
}

impl Document {
    pub fn of_array(fields: Object) -> Result<Self> {
        let document = if fields.get("zarr_format").is_some_and(|format| format == 2) {
            Self::v2(fields, true)
        } else {
            Self::v3(fields)
        }?;
        if document.is_array {
            Ok(document)
        } else {
            Err(Error::invalid("this is a group, not an array"))
        }
    }

    pub fn of_group(format: Format, attributes: Object) -> Self {
        let fields = match format {
            Format::V2 => Object::from_iter([("zarr_format".into(), 2.into())]),
            Format::V3 => Object::from_iter([
                ("zarr_format".into(), 3.into()),
                ("node_type".into(), "group".into()),
            ]),
        };
        Self { format, is_array: false, fields, attributes, stamp: None }
    }

    pub fn v2(fields: Object, is_array: bool) -> Result<Self> {
        check_version(&fields, 2)?;
        Ok(Self { format: Format::V2, is_array, fields, attributes: Object::new(), stamp: None })
    }

    pub fn v3(mut fields: Object) -> Result<Self> {
        check_version(&fields, 3)?;
        let is_array = match fields.get("node_type") {
            Some(kind) if kind == "array" => true,
            Some(kind) if kind == "group" => false,
            None if !fields.contains_key("shape") => false,
            other => return Err(unexpected("node_type", "\"array\" or \"group\"", other)),
        };
        if !is_array {
            check_understood(&fields, &["zarr_format", "node_type", "attributes", CONSOLIDATED])?;
        }
        let attributes = match fields.shift_remove("attributes") {
            Some(Value::Object(attributes)) => attributes,
            None | Some(Value::Null) => Object::new(),
            Some(other) => return Err(unexpected("attributes", "an object", Some(&other))),
        };
        Ok(Self { format: Format::V3, is_array, fields, attributes, stamp: None })
    }

    /// The name of the document that says what the node is.
    pub fn name(&self) -> &'static str {
        match (self.format, self.is_array) {
            (Format::V3, _) => ZARR_JSON,
            (Format::V2, true) => ZARRAY,
            (Format::V2, false) => ZGROUP,
        }
    }

    /// The contents of that document.
    pub fn contents(&self) -> Object {
        let mut contents = self.fields.clone();
        if self.format == Format::V3 {
            contents.insert("attributes".into(), self.attributes.clone().into());
        }
        contents
    }

    /// That document as text, unless it or the attributes could not be read back.
    pub fn text(&self) -> Result<String> {
        self.separate_attributes().map(readable).transpose()?;
        readable(&self.contents())
    }

    /// The attributes, if they need a document of their own.
    pub fn separate_attributes(&self) -> Option<&Object> {
        Some(&self.attributes)
            .filter(|attributes| self.format == Format::V2 && !attributes.is_empty())
    }

    /// This node with its main document replaced by `contents`.
    pub fn with_contents(&self, contents: Object) -> Result<Self> {
        match self.format {
            Format::V2 => Ok(Self {
                attributes: self.attributes.clone(),
                ..Self::v2(contents, self.is_array)?
            }),
            Format::V3 => Self::v3(contents),
        }
    }
}

fn check_version(fields: &Object, version: i128) -> Result<()> {
    match fields.get("zarr_format") {
        Some(found) if json::as_integer(found) == Some(version) => Ok(()),
        other => Err(unexpected("zarr_format", &version.to_string(), other)),
    }
}

/// The node at `location`, if there is one; of `format` if that is given, and else v3 before v2.
pub(super) fn load(location: &Location, format: Option<Format>) -> Result<Option<Loaded>> {
    Ok(load_all(std::slice::from_ref(location), format)?.pop().flatten())
}

/// [`load`] for many nodes at once. In a remote store, all of it takes one round trip.
pub(super) fn load_all(nodes: &[Location], format: Option<Format>) -> Result<Vec<Option<Loaded>>> {
    let names = match format {
        None => &NAMES[..],
        Some(Format::V2) => &NAMES[1..],
        Some(Format::V3) => &NAMES[..1],
    };
    let is_remote = nodes.first().is_some_and(Location::is_remote);
    let fetch = Fetch {
        nodes,
        names,
        texts: vec![OnceLock::new(); if is_remote { nodes.len() * names.len() } else { 0 }],
    };
    if is_remote {
        engine::read(
            &fetch,
            fetch.texts.len(),
            Cost { work: fetch.texts.len() * WORK, memory: WORK },
        )?;
    }
    pool::map(nodes.len(), Cost { work: nodes.len() * WORK, memory: 0 }, |node| match is_remote {
        true => fetch.node(node),
        false => interpret(&nodes[node], |name| {
            if names.contains(&name) { read(&nodes[node].join(name)) } else { Ok(None) }
        }),
    })
}

/// The document at `location`.
pub(super) fn read(location: &Location) -> Result<Option<(Object, Option<Stamp>)>> {
    location.open(USUAL)?.map(|object| Ok((parse(&object)?, object.stamp()))).transpose()
}

/// Makes a node of the documents that `get` finds, asking for no more than it needs.
fn interpret(
    node: &Location,
    get: impl Fn(&str) -> Result<Option<(Object, Option<Stamp>)>>,
) -> Result<Option<Loaded>> {
    if let Some((fields, stamp)) = get(ZARR_JSON)? {
        let mut document = Document {
            stamp,
            ..Document::v3(fields).map_err(|error| error.at(node.join(ZARR_JSON)))?
        };
        let consolidated = match document.fields.shift_remove(CONSOLIDATED) {
            Some(Value::Object(snapshot)) => Some((snapshot, stamp)),
            _ => None,
        };
        return Ok(Some(Loaded { document, consolidated }));
    }
    for name in [ZARRAY, ZGROUP] {
        if let Some((fields, stamp)) = get(name)? {
            let attributes = get(ZATTRS)?.map(|(attributes, _)| attributes).unwrap_or_default();
            let document = Document {
                attributes,
                stamp,
                ..Document::v2(fields, name == ZARRAY).map_err(|error| error.at(node.join(name)))?
            };
            return Ok(Some(Loaded {
                consolidated: if document.is_array { None } else { get(ZMETADATA)? },
                document,
            }));
        }
    }
    Ok(None)
}

fn parse(object: &store::Object) -> Result<Object> {
    check_size(object)
        .and_then(|()| json::parse_object(&object.read(0..object.len())?))
        .at(object.location())
}

fn check_size(object: &store::Object) -> Result<()> {
    match object.len() {
        ..=MAX_NBYTES => Ok(()),
        len => {
            Err(Error::invalid(format!("the metadata has {len} bytes; the limit is {MAX_NBYTES}")))
        }
    }
}

/// Asks for each of `names` in each of `nodes` at once.
struct Fetch<'a> {
    nodes: &'a [Location],
    names: &'a [&'a str],
    /// Unset for a document that does not exist. An error counts only if the document is needed.
    texts: Vec<OnceLock<Result<Vec<u8>>>>,
}

impl Fetch<'_> {
    fn node(&self, node: usize) -> Result<Option<Loaded>> {
        let texts = &self.texts[node * self.names.len()..][..self.names.len()];
        // A bucket that may not be listed says "forbidden" of every key that it lacks. If it says
        // that of the first document and yet shows a node, it is such a bucket.
        let is_forbidden = |error: &&Error| error.os_code() == Some(libc::EACCES);
        let forbidden = texts[0].get().and_then(|text| text.as_ref().err()).filter(is_forbidden);
        let loaded = interpret(&self.nodes[node], |name| {
            match self
                .names
                .iter()
                .position(|&fetched| fetched == name)
                .and_then(|at| texts[at].get())
            {
                Some(Ok(text)) => {
                    Ok(Some((json::parse_object(text).at(self.nodes[node].join(name))?, None)))
                }
                Some(Err(error)) if forbidden.is_none() || !is_forbidden(&error) => {
                    Err(error.clone())
                }
                _ => Ok(None),
            }
        })?;
        forbidden.filter(|_| loaded.is_none()).map_or(Ok(loaded), |error| Err(error.clone()))
    }
}

struct Text(Vec<u8>);

impl Index for Text {
    fn nbytes(&self) -> usize {
        self.0.len()
    }
}

impl Reading for Fetch<'_> {
    type Index = Text;
    type Tag = ();

    fn request(&self, i: usize) -> Request<'_> {
        Request {
            location: self.nodes[i / self.names.len()].join(self.names[i % self.names.len()]),
            prefetch: if self.nodes.len() == 1 { ROOMY } else { USUAL },
            cache: None,
        }
    }

    fn index(&self, _: usize, opened: &store::Object) -> Result<Text> {
        check_size(opened)?;
        Ok(Text(opened.read(0..opened.len())?.to_vec()))
    }

    fn plan(&self, i: usize, found: Option<&Indexed<Text>>) -> Result<Vec<Piece<()>>> {
        if let Some(found) = found {
            self.texts[i].get_or_init(|| Ok(found.index.0.clone()));
        }
        Ok(Vec::new())
    }

    fn failed(&self, i: usize, error: Error) -> Result<()> {
        self.texts[i].get_or_init(|| Err(error));
        Ok(())
    }

    fn decode(&self, _: usize, _: &Indexed<Text>, (): &(), _: Stored<'_>) -> Result<()> {
        Ok(())
    }
}

/// A document that no other writer can change until this is committed or dropped.
pub(super) struct Edit(Staged);

impl Edit {
    /// Waits for other writers, and reads what they left.
    pub fn begin(location: &Location, batch: &Batch) -> Result<(Self, Option<Object>)> {
        let mut staged = batch.stage(location)?;
        let current = staged.previous(USUAL)?.as_ref().map(parse).transpose()?;
        Ok((Self(staged), current))
    }

    pub fn commit(self, contents: &Object) -> Result<()> {
        publish(self.0, contents)
    }
}

/// Replaces the document at `location` with what `change` makes of it, unless that is `None`.
/// `change` runs again if a writer on another host came between.
pub(super) fn update(
    location: &Location,
    batch: &Batch,
    mut change: impl FnMut(Option<Object>) -> Result<Option<Object>>,
) -> Result<()> {
    let (mut backoff, mut tries) = (Backoff::new(), 0..100);
    loop {
        let mut attempt = || {
            let (edit, current) = Edit::begin(location, batch)?;
            change(current)?.map_or(Ok(()), |contents| edit.commit(&contents))
        };
        match attempt().at(location) {
            Err(error) if error.kind() == ErrorKind::Conflict && tries.next().is_some() => {
                backoff.wait()?
            }
            outcome => return outcome,
        }
    }
}

/// Commits `contents` as the staged object. What swath could not read back is refused.
pub(super) fn publish(mut staged: Staged, contents: &Object) -> Result<()> {
    staged.append(readable(contents).at(staged.location())?.as_bytes())?;
    staged.commit()
}

pub(super) fn readable(contents: &Object) -> Result<String> {
    let text = json::to_string(contents);
    if text.len() as u64 > MAX_NBYTES {
        return Err(Error::invalid(format!(
            "the metadata would have {} bytes; the limit is {MAX_NBYTES}",
            text.len()
        )));
    }
    // Anything too deep is indented for longer than this.
    if text.len() > 16 << 10 {
        json::parse(text.as_bytes())?;
    }
    Ok(text)
}
