//! Where a conversion keeps its work, and how that becomes the target.
//!
//! ```text
//! target/.swath-convert/     or, for a zip or .npy file, .NAME.swath-convert/ beside it
//!     journal                what is being converted, and how far that has come
//!     scratch/N/             the first pass over array N
//!     new                    the result, if it is a file or will replace a local array or group
//! ```
//! Objects appear whole, so one that exists is done. Documents are written only after every chunk,
//! the root's last, so until then no reader finds an array.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Options;
use crate::base::digest;
use crate::base::error::At;
use crate::store::{Batch, Location, Prefetch, Staged};
use crate::zarr::consolidated::{self, Change};
use crate::zarr::create::{self, Contents, MARKER};
use crate::zarr::document::{self, ZARR_JSON};
use crate::zarr::{Format, npy};
use crate::{Error, ErrorKind, Result};

const WORK: &str = ".swath-convert";

/// What a target is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Folder,
    Zip,
    Npy,
}

/// How far a conversion has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// This many rounds of tasks are done.
    Copying(u64),
    /// The old array or group is being removed.
    Clearing,
    /// The new chunks are taking its place.
    Moving,
    Publishing,
}

#[derive(Debug, Clone, Copy)]
pub struct Journal {
    /// A digest of the source's metadata, the target's, and the numbering of the tasks.
    pub plan: u64,
    /// A digest of the source's objects, if they can be told from others.
    pub source: Option<u64>,
    /// Whether chunks are written aside, to replace what is in the target.
    pub replaces: bool,
    pub phase: Phase,
}

pub struct Site {
    pub target: Location,
    pub kind: Kind,
    work: Location,
    pub scratch: Location,
    /// Holds the work for a file that is not local, which a later run then cannot resume.
    _temporary: Option<TempDir>,
}

impl Kind {
    pub fn of(target: &Location) -> Self {
        match target.split().and_then(|(_, name)| name.rsplit_once('.')) {
            _ if target.as_path().is_some_and(|path| path.is_dir()) => Self::Folder,
            Some((_, ending)) if ending.eq_ignore_ascii_case("zip") => Self::Zip,
            Some((_, ending)) if ending.eq_ignore_ascii_case("npy") => Self::Npy,
            _ => Self::Folder,
        }
    }
}

impl Site {
    pub fn new(target: &Location, kind: Kind, options: &Options) -> Result<Self> {
        let mut temporary = None;
        let work = match target.split().filter(|_| kind != Kind::Folder) {
            None => target.join(WORK),
            Some((folder, name)) if folder.as_path().is_some() => {
                folder.join(&format!(".{name}{WORK}"))
            }
            Some((folder, _)) => {
                folder.check_writable()?;
                let parent = options.scratch.as_ref().and_then(Location::as_path);
                let made = tempfile::tempdir_in(parent.unwrap_or(&std::env::temp_dir()));
                Location::local(temporary.insert(made.at("a temporary folder")?).path())?
            }
        };
        let own = |folder: &Location| folder.join(&format!("{WORK}-{:016x}", digest(target.key())));
        let scratch = options.scratch.as_ref().map_or_else(|| work.join("scratch"), own);
        Ok(Self { target: target.clone(), kind, work, scratch, _temporary: temporary })
    }

    /// Where chunks are written, or the .npy file.
    pub fn data(&self, journal: &Journal) -> Location {
        let is_aside = journal.replaces || self.kind != Kind::Folder;
        if is_aside { self.work.join("new") } else { self.target.clone() }
    }

    /// What is in the target's place, unless that may not be replaced.
    pub fn check(&self, overwrite: bool) -> Result<Contents> {
        let exists = |message| Err(Error::new(ErrorKind::Exists, message).at(&self.target));
        let found = match self.kind {
            Kind::Folder if self.target.as_path().is_some_and(|path| path.is_file()) => {
                return exists("a file is already here");
            }
            Kind::Folder => {
                self.target.check_writable().and_then(|()| create::inspect(&self.target))?
            }
            _ if self.target.open(Prefetch::Nothing)?.is_none_or(|file| file.len() == 0) => {
                Contents::Nothing
            }
            Kind::Zip if create::inspect(&self.target)? != Contents::Node => {
                return exists("this zip file is not a Zarr array or group, so it is left alone");
            }
            Kind::Zip | Kind::Npy => Contents::Node,
        };
        let is_ending =
            || Ok::<_, Error>(self.journal()?.is_some_and(|it| it.phase >= Phase::Clearing));
        match found {
            Contents::Other => Err(create::not_zarr(&self.target)),
            Contents::Node if !overwrite && !is_ending()? => {
                exists("it already exists, and overwriting was not asked for")
            }
            found => Ok(found),
        }
    }

    /// Shuts out other conversions, and any creation of a Zarr v3 node, until this is dropped.
    pub fn lock(&self, batch: &Batch) -> Result<Staged> {
        let folder = if self.kind == Kind::Folder { &self.target } else { &self.work };
        let mut lock = batch.stage_lazily(folder.join(ZARR_JSON));
        lock.holds_lock().map_err(|error| match error.kind() {
            ErrorKind::Conflict => {
                Error::new(error.kind(), "another process is writing it").at(&self.target)
            }
            _ => error,
        })?;
        Ok(lock)
    }

