//! Random numbers, as a hash of the seed, the number of the run and each element's position.
//!
//! No thread count changes them. A node without a seed takes it from the name of its output.

use std::f64::consts::TAU;

use tightfit_core::{
    DType,
    internal::{
        Accumulation,
        Binary::{Add, Div, Less, LessOrEqual, Mul, ShiftRight, Xor},
        Cumulative, Unary,
    },
};

use super::{Operator, many, one};
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Value},
        onnx::node::Node,
    },
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Bernoulli", bernoulli).limits(REPEATS),
    many("Dropout", dropout).wide().limits(REPEATS),
    one("Multinomial", multinomial).wide().limits(REPEATS),
    one("RandomNormal", |node| shaped(node, normal)).limits(REPEATS),
    one("RandomNormalLike", |node| like_input(node, normal)).limits(REPEATS),
    one("RandomUniform", |node| shaped(node, uniform)).limits(REPEATS),
    one("RandomUniformLike", |node| like_input(node, uniform)).limits(REPEATS),
];

const REPEATS: &str =
    "Each run draws [new numbers](#random-numbers), which are not those of other runtimes";

/// The increment of the SplitMix64 generator, and the shifts and factors that mix its state.
const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const MIXING: [(i64, u64); 2] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)];
/// As many as a `float32` holds.
const BITS: i64 = 24;

