//! The name of an object or folder, and what can be done with a name alone.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "remote")]
use super::remote::{self, Pending, Reader, Remote};
use super::zip::{Archive, Directory};
use super::{Batch, Memory, Object, Prefetch, Version, local};
use crate::base::digest;
use crate::base::error::{At, Error, Result};

/// Credentials and other settings of a remote store, by name.
pub type StorageOptions = BTreeMap<String, String>;

/// An object or a folder in a store. Displaying it never shows a credential.
#[derive(Clone)]
pub struct Location {
    pub(super) place: Place,
    /// The part of the name that ends in `.zip`, unless that is known to be no file.
    pub(super) archive: Option<Arc<Archive>>,
}

/// Keys have `/` between their parts and at neither end. The root's is empty.
#[derive(Clone)]
pub(super) enum Place {
    Local(PathBuf),
    Memory(Memory, String),
    #[cfg(feature = "remote")]
    Remote(Remote),
}

/// Takes an object's key, size and edition.
pub(crate) type Visit<'a> = dyn FnMut(&str, u64, u64) -> Result<()> + 'a;

/// One member of a folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub name: String,
    pub is_folder: bool,
}

impl Location {
    /// Understands a path or a URL: `s3://`, `gs://`, `az://`, `abfs://`, `http://`, `https://`,
    /// `file://` or `memory://name`. This makes no request.
    ///
    /// A file whose name ends in `.zip` is a folder that can only be read.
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
        #[cfg(feature = "remote")]
        if let Some(remote) = Remote::parse(&scheme, rest, options)? {
            return Ok(Self::from(Place::Remote(remote)).with_archive());
        }
        match scheme.as_str() {
            "" | "file" | "memory" if !options.is_empty() => {
                Err(Error::invalid("storage options apply only to remote stores"))
            }
            "" => Self::local(path),
            "file" => Self::local(rest),
            "memory" => {
                let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
                let place = Place::Memory(Memory::named(name), key.trim_matches('/').to_owned());
                Ok(Self::from(place).with_archive())
            }
            _ if cfg!(feature = "remote") => {
                Err(Error::invalid(format!("unknown kind of store: {scheme}://")))
            }
            _ => Err(Error::invalid(format!("{scheme}:// needs the crate's `remote` feature"))),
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
        Ok(Self::from(Place::Local(std::path::absolute(path)?.components().collect()))
            .with_archive())
    }

    fn with_archive(self) -> Self {
        Self { archive: Archive::around(&self).map(Arc::new), ..self }
    }

    /// The path, if this is on a local disk and not inside a zip file.
    pub fn as_path(&self) -> Option<&Path> {
        match &self.place {
            Place::Local(path) if self.archive.is_none() => Some(path),
            _ => None,
        }
    }

    /// What [`parse`](Self::parse) needs to find this location again, credentials included.
    pub fn to_parts(&self) -> (PathBuf, StorageOptions) {
        match &self.place {
            Place::Local(path) => (path.clone(), StorageOptions::new()),
            Place::Memory(..) => (self.to_string().into(), StorageOptions::new()),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => {
                let (url, options) = remote.to_parts();
                (url.into(), options)
            }
        }
    }

    /// Whether each request costs a round trip.
    pub fn is_remote(&self) -> bool {
        !matches!(self.place, Place::Local(_) | Place::Memory(..))
    }

    /// What lies at `key` below this folder. Keys from users or files pass [`check_key`] first.
    pub(crate) fn join(&self, key: &str) -> Self {
        let below = |folder: &str| {
            if folder.is_empty() { key.to_owned() } else { [folder, "/", key].concat() }
        };
        let place = match &self.place {
            _ if key.is_empty() => self.place.clone(),
            Place::Local(path) => {
                let mut joined = PathBuf::with_capacity(path.as_os_str().len() + 1 + key.len());
                joined.extend([path, Path::new(key)]);
                Place::Local(joined)
            }
            Place::Memory(memory, folder) => Place::Memory(memory.clone(), below(folder)),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => Place::Remote(remote.join(key)),
        };
        Self { place, archive: self.archive.clone() }
    }

    /// The folder that holds this, and this one's name in it. `None` at a store's root.
    pub(crate) fn split(&self) -> Option<(Self, &str)> {
        fn split_key(key: &str) -> Option<(&str, &str)> {
            key.rsplit_once('/').or((!key.is_empty()).then_some(("", key)))
        }
        let (place, name) = match &self.place {
            Place::Local(path) => {
                (Place::Local(path.parent()?.to_owned()), path.file_name()?.to_str()?)
            }
            Place::Memory(memory, key) => {
                let (folder, name) = split_key(key)?;
                (Place::Memory(memory.clone(), folder.to_owned()), name)
            }
            #[cfg(feature = "remote")]
            Place::Remote(remote) => {
                let (folder, name) = split_key(remote.key())?;
                (Place::Remote(remote.with_key(folder)), name)
            }
        };
        let archive = self.archive.clone().filter(|archive| !archive.key_of(self).is_empty());
        Some((Self { place, archive }, name))
    }

