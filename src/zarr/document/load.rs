//! Reading the documents of nodes.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{
    CONSOLIDATED, Document, MAX_NBYTES, NAMES, WORK, ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA,
};
use crate::base::error::At;
use crate::engine::{self, Cost, Index, Indexed, Piece, Reading, Request, Stored, pool};
use crate::store::{self, Fetched, Location, Prefetch, Stamp};
use crate::zarr::Format;
use crate::zarr::json::{self, Object};
use crate::{Error, Result};

/// What is fetched of a remote document before its size is known.
pub const USUAL: Prefetch = Prefetch::All(64 << 10);
/// For a node that is opened alone, and may hold the consolidated metadata of thousands.
const ROOMY: Prefetch = Prefetch::All(4 << 20);

/// A node's document, and any snapshot of those below it: `.zmetadata`, or v3's inline one.
pub struct Loaded {
    pub document: Document,
    pub consolidated: Option<(Object, Option<Stamp>)>,
}

/// The node at `location`, if there is one; of `format` if that is given, and else v3 before v2.
pub fn load(location: &Location, format: Option<Format>) -> Result<Option<Loaded>> {
    if location.is_remote() {
        return Fetch::all(std::slice::from_ref(location), format)?.node(0);
    }
    let is_wanted = |name: &str| names_in(format).contains(&name);
    interpret(location, |name| if is_wanted(name) { read(&location.join(name)) } else { Ok(None) })
}

/// What `take` makes of each of `nodes` that exists, given its number. It runs on the thread that
/// parsed the node. In a remote store, all of it takes one round trip.
pub fn load_each<T: Send>(
    nodes: &[Location],
    format: Format,
    take: impl Fn(usize, Loaded) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let is_remote = nodes.first().is_some_and(Location::is_remote);
    let fetch = is_remote.then(|| Fetch::all(nodes, Some(format))).transpose()?;
    let taken = pool::map(nodes.len(), Cost { work: nodes.len() * WORK, memory: 0 }, |node| {
        let loaded =
            fetch.as_ref().map_or_else(|| load(&nodes[node], Some(format)), |it| it.node(node));
        loaded?.map(|loaded| take(node, loaded)).transpose()
    })?;
    Ok(taken.into_iter().flatten().collect())
}

/// The document at `location`.
pub fn read(location: &Location) -> Result<Option<(Object, Option<Stamp>)>> {
    location.open(USUAL)?.map(|object| Ok((parse(&object)?, object.stamp()))).transpose()
}

fn names_in(format: Option<Format>) -> &'static [&'static str] {
    match format {
        None => &NAMES,
        Some(Format::V2) => &NAMES[1..],
        Some(Format::V3) => &NAMES[..1],
    }
}

/// Makes a node of the documents that `get` finds, asking for no more than it needs.
fn interpret(
    node: &Location,
    get: impl Fn(&str) -> Result<Option<(Object, Option<Stamp>)>>,
) -> Result<Option<Loaded>> {
    if let Some((fields, stamp)) = get(ZARR_JSON)? {
        let document = Document::v3(fields).map_err(|error| error.at(node.join(ZARR_JSON)))?;
        let mut document = Document { stamp, ..document };
        let consolidated = match Arc::make_mut(&mut document.fields).shift_remove(CONSOLIDATED) {
            Some(Value::Object(snapshot)) => Some((snapshot, stamp)),
            _ => None,
        };
        return Ok(Some(Loaded { document, consolidated }));
    }
    for name in [ZARRAY, ZGROUP] {
        if let Some((fields, stamp)) = get(name)? {
            let attributes = get(ZATTRS)?.map(|(attributes, _)| attributes).unwrap_or_default();
            let document = Document::v2(fields, name == ZARRAY);
            let document = document.map_err(|error| error.at(node.join(name)))?;
            let consolidated = if document.is_array { None } else { get(ZMETADATA)? };
            return Ok(Some(Loaded {
                document: Document { attributes, stamp, ..document },
                consolidated,
            }));
        }
    }
    Ok(None)
}

pub fn parse(object: &store::Object) -> Result<Object> {
    text_of(object).and_then(|text| json::parse_object(&text)).at(object.location())
}

fn text_of(object: &store::Object) -> Result<Fetched<'_>> {
    match object.len() {
        len @ ..=MAX_NBYTES => object.read(0..len),
        len => {
            Err(Error::invalid(format!("the metadata has {len} bytes; the limit is {MAX_NBYTES}")))
        }
    }
}

/// Each of `names` in each of `nodes`, asked for at once.
struct Fetch<'a> {
    nodes: &'a [Location],
    names: &'a [&'a str],
    /// Unset for a document that does not exist. An error counts only if the document is needed.
    texts: Vec<OnceLock<Result<Vec<u8>>>>,
}

impl<'a> Fetch<'a> {
    fn all(nodes: &'a [Location], format: Option<Format>) -> Result<Self> {
        let names = names_in(format);
        let count = nodes.len() * names.len();
        let fetch = Self { nodes, names, texts: vec![OnceLock::new(); count] };
        engine::read(&fetch, count, Cost { work: count * WORK, memory: WORK }).map(|()| fetch)
    }

    fn node(&self, node: usize) -> Result<Option<Loaded>> {
        let texts = &self.texts[node * self.names.len()..][..self.names.len()];
        // A bucket that may not be listed says "forbidden" of every key that it lacks. If it says
        // that of the first document and yet shows a node, it is such a bucket.
        let is_forbidden = |error: &&Error| error.os_code() == Some(libc::EACCES);
        let forbidden = texts[0].get().and_then(|text| text.as_ref().err()).filter(is_forbidden);
        let loaded = interpret(&self.nodes[node], |name| {
            let at = self.names.iter().position(|&fetched| fetched == name);
            match at.and_then(|at| texts[at].get()) {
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
        Ok(Text(text_of(opened)?.to_vec()))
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
