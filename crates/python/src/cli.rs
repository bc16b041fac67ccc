//! The command line.

use std::ffi::OsString;

use pyo3::prelude::*;

use crate::call::detached;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)
}

#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<OsString>) -> PyResult<u8> {
    detached(py, || Ok(swath::cli::run(args)))
}
