//! The kernels of quantised models, in plain Rust. They are written to be small as well as right,
//! since they go into firmware.

mod conv;
#[cfg(cortex)]
mod cortex;
mod depthwise;
#[cfg(target_arch = "aarch64")]
mod dotprod;
#[cfg(dsp)]
mod dsp;
#[cfg(helium)]
mod helium;
mod interpolate;
mod lstm;
pub(crate) mod maps;
mod matmul;
mod pair;
mod panel;
mod pool;
mod softmax;
pub(crate) mod staged;
mod sum;
mod taps;
mod total;
mod vectors;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use tightfit_core::{
    DType,
    internal::{Span, SpanMut},
};

/// Reads an `int8`, `uint8`, `int16` or `int32`.
#[inline(always)]
fn read(dtype: DType, bytes: Span<'_, u8>, index: usize) -> i32 {
    match dtype {
        DType::I8 => bytes.cast::<i8>().get(index).into(),
        DType::U8 => bytes.get(index).into(),
        DType::I16 => bytes.cast::<i16>().get(index).into(),
        _ => bytes.cast().get(index),
    }
}

/// Keeps the low bits.
#[inline(always)]
fn write(dtype: DType, bytes: SpanMut<'_, u8>, index: usize, value: i32) {
    match dtype {
        DType::I8 | DType::U8 => bytes.set(index, value as u8),
        DType::I16 => bytes.cast().set(index, value as i16),
        _ => bytes.cast().set(index, value),
    }
}

/// `sum / count`, with halves rounded away from zero.
fn rounded_quotient(sum: i32, count: u32) -> i32 {
    let magnitude = ((sum.unsigned_abs() + count / 2) / count.max(1)) as i32;
    if sum < 0 {
        magnitude.wrapping_neg()
    } else {
        magnitude
    }
}
