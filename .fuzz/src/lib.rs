//! What the fuzz targets share.

use swath::zarr::{Array, Destination};
use swath::{ErrorKind, Layout, Result, Selection, Settings};

/// Keeps all work on the calling thread, so that an input always takes the same path.
pub fn use_one_thread() {
    Settings { threads: 1, memory: 64 << 20, sync: false }.apply().unwrap();
}

/// The value, unless the input was refused. A refusal must not be put down to a bug.
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}

/// The bytes of each selected element, whatever the array's type.
pub fn read(array: &Array, selection: &Selection) -> Result<Vec<Vec<u8>>> {
    let Some(size) = array.metadata().data_type().size() else {
        return Ok(array.read_strings(selection)?.0.iter().map(<[u8]>::to_vec).collect());
    };
    let layout = Layout::c_order(selection.shape(), size)?;
    let mut bytes = vec![0; layout.extent().len()];
    array.read_bytes(selection, Destination::new(&mut bytes, layout))?;
    Ok(bytes.chunks(size.max(1)).map(<[u8]>::to_vec).collect())
}

/// Writes one value to all of `selection`.
pub fn write(array: &Array, selection: &Selection) -> Result<()> {
    use swath::zarr::Values;
    match array.metadata().data_type().size() {
        Some(size) => {
            let item = vec![1; size];
            array.write_values(selection, Values::bytes(&item, Layout::c_order(&[], size)?))
        }
        None => array.write_values(selection, Values::strings(&[b"text"], &[])?),
    }
}
