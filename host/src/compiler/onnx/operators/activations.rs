//! Activations, spelt out as arithmetic that the passes then fuse.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tightfit_core::internal::{
    Binary::{Add, Div, Equal, Less, LessOrEqual, Max, Min, Mul, Sub},
    Unary,
};

use super::{Operator, arithmetic::in_floats, map, one};
use crate::{
    Result,
    compiler::{
        graph::{Graph, Value},
        onnx::node::Node,
    },
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Celu", celu).wide(),
    one("Clip", clip).wide(),
    one("Elu", |node| {
        elu(node.graph, node.input(0)?, node.float("alpha", 1.0))
    })
    .wide(),
    one("GeGLU", |node| gated(node, gelu)).wide(),
    one("Gelu", gelu).wide(),
    one("HardSigmoid", hard_sigmoid).wide(),
    one("HardSwish", |node| {
        hard_swish_of(node.graph, node.input(0)?)
    })
    .wide(),
    one("Hardmax", |node| along_classes(node, hardmax)).wide(),
    one("LeakyRelu", leaky_relu).wide(),
    one("LogSoftmax", |node| {
        along_classes(node, |graph, x, axis| graph.softmax(x, axis, true))
    })
    .wide(),
    one("Mish", mish).wide(),
    one("PRelu", parametric_relu).wide(),
    one("Relu", |node| {
        node.graph.with_number(Max, node.input(0)?, 0.0)
    })
    .wide(),
    one("Selu", selu).wide(),
    one("Shrink", shrink).wide(),
    map("Sigmoid", Unary::Sigmoid),
    one("Softmax", |node| {
        along_classes(node, |graph, x, axis| graph.softmax(x, axis, false))
    })
    .wide(),
    map("Softplus", Unary::Softplus),
    one("Softsign", softsign).wide(),
    one("SwiGLU", |node| gated(node, swish)).wide(),
    one("Swish", swish).wide(),
    map("Tanh", Unary::Tanh),
    one("ThresholdedRelu", thresholded_relu).wide(),
];

fn clip(node: &mut Node<'_>) -> Result<Value> {
    let mut x = node.input(0)?;
    for (op, index, name) in [(Max, 1, "min"), (Min, 2, "max")] {
        if let Some(limit) = node.optional(index) {
            x = node.graph.binary(op, x, limit)?;
        } else if let Some(limit) = node.attribute(name) {
            x = node.graph.with_number(op, x, limit.float)?;
        }
    }
    Ok(x)
}

fn leaky_relu(node: &mut Node<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let slope = node
        .graph
        .number(node.graph[x].dtype, node.float("alpha", 0.01))?;
    node.graph.rectify(x, slope)
}

pub(super) fn hard_swish_of(graph: &mut Graph, x: Value) -> Result<Value> {
    let gate = ramp(graph, x, 1.0 / 6.0, 0.5)?;
    graph.binary(Mul, x, gate)
}

fn swish(node: &mut Node<'_>) -> Result<Value> {
    swish_of(node.graph, node.input(0)?, node.float("alpha", 1.0))
}

pub(super) fn swish_of(graph: &mut Graph, x: Value, alpha: f32) -> Result<Value> {
    let scaled = graph.with_number(Mul, x, alpha)?;
    let gate = graph.unary(Unary::Sigmoid, scaled)?;
    graph.binary(Mul, x, gate)
}

fn gelu(node: &mut Node<'_>) -> Result<Value> {
    let by_tanh = node.choice("approximate", &[("none", false), ("tanh", true)])?;
    gelu_of(node.graph, node.input(0)?, by_tanh)
}

