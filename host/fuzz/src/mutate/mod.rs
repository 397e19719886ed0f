//! Changes that keep a file's framing whole, so that they reach what interprets it.
//!
//! A changed byte seldom gives a large or negative number, which needs more bytes than the small
//! one that it replaces, and so a new length for everything around it.

pub mod image;
mod protobuf;

use fastrand::Rng;

pub use self::{image::image, protobuf::protobuf};

pub type Mutator = fn(&mut Vec<u8>, &mut Rng);

/// A number near `old`, a small one, or one at the edge of an integer type.
fn edge(old: i64, random: &mut Rng) -> i64 {
    const WIDTHS: [u32; 12] = [7, 8, 15, 16, 16, 30, 31, 31, 32, 32, 62, 63];
    match random.u8(..8) {
        0 => 0,
        1 | 2 => old.wrapping_add(random.i64(-2..=2)),
        3 => random.i64(-4..=4),
        4 => random.i64(1..=70),
        _ => {
            let power = 1i64 << WIDTHS[random.usize(..WIDTHS.len())];
            let sign = if random.u8(..4) == 0 { -1 } else { 1 };
            power.wrapping_add(random.i64(-2..=1)).wrapping_mul(sign)
        }
    }
}

fn edge_float(random: &mut Rng) -> f32 {
    const SIZES: [f32; 8] = [0.0, 1e-44, 1e-9, 0.5, 3.0, 1e10, f32::MAX, f32::INFINITY];
    let sign = if random.u8(..4) == 0 { -1.0 } else { 1.0 };
    random
        .choice(SIZES)
        .filter(|_| random.u8(..8) > 0)
        .map_or(f32::NAN, |size| sign * size)
}

fn pick<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    let index = random.choice(0..items.len())?;
    items.get_mut(index)
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f)))
}

fn put_varint(mut number: u64, bytes: &mut Vec<u8>) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Bytes with their length in front.
fn take_framed<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

fn put_framed(contents: &[u8], bytes: &mut Vec<u8>) {
    put_varint(contents.len() as u64, bytes);
    bytes.extend(contents);
}

/// Takes `bytes` for a row of varints, and replaces one.
fn change_varint(bytes: &mut Vec<u8>, random: &mut Rng) -> Option<()> {
    let within = random.choice(0..bytes.len())?;
    let previous = bytes[..within].iter().rposition(|byte| byte & 0x80 == 0);
    let (before, mut after) = bytes.split_at(previous.map_or(0, |at| at + 1));
    let (old, mut changed) = (take_varint(&mut after)?, before.to_vec());
    put_varint(edge(old as i64, random) as u64, &mut changed);
    changed.extend(after);
    *bytes = changed;
    Some(())
}

/// For flatbuffers. A length stands in several shapes, so it is sometimes changed in all of them.
#[allow(clippy::ptr_arg, reason = "it is a `Mutator`")]
pub fn words(file: &mut Vec<u8>, random: &mut Rng) {
    let words = file.as_chunks_mut().0;
    let Some(word) = pick(words, random) else {
        return;
    };
    let old = *word;
    let new = match random.u8(..8) {
        0 => edge_float(random).to_le_bytes(),
        _ => (edge(i32::from_le_bytes(old).into(), random) as i32).to_le_bytes(),
    };
    *word = new;
    if random.u8(..4) == 0 {
        words
            .iter_mut()
            .filter(|word| **word == old)
            .for_each(|word| *word = new);
    }
}
