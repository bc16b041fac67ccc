//! Numbers and tables as people read them.
#![allow(dead_code)]

use std::fmt::Display;

use indicatif::{DecimalBytes, HumanCount};

/// `1.50 MB`.
pub fn size(nbytes: u64) -> impl Display {
    DecimalBytes(nbytes)
}

/// `1 record`, `12,000 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
