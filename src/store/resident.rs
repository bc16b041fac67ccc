//! Reads that never wait for a disk.

use super::Object;

impl Object {
    /// Fills `out` from `offset` if the kernel has those bytes in memory, and says whether it did.
    /// For a caller that must do something costly, such as release a lock, before it may block.
    #[inline]
    pub(crate) fn read_resident(&self, offset: u64, out: &mut [u8]) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(file) = self.file() {
            use rustix::io::{ReadWriteFlags, preadv2};
            let wanted = Ok(out.len());
            let buffers = &mut [std::io::IoSliceMut::new(out)];
            return preadv2(file, buffers, offset, ReadWriteFlags::NOWAIT) == wanted;
        }
        let _ = (offset, out);
        false
    }
}
