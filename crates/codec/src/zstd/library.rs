//! libzstd, with one context of each kind per thread.

#![expect(unsafe_code, reason = "zstd-safe does not wrap decoding block by block")]

use std::cell::Cell;
use std::ptr::NonNull;

use zstd_safe::zstd_sys::{self as sys, ZSTD_ErrorCode};
use zstd_safe::{CCtx, CParameter, ResetDirective, get_error_name, is_error_kind};

use crate::{Error, Result, reuse, size};

/// A context that a high level and a large input have grown beyond this is not kept.
const KEPT_NBYTES: usize = 48 << 20;

/// About what a context takes, for the error when there is no memory for one.
const CONTEXT_NBYTES: usize = 1 << 20;

thread_local! {
    static COMPRESSOR: reuse::Slot<CCtx<'static>> = const { Cell::new(None) };
    static DECOMPRESSOR: reuse::Slot<Decompressor> = const { Cell::new(None) };
}

/// Writes one frame and returns its size, or `None` if it does not fit.
pub(super) fn compress(
    src: &[u8],
    dst: &mut [u8],
    parameters: &[CParameter],
) -> Result<Option<usize>> {
    let make = || CCtx::try_create().ok_or(Error::OutOfMemory(CONTEXT_NBYTES));
    let (result, nbytes) = reuse::with(&COMPRESSOR, make, |context| {
        let result = context
            .reset(ResetDirective::SessionAndParameters)
            .and_then(|_| {
                parameters
                    .iter()
                    .try_for_each(|&parameter| context.set_parameter(parameter).map(drop))
            })
            .and_then(|()| context.compress2(dst, src));
        (result, context.sizeof())
    })?;
    if nbytes > KEPT_NBYTES {
        let _ = COMPRESSOR.try_with(Cell::take);
    }
    match result {
        Ok(len) => Ok(Some(len)),
        Err(code) if is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => Ok(None),
        Err(code) if is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_memory_allocation) => {
            Err(Error::OutOfMemory(src.len()))
        }
        Err(code) => Err(Error::Invalid(format!("zstd: {}", get_error_name(code)))),
    }
}

/// Decodes every frame in `src` and returns their size, or `None` if they do not fit. `dst` is the window.
pub(super) fn decompress(src: &[u8], dst: &mut [u8]) -> Result<Option<usize>> {
    if src.is_empty() {
        return Err(size::damaged("zstd", "it is empty"));
    }
    reuse::with(&DECOMPRESSOR, Decompressor::new, |context| {
        let (to, from) = (dst.as_mut_ptr().cast(), src.as_ptr().cast());
        // SAFETY: the context is live and ours alone, and the lengths are those of the slices.
        decoded_len(unsafe {
            sys::ZSTD_decompressDCtx(context.0.as_ptr(), to, dst.len(), from, src.len())
        })
    })?
}

/// Decodes blocks of one frame until `enough` bytes are out. Returns how many are, or `None` if they do not fit.
pub(super) fn decompress_start(
    mut src: &[u8],
    dst: &mut [u8],
    enough: usize,
) -> Result<Option<usize>> {
    reuse::with(&DECOMPRESSOR, Decompressor::new, |context| {
        let (context, start, capacity) = (context.0.as_ptr(), dst.as_mut_ptr(), dst.len());
        // SAFETY: the context is live and ours alone. This makes it forget the buffers of earlier calls.
        unsafe { sys::ZSTD_decompressBegin(context) };
        let mut len = 0;
        while len < enough {
            // SAFETY: the context is live.
            let wanted = unsafe { sys::ZSTD_nextSrcSizeToDecompress(context) };
            let Some(piece) = src.split_off(..wanted).filter(|piece| !piece.is_empty()) else {
                break;
            };
            // SAFETY: `len` is at most `capacity`, since no call writes more than it has room for. The earlier
            // output, which the context refers to, is still in place before `start + len`.
            let code = unsafe {
                sys::ZSTD_decompressContinue(
                    context,
                    start.add(len).cast(),
                    capacity - len,
                    piece.as_ptr().cast(),
                    wanted,
                )
            };
            let Some(written) = decoded_len(code)? else { return Ok(None) };
            len += written;
        }
        Ok(Some(len))
    })?
}

fn decoded_len(code: usize) -> Result<Option<usize>> {
    // SAFETY: the call only compares a number.
    match unsafe { sys::ZSTD_isError(code) } {
        0 => Ok(Some(code)),
        _ if is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => Ok(None),
        _ => Err(size::damaged("zstd", get_error_name(code))),
    }
}

struct Decompressor(NonNull<sys::ZSTD_DCtx>);

impl Decompressor {
    fn new() -> Result<Self> {
        // SAFETY: the call has no preconditions, and returns null on failure.
        NonNull::new(unsafe { sys::ZSTD_createDCtx() })
            .map(Self)
            .ok_or(Error::OutOfMemory(CONTEXT_NBYTES))
    }
}

impl Drop for Decompressor {
    fn drop(&mut self) {
        // SAFETY: we own it, and free it once.
        unsafe { sys::ZSTD_freeDCtx(self.0.as_ptr()) };
    }
}
