//! Making and removing a node, so that a half-done one is never taken for whole.
//!
//! A new node's document is written last, and an old node's documents are removed first. In
//! between, a marker says that the folder's contents are swath's to clear.

use super::Format;
use super::consolidated::{self, Change};
use super::document::{self, Document, NAMES, ZARR_JSON, ZARRAY, ZATTRS, ZGROUP};
use crate::base::error::At;
use crate::store::{Batch, Entry, Location, Staged, staged_name};
use crate::{Error, ErrorKind, Result};

/// Marks a folder whose node is being written or removed.
pub(crate) const MARKER: &str = ".swath-unfinished";
/// Where an array that will replace a local one is written, so that a failure leaves the old.
const REPLACEMENT: &str = ".swath-replacement";

/// What a folder holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Nothing,
    Node,
    /// What a killed creation or removal left.
    Unfinished,
    Other,
}

/// Writes a new array's chunks into a folder.
pub(super) type Populate<'a> = &'a dyn Fn(&Location, &Batch) -> Result<()>;

pub(super) fn create(
    location: &Location,
    document: &Document,
    overwrite: bool,
    batch: &Batch,
    populate: Option<Populate<'_>>,
) -> Result<()> {
    let (text, attributes) = (
        document::readable(&document.contents()).at(location)?,
        document::readable(&document.attributes).at(location)?,
    );
    if location.as_path().is_some_and(|path| path.is_file()) {
        return Err(Error::new(ErrorKind::Exists, "a file is already here").at(location));
    }
    // Of two that create the same node, the second waits here and then finds the first's.
    let mut staged = batch.stage(&location.join(document.name()))?;
    let found = inspect(location)?;
    match found {
        Contents::Node if !overwrite => {
            return Err(Error::new(
                ErrorKind::Exists,
                "an array or group is already here, and overwriting was not asked for",
            )
            .at(location));
        }
        Contents::Other if overwrite || document.is_array => return Err(not_zarr(location)),
        _ => {}
    }

    // The documents are written out before anything is removed, in case there is no room for them.
    staged.append(text.as_bytes())?;
    let has_attributes = document.format == Format::V2 && !document.attributes.is_empty();
    let mut staged_attributes =
        has_attributes.then(|| batch.stage(&location.join(ZATTRS))).transpose()?;
    staged_attributes.iter_mut().try_for_each(|staged| staged.append(attributes.as_bytes()))?;

    let mut must_unmark = matches!(found, Contents::Node | Contents::Unfinished);
    match populate {
        Some(populate) if found == Contents::Node && location.as_path().is_some() => {
            replace(location, batch, populate)?
        }
        Some(populate) => {
            if must_unmark { clear(location, batch) } else { mark(location) }?;
            must_unmark = true;
            if let Err(error) = populate(location, &batch.private()) {
                // The first error is the one to report, and the marker covers whatever stays. The
                // lock is held meanwhile, or the next creator's chunks could be removed too.
                let _ = remove_contents(location, batch);
                drop((staged, staged_attributes));
                let _ = location.as_path().map(std::fs::remove_dir);
                return Err(error);
            }
        }
        None if must_unmark => clear(location, batch)?,
        None => {}
    }
    staged_attributes.map(Staged::commit).transpose()?;
    if must_unmark {
        batch.finish()?;
    }
    staged.commit()?;
    if must_unmark {
        location.join(MARKER).remove(batch)?;
    }
    consolidated::announce(location, document.format, Change::Tree, batch)
}

/// Removes the node at `location` and all below it.
pub(crate) fn remove(location: &Location, format: Format, batch: &Batch) -> Result<()> {
    // What a link points to may belong to another hierarchy too.
    if !location.as_path().is_some_and(|path| path.is_symlink()) {
        clear(location, batch)?;
    }
    location.remove(batch)?;
    consolidated::announce(location, format, Change::Tree, batch)
}

pub(crate) fn inspect(location: &Location) -> Result<Contents> {
    let entries = location.list()?;
    let has = |names: &[&str]| {
        entries.iter().any(|entry| !entry.is_folder && names.contains(&&*entry.name))
    };
    Ok(if has(&[ZARR_JSON, ZARRAY, ZGROUP]) {
        Contents::Node
    } else if has(&[MARKER]) {
        Contents::Unfinished
    } else if entries
        .iter()
        .all(|entry| is_lock(entry) || [ZATTRS, ".DS_Store"].contains(&&*entry.name))
    {
        if has(&[ZATTRS]) { Contents::Unfinished } else { Contents::Nothing }
    } else {
        Contents::Other
    })
}

pub(crate) fn not_zarr(location: &Location) -> Error {
    Error::new(
        ErrorKind::Exists,
        "this folder has files but is not a Zarr array or group, so it is left alone",
    )
    .at(location)
}

