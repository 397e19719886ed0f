//! Operators that need to know where each tap of each window lies.

use tightfit_core::{
    DType,
    internal::{
        Binary::{Add, And, Equal, Less, Max, Min, Modulo, Mul, Sub},
        Interpolation, Merge, Outside, Sample, Slide,
    },
};

use super::{
    Operator, one,
    sampling::sample,
    windows::{WINDOWS, channels_last, grouped_weights, pooling_window, slides, with_bias},
};
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Geometry, Graph, Value, padding_before},
        onnx::node::Node,
    },
    error::error,
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Col2Im", columns_to_image),
    one("DeformConv", deformable_conv).wide().limits(WINDOWS),
    one("MaxUnpool", max_unpool),
];

/// One spatial axis under a window.
struct Sweep {
    slide: Slide,
    length: Dim,
    count: Dim,
}

/// The windows of an image, seen as `[counts.., taps..]`.
struct Windows(Vec<Sweep>);

impl Windows {
    fn over(
        graph: &mut Graph,
        lengths: &[Dim],
        slides: &[Slide],
        geometry: Geometry,
    ) -> Result<Self> {
        let sweep = |(length, &slide): (&Dim, &Slide)| {
            Ok(Sweep {
                slide,
                length: length.clone(),
                count: graph.window_count(slide, geometry, length)?,
            })
        };
        lengths
            .iter()
            .zip(slides)
            .map(sweep)
            .collect::<Result<_>>()
            .map(Self)
    }

    fn counts(&self) -> Vec<Dim> {
        self.0.iter().map(|sweep| sweep.count.clone()).collect()
    }

    fn taps(&self) -> Vec<Dim> {
        self.0
            .iter()
            .map(|sweep| i64::from(sweep.slide.taps).into())
            .collect()
    }

    /// Where along `axis` each tap lies, which may be in the padding.
    fn positions(&self, graph: &mut Graph, axis: usize) -> Result<Value> {
        let (
            Sweep {
                slide,
                length,
                count,
            },
            spatial,
        ) = (&self.0[axis], self.0.len());
        let first = padding_before(*slide, length, count) * -1;
        let starts = graph.sequence(first, i64::from(slide.stride).into(), count.clone())?;
        let taps = graph.sequence(
            Dim::ZERO,
            i64::from(slide.dilation).into(),
            i64::from(slide.taps).into(),
        )?;
        let (starts, taps) = (
            graph.followed_by(starts, 2 * spatial - axis - 1)?,
            graph.followed_by(taps, spatial - axis - 1)?,
        );
        graph.binary(Add, starts, taps)
    }

    /// Likewise, with each tap in the padding moved to the nearest of its window that is not.
    fn positions_inside(&self, graph: &mut Graph, axis: usize) -> Result<Value> {
        let (positions, sweep) = (self.positions(graph, axis)?, &self.0[axis]);
        let dilation = i64::from(sweep.slide.dilation);
        let lowest = graph.with_size(Modulo, positions, dilation)?;
        let beyond = graph.with_size(Sub, positions, &sweep.length)?;
        let phase = graph.with_size(Modulo, beyond, dilation)?;
        let highest = graph.with_size(Add, phase, &sweep.length - dilation)?;
        let raised = graph.binary(Max, positions, lowest)?;
        let lowered = graph.binary(Min, raised, highest)?;
        graph.with_size(Max, lowered, 0)
    }

    /// The offset of each tap in a dense image whose axes are in `order`, the outermost first.
    fn offsets(&self, graph: &mut Graph, order: impl Iterator<Item = usize>) -> Result<Value> {
        let mut offsets = graph.size_as(DType::I64, 0)?;
        for axis in order {
            let (outer, own) = (
                graph.with_size(Mul, offsets, &self.0[axis].length)?,
                self.positions_inside(graph, axis)?,
            );
            offsets = graph.binary(Add, outer, own)?;
        }
        self.as_matrix(graph, offsets)
    }

