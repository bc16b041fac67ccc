//! Moving elements between NumPy's arrays and the engine.

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList};
use swath::zarr::{Destination, Region, Values};

use super::strings;
use crate::call::detached;
use crate::ndarray::{self, NdArray};

pub type Dtype<'py> = Bound<'py, PyArrayDescr>;

/// Reads `region` into `out` or a new array. Also returns the keys of the objects not found.
pub fn read<'py>(
    array: &swath::zarr::Array,
    region: Region<'_>,
    dtype: &Dtype<'py>,
    out: Option<NdArray<'py>>,
) -> PyResult<(NdArray<'py>, Vec<String>)> {
    let py = dtype.py();
    if array.metadata().data_type().size().is_some() {
        let mut missing = Vec::new();
        let mut fill = |destination: Destination<'_>| {
            missing = detached(py, || array.read_bytes(region, destination))?;
            Ok(missing.is_empty())
        };
        let result = match out {
            Some(mut out) => fill(ndarray::destination(&mut out)?).map(|_| out)?,
            None => ndarray::filled(region.shape(), dtype, fill)?,
        };
        return Ok((result, missing));
    }

    if let Some(out) = out.as_ref().filter(|out| out.shape() != region.shape()) {
        return Err(PyValueError::new_err(format!(
            "the output has shape {:?}, not {:?}",
            out.shape(),
            region.shape()
        )));
    }
    let (items, missing) = detached(py, || array.read_strings(region))?;
    let result = if strings::is_string_type(dtype) {
        strings::pack(&items, region.shape(), dtype)?
    } else {
        let list = PyList::new(py, items.iter().map(|item| PyBytes::new(py, item)))?;
        py.import("numpy")?
            .call_method1("fromiter", (&list, dtype, list.len()))?
            .call_method1("reshape", (region.shape(),))?
            .cast_into()?
    };
    match out {
        Some(out) => out.set_item(py.Ellipsis(), result).map(|()| (out, missing)),
        None => Ok((result, missing)),
    }
}

/// Runs `write` on the elements of an array, with the GIL released.
pub fn with_values<T: Send>(
    value: &Bound<'_, PyAny>,
    write: impl FnOnce(Values<'_>) -> swath::Result<T> + Send,
) -> PyResult<T> {
    let (py, array) = (value.py(), value.cast::<numpy::PyUntypedArray>()?);
    if !array.dtype().has_object() {
        let (bytes, layout) = ndarray::bytes(array)?;
        return detached(py, || write(Values::bytes(bytes, layout)));
    }
    let (flat, shape) = (array.call_method0("ravel")?, array.shape().to_vec());
    let write_all = |items: Vec<&[u8]>| detached(py, || write(Values::strings(&items, &shape)?));
    if strings::is_string_type(&array.dtype()) {
        let (text, lengths) = strings::unpack(flat.cast()?)?;
        let mut rest = &text[..];
        write_all(lengths.iter().filter_map(|&len| rest.split_off(..len)).collect())
    } else {
        let objects: Vec<PyBackedBytes> = flat.call_method0("tolist")?.extract()?;
        write_all(objects.iter().map(|bytes| &**bytes).collect())
    }
}

/// [`with_values`], for a new array that may be given none.
pub fn with_optional_values<T: Send>(
    py: Python<'_>,
    value: Option<&Bound<'_, PyAny>>,
    write: impl FnOnce(Option<Values<'_>>) -> swath::Result<T> + Send,
) -> PyResult<T> {
    match value {
        Some(value) => with_values(value, |values| write(Some(values))),
        None => detached(py, || write(None)),
    }
}
