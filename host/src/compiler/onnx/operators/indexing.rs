//! Operators that cut tensors up, join them, or pad them.

use tightfit_core::{
    DType,
    internal::Binary::{Max, Min, Modulo, Sub},
};

use super::{Operator, many, one};
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Value},
        onnx::node::{Node, resolve_axes},
    },
    error::{ensure, error},
};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", centre_crop),
    one("Concat", concat).moving(),
    one("Pad", pad).moving().limits(
        "Unless it is constant, a pad is no wider than its axis or 65,536, whichever is more",
    ),
    one("Slice", slice).moving(),
    many("Split", split).moving(),
];

/// Exporters write "to the end" as the largest 32-bit or 64-bit integer.
const ENDLESS: i64 = i32::MAX as i64;
/// tf2onnx writes it as this, which an axis could pass.
const FAR: i64 = 1_000_000_000;
/// The compiler works out where each element of a margin comes from, which takes memory.
const WIDEST_MARGIN: i64 = 1 << 16;

fn concat(node: &mut Node<'_>) -> Result<Value> {
    let parts = node.all_inputs()?;
    if node.opset >= 4 {
        node.required("axis")?;
    }
    let axis = node.axis("axis", 1, node.graph.rank(parts[0]))?;
    node.graph.concat(&parts, axis)
}

/// A position that counts from the end when it is negative, clamped to `low..=high`.
fn position(index: &Dim, length: &Dim, [low, high]: [&Dim; 2]) -> Dim {
    let from_start = match index.known() {
        Some(ENDLESS..) if length.known().is_none() => return high.clone(),
        Some(index) if index <= -ENDLESS && length.known().is_none() => return low.clone(),
        _ => index + length * (index * -1).greatest(&Dim::ZERO).least(&Dim::ONE),
    };
    from_start.greatest(low).least(high)
}

/// Where a forward slice starts and how far it goes, if it stops a fixed way from the end of a symbolic
/// axis. That distance names `length` once, where the difference of two clamped positions would double
/// the formula at each slice of a chain.
fn ending_near_the_end(start: &Dim, end: &Dim, length: &Dim) -> Option<(Dim, Dim)> {
    let first = start
        .known()
        .filter(|&first| first < ENDLESS && length.known().is_none())?;
    let dropped = match (end.known(), (length - end).known()) {
        (Some(end @ ..0), _) => (end > -ENDLESS).then(|| -end)?,
        (Some(ENDLESS..), _) => 0,
        // With more, a short axis would make `end` negative, and still leave something.
        (None, Some(dropped @ 0..=2)) => dropped,
        _ => length.is_at_most(end).then_some(0)?,
    };
    let start = position(start, length, [&Dim::ZERO, length]);
    match first {
        _ if first <= -ENDLESS => Some((start, length - dropped)),
        0.. => Some((start, length - first - dropped)),
        _ => {
            let tail = length.least(&(-first).into());
            (dropped == 0).then(|| (length - &tail, tail))
        }
    }
}

fn slice(node: &mut Node<'_>) -> Result<Value> {
    let mut x = node.input(0)?;
    let rank = node.graph.rank(x);
    let missing = || error!(Invalid, "its starts or ends are missing");
    let (starts, ends) = (
        node.list("starts", 1)?.ok_or_else(missing)?,
        node.list("ends", 2)?.ok_or_else(missing)?,
    );
    let axes = node
        .axes(3, rank)?
        .unwrap_or_else(|| (0..starts.len().min(rank)).collect());
    let steps = node
        .fixed_list("steps", 4)?
        .unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        Invalid,
        "its lists differ in length"
    );
    for (index, &axis) in axes.iter().enumerate() {
        let (length, step) = (
            node.graph[x].shape[axis].clone(),
            steps[index].clamp(-ENDLESS, ENDLESS),
        );
        ensure!(step != 0, Invalid, "a step is 0");
        let tame = |dim: &Dim| match dim.known().is_some() || node.graph.is_measured(dim) {
            true => dim.greatest(&(-1 << 60).into()).least(&(1 << 60).into()),
            false => dim.clone(),
        };
        let (start, mut end) = (tame(&starts[index]), tame(&ends[index]));
        if end.is(FAR) && length.known().is_none() {
            let claim = || format!("an axis of length {length} ends before {FAR}");
            node.graph.require_at_most(&length, &end, claim)?;
            end = ENDLESS.into();
        }
        let (start, distance) = if step > 0 {
            ending_near_the_end(&start, &end, &length).unwrap_or_else(|| {
                let [start, end] =
                    [start, end].map(|index| position(&index, &length, [&Dim::ZERO, &length]));
                (start.clone(), end - start)
            })
        } else {
            let last = &length - 1;
            let start = position(&start, &length, [&Dim::ZERO, &last]);
            (
                start.clone(),
                start - position(&end, &length, [&Dim::Known(-1), &last]),
            )
        };
        let count = distance.greatest(&Dim::ZERO).over_rounding_up(step.abs());
        x = node.graph.slice(x, axis, (start, step), count)?;
    }
    Ok(x)
}

fn split(node: &mut Node<'_>) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let axis = node.axis("axis", 0, node.graph.rank(x))?;
    let (length, parts) = (
        node.graph[x].shape[axis].clone(),
        node.proto.outputs.len() as i64,
    );
    let lengths = node.list("split", 1)?.unwrap_or_else(|| {
        let each = length.over_rounding_up(parts);
        let last = &length - &each * (parts - 1);
        std::iter::repeat_n(each, parts as usize - 1)
            .chain([last])
            .collect()
    });
    ensure!(
        lengths.len() as i64 == parts,
        Invalid,
        "it has {} lengths for {parts} outputs",
        lengths.len()
    );
    let claim = || format!("its parts add up to {length}");
    node.graph
        .require_zero(lengths.iter().sum::<Dim>() - &length, claim)?;
    lengths
        .iter()
        .try_for_each(|part| node.graph.require_at_most(&Dim::ZERO, part, claim))?;
    let mut start = Dim::ZERO;
    let cut = |length: Dim| {
        let end = &start + &length;
        node.graph
            .slice(x, axis, (std::mem::replace(&mut start, end), 1), length)
    };
    lengths.into_iter().map(cut).collect()
}

