//! Writing a folder as a zip file.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::base::cancel;
use crate::base::error::At;
use crate::store::{Batch, Location, Prefetch, Staged};
use crate::{Error, ErrorKind, Result};

const BLOCK_NBYTES: u64 = 4 << 20;

impl Location {
    /// Replaces `target` by a zip file of all that is below this folder, atomically.
    ///
    /// Members are stored, not compressed, so that they can be read by range.
    pub(crate) fn pack_zip(&self, target: &Location, batch: &Batch) -> Result<()> {
        if target.archive.as_ref().is_some_and(|archive| !archive.key_of(target).is_empty()) {
            target.check_writable()?;
        }
        let mut keys = Vec::new();
        self.walk(&mut |key, _| {
            keys.push(key.to_owned());
            Ok(())
        })?;
        keys.sort_unstable();

        let file = Location::from(target.place.clone());
        let (mut staged, failure) = (batch.stage(&file)?, RefCell::new(None));
        let output = Output { staged: &mut staged, failure: &failure };
        let mut writer = ZipWriter::new_stream(BufWriter::with_capacity(1 << 20, output));
        let check = || failure.borrow().clone().map_or_else(cancel::check, Err);
        let refused = |error| Error::new(ErrorKind::Io, error).at(target);
        for key in keys {
            let location = self.join(&key);
            let gone =
                || Error::new(ErrorKind::Conflict, "it was removed while it was being packed");
            let object =
                location.open(Prefetch::Head(BLOCK_NBYTES))?.ok_or_else(gone).at(&location)?;
            let options = SimpleFileOptions::DEFAULT
                .compression_method(CompressionMethod::Stored)
                .large_file(object.len() >= u64::from(u32::MAX));
            writer.start_file(key, options).map_err(refused)?;
            for start in (0..object.len()).step_by(BLOCK_NBYTES as usize) {
                writer.write_all(&object.read(start..object.len().min(start + BLOCK_NBYTES))?)?;
                check()?;
            }
        }
        writer.finish().map_err(refused)?.flush()?;
        check()?;
        staged.commit()?;
        target.archive.iter().for_each(|archive| archive.forget());
        Ok(())
    }
}

/// Notes the first failure and drops all after it. A `ZipWriter` that saw the failure would write
/// again when dropped, and print its own error.
struct Output<'a> {
    staged: &'a mut Staged,
    failure: &'a RefCell<Option<Error>>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut failure = self.failure.borrow_mut();
        if failure.is_none() {
            *failure = self.staged.append(bytes).err();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
