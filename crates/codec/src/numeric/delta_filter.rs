//! numcodecs' `delta`, for any pair of types: `np.diff` one way and `np.cumsum` the other.

use half::{bf16, f16};

use super::Number::{self, *};
use super::block::{cast, transform};
use super::{delta, lanes};
use crate::{Error, Result, Scratch};

/// Takes differences in `dtype`, then casts them.
pub fn encode(plain: &[u8], dtype: Number, out: &mut [u8], astype: Number) -> Result<()> {
    if dtype == astype {
        subtract(plain, out, dtype);
        return Ok(());
    }
    if let Some(first) = plain.get(..dtype.size()) {
        check_first(first, dtype, astype)?;
    }
    let mut differences = Scratch::new(plain.len())?;
    subtract(plain, &mut differences, dtype);
    cast(&differences, dtype, out, astype)
}

/// Sums in the type that holds both `astype` and `dtype`, then casts the sums.
pub fn decode(encoded: &[u8], astype: Number, out: &mut [u8], dtype: Number) -> Result<()> {
    let accumulator = astype.promote(dtype);
    if accumulator == dtype {
        return sum(encoded, astype, out, dtype);
    }
    let mut sums = Scratch::new(out.len() / dtype.size() * accumulator.size())?;
    sum(encoded, astype, &mut sums, accumulator)?;
    cast(&sums, accumulator, out, dtype)
}

/// NumPy assigns the first item alone, and then refuses one that a signed type cannot hold.
fn check_first(item: &[u8], dtype: Number, astype: Number) -> Result<()> {
    if !astype.is_signed() || dtype.promote(astype) == astype {
        return Ok(());
    }
    let end = (astype.range().end() + 1) as f64;
    let overflow =
        || Error::Invalid(format!("delta: the first item is outside the range of {astype}"));
    if (dtype, astype) == (U64, I64) {
        return lanes::all(item, |x: i64| x >= 0).then_some(()).ok_or_else(overflow);
    }
    transform(item, dtype, &mut [0; 8], F64, &|block| {
        block.all(|x| (-end..end).contains(&x.trunc())).then_some(()).ok_or_else(overflow)
    })
}

fn subtract(plain: &[u8], out: &mut [u8], dtype: Number) {
    if dtype.is_integer() {
        return delta::encode(dtype.size(), plain, out);
    }
    let Some((first, rest)) = plain.split_at_checked(dtype.size()) else { return };
    let (out_first, out) = out.split_at_mut(first.len());
    out_first.copy_from_slice(first);
    match dtype.component() {
        Bool => lanes::zip(rest, plain, out, |a: u8, b| u8::from((a != 0) != (b != 0))),
        F16 => lanes::zip(rest, plain, out, |a: f16, b| a - b),
        BF16 => lanes::zip(rest, plain, out, |a: bf16, b| a - b),
        F32 => lanes::zip(rest, plain, out, |a: f32, b| a - b),
        _ => lanes::zip(rest, plain, out, |a: f64, b| a - b),
    }
}

/// Floats are summed in order, since any other order would round differently.
fn sum(encoded: &[u8], astype: Number, out: &mut [u8], accumulator: Number) -> Result<()> {
    if astype == accumulator && astype.is_integer() {
        delta::decode(astype.size(), encoded, out);
        return Ok(());
    }
    cast(encoded, astype, out, accumulator)?;
    match accumulator {
        Bool => lanes::accumulate(out, |a: u8, b| u8::from(a | b != 0)),
        F16 => lanes::accumulate(out, |a: f16, b| a + b),
        BF16 => lanes::accumulate(out, |a: bf16, b| a + b),
        F32 => lanes::accumulate(out, |a: f32, b| a + b),
        F64 => lanes::accumulate(out, |a: f64, b| a + b),
        C64 => lanes::accumulate(out, |a: [f32; 2], b| [a[0] + b[0], a[1] + b[1]]),
        C128 => lanes::accumulate(out, |a: [f64; 2], b| [a[0] + b[0], a[1] + b[1]]),
        integer => delta::decode_in_place(integer.size(), out),
    }
    Ok(())
}