pub(super) fn gelu_of(graph: &mut Graph, x: Value, by_tanh: bool) -> Result<Value> {
    let curve = if by_tanh {
        let (square, root) = (graph.binary(Mul, x, x)?, FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        let factor = graph.chain(square, &[(Mul, 0.044_715 * root), (Add, root)])?;
        let cubic = graph.binary(Mul, factor, x)?;
        graph.unary(Unary::Tanh, cubic)?
    } else {
        let scaled = graph.with_number(Mul, x, FRAC_1_SQRT_2)?;
        graph.unary(Unary::Erf, scaled)?
    };
    let gate = graph.chain(curve, &[(Add, 1.0), (Mul, 0.5)])?;
    graph.binary(Mul, x, gate)
}

fn parametric_relu(node: &mut Node<'_>) -> Result<Value> {
    let (x, mut slope) = (node.input(0)?, node.input(1)?);
    // Before broadcasting was defined, a vector of slopes went with the channels.
    if node.opset < 7 && node.graph.rank(slope) == 1 {
        slope = node
            .graph
            .followed_by(slope, node.graph.rank(x).saturating_sub(2))?;
    }
    node.graph.rectify(x, slope)
}

pub(super) fn elu(graph: &mut Graph, x: Value, alpha: f32) -> Result<Value> {
    let exponential = graph.unary(Unary::Exp, x)?;
    let negative = graph.chain(exponential, &[(Sub, 1.0), (Mul, alpha.into())])?;
    let is_negative = graph.with_number(Less, x, 0.0)?;
    graph.select(is_negative, negative, x)
}

fn selu(node: &mut Node<'_>) -> Result<Value> {
    let curve = elu(node.graph, node.input(0)?, node.float("alpha", 1.673_263_2))?;
    node.graph
        .with_number(Mul, curve, node.float("gamma", 1.050_701))
}

fn celu(node: &mut Node<'_>) -> Result<Value> {
    let (x, alpha, graph) = (node.input(0)?, node.float("alpha", 1.0), &mut *node.graph);
    let scaled = graph.with_number(Div, x, alpha)?;
    let dip = graph.unary(Unary::Expm1, scaled)?;
    let negative = graph.chain(dip, &[(Mul, alpha.into()), (Min, 0.0)])?;
    let positive = graph.with_number(Max, x, 0.0)?;
    graph.binary(Add, positive, negative)
}

pub(super) fn ramp(graph: &mut Graph, x: Value, slope: f32, middle: f32) -> Result<Value> {
    graph.chain(
        x,
        &[
            (Mul, slope.into()),
            (Add, middle.into()),
            (Max, 0.0),
            (Min, 1.0),
        ],
    )
}

fn hard_sigmoid(node: &mut Node<'_>) -> Result<Value> {
    ramp(
        node.graph,
        node.input(0)?,
        node.float("alpha", 0.2),
        node.float("beta", 0.5),
    )
}

fn mish(node: &mut Node<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let softened = node.graph.unary(Unary::Softplus, x)?;
    let gate = node.graph.unary(Unary::Tanh, softened)?;
    node.graph.binary(Mul, x, gate)
}

fn softsign(node: &mut Node<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let magnitude = node.graph.unary(Unary::Abs, x)?;
    let divisor = node.graph.with_number(Add, magnitude, 1.0)?;
    node.graph.binary(Div, x, divisor)
}

fn thresholded_relu(node: &mut Node<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let is_low = node
        .graph
        .with_number(LessOrEqual, x, node.float("alpha", 1.0))?;
    node.graph.number_where(is_low, 0.0, x)
}

fn shrink(node: &mut Node<'_>) -> Result<Value> {
    let (x, limit, bias) = (
        node.input(0)?,
        node.float("lambd", 0.5),
        node.float("bias", 0.0),
    );
    in_floats(node.graph, x, |graph, x| {
        let (raised, lowered) = (
            graph.with_number(Add, x, bias)?,
            graph.with_number(Sub, x, bias)?,
        );
        let (is_low, is_not_high) = (
            graph.with_number(Less, x, -limit)?,
            graph.with_number(LessOrEqual, x, limit)?,
        );
        let unless_low = graph.number_where(is_not_high, 0.0, lowered)?;
        graph.select(is_low, raised, unless_low)
    })
}

/// The activation of the first input, times the second.
fn gated(node: &mut Node<'_>, activation: fn(&mut Node<'_>) -> Result<Value>) -> Result<Value> {
    let gate = activation(node)?;
    let value =
        node.graph
            .require_shape(node.input(1)?, &node.graph.shape(gate), "second input")?;
    node.graph.binary(Mul, gate, value)
}

/// Before operator set 13, all axes from the given one on count as one.
fn along_classes(
    node: &mut Node<'_>,
    apply: fn(&mut Graph, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let x = node.input(0)?;
    let shape = node.graph.shape(x);
    if node.opset >= 13 {
        let axis = node.axis("axis", -1, shape.len())?;
        return apply(node.graph, x, axis);
    }
    let first = node.axis("axis", 1, shape.len())?;
    let lines = node.graph.merge(x, first..shape.len())?;
    let result = apply(node.graph, lines, first)?;
    node.graph.reshape(result, shape)
}

fn hardmax(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let winners = graph.first_greatest(x, axis)?;
    let positions = graph.positions(&graph.shape(x)[axis], graph.rank(x) - axis - 1)?;
    let wins = graph.binary(Equal, positions, winners)?;
    graph.cast(wins, graph[x].dtype)
}