    /// Bytes that tell this location from the others of its store, and from all remote ones.
    pub(crate) fn key(&self) -> &[u8] {
        match &self.place {
            Place::Local(path) => path.as_os_str().as_bytes(),
            Place::Memory(_, key) => key.as_bytes(),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => remote.id().as_bytes(),
        }
    }

    /// Whether one of the two is the other or lies inside it, once links are followed.
    pub(crate) fn overlaps(&self, other: &Self) -> Result<bool> {
        let nest = |a: &Path, b: &Path| a.starts_with(b) || b.starts_with(a);
        Ok(match (&self.place, &other.place) {
            (Place::Local(a), Place::Local(b)) => {
                nest(&resolve(a).at(self)?, &resolve(b).at(other)?)
            }
            (Place::Memory(memory, a), Place::Memory(its, b)) => {
                memory.is(its) && nest(a.as_ref(), b.as_ref())
            }
            #[cfg(feature = "remote")]
            (Place::Remote(a), Place::Remote(b)) => {
                a.is_in_bucket_of(b) && nest(a.key().as_ref(), b.key().as_ref())
            }
            _ => false,
        })
    }

    /// The object's current version, or `None` if there is no such object.
    pub(crate) fn open(&self, prefetch: Prefetch) -> Result<Option<Object>> {
        match &self.place {
            #[cfg(feature = "remote")]
            Place::Remote(_) => self.open_remote(prefetch),
            _ if let Some((zip, key)) = self.member_of_zip()? => zip.open(self, key, prefetch),
            Place::Local(path) => {
                local::open(path).map(|file| file.map(|file| Object::in_file(self.clone(), file)))
            }
            Place::Memory(memory, key) => memory
                .get(key)
                .map(|found| found.map(|stored| Object::in_memory(self.clone(), stored))),
        }
        .at(self)
    }

    #[cfg(feature = "remote")]
    fn open_remote(&self, prefetch: Prefetch) -> Result<Option<Object>> {
        let open = || {
            let found = remote::wait(self.start_opening(prefetch)?)?;
            if let (Some(object), Prefetch::All(hint)) = (&found, prefetch)
                && let Some(reader) = object.remote()
                && object.len() <= hint.min(crate::Settings::current()?.memory as u64 / 4)
            {
                reader.hold_all(object.len())?;
            }
            Ok(found)
        };
        // The object was replaced between two requests, or its zip file since it was listed.
        open().or_else(|error: Error| match error.kind() {
            crate::ErrorKind::Conflict => open(),
            _ => Err(error),
        })
    }

    /// The one request that opens this remote object, which brings a part of a long hint.
    #[cfg(feature = "remote")]
    pub(crate) fn start_opening(&self, prefetch: Prefetch) -> Result<Pending<Option<Object>>> {
        let Place::Remote(remote) = &self.place else { unreachable!("{self} is not remote") };
        if let Some((zip, key)) = self.member_of_zip()? {
            return Ok(zip.start_opening(self, key, prefetch));
        }
        let (location, opening) = (self.clone(), Reader::open(remote.clone(), prefetch));
        Ok(Box::pin(async { Ok(opening.await?.map(|found| Object::far_away(location, found))) }))
    }

    /// Replaces the whole object, atomically.
    pub(crate) fn put(&self, bytes: &[u8], batch: &Batch) -> Result<()> {
        let mut staged = batch.stage(self)?;
        staged.append(bytes)?;
        staged.commit()
    }

