//! The memory of NumPy arrays.
//!
//! While the engine has an array's memory, other Python threads can run. As with NumPy's own
//! functions, it is the user's part not to change an input, or touch an output, until the call returns.

#![expect(unsafe_code, reason = "NumPy's C API, and slices over its memory")]

use std::slice;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use swath::Layout;

use crate::call::exception;

pub type NdArray<'py> = Bound<'py, PyUntypedArray>;

/// From this size the C library takes fresh pages from the kernel, so zeros cost nothing.
const FREE_ZEROS_NBYTES: usize = 32 << 20;

/// From this size a result starts on a cache line, so that rows of a chunk fill whole lines. NumPy's
/// own arrays start 16 bytes in.
const ALIGNED_NBYTES: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// A new C-ordered array, and whether it holds zeros. If not, it holds anything.
pub fn allocate<'py>(
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
) -> PyResult<(NdArray<'py>, bool)> {
    let (py, nbytes) =
        (dtype.py(), Layout::c_order(shape, dtype.itemsize()).map_err(exception)?.extent().len());
    if nbytes < ALIGNED_NBYTES || dtype.has_object() {
        return Ok((new(shape, dtype, false)?, false));
    }
    let is_zeroed = nbytes >= FREE_ZEROS_NBYTES;
    let memory = new(&[nbytes.saturating_add(CACHE_LINE)], &numpy::dtype::<u8>(py), is_zeroed)?;
    let arguments = (shape, dtype, &memory, data(&memory).align_offset(CACHE_LINE));
    Ok((memory.get_type().call1(arguments)?.cast_into()?, is_zeroed))
}

fn new<'py>(
    shape: &[usize],
    dtype: &Bound<'py, PyArrayDescr>,
    zeroed: bool,
) -> PyResult<NdArray<'py>> {
    let (py, ndim, dims) =
        (dtype.py(), shape.len() as _, shape.as_ptr().cast::<npy_intp>().cast_mut());
    // SAFETY: NumPy only reads `dims`, refuses a length that is negative as an `npy_intp`, takes over
    // the reference to the type, and returns a new reference to an array or null.
    unsafe {
        let dtype = dtype.clone().into_dtype_ptr();
        let array = match zeroed {
            true => PY_ARRAY_API.PyArray_Zeros(py, ndim, dims, dtype, 0),
            false => PY_ARRAY_API.PyArray_Empty(py, ndim, dims, dtype, 0),
        };
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

/// The bytes that `array` spans, and where its elements lie in them.
pub fn bytes<'a>(array: &'a NdArray<'_>) -> PyResult<(&'a [u8], Layout)> {
    let (start, layout) = span(array)?;
    // SAFETY: the span lies in the array's buffer, which the borrowed array keeps alive.
    Ok((unsafe { slice::from_raw_parts(start, layout.extent().len()) }, layout))
}

/// [`bytes`], to be written.
pub fn bytes_mut<'a>(array: &'a mut NdArray<'_>) -> PyResult<(&'a mut [u8], Layout)> {
    // SAFETY: the pointer is that of a live array.
    if unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags } & NPY_ARRAY_WRITEABLE == 0 {
        return Err(PyValueError::new_err("the output array is read-only"));
    }
    let (start, layout) = span(array)?;
    // SAFETY: as in `bytes`, and NumPy allows writing to it.
    Ok((unsafe { slice::from_raw_parts_mut(start, layout.extent().len()) }, layout))
}

/// The address of the first element.
pub fn data(array: &NdArray<'_>) -> *mut u8 {
    // SAFETY: the pointer is that of a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

fn span(array: &NdArray<'_>) -> PyResult<(*mut u8, Layout)> {
    let dtype = array.dtype();
    if dtype.has_object() {
        return Err(PyValueError::new_err(format!(
            "an array of type {dtype} holds references, not values"
        )));
    }
    let layout =
        Layout::new(array.shape(), array.strides(), dtype.itemsize()).map_err(exception)?;
    let start = if layout.extent().is_empty() {
        std::ptr::dangling_mut()
    } else {
        data(array).wrapping_offset(layout.extent().start)
    };
    Ok((start, layout))
}