    /// Takes up the work that `fresh` describes where it was left, and else clears the way for it.
    /// Returns the journal, and whether it is an earlier run's.
    pub fn enter(
        &self,
        mut fresh: Journal,
        options: &Options,
        batch: &Batch,
    ) -> Result<(Journal, bool)> {
        let found = self.check(options.overwrite)?;
        // A node that appeared over unfinished chunks is another writer's.
        let is_ours = |old: &Journal| {
            self.kind != Kind::Folder
                || old.replaces
                || old.phase >= Phase::Clearing
                || found == Contents::Unfinished
        };
        if let Some(old) = self.journal()?.filter(is_ours) {
            let changed = match (old.plan == fresh.plan, old.source == fresh.source) {
                (true, true) if fresh.source.is_some() => return Ok((old, true)),
                (true, true) if found != Contents::Node => None,
                (true, _) => Some("the source has changed since"),
                (false, _) => Some("it had another source or other options"),
            };
            if let Some(changed) = changed.filter(|_| !options.overwrite) {
                let message = format!(
                    "a conversion into it is unfinished, but {changed}; overwrite it to start over"
                );
                return Err(Error::new(ErrorKind::Exists, message).at(&self.target));
            }
        } else if found == Contents::Node && !options.overwrite {
            return Err(create::not_zarr(&self.target));
        }

        self.work.join("journal").remove(batch)?;
        self.scratch.remove(batch)?;
        match (self.kind, found) {
            (Kind::Folder, Contents::Nothing) => create::mark(&self.target)?,
            (Kind::Folder, Contents::Node) if self.target.as_path().is_some() => {
                fresh.replaces = true
            }
            (Kind::Folder, _) => {
                create::clear(&self.target, batch)?;
                consolidated::announce(&self.target, options.format, Change::Tree, batch)?;
            }
            _ => {}
        }
        self.work.join("new").remove(batch)?;
        self.record(&mut fresh, Phase::Copying(0), batch)?;
        Ok((fresh, false))
    }

    pub fn journal(&self) -> Result<Option<Journal>> {
        let parse = |fields: Value| {
            let phase = match fields["phase"].as_str() {
                Some("clearing") => Phase::Clearing,
                Some("moving") => Phase::Moving,
                Some("publishing") => Phase::Publishing,
                _ => Phase::Copying(fields["phase"].as_u64()?),
            };
            let (plan, replaces) = (fields["plan"].as_u64()?, fields["replaces"].as_bool()?);
            Some(Journal { plan, source: fields["source"].as_u64(), replaces, phase })
        };
        match document::read(&self.work.join("journal")) {
            // A crash can cut a journal that was not flushed.
            Err(error) if error.kind() == ErrorKind::Invalid => Ok(None),
            read => Ok(read?.and_then(|(fields, _)| parse(fields.into()))),
        }
    }

    /// Enters `phase`, once all before it is durable.
    pub fn record(&self, journal: &mut Journal, phase: Phase, batch: &Batch) -> Result<()> {
        journal.phase = phase;
        let phase = match phase {
            Phase::Copying(rounds) => json!(rounds),
            Phase::Clearing => json!("clearing"),
            Phase::Moving => json!("moving"),
            Phase::Publishing => json!("publishing"),
        };
        let Journal { plan, source, replaces, .. } = journal;
        let fields =
            json!({ "plan": plan, "source": source, "replaces": replaces, "phase": phase });
        batch.finish()?;
        self.work.join("journal").put(fields.to_string().as_bytes(), batch)?;
        batch.finish()
    }

    /// Puts the chunks where their documents will be, and says where that is.
    pub fn settle(&self, journal: &mut Journal, batch: &Batch) -> Result<Location> {
        let data = self.data(journal);
        if self.kind != Kind::Folder {
            return Ok(data);
        }
        if journal.replaces && journal.phase <= Phase::Clearing {
            self.record(journal, Phase::Clearing, batch)?;
            create::clear_except(&self.target, Some(WORK), batch)?;
            self.record(journal, Phase::Moving, batch)?;
        }
        if journal.phase == Phase::Moving {
            data.list()?.iter().try_for_each(|entry| {
                rename(&data.join(&entry.name), &self.target.join(&entry.name), batch)
            })?;
        }
        self.record(journal, Phase::Publishing, batch)?;
        Ok(self.target.clone())
    }

    /// Makes the finished `data` the target, if it is not there already, and tidies up.
    pub fn leave(&self, data: &Location, format: Format, batch: &Batch) -> Result<()> {
        match self.kind {
            Kind::Folder => {
                self.target.join(MARKER).remove(batch)?;
                consolidated::announce(&self.target, format, Change::Tree, batch)?;
            }
            Kind::Zip => data.pack_zip(&self.target, batch)?,
            Kind::Npy if self.target.as_path().is_some() => rename(data, &self.target, batch)?,
            Kind::Npy => npy::send(data, &self.target, batch)?,
        }
        batch.finish()?;
        self.scratch.remove(batch)?;
        // With the journal gone first, no later run trusts what is left.
        self.work.join("journal").remove(batch)?;
        self.work.remove(batch)
    }
}

fn rename(from: &Location, to: &Location, batch: &Batch) -> Result<()> {
    let (from, to) = (from.to_parts().0, to.to_parts().0);
    fs::rename(&from, &to).at(to.display())?;
    batch.changed(&to);
    Ok(())
}
