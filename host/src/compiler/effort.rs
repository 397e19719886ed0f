//! Roughly how much arithmetic a step is, for refusing those that would never end.

use tightfit_core::internal::{Primitive, View, Window};

/// In elements touched and multiply-adds. `views` are the step's operands, the output last.
pub fn effort(primitive: &Primitive, views: &[&View]) -> u64 {
    let product = |lengths: &[usize]| {
        let lengths = lengths.iter().map(|&length| length as u64);
        lengths.fold(1, u64::saturating_mul)
    };
    let Some((output, inputs)) = views.split_last() else {
        return 0;
    };
    let length = |input: usize, axis: usize| {
        let length = inputs.get(input).and_then(|view| view.dims.get(axis));
        length.copied().unwrap_or(1)
    };
    let line = inputs.first().map_or(1, |view| view.line_length());
    let under = |window: &Window, depth: u32| [window.taps(), depth as usize];
    // What goes into each element of the result.
    let depth = match primitive {
        Primitive::Conv(conv) => under(&conv.window, conv.depth),
        Primitive::QuantisedConv(conv) => under(&conv.window, conv.depth),
        Primitive::Depthwise(conv) => under(&conv.window, 1),
        Primitive::QuantisedDepthwise(conv) => under(&conv.window, 1),
        Primitive::Pooling(pooling) => under(&pooling.window, 1),
        Primitive::QuantisedPooling(pooling) => under(&pooling.window, 1),
        Primitive::IntegerProduct(product) => match &product.window {
            Some(window) => under(window, product.depth),
            None => [line, 1],
        },
        Primitive::MatMul(_)
        | Primitive::QuantisedMatMul(_)
        | Primitive::NarrowMatMul(_)
        | Primitive::Recurrent(_)
        | Primitive::LinearAttention(_) => [line, 1],
        Primitive::Attention(_) => [length(1, 1), 2],
        // A sample reads two pixels along each axis. Left to itself, a side has up to two for each pixel.
        Primitive::RoiAlign(align) if align.samples > 0 => [2 * usize::from(align.samples); 2],
        Primitive::RoiAlign(_) => {
            [1, 2].map(|axis| length(0, axis).saturating_add(4).saturating_mul(4))
        }
        _ => [1, 1],
    };
    // A lookup reads only the rows that it picks.
    let unread = usize::from(matches!(primitive, Primitive::Gather(_)));
    let read = inputs.iter().skip(unread).map(|view| product(&view.dims));
    read.fold(
        product(&output.dims).saturating_mul(product(&depth)),
        u64::saturating_add,
    )
}
