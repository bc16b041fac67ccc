//! The name of an object or folder, and what can be done with a name alone.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Batch, Memory, Object, Prefetch, local};
use crate::base::error::{At, Error, Result};

/// Credentials and other settings of a remote store, by name.
pub type StorageOptions = BTreeMap<String, String>;

/// An object or a folder in a store. Displaying it never shows a credential.
#[derive(Clone)]
pub struct Location(pub(super) Place);

/// Keys have `/` between their parts and at neither end. The root's is empty.
#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    Memory(Memory, String),
}

/// One member of a folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub name: String,
    pub is_folder: bool,
}

impl Location {
    /// Understands a path or a URL: `file://` or `memory://name`.
    ///
    /// # Errors
    /// An unknown scheme, or options that the store does not take, are
    /// [`Invalid`](crate::ErrorKind::Invalid).
    pub fn parse(path_or_url: impl AsRef<Path>, options: &StorageOptions) -> Result<Self> {
        let path = path_or_url.as_ref();
        let url = path
            .to_str()
            .and_then(|text| text.split_once("://"))
            .filter(|(scheme, _)| !scheme.contains('/'));
        let (scheme, rest) =
            url.map_or((String::new(), ""), |(scheme, rest)| (scheme.to_ascii_lowercase(), rest));
        if !options.is_empty() {
            return Err(Error::invalid("storage options apply only to remote stores"));
        }
        match scheme.as_str() {
            "" => Self::local(path),
            "file" => Self::local(rest),
            "memory" => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self(Place::Memory(Memory::named(name), key.trim_matches('/').to_owned())))
            }
            _ => Err(Error::invalid(format!("unknown kind of store: {scheme}://"))),
        }
    }

    /// A local path, made absolute so that a later change of directory does not move it.
    ///
    /// # Errors
    /// An empty path is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn local(path: impl AsRef<Path>) -> Result<Self> {
        if path.as_ref().as_os_str().is_empty() {
            return Err(Error::invalid("the path is empty"));
        }
        Ok(Self(Place::Local(std::path::absolute(path)?.components().collect())))
    }

    /// The path, if this is on a local disk.
    pub fn as_path(&self) -> Option<&Path> {
        match &self.0 {
            Place::Local(path) => Some(path),
            Place::Memory(..) => None,
        }
    }

    /// What [`parse`](Self::parse) needs to find this location again, credentials included.
    pub fn to_parts(&self) -> (PathBuf, StorageOptions) {
        match &self.0 {
            Place::Local(path) => (path.clone(), StorageOptions::new()),
            Place::Memory(..) => (self.to_string().into(), StorageOptions::new()),
        }
    }

    /// Whether each request costs a round trip.
    pub fn is_remote(&self) -> bool {
        false
    }

    /// What lies at `key` below this folder. Keys from users or files pass [`check_key`] first.
    pub(crate) fn join(&self, key: &str) -> Self {
        let below = |folder: &str| {
            if folder.is_empty() { key.to_owned() } else { [folder, "/", key].concat() }
        };
        Self(match &self.0 {
            _ if key.is_empty() => self.0.clone(),
            Place::Local(path) => {
                let mut joined = PathBuf::with_capacity(path.as_os_str().len() + 1 + key.len());
                joined.extend([path, Path::new(key)]);
                Place::Local(joined)
            }
            Place::Memory(memory, folder) => Place::Memory(memory.clone(), below(folder)),
        })
    }

    /// The folder that holds this, and this one's name in it. `None` at a store's root.
    pub(crate) fn split(&self) -> Option<(Self, &str)> {
        fn split_key(key: &str) -> Option<(&str, &str)> {
            key.rsplit_once('/').or((!key.is_empty()).then_some(("", key)))
        }
        match &self.0 {
            Place::Local(path) => {
                Some((Self(Place::Local(path.parent()?.to_owned())), path.file_name()?.to_str()?))
            }
            Place::Memory(memory, key) => {
                let (folder, name) = split_key(key)?;
                Some((Self(Place::Memory(memory.clone(), folder.to_owned())), name))
            }
        }
    }

    /// Bytes that tell this location from the others of its store.
    pub(crate) fn key(&self) -> &[u8] {
        match &self.0 {
            Place::Local(path) => path.as_os_str().as_bytes(),
            Place::Memory(_, key) => key.as_bytes(),
        }
    }

    /// The object's current version, or `None` if there is no such object.
    pub(crate) fn open(&self, _prefetch: Prefetch) -> Result<Option<Object>> {
        match &self.0 {
            Place::Local(path) => {
                local::open(path).map(|file| file.map(|file| Object::in_file(self.clone(), file)))
            }
            Place::Memory(memory, key) => memory
                .get(key)
                .map(|found| found.map(|stored| Object::in_memory(self.clone(), stored))),
        }
        .at(self)
    }

    /// Replaces the whole object, atomically.
    pub(crate) fn put(&self, bytes: &[u8], batch: &Batch) -> Result<()> {
        let mut staged = batch.stage(self)?;
        staged.append(bytes)?;
        staged.commit()
    }

    /// The members of this folder, sorted by name. A missing folder has none.
    pub(crate) fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = match &self.0 {
            Place::Local(path) => local::list(path),
            Place::Memory(memory, key) => Ok(memory.list(key)),
        }
        .at(self)?;
        entries.sort_unstable();
        Ok(entries)
    }

    /// Calls `visit` with the relative key and the size of every object below, in no set order.
    pub(crate) fn walk(&self, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()> {
        match &self.0 {
            Place::Local(path) => local::walk(path, visit),
            Place::Memory(memory, key) => {
                memory.below(key).iter().try_for_each(|(key, len)| visit(key, *len))
            }
        }
        .at(self)
    }

    /// Removes this object, or this folder with all below it. A link is removed, not followed.
    pub(crate) fn remove(&self, batch: &Batch) -> Result<()> {
        match &self.0 {
            Place::Local(path) => local::remove(path).map(|()| batch.changed(path)),
            Place::Memory(memory, key) => memory.remove_all(key),
        }
        .at(self)
    }
}

/// Refuses a relative key that could lead out of its folder.
pub(crate) fn check_key(key: &str) -> Result<()> {
    if key.split('/').any(|part| matches!(part, "" | "." | "..")) || key.contains(['\0', '\\']) {
        let rule = "it must be relative, with no backslash and no empty, \".\" or \"..\" part";
        return Err(Error::invalid(format!("{key:?} is not a valid name: {rule}")));
    }
    Ok(())
}

impl From<Memory> for Location {
    fn from(memory: Memory) -> Self {
        Self(Place::Memory(memory, String::new()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(path) => path.display().fmt(f),
            Place::Memory(memory, key) => write!(f, "memory://{}/{key}", memory.name()),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}