fn replace(location: &Location, batch: &Batch, populate: Populate<'_>) -> Result<()> {
    let fresh = location.join(REPLACEMENT);
    fresh.remove(batch)?;
    if let Err(error) = populate(&fresh, batch).and_then(|()| batch.finish()) {
        let _ = fresh.remove(batch);
        return Err(error);
    }
    clear_except(location, Some(REPLACEMENT), batch)?;
    for Entry { name, .. } in fresh.list()? {
        if let (Some(from), Some(to)) =
            (fresh.join(&name).as_path(), location.join(&name).as_path())
        {
            std::fs::rename(from, to).at(location)?;
        }
    }
    fresh.remove(batch)
}

/// Empties a node's folder, leaving the marker.
pub(crate) fn clear(location: &Location, batch: &Batch) -> Result<()> {
    clear_except(location, None, batch)
}

pub(super) fn clear_except(location: &Location, spared: Option<&str>, batch: &Batch) -> Result<()> {
    mark(location)?;
    let entries = location.list()?;
    remove_documents(location, &entries, batch)?;
    batch.finish()?;
    let is_spared =
        |entry: &Entry| entry.name == MARKER || Some(&*entry.name) == spared || is_lock(entry);
    let is_doomed = |entry: &&Entry| !is_spared(entry) && !NAMES.contains(&&*entry.name);
    location.remove_members(&entries.iter().filter(is_doomed).cloned().collect::<Vec<_>>(), batch)
}

/// An array that had lost only some chunks would read as if they held the fill value.
fn remove_documents(node: &Location, entries: &[Entry], batch: &Batch) -> Result<()> {
    let documents: Vec<&str> =
        entries.iter().map(|entry| &*entry.name).filter(|name| NAMES.contains(name)).collect();
    let is_array = documents.is_empty()
        || document::load(node, None)
            .is_ok_and(|loaded| loaded.is_some_and(|loaded| loaded.document.is_array));
    documents.iter().try_for_each(|name| node.join(name).remove(batch))?;
    for child in entries
        .iter()
        .filter(|entry| entry.is_folder && !is_array)
        .map(|entry| node.join(&entry.name))
    {
        if !child.as_path().is_some_and(|path| path.is_symlink()) {
            remove_documents(&child, &child.list()?, batch)?;
        }
    }
    Ok(())
}

fn remove_contents(location: &Location, batch: &Batch) -> Result<()> {
    // Marking again would need room, and the disk may be full.
    let members =
        location.list()?.into_iter().filter(|entry| entry.name != MARKER && !is_lock(entry));
    members
        .map(|entry| entry.name)
        .chain([MARKER.to_owned()])
        .try_for_each(|name| location.join(&name).remove(batch))
}

/// The marker guards against a killed process, whose writes the kernel keeps, so it is not flushed.
pub(super) fn mark(location: &Location) -> Result<()> {
    location.join(MARKER).put(b"", &Batch::new(false).private())
}

/// Whether this is the staging file of a document, which is also its lock.
fn is_lock(entry: &Entry) -> bool {
    staged_name(&entry.name).is_some_and(|name| name == MARKER || NAMES.contains(&name))
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};
    use std::time::Duration;
    use std::{io, thread};

    use crate::Selection;
    use crate::store::{Location, Memory, Operation};
    use crate::zarr::{ArrayOptions, OpenOptions, Shards, Values};

    #[test]
    fn tidying_up_after_a_failed_creation_spares_the_next() {
        let ((start, may_start), (end, has_ended)) = (mpsc::channel(), mpsc::channel::<()>());
        let (first, has_ended) = (thread::current().id(), Mutex::new(has_ended));
        let location = Location::from(Memory::observed(move |operation, key| {
            match (operation, key, thread::current().id() == first) {
                (Operation::Put(_), "c/1", true) => return Err(io::Error::other("no room")),
                // The next creator gets its chance, and must not be able to take it.
                (Operation::Remove, "c", true) if start.send(()).is_ok() => {
                    let _ = has_ended.lock().unwrap().recv_timeout(Duration::from_millis(100));
                }
                _ => {}
            }
            Ok(())
        }));
        let options = ArrayOptions {
            chunks: Some(vec![1]),
            shards: Shards::None,
            ..ArrayOptions::of::<u8>(&[2])
        };
        let values = || Values::new(&[1u8, 2], &[2]).ok();
        // With no flushes to wait for, so small a write stays on its caller's thread.
        let unsynced = OpenOptions { sync: Some(false), ..OpenOptions::default() };
        let create = || unsynced.create_array(&location, &options, values());
        let array = thread::scope(|scope| {
            let next = scope.spawn(move || {
                let _end = end;
                may_start.recv_timeout(Duration::from_secs(10)).unwrap();
                create().unwrap()
            });
            assert!(create().is_err());
            next.join().unwrap()
        });
        assert_eq!(array.read::<u8>(&Selection::all(&[2])).unwrap(), [1, 2]);
    }
}
