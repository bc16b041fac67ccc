//! The description of a new array.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use swath::zarr::json::{self, Value};
use swath::zarr::{ArrayOptions, DataType, FillValue, Format, Shards};

use super::object;
use crate::call::attached;

#[pyclass(frozen, module = "swath._swath")]
pub struct Description(pub ArrayOptions);

/// The keywords of `swath.create`, normalized. What Zarr stores as JSON arrives as JSON text.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Keywords {
    shape: Vec<u64>,
    dtype: String,
    chunks: Option<Vec<u64>>,
    shards: Option<Vec<u64>>,
    auto_shards: bool,
    index_at_start: bool,
    fill_value: Option<Vec<u8>>,
    null_fill: bool,
    filters: Vec<String>,
    serializer: Option<String>,
    compressors: Option<Vec<String>>,
    zarr_format: i64,
    fortran_order: bool,
    attributes: String,
    dimension_names: Option<Vec<Option<String>>>,
    chunk_key_encoding: Option<String>,
}

#[pymethods]
impl Description {
    #[new]
    fn new(given: Keywords) -> PyResult<Self> {
        let (format, attributes) = (format_of(given.zarr_format)?, object(&given.attributes)?);
        let parse = |text: &String| json::parse(text.as_bytes());
        let parse_all =
            |texts: &Vec<String>| texts.iter().map(parse).collect::<swath::Result<Vec<Value>>>();
        attached(|| {
            Ok(Self(ArrayOptions {
                shape: given.shape,
                data_type: DataType::from_numpy(&parse(&given.dtype)?)?,
                chunks: given.chunks,
                shards: given.shards.map_or(
                    if given.auto_shards { Shards::Auto } else { Shards::None },
                    Shards::Of,
                ),
                index_at_start: given.index_at_start,
                fill_value: given.fill_value.map_or(
                    if given.null_fill { FillValue::Null } else { FillValue::Default },
                    FillValue::Item,
                ),
                filters: parse_all(&given.filters)?,
                serializer: given.serializer.as_ref().map(parse).transpose()?,
                compressors: given.compressors.as_ref().map(parse_all).transpose()?,
                format,
                fortran_order: given.fortran_order,
                attributes,
                dimension_names: given.dimension_names,
                chunk_key_encoding: given.chunk_key_encoding.as_ref().map(parse).transpose()?,
            }))
        })
    }
}

pub fn format_of(number: i64) -> PyResult<Format> {
    match number {
        2 => Ok(Format::V2),
        3 => Ok(Format::V3),
        _ => Err(PyValueError::new_err(format!("zarr_format must be 2 or 3, not {number}"))),
    }
}
