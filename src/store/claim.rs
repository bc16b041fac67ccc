//! The right to fill or empty a folder, held as a file in it.
//!
//! On a disk the file is locked, so a claim dies with its holder. In a remote store it is made by a
//! conditional PUT, and one that a killed writer left cannot be told from one that is in use.
//!
//! A claim starts blank, and then says nothing about its folder. One that is *marked* with a note
//! outlasts its holder, to tell the next what was going on.

use super::location::Place;
use super::memory::KeyLock;
use super::staging_file::StagingFile;
use super::{Batch, Location, Stamp};
use crate::base::error::{At, Result};

/// What a blank claim starts with in a remote store, where a random number tells it from others.
const BLANK: &str = "#";

pub(crate) struct Claim {
    location: Location,
    hold: Hold,
    note: Option<Vec<u8>>,
    is_contested: bool,
    /// Whether it stays when this is dropped.
    stays: bool,
}

enum Hold {
    File(StagingFile),
    Memory(KeyLock),
    #[cfg(feature = "remote")]
    Remote,
}

impl Claim {
    /// Takes the claim at `location`, or returns `None` if another writer surely has it.
    pub fn try_take(location: &Location, batch: &Batch) -> Result<Option<Self>> {
        location.check_writable()?;
        let (hold, is_blank, is_contested) = match &location.place {
            Place::Local(path) => {
                let Some((file, is_new)) = StagingFile::try_adopt(path, batch).at(location)? else {
                    return Ok(None);
                };
                let (is_blank, is_contested) = (file.was_empty(), !is_new && !file.is_locked());
                (Hold::File(file), is_blank, is_contested)
            }
            Place::Memory(memory, key) => {
                let Some(lock) = memory.try_lock(key) else { return Ok(None) };
                (Hold::Memory(lock), false, false)
            }
            #[cfg(feature = "remote")]
            Place::Remote(remote) => {
                let blank = format!("{BLANK}{:016x}", random_number());
                let is_new = remote.put_new(blank.into()).at(location)?;
                (Hold::Remote, is_new, !is_new)
            }
        };
        let location = location.clone();
        let mut claim = Self { location, hold, note: None, is_contested, stays: true };
        claim.note = if is_blank { None } else { Self::note_at(&claim.location)? };
        claim.stays = is_contested || claim.note.is_some();
        Ok(Some(claim))
    }

    /// The note in the claim at `location`, if there is one and it is marked.
    pub fn note_at(location: &Location) -> Result<Option<Vec<u8>>> {
        let is_blank = |note: &[u8]| match location.as_path() {
            Some(_) => note.is_empty(),
            None => note.starts_with(BLANK.as_bytes()),
        };
        Ok(location.get()?.filter(|note| !is_blank(note)))
    }

    pub fn is_marked(&self) -> bool {
        self.note.is_some()
    }

    /// Whether it was there already, in a store that cannot tell if its holder still lives.
    pub fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// Marks it. This guards against a killed process, whose writes the kernel keeps, so it is not
    /// flushed. On a disk an empty note needs no room.
    pub fn mark(&mut self, note: &[u8]) -> Result<()> {
        match &mut self.hold {
            Hold::File(file) if note.is_empty() || self.note.is_some() => {
                file.overwrite_start(note).and_then(|()| file.set_len(note.len().max(1) as u64))
            }
            Hold::File(file) => file.overwrite_start(note),
            Hold::Memory(held) => held.memory.put(&held.key, note.to_vec().into()),
            #[cfg(feature = "remote")]
            Hold::Remote => self.location.put(note, &Batch::new(false)),
        }
        .at(&self.location)?;
        (self.note, self.stays) = (Some(note.to_vec()), true);
        Ok(())
    }

    /// Stores `bytes` as `target`, a new object in the folder, and releases the claim. If they are
    /// the note of a local claim, one rename does both. Returns the stamp of a local object.
    pub fn publish(
        &mut self,
        target: &Location,
        bytes: &[u8],
        batch: &Batch,
    ) -> Result<Option<Stamp>> {
        match (&mut self.hold, target.as_path()) {
            (Hold::File(file), Some(path)) if self.note.as_deref() == Some(bytes) => {
                file.publish(path, batch.syncs(), false).at(target)?;
                batch.changed(path);
                file.stamp().map(Some)
            }
            (_, path) => {
                target.put(bytes, batch)?;
                self.release();
                path.map_or(Ok(None), Stamp::at)
            }
        }
    }

    /// Has it go when this is dropped, marked or not.
    pub fn release(&mut self) {
        self.stays = false;
    }

    /// Lets go of a local claim whose folder has been moved, so that its name is no longer its own.
    pub fn forget(&mut self) {
        if let Hold::File(file) = &mut self.hold {
            file.leave();
        }
    }

    /// False for a local claim once it is forgotten, and in a forked child.
    pub fn is_held(&self) -> bool {
        !matches!(&self.hold, Hold::File(file) if !file.is_held())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        match (&mut self.hold, &self.location.place) {
            (Hold::File(file), _) if self.stays => file.leave(),
            (Hold::Memory(held), _) if !self.stays && self.note.is_some() => {
                let _ = held.memory.remove_all(&held.key);
            }
            // A claim that stays by a whole node is in nobody's way, so a failure does not matter.
            #[cfg(feature = "remote")]
            (_, Place::Remote(remote)) if !self.stays => {
                let _ = crate::Cancel::default().run(|| remote.remove());
            }
            _ => {}
        }
    }
}

/// Differs between calls, and between the children of one process.
#[cfg(feature = "remote")]
fn random_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
