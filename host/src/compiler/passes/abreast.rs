//! Has a convolution with few output channels compute several neighbouring pixels as one.
//!
//! Its columns then fill a panel. The window grows to cover all those pixels, and each has zeros for
//! the taps that are not its own.

use tightfit_core::{
    DType, Target,
    internal::{Conv, PANEL, Padding, Primitive, Slide, Tiles, Window},
};

use super::Uses;
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Value},
    },
};

/// The products must fall by this factor, since vectors narrower than a panel were wasting less.
const LEAST_GAIN: f64 = 1.4;
/// Where the width may not divide, the result is a slice, which may have to be copied.
const LEAST_GAIN_IF_SLICED: f64 = 2.0;
/// The least width of the output, in pixels that are computed as one.
const LEAST_WIDTH: i128 = 4;
/// Pixels times depth. A smaller layer takes microseconds either way.
const LEAST_WORK: i128 = 1 << 16;
/// Each tap has an entry in the scratch.
const MOST_TAPS: usize = 1024;
/// Of the widened weights, which is 512 KiB of them.
const MOST_DEPTH: usize = 8192;

pub(super) fn widen(graph: &mut Graph, _: &Uses, value: Value) -> Result<Option<Value>> {
    let node = graph[value].clone();
    let (Some(Primitive::Conv(conv)), Target::Host) = (node.primitive(), graph.target) else {
        return Ok(None);
    };
    let (Some(matrix), Some(columns @ 1..)) =
        (graph.unpack(node.inputs[1]), node.shape[3].length())
    else {
        return Ok(None);
    };
    let (pixels, [down, across]) = (PANEL / columns, conv.window.0);
    let is_plain = !conv.transposed && !conv.epilogue.residual && graph[matrix].shape[0].is(1);
    let [height, width] = [1, 2].map(|axis| node.shape[axis].bounds().high);
    let depth = conv.window.taps() as i128 * i128::from(conv.depth);
    let pays = pixels > 1
        && width >= LEAST_WIDTH * pixels as i128
        && height.saturating_mul(width).saturating_mul(depth) >= LEAST_WORK;
    if !(is_plain && pays && graph[matrix].is_constant) {
        return Ok(None);
    }
    let widths = [&graph[node.inputs[0]].shape[2], &node.shape[2]];
    let window = widened(across, pixels, widths).map(|across| Window([down, across]));
    let most_taps = MOST_TAPS.min(MOST_DEPTH / conv.depth as usize);
    let Some(window) = window.filter(|window| window.taps() <= most_taps) else {
        return Ok(None);
    };

    let mut inputs = vec![node.inputs[0], staggered(graph, conv, matrix, pixels)?];
    if let Some(bias) = conv.epilogue.bias_input() {
        let bias = graph.broadcast(node.inputs[bias], &node.shape[3..])?;
        inputs.push(graph.concat(&vec![bias; pixels], 0)?);
    }
    let primitive = Conv {
        window,
        tiles: Tiles::for_runs(window.taps()),
        ..conv.clone()
    };
    let (pixels, mut shape) = (pixels as i64, node.shape.clone());
    let count = node.shape[2].over_rounding_up(pixels);
    (shape[2], shape[3]) = (count.clone(), &node.shape[3] * pixels);
    let together = graph.compute(primitive.into(), inputs, shape.clone())?;
    (shape[2], shape[3]) = (count * pixels, node.shape[3].clone());
    let apart = graph.reshape(together, shape)?;
    graph
        .slice(apart, 2, (Dim::ZERO, 1), node.shape[2].clone())
        .map(Some)
}

/// The window over `pixels` outputs, if it saves enough. The widths are the input's and the output's.
fn widened(slide: Slide, pixels: usize, widths: [&Dim; 2]) -> Option<Slide> {
    let pixels = u16::try_from(pixels).ok()?;
    let stride = slide.stride.checked_mul(pixels)?;
    let taps = slide.taps.checked_add(stride - slide.stride)?;
    let gain = f64::from(slide.taps) * f64::from(pixels) / f64::from(taps);
    let least = match widths[1].length() {
        Some(width) if width.is_multiple_of(pixels.into()) => LEAST_GAIN,
        _ => LEAST_GAIN_IF_SLICED,
    };
    (slide.dilation == 1 && gain >= least).then_some(())?;
    let (before, after) = match slide.padding {
        Padding::SameUpper | Padding::SameLower if slide.stride > 1 => {
            slide.pads(widths[0].length()?, widths[1].length()?)
        }
        // It does not depend on the widths.
        _ => slide.pads(1, 1),
    };
    Some(Slide {
        taps,
        stride,
        dilation: 1,
        padding: Padding::Fixed(before.try_into().ok()?, after.try_into().ok()?),
    })
}

/// The packed weights, with the columns of each pixel a stride further along the window.
fn staggered(graph: &mut Graph, conv: &Conv, matrix: Value, pixels: usize) -> Result<Value> {
    let ([down, across], columns) = (conv.window.0, graph[matrix].shape[2].clone());
    let with_taps = |taps: i64| {
        let known = [down.taps.into(), taps, conv.depth.into()].map(Dim::Known);
        [&known[..], std::slice::from_ref(&columns)].concat()
    };
    let weights = graph.reshape(matrix, with_taps(across.taps.into()))?;
    let last = pixels as i64 - 1;
    let shifted = (0..=last).map(|pixel| {
        let [before, after] = [pixel, last - pixel].map(|steps| steps * i64::from(across.stride));
        let before = graph.filled(DType::F32, 0.0, &with_taps(before))?;
        let after = graph.filled(DType::F32, 0.0, &with_taps(after))?;
        graph.concat(&[before, weights, after], 1)
    });
    let shifted = shifted.collect::<Result<Vec<_>>>()?;
    let all = graph.concat(&shifted, 3)?;
    let shape = graph.shape(all);
    let depth = shape[..3].iter().product();
    let matrix = graph.reshape(all, vec![Dim::ONE, depth, shape[3].clone()])?;
    graph.pack(matrix)
}
