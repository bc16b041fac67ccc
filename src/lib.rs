//! swath

#[allow(dead_code, unused_imports)]
mod base;
#[allow(dead_code, unused_imports)]
mod engine;
pub mod record;
#[allow(dead_code, unused_imports)]
pub mod store;

pub use base::cancel::{Cancel, set_interrupt_poll};
pub use base::error::{Error, ErrorKind, Result};
pub use base::settings::{Settings, parse_size};
