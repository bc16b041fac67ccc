//! Reads that never wait for a disk, and asking a disk for several things at once.

use std::ops::Range;

use rustix::io::Errno;

use super::Object;

impl Object {
    /// Whether reading the byte at `offset` would surely wait for a disk.
    pub(crate) fn is_cold_at(&self, offset: u64) -> bool {
        self.read_without_waiting(offset, &mut [0]) == Err(Errno::AGAIN)
    }

    /// Has the disk start on `range`, without waiting for it.
    pub(crate) fn will_read(&self, range: Range<u64>) {
        #[cfg(target_os = "linux")]
        if let (Some(file), Some(len)) =
            (self.file(), std::num::NonZero::new(range.end - range.start))
        {
            let _ = rustix::fs::fadvise(file, range.start, Some(len), rustix::fs::Advice::WillNeed);
        }
        let _ = range;
    }

    /// Fills `out` from `offset` if the kernel has those bytes in memory, and says whether it did.
    /// For a caller that must do something costly, such as release a lock, before it may block.
    #[inline]
    pub(crate) fn read_resident(&self, offset: u64, out: &mut [u8]) -> bool {
        self.read_without_waiting(offset, out) == Ok(out.len())
    }

    #[inline]
    fn read_without_waiting(&self, offset: u64, out: &mut [u8]) -> Result<usize, Errno> {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.file() {
            let buffers = &mut [std::io::IoSliceMut::new(out)];
            return rustix::io::preadv2(file, buffers, offset, rustix::io::ReadWriteFlags::NOWAIT);
        }
        let _ = (offset, out);
        Err(Errno::NOSYS)
    }
}
