//! Standalone pco streams, as numcodecs' `pcodec` stores them.

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice, try_cast_slice_mut};
use half::f16;
use pco::ChunkConfig;
use pco::data_types::{Number as PcoNumber, NumberType};
use pco::errors::PcoError;
use pco::standalone::{FileDecompressor, simple_compress, simple_decompress_into};

use super::Number;
use crate::{Error, Result, Scratch};

const MAX_LEVEL: usize = 12;

pub fn takes(number: Number) -> bool {
    number.is_integer() || (number.is_float() && number != Number::BF16)
}

pub fn validate_level(level: usize) -> Result<()> {
    if level > MAX_LEVEL {
        return Err(Error::Invalid(format!("pcodec: level {level} is not in 0..={MAX_LEVEL}")));
    }
    Ok(())
}

pub fn encode(level: usize, plain: &[u8], dtype: Number, out: &mut Scratch) -> Result<()> {
    let compress = match dtype {
        Number::I8 => compress::<i8>,
        Number::I16 => compress::<i16>,
        Number::I32 => compress::<i32>,
        Number::I64 => compress::<i64>,
        Number::U8 => compress::<u8>,
        Number::U16 => compress::<u16>,
        Number::U32 => compress::<u32>,
        Number::U64 => compress::<u64>,
        Number::F16 => compress::<f16>,
        Number::F32 => compress::<f32>,
        _ => compress::<f64>,
    };
    let config = ChunkConfig::default().with_compression_level(level).with_enable_8_bit(true);
    out.append(&compress(plain, &config)?)
}

/// The stream's type may not be the array's: after `bitround`, numcodecs sees floats as integers.
pub fn decode(encoded: &[u8], out: &mut [u8]) -> Result<()> {
    let (header, chunks) = FileDecompressor::new(encoded).map_err(corrupt)?;
    let decompress = match header.peek_number_type_or_termination(chunks).map_err(corrupt)? {
        Some(NumberType::I8) => decompress::<i8>,
        Some(NumberType::I16) => decompress::<i16>,
        Some(NumberType::I32) => decompress::<i32>,
        Some(NumberType::I64) => decompress::<i64>,
        Some(NumberType::U16) => decompress::<u16>,
        Some(NumberType::U32) => decompress::<u32>,
        Some(NumberType::U64) => decompress::<u64>,
        Some(NumberType::F16) => decompress::<f16>,
        Some(NumberType::F32) => decompress::<f32>,
        Some(NumberType::F64) => decompress::<f64>,
        _ => decompress::<u8>,
    };
    if decompress(encoded, out)? != Some(out.len()) {
        let expected = out.len();
        return Err(Error::Corrupt(format!("pcodec: the stream does not hold {expected} bytes")));
    }
    Ok(())
}

fn compress<T: PcoNumber + Pod>(plain: &[u8], config: &ChunkConfig) -> Result<Vec<u8>> {
    let mut aligned = Scratch::default();
    let items: &[T] = match try_cast_slice(plain) {
        Ok(items) => items,
        Err(_) if plain.is_empty() => &[],
        Err(_) => {
            aligned.append(plain)?;
            cast_slice(&aligned)
        }
    };
    simple_compress(items, config).map_err(|error| Error::Invalid(format!("pcodec: {error}")))
}

/// Returns the size of all that the stream holds, or `None` if that is more than fits.
fn decompress<T: PcoNumber + Pod>(encoded: &[u8], out: &mut [u8]) -> Result<Option<usize>> {
    let progress = if let Ok(items) = try_cast_slice_mut::<u8, T>(out) {
        simple_decompress_into(encoded, items).map_err(corrupt)?
    } else {
        let mut aligned = Scratch::new(out.len() - out.len() % size_of::<T>())?;
        let items = cast_slice_mut::<u8, T>(&mut aligned);
        let progress = simple_decompress_into(encoded, items).map_err(corrupt)?;
        out[..aligned.len()].copy_from_slice(&aligned);
        progress
    };
    Ok(progress.finished.then_some(progress.n_processed * size_of::<T>()))
}

fn corrupt(error: PcoError) -> Error {
    Error::Corrupt(format!("pcodec: {error}"))
}