    /// `[windows, taps]`.
    fn as_matrix(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let whole = graph.broadcast(x, &[self.counts(), self.taps()].concat())?;
        graph.reshape(
            whole,
            vec![self.counts().iter().product(), self.taps().iter().product()],
        )
    }
}

/// The second output of `MaxPool`: where in the whole input each maximum lies.
pub(super) fn max_positions(node: &mut Node<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let shape = node.graph.shape(x);
    let (spatial, by_columns) = (shape.len() - 2, node.flag("storage_order", false));
    let ((slides, geometry), graph) = (pooling_window(node, spatial)?, &mut *node.graph);
    let windows = Windows::over(graph, &shape[2..], &slides, geometry)?;
    let (offsets, planes) = (
        windows.offsets(graph, 0..spatial)?,
        graph.merge(x, 2..shape.len())?,
    );
    let candidates = graph.gather(planes, 2, offsets)?;
    let winners = graph.first_greatest(candidates, 3)?;

    let reported = if by_columns {
        windows.offsets(graph, (0..spatial).rev())?
    } else {
        offsets
    };
    let [count, taps] = graph.shape_of(reported, "windows")?;
    let (firsts, winners) = (
        graph.sequence(Dim::ZERO, taps, count)?,
        graph.squeeze(winners, 3)?,
    );
    let (picks, reported) = (
        graph.binary(Add, winners, firsts)?,
        graph.merge(reported, 0..2)?,
    );
    let in_plane = graph.gather(reported, 0, picks)?;
    let in_whole = graph.add_positions(&graph.shape(planes), 0..2, in_plane)?;
    graph.regroup(in_whole, 2..3, &windows.counts())
}

fn max_unpool(node: &mut Node<'_>) -> Result<Value> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let (_, spatial) = channels_last(node.graph, x)?;
    let mut shape = node.graph.shape(x);
    for (length, slide) in shape[2..].iter_mut().zip(pooling_window(node, spatial)?.0) {
        *length = node
            .graph
            .window_count(slide, Geometry::Transposed, length)?;
    }
    if node.optional(2).is_some() {
        shape = node.sizes(2)?;
    }
    let zeros = node.graph.filled(node.graph[x].dtype, 0.0, &shape)?;
    node.graph
        .scatter(Merge::Replace, (zeros, shape.len()), indices, x)
}

fn columns_to_image(node: &mut Node<'_>) -> Result<Value> {
    let (x, lengths) = (node.input(0)?, node.sizes(1)?);
    let taps = node
        .fixed_list("", 2)?
        .filter(|taps| taps.len() == lengths.len());
    let taps = taps.ok_or_else(|| error!(Invalid, "its blocks and image differ in rank"))?;
    let (slides, graph) = (slides(node, &taps)?, &mut *node.graph);
    let ([batch, depth, _], dtype) = (graph.shape_of(x, "input")?, graph[x].dtype);
    let windows = Windows::over(graph, &lengths, &slides, Geometry::Floor)?;
    // Taps in the padding all land on one spare pixel after the image.
    let (mut offsets, pixels) = (
        windows.offsets(graph, 0..lengths.len())?,
        lengths.iter().product::<Dim>(),
    );
    let spare = graph.size_as(DType::I64, &pixels)?;
    for (axis, length) in lengths.iter().enumerate() {
        let (real, inside) = (
            windows.positions(graph, axis)?,
            windows.positions_inside(graph, axis)?,
        );
        let (is_unmoved, is_before_end) = (
            graph.binary(Equal, real, inside)?,
            graph.with_size(Less, real, length)?,
        );
        let is_inside = graph.binary(And, is_unmoved, is_before_end)?;
        let is_inside = windows.as_matrix(graph, is_inside)?;
        offsets = graph.select(is_inside, offsets, spare)?;
    }
    let taps = windows.taps().iter().product::<Dim>();
    let channels = depth.over(&taps);
    let opened = graph.regroup(x, 1..2, &[channels.clone(), taps])?;
    let updates = graph.transpose(opened, &[3, 2, 0, 1])?;
    let zeros = graph.filled(dtype, 0.0, &[&pixels + 1, batch, channels])?;
    let sums = graph.scatter(Merge::Add, (zeros, 1), offsets, updates)?;
    let image = graph.narrow(sums, 0, 0, pixels)?;
    let image = graph.move_axis(image, 0, 2)?;
    graph.regroup(image, 2..3, &lengths)
}

