//! What the public functions take for a place.

use std::path::Path;

use super::{Location, StorageOptions};
use crate::Result;

/// A path, a URL or a [`Location`]. For storage options, use [`Location::parse`].
pub trait Locate {
    /// The location meant.
    ///
    /// # Errors
    /// As [`Location::parse`].
    fn locate(self) -> Result<Location>;
}

impl<P: AsRef<Path>> Locate for P {
    fn locate(self) -> Result<Location> {
        Location::parse(self, &StorageOptions::new())
    }
}

impl Locate for Location {
    fn locate(self) -> Result<Location> {
        Ok(self)
    }
}

impl Locate for &Location {
    fn locate(self) -> Result<Location> {
        Ok(self.clone())
    }
}
