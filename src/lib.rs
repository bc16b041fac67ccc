//! swath

#[allow(dead_code, unused_imports)]
mod base;
#[cfg(feature = "cli")]
pub mod cli;
#[allow(dead_code, unused_imports)]
mod engine;
mod layout;
pub mod record;
#[allow(dead_code, unused_imports)]
pub mod store;
pub mod wire;
#[allow(dead_code)]
pub mod zarr;

pub use base::cancel::{Cancel, set_interrupt_poll};
pub use base::error::{Error, ErrorKind, Result};
pub use base::settings::{Settings, parse_size};
pub use layout::{Index, IndexArray, Layout, Mask, Selection};
