//! `swath cat`.

use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::Outcome;
use super::console::{Console, printable_json};
use super::stores::Stores;
use crate::base::error::Printable;
use crate::record::{Part, Reader, ReaderOptions, Records};
use crate::{Error, Result};

/// Print records, each followed by a newline
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  swath cat train.array_record --records 0,10:20,-1
  swath cat photos.array_record --records 7 --raw > 7.jpg")]
pub struct Args {
    /// Record files, whose records are numbered as one list
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Numbers and START:END ranges, as in Python: from 0, or from the end if negative [default: all]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    records: Vec<Choice>,
    /// Print the records' bytes and nothing else. On a terminal, control characters are still escaped
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print a line of JSON for each record: its index, and its text or else its base64
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    stores: Stores,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let parts = args.files.iter().map(|path| args.stores.locate(path).map(Part::from));
    let reader =
        Reader::open_parts(&parts.collect::<Outcome<Vec<_>>>()?, ReaderOptions::default())?;
    let choices =
        if args.records.is_empty() { &[Choice::Range(None, None)] } else { &args.records[..] };
    let ranges =
        choices.iter().map(|choice| choice.among(reader.len())).collect::<Result<Vec<_>>>()?;
    let is_terminal = io::stdout().is_terminal();
    for range in ranges {
        for (index, record) in range.clone().zip(Records::new(reader.clone(), range)) {
            let record = record?;
            if args.json {
                let line = match std::str::from_utf8(&record) {
                    Ok(text) => json!({"index": index, "text": text}),
                    Err(_) => json!({"index": index, "base64": BASE64_STANDARD.encode(&record)}),
                };
                write!(console, "{}", printable_json(&line.to_string()))?;
            } else if is_terminal {
                for chunk in record.utf8_chunks() {
                    write!(
                        console,
                        "{}{}",
                        Printable(chunk.valid()),
                        chunk.invalid().escape_ascii()
                    )?;
                }
            } else {
                console.write_all(&record)?;
            }
            if !args.raw {
                writeln!(console)?;
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Choice {
    One(i64),
    Range(Option<i64>, Option<i64>),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse().map_err(|_| "expected a number or START:END");
        let bound = |text: &str| (!text.trim().is_empty()).then(|| number(text)).transpose();
        Ok(match text.split_once(':') {
            Some((start, end)) => Self::Range(bound(start)?, bound(end)?),
            None => Self::One(number(text)?),
        })
    }
}

impl Choice {
    /// A range is cut to the records that there are, but a single number must be one of them.
    fn among(self, len: u64) -> Result<Range<u64>> {
        let place =
            |index: i64| if index < 0 { len.checked_add_signed(index) } else { Some(index as u64) };
        let clamped = |index| place(index).unwrap_or(0).min(len);
        match self {
            Self::Range(start, end) => Ok(start.map_or(0, clamped)..end.map_or(len, clamped)),
            Self::One(index) => {
                place(index).filter(|&at| at < len).map(|at| at..at + 1).ok_or_else(|| {
                    Error::index(format!("record {index} is out of range: there are {len}"))
                })
            }
        }
    }
}
