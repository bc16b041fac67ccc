//! Consolidated metadata: a group's copy of every document below it, so that one read opens them all.
//!
//! ```text
//! v2  .zmetadata   {"zarr_consolidated_format": 1, "metadata": {"a/.zarray": {...}, "a/.zattrs": {...}}}
//! v3  zarr.json    "consolidated_metadata": {"kind": "inline", "must_understand": false, "metadata": {"a": {...}}}
//! ```

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use super::contents::RESERVED;
use super::descent::descend;
use super::document::{self, CONSOLIDATED, Document, ZARR_JSON, ZATTRS, ZMETADATA};
use super::json::Object;
use super::{Format, OpenOptions, node};
use crate::Result;
use crate::store::{Batch, Locate, Location};

/// Counts this process's changes to metadata, after any of which a snapshot is read again.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// Stores a copy of the metadata of every node below the group at `location` in that group.
/// From then on swath keeps it current.
///
/// # Errors
/// As [`OpenOptions::open`]; an array is [`Invalid`](crate::ErrorKind::Invalid).
pub fn consolidate(location: impl Locate) -> Result<()> {
    OpenOptions { writable: true, ..OpenOptions::default() }
        .open(location)?
        .into_group()?
        .consolidate()
}

pub(super) fn write(root: &Location, format: Format, batch: &Batch) -> Result<()> {
    document::update(&holder(root, format), batch, |current| {
        let mut entries = Object::new();
        if format == Format::V2 {
            put_entries(
                &mut entries,
                "",
                &document::load(root, Some(format))?.ok_or_else(|| node::not_found(root))?.document,
            );
        }
        for (path, document) in documents_below(root, format)? {
            put_entries(&mut entries, &path, &document);
        }
        sort(&mut entries);
        let mut contents = current.unwrap_or_default();
        match format {
            Format::V2 => contents.extend([
                ("zarr_consolidated_format".into(), 1.into()),
                ("metadata".into(), entries.into()),
            ]),
            Format::V3 if contents.is_empty() => return Err(node::not_found(root)),
            Format::V3 => contents.extend([(
                CONSOLIDATED.into(),
                json!({ "kind": "inline", "must_understand": false, "metadata": entries }),
            )]),
        }
        Ok(Some(contents))
    })?;
    CHANGES.fetch_add(1, SeqCst);
    batch.finish()
}

/// What happened to a node.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    /// An array's document changed.
    Array,
    /// A group's document changed.
    Group,
    /// It was created, replaced or removed, with all below it.
    Tree,
}

/// Ends a change to the metadata of `node`: makes it durable, and brings it into the consolidated
/// metadata of each group above.
pub(crate) fn announce(
    node: &Location,
    format: Format,
    change: Change,
    batch: &Batch,
) -> Result<()> {
    let outcome = batch
        .finish()
        .and_then(|()| refresh_upwards(node, format, change, batch))
        .and_then(|()| batch.finish());
    CHANGES.fetch_add(1, SeqCst);
    outcome
}

pub(super) fn changes() -> u64 {
    CHANGES.load(SeqCst)
}

fn refresh_upwards(node: &Location, format: Format, change: Change, batch: &Batch) -> Result<()> {
    // A v2 group's snapshot holds its own attributes too.
    if format == Format::V2
        && change == Change::Group
        && document::read(&holder(node, format))?.is_some()
    {
        refresh(node, "", format, change, batch)?;
    }
    let (mut below, mut path) = (node.clone(), String::new());
    // What is being written aside is nobody's member yet.
    while let Some((parent, name)) = below.split().filter(|(_, name)| !name.starts_with(RESERVED)) {
        path = if path.is_empty() { name.to_owned() } else { format!("{name}/{path}") };
        let group = match document::load(&parent, Some(format)) {
            Ok(Some(group)) if !group.document.is_array => group,
            // A folder that cannot be entered, or whose metadata is not Zarr's, is not this node's group.
            Err(error) if !error.is_denied() && error.kind() != crate::ErrorKind::Invalid => {
                return Err(error);
            }
            _ => break,
        };
        if group.consolidated.is_some() {
            refresh(&parent, &path, format, change, batch)?;
        }
        below = parent;
    }
    Ok(())
}

/// Replaces what `root` has consolidated of the node at `path`. The node is read under the
/// snapshot's lock, so whichever writer comes last leaves the latest.
fn refresh(
    root: &Location,
    path: &str,
    format: Format,
    change: Change,
    batch: &Batch,
) -> Result<()> {
    document::update(&holder(root, format), batch, |mut contents| {
        let snapshot = match format {
            Format::V2 => contents.as_mut(),
            Format::V3 => contents
                .as_mut()
                .and_then(|contents| contents.get_mut(CONSOLIDATED)?.as_object_mut()),
        };
        let Some(entries) =
            snapshot.and_then(|snapshot| snapshot.get_mut("metadata")?.as_object_mut())
        else {
            return Ok(None);
        };
        let node = root.join(path);
        if change == Change::Tree {
            entries.retain(|key, _| {
                !key.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            });
        }
        if let Some(loaded) = document::load(&node, Some(format))? {
            put_entries(entries, path, &loaded.document);
            if change == Change::Tree && !loaded.document.is_array {
                for (below, document) in documents_below(&node, format)? {
                    put_entries(entries, &format!("{path}/{below}"), &document);
                }
            }
        }
        sort(entries);
        Ok(contents)
    })
}

fn documents_below(group: &Location, format: Format) -> Result<Vec<(String, Document)>> {
    descend(group, format, usize::MAX, |_, loaded| Ok(loaded.document))
}

fn put_entries(entries: &mut Object, path: &str, document: &Document) {
    if document.format == Format::V3 {
        entries.insert(path.to_owned(), document.contents().into());
        return;
    }
    let key = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
    entries.extend([
        (key(document.name()), document.contents().into()),
        (key(ZATTRS), document.attributes.clone().into()),
    ]);
}

/// By depth and then by name, because zarr-python takes siblings to be neighbours.
fn sort(entries: &mut Object) {
    let mut sorted: Vec<_> = std::mem::take(entries).into_iter().collect();
    sorted.sort_by_cached_key(|(key, _)| (key.matches('/').count(), key.clone()));
    entries.extend(sorted);
}

/// The document that holds the consolidated metadata of `root`.
pub(super) fn holder(root: &Location, format: Format) -> Location {
    root.join(if format == Format::V2 { ZMETADATA } else { ZARR_JSON })
}
