//! Reading [consolidated metadata](super::consolidated), and noticing when it has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use serde_json::Value;

use super::Format;
use super::consolidated::{changes, holder};
use super::document::{self, Consolidated, Document, ZARR_JSON, ZARRAY, ZATTRS, ZGROUP};
use super::json::{self, unexpected};
use crate::store::{Location, Stamp, check_key};
use crate::{Error, Result};

/// By path below a group.
pub(super) type Members = BTreeMap<String, Member>;

/// The text of a node's documents.
pub(super) struct Member {
    name: &'static str,
    text: Bytes,
    attributes: Option<Bytes>,
}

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
    pub fn new(root: &Location, format: Format, found: Consolidated, changes: u64) -> Result<Self> {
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

    /// Parses the `member` at `path`.
    pub fn document(&self, path: &str, member: &Member) -> Result<Document> {
        let parse = || {
            let attributes = member.attributes.as_deref().map(json::parse_object).transpose()?;
            let document = Document::parse(member.name, &member.text)?;
            Ok(Document { attributes: attributes.unwrap_or(document.attributes), ..document })
        };
        parse().map_err(|error: Error| error.within(path).at(holder(&self.root, self.format)))
    }
}

impl State {
    fn new(
        root: &Location,
        format: Format,
        found: Option<Consolidated>,
        changes: u64,
    ) -> Result<Self> {
        let stamp = found.as_ref().and_then(|found| found.stamp);
        let members = found
            .map(|snapshot| members_in(snapshot, format))
            .transpose()
            .map_err(|error| error.at(holder(root, format)))?;
        Ok(Self { members: members.map(Arc::new), stamp, changes })
    }
}

fn members_in(
    Consolidated { mut contents, text, .. }: Consolidated,
    format: Format,
) -> Result<Members> {
    let entries = match contents.remove("metadata") {
        Some(Value::Object(entries)) => entries,
        other => return Err(unexpected("the consolidated metadata", "an object", other.as_ref())),
    };
    let (mut members, mut attributes) = (Vec::new(), Vec::new());
    for (key, entry) in entries {
        check_key(&key)?;
        let (path, name) = match format {
            Format::V2 => key.rsplit_once('/').unwrap_or(("", &key)),
            Format::V3 => (&*key, ZARR_JSON),
        };
        let text =
            || unfold(&entry, &text).ok_or_else(|| unexpected(&key, "an object", Some(&entry)));
        match [ZARR_JSON, ZARRAY, ZGROUP, ZATTRS].into_iter().find(|known| *known == name) {
            Some(ZATTRS) => attributes.push((path.to_owned(), text()?)),
            Some(name) => {
                members.push((path.to_owned(), Member { name, text: text()?, attributes: None }))
            }
            None => {}
        }
    }
    let mut members = Members::from_iter(members);
    for (path, text) in attributes {
        members.entry(path).and_modify(|member| member.attributes = Some(text));
    }
    members.remove("");
    Ok(members)
}

/// The text of an `entry` that was [folded](json::fold) out of `text`, or was too short for that.
fn unfold(entry: &Value, text: &Bytes) -> Option<Bytes> {
    if let Value::Object(entry) = entry {
        return Some(json::to_string(entry).into());
    }
    let place = |at: usize| usize::try_from(entry[at].as_u64()?).ok();
    Some(text.slice_ref(text.get(place(0)?..place(1)?)?))
}
