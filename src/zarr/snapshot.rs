//! Reading [consolidated metadata](super::consolidated), and noticing when it has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use serde_json::Value;

use super::Format;
use super::consolidated::{changes, holder};
use super::document::{self, Document, ZARR_JSON, ZARRAY, ZATTRS, ZGROUP};
use super::json::{Object, unexpected};
use crate::Result;
use crate::store::{Location, Stamp, check_key};

/// Documents by path below a group.
pub(super) type Members = BTreeMap<String, Document>;

/// A group's consolidated metadata, as its readers hold it.
pub(super) struct Snapshot {
    root: Location,
    format: Format,
    state: ArcSwap<State>,
}

struct State {
    /// `None` if the group no longer has a snapshot.
    members: Option<Arc<Members>>,
    stamp: Option<Stamp>,
    changes: u64,
}

impl Snapshot {
    pub fn new(
        root: &Location,
        format: Format,
        found: (Object, Option<Stamp>),
        changes: u64,
    ) -> Result<Self> {
        Ok(Self {
            root: root.clone(),
            format,
            state: ArcSwap::from_pointee(State::new(root, format, Some(found), changes)?),
        })
    }

    /// The members, read again if this process has changed metadata or the local file has changed.
    pub fn members(&self) -> Result<Option<Arc<Members>>> {
        let (state, changes) = (self.state.load(), changes());
        let is_current = match holder(&self.root, self.format).as_path() {
            // A recent stamp may not tell two versions apart.
            Some(path) => {
                Stamp::at(path)? == state.stamp
                    && (state.changes == changes
                        || state.stamp.is_some_and(|stamp| stamp.is_settled()))
            }
            None => state.changes == changes,
        };
        if is_current {
            return Ok(state.members.clone());
        }
        let found =
            document::load(&self.root, Some(self.format))?.and_then(|loaded| loaded.consolidated);
        let state = Arc::new(State::new(&self.root, self.format, found, changes)?);
        self.state.store(state.clone());
        Ok(state.members.clone())
    }
}

impl State {
    fn new(
        root: &Location,
        format: Format,
        found: Option<(Object, Option<Stamp>)>,
        changes: u64,
    ) -> Result<Self> {
        let (snapshot, stamp) = found.unzip();
        let members = snapshot
            .map(|snapshot| parse(snapshot, format))
            .transpose()
            .map_err(|error| error.at(holder(root, format)))?;
        Ok(Self { members: members.map(Arc::new), stamp: stamp.flatten(), changes })
    }
}

fn parse(mut snapshot: Object, format: Format) -> Result<Members> {
    let object = |what: &str, value: Option<Value>| match value {
        Some(Value::Object(object)) => Ok(object),
        other => Err(unexpected(what, "an object", other.as_ref())),
    };
    let (mut members, mut attributes) = (Members::new(), Vec::new());
    for (key, entry) in object("the consolidated metadata", snapshot.remove("metadata"))? {
        check_key(&key)?;
        let (path, name) = if format == Format::V3 {
            (&*key, ZARR_JSON)
        } else {
            key.rsplit_once('/').unwrap_or(("", &key))
        };
        let document = match name {
            ZARR_JSON => object(&key, Some(entry)).and_then(Document::v3),
            ZARRAY | ZGROUP => {
                object(&key, Some(entry)).and_then(|fields| Document::v2(fields, name == ZARRAY))
            }
            ZATTRS => {
                attributes.push((path.to_owned(), object(&key, Some(entry))?));
                continue;
            }
            _ => continue,
        };
        members.insert(path.to_owned(), document.map_err(|error| error.within(&key))?);
    }
    for (path, attributes) in attributes {
        members.entry(path).and_modify(|document| document.attributes = attributes);
    }
    members.remove("");
    Ok(members)
}