/// Samples every tap, and then multiplies.
fn deformable_conv(node: &mut Node<'_>) -> Result<Value> {
    let (x, spatial) = channels_last(node.graph, node.input(0)?)?;
    let (shape, (weights, slides)) = (node.graph.shape(x), grouped_weights(node, spatial)?);
    let windows = Windows::over(node.graph, &shape[1..=spatial], &slides, Geometry::Floor)?;
    let (samples, graph) = (displaced_taps(node, x, &windows)?, &mut *node.graph);
    let groups = graph[weights].shape[0].clone();
    let grouped = graph.regroup(
        samples,
        3..4,
        &[groups.clone(), shape[spatial + 1].over(groups)],
    )?;
    let lines = graph.transpose(grouped, &[0, 3, 1, 2, 4])?;
    let matrix = graph.move_axis(weights, spatial + 2, spatial + 1)?;
    let (lines, matrix) = (
        graph.merge(lines, 3..5)?,
        graph.merge(matrix, 1..spatial + 2)?,
    );
    let products = graph.matmul(lines, matrix)?;
    let pixels = graph.transpose(products, &[0, 2, 1, 3])?;
    let pixels = graph.merge(pixels, 2..4)?;
    let result = graph.regroup(pixels, 1..2, &windows.counts())?;
    with_bias(node, result, 3)
}

/// `[batch, windows, taps, channels]` of the channels-last `x`, moved and masked as the node says.
fn displaced_taps(node: &mut Node<'_>, x: Value, windows: &Windows) -> Result<Value> {
    let (groups, shifts, mask) = (
        node.integer("offset_group", 1),
        node.input(2)?,
        node.optional(4),
    );
    let (spatial, graph) = (windows.0.len(), &mut *node.graph);
    let (batch, taps) = (
        graph[x].shape[0].clone(),
        windows.taps().iter().product::<Dim>(),
    );
    let (images, count) = (&batch * groups, windows.counts().iter().product::<Dim>());
    let grouped = graph.ungroup(x, spatial + 1, groups)?;
    let grouped = graph.move_axis(grouped, spatial + 1, 1)?;
    let mut by_tap = |values: Value, parts: i64| {
        let opened = graph.reshape(
            values,
            vec![images.clone(), taps.clone(), parts.into(), count.clone()],
        )?;
        graph.transpose(opened, &[0, 3, 1, 2])
    };
    let (shifts, mask) = (
        by_tap(shifts, spatial as i64)?,
        mask.map(|mask| by_tap(mask, 1)).transpose()?,
    );
    let mut coordinates = Vec::new();
    for axis in (0..spatial).rev() {
        let positions = windows.positions(graph, axis)?;
        let positions = windows.as_matrix(graph, positions)?;
        let (positions, shift) = (
            graph.cast(positions, DType::F32)?,
            graph.at(shifts, 3, axis as i64)?,
        );
        coordinates.push(graph.binary(Add, positions, shift)?);
    }
    let (grouped, points) = (graph.merge(grouped, 0..2)?, graph.stack(&coordinates, 3)?);
    let mut samples = sample(
        graph,
        grouped,
        points,
        Sample {
            interpolation: Interpolation::Linear,
            outside: Outside::Zeros,
        },
    )?;
    if let Some(mask) = mask {
        samples = graph.binary(Mul, samples, mask)?;
    }
    let samples = graph.regroup(samples, 0..1, &[batch, groups.into()])?;
    let samples = graph.move_axis(samples, 1, 3)?;
    graph.merge(samples, 3..5)
}
