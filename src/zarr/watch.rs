//! Noticing that an open array was removed, or replaced by one whose chunks would be misread.
//!
//! Objects that an earlier read had open belong to the array that was. After opening any other, a
//! read looks at the array's document. Remotely that would cost a round trip, so it asks for the
//! document beside the first object, and a writer that has removed the document waits for [`GRACE`]
//! before it touches a chunk.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::chunks::{Chunks, Found};
use super::contents::CLAIM;
use super::{Array, Metadata, document, node};
use crate::base::error::At;
use crate::base::lock;
use crate::store::{Location, Object, Opening, Prefetch, Stamp, Version};
use crate::{ErrorKind, Result};

/// For how long after a remote document was asked for, it vouches for the chunks that arrive.
pub(super) const GRACE: Duration = Duration::from_millis(250);

/// What an array knows of its stored document.
pub(super) struct Watch {
    /// Where there is no [`Stamp`] to go by.
    seen: Mutex<Seen>,
    /// How many of the objects that the array has kept were opened before a look that found it.
    vouched: AtomicU64,
}

#[derive(Clone)]
pub(super) enum Seen {
    /// Only a consolidated copy.
    Copy,
    /// That the copy is all there is, as in some published datasets.
    Nothing,
    Document(Option<Version>),
}

impl Watch {
    pub fn new(seen: Seen) -> Self {
        Self { seen: Mutex::new(seen), vouched: AtomicU64::new(0) }
    }
}

impl Array {
    /// Runs `read`, and fails if what it met may be another array's. Also gives the missing keys.
    pub(super) fn read_watched<T>(
        &self,
        metadata: &Metadata,
        read: impl FnOnce(Chunks<'_>) -> Result<(T, Found)>,
    ) -> Result<(T, Vec<String>)> {
        let Some(watch) = &self.watch else {
            return read(self.chunks(metadata)).map(|(values, found)| (values, found.missing));
        };
        let early = OnceLock::new();
        let look = || _ = early.get_or_init(|| (Instant::now(), self.look(watch)));
        let outcome = read(Chunks { before_opening: Some(&look), ..self.chunks(metadata) });
        // What another thread or a failed read has kept is as new as what this one opened.
        let kept = self.indexes.kept();
        let is_due = match &outcome {
            Ok((_, found)) => found.anything_new || kept > watch.vouched.load(SeqCst),
            Err(error) => error.kind() == ErrorKind::Corrupt,
        };
        if is_due {
            match early.into_inner().filter(|(asked, _)| asked.elapsed() < GRACE) {
                Some((_, opening)) => self.check_document(watch, opening)?,
                None => self.check_not_replaced()?,
            }
            watch.vouched.fetch_max(kept, SeqCst);
        }
        outcome.map(|(values, found)| (values, found.missing))
    }

    /// Fails if the array has been removed, or replaced by one that is stored differently.
    pub(super) fn check_not_replaced(&self) -> Result<()> {
        match (&self.watch, self.location.as_path()) {
            (None, _) => Ok(()),
            (Some(watch), None) => self.check_document(watch, self.look(watch)),
            (Some(_), Some(folder)) => {
                let known = self.metadata();
                let stamp = Stamp::at(&folder.join(known.document.name())).at(&self.location)?;
                if stamp != known.document.stamp {
                    let stamp = self.stored()?.document.stamp;
                    self.try_adopt(&known, known.with_document(|document| document.stamp = stamp));
                }
                Ok(())
            }
        }
    }

    fn look(&self, watch: &Watch) -> Opening {
        let has_version = matches!(*lock(&watch.seen), Seen::Document(Some(_)));
        let prefetch = if has_version { Prefetch::Nothing } else { document::USUAL };
        self.location.join(self.metadata.load().document.name()).begin_opening(prefetch)
    }

    fn check_document(&self, watch: &Watch, opening: Opening) -> Result<()> {
        let seen = lock(&watch.seen).clone();
        let found = match seen {
            Seen::Document(_) => opening.finish()?,
            Seen::Copy | Seen::Nothing => unless_forbidden(opening.finish())?,
        };
        let now = match (found, seen) {
            (Some(found), Seen::Document(known @ Some(_))) if found.version() == known => {
                return Ok(());
            }
            (Some(found), _) => {
                let contents = match document::parse(&found) {
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        return self.stored().map(drop);
                    }
                    contents => contents?,
                };
                self.with_contents(Some(contents))?;
                Seen::Document(found.version())
            }
            (None, Seen::Nothing) => return Ok(()),
            (None, Seen::Copy) if !is_claimed(&self.location)? => Seen::Nothing,
            (None, _) => return Err(node::not_found(&self.location)),
        };
        *lock(&watch.seen) = now;
        Ok(())
    }
}

fn is_claimed(folder: &Location) -> Result<bool> {
    Ok(unless_forbidden(folder.join(CLAIM).open(Prefetch::Nothing))?.is_some())
}

/// A bucket that may not be listed says "forbidden" of every key that it lacks.
fn unless_forbidden(opened: Result<Option<Object>>) -> Result<Option<Object>> {
    opened.or_else(|error| if error.is_denied() { Ok(None) } else { Err(error) })
}