    /// The members of this folder, sorted by name. A missing folder has none.
    pub(crate) fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = match &self.place {
            _ if let Some((zip, key)) = self.in_zip()? => Ok(zip.list(key)),
            Place::Local(path) => local::list(path),
            Place::Memory(memory, key) => Ok(memory.list(key)),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => remote.list(),
        }
        .at(self)?;
        entries.sort_unstable();
        entries.dedup();
        Ok(entries)
    }

    /// Calls `visit` with the relative key and the size of every object below, in no set order.
    pub(crate) fn walk(&self, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()> {
        self.walk_editions(&mut |key, len, _| visit(key, len))
    }

    /// [`walk`](Self::walk), with a number for each object that changes when it is rewritten.
    pub(crate) fn walk_editions(&self, visit: &mut Visit<'_>) -> Result<()> {
        match &self.place {
            _ if let Some((zip, key)) = self.in_zip()? => zip.walk(key, visit),
            Place::Local(path) => local::walk(path, visit),
            Place::Memory(memory, key) => memory
                .below(key)
                .iter()
                .try_for_each(|(key, len, serial)| visit(key, *len, *serial)),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => remote.walk(visit),
        }
        .at(self)
    }

    /// A number that changes when this object is rewritten, if it exists and its store can tell.
    pub(crate) fn edition(&self) -> Result<Option<u64>> {
        if let Some(path) = self.as_path() {
            return Ok(local::Stamp::at(path).at(self)?.map(digest));
        }
        // Any other serial number means nothing to a later process.
        let lasts = |version: &Version| {
            !matches!(version, Version::Serial(_)) || matches!(self.place, Place::Memory(..))
        };
        Ok(self.open(Prefetch::Nothing)?.and_then(|it| it.version()).filter(lasts).map(digest))
    }

    /// Removes this object, or this folder with all below it. A link is removed, not followed.
    pub(crate) fn remove(&self, batch: &Batch) -> Result<()> {
        self.check_writable()?;
        match &self.place {
            Place::Local(path) => local::remove(path).map(|()| batch.changed(path)),
            Place::Memory(memory, key) => memory.remove_all(key),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => remote.remove_all(),
        }
        .at(self)
    }

    /// Removes `members` of this folder, as [`remove`](Self::remove) would, in few requests.
    pub(crate) fn remove_members(&self, members: &[Entry], batch: &Batch) -> Result<()> {
        match &self.place {
            #[cfg(feature = "remote")]
            Place::Remote(remote) => {
                self.check_writable().and_then(|()| remote.remove_members(members)).at(self)
            }
            _ => members.iter().try_for_each(|member| self.join(&member.name).remove(batch)),
        }
    }

    /// Fails for a zip file and all inside it.
    pub(crate) fn check_writable(&self) -> Result<()> {
        let advice = "a zip file cannot be changed; convert it to a folder, or to a new zip file";
        self.in_zip()?.map_or(Ok(()), |_| Err(Error::invalid(advice).at(self)))
    }

    /// The zip file that this is or is inside, and the key within it.
    fn in_zip(&self) -> Result<Option<(Arc<Directory>, &str)>> {
        let Some(archive) = &self.archive else { return Ok(None) };
        Ok(archive.directory()?.map(|directory| (directory, archive.key_of(self))))
    }

    /// As [`in_zip`](Self::in_zip), except that the file itself is an object like any other.
    fn member_of_zip(&self) -> Result<Option<(Arc<Directory>, &str)>> {
        Ok(self.in_zip()?.filter(|(_, key)| !key.is_empty()))
    }
}

/// `path` with the links followed in as much of it as exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    if let Some(resolved) = local::unless_absent(path.canonicalize())? {
        return Ok(resolved);
    }
    let Some(parent) = path.parent() else { return Ok(path.to_owned()) };
    let parent = resolve(parent)?;
    Ok(match path.file_name() {
        Some(name) => parent.join(name).canonicalize().unwrap_or_else(|_| parent.join(name)),
        None => parent.parent().unwrap_or(&parent).to_owned(),
    })
}

/// Refuses a relative key that could lead out of its folder.
pub(crate) fn check_key(key: &str) -> Result<()> {
    if key.split('/').any(|part| matches!(part, "" | "." | "..")) || key.contains(['\0', '\\']) {
        let rule = "it must be relative, with no backslash and no empty, \".\" or \"..\" part";
        return Err(Error::invalid(format!("{key:?} is not a valid name: {rule}")));
    }
    Ok(())
}

impl From<Place> for Location {
    fn from(place: Place) -> Self {
        Self { place, archive: None }
    }
}

impl From<Memory> for Location {
    fn from(memory: Memory) -> Self {
        Place::Memory(memory, String::new()).into()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Local(path) => path.display().fmt(f),
            Place::Memory(memory, key) => write!(f, "memory://{}/{key}", memory.name()),
            #[cfg(feature = "remote")]
            Place::Remote(remote) => remote.fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_follows_links_and_whole_names() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("a")).unwrap();
        std::os::unix::fs::symlink("a", folder.path().join("link")).unwrap();
        let at = |key: &str| Location::local(folder.path().join(key)).unwrap();
        for (other, overlaps) in [
            ("link/new/x", true),
            ("", true),
            ("new/../link", true),
            ("ab", false),
            ("a/../b", false),
        ] {
            assert_eq!(at("a").overlaps(&at(other)).unwrap(), overlaps, "{other}");
        }
    }

    #[test]
    #[cfg(feature = "remote")]
    fn a_url_keeps_its_credentials_and_never_shows_them() {
        let parse = |url: &Path| Location::parse(url, &StorageOptions::new()).unwrap();
        let location = parse("HTTP://me:pw@127.0.0.1:1/r%2Fs/a%20b/?sig=s".as_ref()).join("c#%");
        assert_eq!(location.to_string(), "http://127.0.0.1:1/r%2Fs/a b/c#%");
        let (url, _) = location.to_parts();
        assert_eq!(url, Path::new("http://me:pw@127.0.0.1:1/r%2Fs/a%20b/c%23%25?sig=s"));
        assert_eq!(parse(&url).key(), location.key());
        let root = location.split().unwrap().0.split().unwrap().0;
        assert!(root.split().is_none());
    }
}