type Distribution = fn(&mut Node<'_>, &[Dim]) -> Result<Value>;

/// What the generator gives so many `steps` after `start`.
fn generate(graph: &mut Graph, start: Value, steps: Value) -> Result<Value> {
    let steps = graph.cast(steps, DType::U64)?;
    let distances = graph.with_size(Mul, steps, INCREMENT as i64)?;
    let mut state = graph.binary(Add, distances, start)?;
    for (shift, factor) in MIXING {
        let high = graph.with_size(ShiftRight, state, shift)?;
        let folded = graph.binary(Xor, state, high)?;
        state = graph.with_size(Mul, folded, factor as i64)?;
    }
    Ok(state)
}

/// Numbers from 0 up to 1, as `float32`. Each `stream` gives others.
fn draw(node: &mut Node<'_>, shape: &[Dim], stream: u64) -> Result<Value> {
    let seed = match node.attribute("seed") {
        Some(seed) => [
            seed.integer.to_le_bytes(),
            f64::from(seed.float).to_le_bytes(),
        ]
        .concat(),
        None => node.proto.outputs.concat().into_bytes(),
    };
    let graph = &mut *node.graph;
    let hash = twox_hash::XxHash3_128::oneshot_with_seed(stream, &seed) as i64;
    let mut state = graph.size_as(DType::U64, hash)?;
    let positions = graph.positions(&shape.iter().product(), 0)?;
    for steps in graph.occasion()?.into_iter().chain([positions]) {
        state = generate(graph, state, steps)?;
    }
    let bits = graph.with_size(ShiftRight, state, 64 - BITS)?;
    let whole = graph.cast(bits, DType::F32)?;
    let fractions = graph.with_number(Div, whole, 1 << BITS)?;
    graph.reshape(fractions, shape.to_vec())
}

fn uniform(node: &mut Node<'_>, shape: &[Dim]) -> Result<Value> {
    let (low, high) = (
        f64::from(node.float("low", 0.0)),
        f64::from(node.float("high", 1.0)),
    );
    let fractions = draw(node, shape, 0)?;
    node.graph
        .chain(fractions, &[(Mul, high - low), (Add, low)])
}

/// By the Box–Muller transform.
fn normal(node: &mut Node<'_>, shape: &[Dim]) -> Result<Value> {
    let (mean, scale) = (node.float("mean", 0.0), node.float("scale", 1.0));
    let (first, second, graph) = (
        draw(node, shape, 0)?,
        draw(node, shape, 1)?,
        &mut *node.graph,
    );
    let positive = graph.chain(first, &[(Mul, -1.0), (Add, 1.0)])?;
    let logarithm = graph.unary(Unary::Log, positive)?;
    let (square, angle) = (
        graph.with_number(Mul, logarithm, -2.0)?,
        graph.with_number(Mul, second, TAU)?,
    );
    let (radius, cosine) = (
        graph.unary(Unary::Sqrt, square)?,
        graph.unary(Unary::Cos, angle)?,
    );
    let standard = graph.binary(Mul, radius, cosine)?;
    graph.chain(standard, &[(Mul, scale.into()), (Add, mean.into())])
}

fn shaped(node: &mut Node<'_>, distribution: Distribution) -> Result<Value> {
    let shape: Vec<_> = node
        .required("shape")?
        .integers
        .iter()
        .copied()
        .map(Dim::Known)
        .collect();
    let numbers = distribution(node, &shape)?;
    node.graph
        .cast(numbers, node.dtype("dtype")?.unwrap_or(DType::F32))
}

fn like_input(node: &mut Node<'_>, distribution: Distribution) -> Result<Value> {
    let x = node.input(0)?;
    let numbers = distribution(node, &node.graph.shape(x))?;
    node.graph
        .cast(numbers, node.dtype("dtype")?.unwrap_or(node.graph[x].dtype))
}

fn bernoulli(node: &mut Node<'_>) -> Result<Value> {
    like_input(node, |node, shape| {
        let (fractions, chances) = (
            draw(node, shape, 0)?,
            node.graph.cast(node.input(0)?, DType::F32)?,
        );
        node.graph.binary(Less, fractions, chances)
    })
}

/// A sample is the number of classes whose running total of weight does not exceed a draw.
fn multinomial(node: &mut Node<'_>) -> Result<Value> {
    let (x, count, dtype) = (
        node.input(0)?,
        node.integer("sample_size", 1),
        node.dtype("dtype")?,
    );
    let [batch, classes] = node.graph.shape_of(x, "input")?;
    let (fractions, graph) = (
        draw(node, &[batch, count.into(), Dim::ONE], 0)?,
        &mut *node.graph,
    );
    graph.require_at_most(&Dim::ONE, &classes, || "it has a class".to_owned())?;
    let logits = graph.cast(x, DType::F32)?;
    let weights = graph.softmax(logits, 1, false)?;
    let totals = graph.cumulative(
        weights,
        1,
        Cumulative {
            accumulation: Accumulation::Sum,
            exclusive: false,
            reverse: false,
        },
    )?;
    let totals = graph.unsqueeze(totals, 1)?;
    let whole = graph.narrow(totals, 2, &classes - 1, 1)?;
    let draws = graph.binary(Mul, fractions, whole)?;
    let is_reached = graph.binary(Less, draws, totals)?;
    let samples = graph.first_greatest(is_reached, 2)?;
    let samples = graph.squeeze(samples, 2)?;
    graph.cast(samples, dtype.unwrap_or(DType::I32))
}

fn dropout(node: &mut Node<'_>) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let (shape, dtype) = (node.graph.shape(x), node.graph[x].dtype);
    if node.optional(2).is_none() || node.fixed_size(2)? == 0 {
        // Before operator set 10 the mask has the data's type.
        return Ok(vec![
            x,
            node.graph.filled(
                if node.opset < 10 { dtype } else { DType::Bool },
                1.0,
                &shape,
            )?,
        ]);
    }
    let ratio = match node.optional(1) {
        Some(_) => node.scalar(1)?,
        None => node.graph.number(dtype, 0.5)?,
    };
    let (fractions, graph) = (draw(node, &shape, 0)?, &mut *node.graph);
    let (fractions, ratio) = (graph.cast(fractions, dtype)?, graph.cast(ratio, dtype)?);
    let (is_kept, share) = (
        graph.binary(LessOrEqual, ratio, fractions)?,
        graph.chain(ratio, &[(Mul, -1.0), (Add, 1.0)])?,
    );
    let (scaled, zero) = (graph.binary(Div, x, share)?, graph.number(dtype, 0.0)?);
    Ok(vec![graph.select(is_kept, scaled, zero)?, is_kept])
}