fn pad(node: &mut Node<'_>) -> Result<Value> {
    let (mut x, mode) = (node.input(0)?, node.text("mode", "constant"));
    let (rank, dtype) = (node.graph.rank(x), node.graph[x].dtype);
    let pads = node
        .list(if node.opset < 2 { "paddings" } else { "pads" }, 1)?
        .ok_or_else(|| error!(Invalid, "its pads are missing"))?;
    let axes = node.axes(3, rank)?.unwrap_or_else(|| (0..rank).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        Invalid,
        "it has {} pads for {} axes",
        pads.len(),
        axes.len()
    );
    let filler = match (node.optional(2), node.attribute("value")) {
        (Some(filler), _) => node.graph.reshape(filler, Vec::new())?,
        (None, Some(value)) => node.graph.number(dtype, value.float)?,
        (None, None) => node
            .graph
            .constant(dtype, Vec::new(), vec![0; dtype.size()].into())?,
    };
    let graph = &mut *node.graph;
    for (index, &axis) in axes.iter().enumerate() {
        let sides = [&pads[index], &pads[index + axes.len()]];
        // Negative pads crop.
        let [mut front, mut back] = sides.map(|pad| (pad * -1).greatest(&Dim::ZERO));
        let [mut before, mut after] = sides.map(|pad| pad.greatest(&Dim::ZERO));
        for (crop, opposite) in [(&mut front, &mut after), (&mut back, &mut before)] {
            // A crop that passes the whole axis goes on into the pad on the other side.
            if mode == "constant" && !opposite.is(0) {
                let excess = (&*crop - &graph[x].shape[axis]).greatest(&Dim::ZERO);
                (*crop, *opposite) = (&*crop - &excess, &*opposite - excess);
            }
        }
        let length = &graph[x].shape[axis] - &front - back;
        let mut parts = [front, length, before, after];
        if sides.iter().any(|pad| graph.is_measured(pad)) {
            let names = ["start", "kept", "before", "after"].map(|part| format!("{axis}.{part}"));
            graph.abbreviate(&names, &mut parts)?;
        }
        let [front, length, before, after] = parts;
        x = graph.slice(x, axis, (front, 1), length)?;
        if !before.is(0) || !after.is(0) {
            let [before, after] = margins(graph, x, axis, mode, filler, [before, after])?;
            x = graph.concat(&[before, x, after], axis)?;
        }
    }
    Ok(x)
}

/// What goes before and after `x` along `axis`.
fn margins(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    mode: &str,
    filler: Value,
    [before, after]: [Dim; 2],
) -> Result<[Value; 2]> {
    let length = graph[x].shape[axis].clone();
    let mut margin = |start: Dim, width: &Dim| {
        if mode == "constant" {
            let mut shape = graph.shape(x);
            shape[axis] = width.clone();
            return graph.broadcast(filler, &shape);
        }
        graph.require_at_most(&width.least(&Dim::ONE), &length, || {
            "the axis that it pads is not empty".to_owned()
        })?;
        let fits = graph.require_at_most(width, &length.greatest(&WIDEST_MARGIN.into()), || {
            format!("a pad of {width} is no wider than its axis, or than {WIDEST_MARGIN}")
        });
        fits.map_err(|cause| error!(Unsupported, "{cause}"))?;
        let outside = graph.sequence(start, Dim::ONE, width.clone())?;
        let sources = move_inside(graph, outside, &length, mode)?;
        graph.gather(x, axis, sources)
    };
    Ok([
        margin(&before * -1, &before)?,
        margin(length.clone(), &after)?,
    ])
}

/// The position inside an axis that each of `positions` beyond it repeats.
fn move_inside(graph: &mut Graph, positions: Value, length: &Dim, mode: &str) -> Result<Value> {
    match mode {
        "edge" => {
            let raised = graph.with_size(Max, positions, 0)?;
            graph.with_size(Min, raised, length - 1)
        }
        "wrap" => graph.with_size(Modulo, positions, length.greatest(&Dim::ONE)),
        "reflect" => {
            let period = graph.size_as(DType::I64, (length * 2 - 2).greatest(&Dim::ONE))?;
            let phase = graph.binary(Modulo, positions, period)?;
            let mirrored = graph.binary(Sub, period, phase)?;
            graph.binary(Min, phase, mirrored)
        }
        other => Err(error!(Invalid, "there is no mode `{other}`")),
    }
}

fn centre_crop(node: &mut Node<'_>) -> Result<Value> {
    let (mut x, lengths) = (node.input(0)?, node.sizes(1)?);
    let rank = node.graph.rank(x);
    let axes = node
        .integers("axes")
        .map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))?;
    ensure!(
        axes.len() == lengths.len(),
        Invalid,
        "it has {} lengths for {} axes",
        lengths.len(),
        axes.len()
    );
    for (axis, length) in axes.into_iter().zip(lengths) {
        let excess = &node.graph[x].shape[axis] - &length;
        let [cropped, padded] =
            [&excess * -1, excess].map(|part| (part * -1).greatest(&Dim::ZERO).over(2));
        x = node
            .graph
            .excerpt(x, axis, [cropped - padded, length], 0.0)?;
    }
    Ok(x)
}
