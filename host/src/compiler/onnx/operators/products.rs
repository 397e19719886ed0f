//! Matrix products.

use tightfit_core::internal::{
    Binary::{Add, Div, Equal, Mul, Sub},
    Unary,
};

use super::{Operator, arithmetic::in_floats, einsum::einsum, one};
use crate::{
    Result,
    compiler::{
        dim::{Dim, show},
        graph::{Graph, Value},
        onnx::node::Node,
    },
    error::error,
};

pub(super) const OPERATORS: &[Operator] = &[
    one("Det", determinant)
        .wide()
        .limits("A fixed size of at most 64"),
    one("Einsum", einsum)
        .wide()
        .limits("Operands are multiplied from left to right"),
    one("Gemm", gemm).wide(),
    one("GroupedMatMul", grouped)
        .wide()
        .limits("Multiplies every token by every group, and then picks"),
    one("MatMul", |node| {
        node.graph.matmul(node.input(0)?, node.input(1)?)
    })
    .wide(),
];

/// Elimination is unrolled, at a few steps for each row.
const LARGEST_DETERMINANT: i64 = 64;

/// An input, with its last two axes swapped if attribute `flag` says so.
fn operand(node: &mut Node<'_>, index: usize, flag: &str) -> Result<Value> {
    let x = node.input(index)?;
    match node.graph.rank(x) {
        rank @ 2.. if node.flag(flag, false) => node.graph.move_axis(x, rank - 1, rank - 2),
        _ => Ok(x),
    }
}

fn gemm(node: &mut Node<'_>) -> Result<Value> {
    let (a, b) = (operand(node, 0, "transA")?, operand(node, 1, "transB")?);
    node.graph.shape_of::<2>(b, "second input")?;
    let (alpha, beta) = (node.float("alpha", 1.0), node.float("beta", 1.0));
    let (addend, graph) = (node.optional(2).filter(|_| beta != 0.0), &mut *node.graph);
    let scaled = |graph: &mut Graph, x, factor: f32| match factor {
        1.0 => Ok(x),
        _ => in_floats(graph, x, |graph, x| graph.with_number(Mul, x, factor)),
    };
    let product = graph.matmul(a, b)?;
    let product = scaled(graph, product, alpha)?;
    let Some(addend) = addend else {
        return Ok(product);
    };
    let addend = scaled(graph, addend, beta)?;
    graph.binary(Add, product, addend)
}

fn grouped(node: &mut Node<'_>) -> Result<Value> {
    let (tokens, weights, choices) = (node.input(0)?, operand(node, 1, "transB")?, node.input(2)?);
    let (bias, graph) = (node.optional(3), &mut *node.graph);
    let ([count, _], [groups, _, columns]) = (
        graph.shape_of(tokens, "input")?,
        graph.shape_of(weights, "weights")?,
    );
    let [_, selections] = graph.shape_of(choices, "indices")?;
    let choices = graph.require_shape(choices, &[count.clone(), selections], "indices")?;
    let side_by_side = graph.transpose(weights, &[1, 0, 2])?;
    let side_by_side = graph.merge(side_by_side, 1..3)?;
    let mut all = graph.matmul(tokens, side_by_side)?;
    if let Some(bias) = bias {
        let bias = graph.reshape(bias, vec![&groups * &columns])?;
        all = graph.binary(Add, all, bias)?;
    }
    let (all, pairs) = (
        graph.reshape(all, vec![&count * &groups, columns])?,
        [count, groups],
    );
    let offsets = graph.offsets_of(&pairs, 1, choices)?;
    let offsets = graph.add_positions(&pairs, 0..1, offsets)?;
    graph.gather(all, 0, offsets)
}

fn determinant(node: &mut Node<'_>) -> Result<Value> {
    let (x, graph) = (node.input(0)?, &mut *node.graph);
    let shape = graph.shape(x);
    let (batch, [rows, columns]) = shape
        .split_last_chunk()
        .ok_or_else(|| error!(Invalid, "its input is not a matrix"))?;
    graph.require_zero(rows - columns, || format!("{} is square", show(&shape)))?;
    let size = rows.known().filter(|&size| size <= LARGEST_DETERMINANT);
    let size = size.ok_or_else(|| {
        error!(
            Unsupported,
            "it has {rows} rows; fix that length, at {LARGEST_DETERMINANT} or less"
        )
    })?;
    let mut rest = graph.reshape(x, vec![batch.iter().product(), size.into(), size.into()])?;
    let mut product = graph.filled(
        graph[x].dtype,
        1.0,
        &[batch.iter().product(), Dim::ONE, Dim::ONE],
    )?;
    for size in (1..=size).rev() {
        let factor;
        [factor, rest] = eliminate(graph, rest, size)?;
        product = graph.binary(Mul, product, factor)?;
    }
    graph.reshape(product, batch.to_vec())
}

/// Clears the first column of `[batch, size, size]` with its largest element. Gives that pivot,
/// negated if rows were exchanged, and the smaller matrix that is left.
fn eliminate(graph: &mut Graph, matrix: Value, size: i64) -> Result<[Value; 2]> {
    let (column, top) = (
        graph.narrow(matrix, 2, 0, 1)?,
        graph.narrow(matrix, 1, 0, 1)?,
    );
    let magnitudes = graph.unary(Unary::Abs, column)?;
    let chosen = graph.first_greatest(magnitudes, 1)?;
    let across = graph.broadcast(chosen, &graph.shape(top))?;
    let row = graph.gather_elements(matrix, 1, across)?;
    let positions = graph.positions(&size.into(), 1)?;
    let is_chosen = graph.binary(Equal, positions, chosen)?;
    let exchanged = graph.select(is_chosen, top, matrix)?;

    let (pivot, others) = (
        graph.narrow(row, 2, 0, 1)?,
        graph.narrow(exchanged, 1, 1, size - 1)?,
    );
    let (leading, divisor) = (
        graph.narrow(others, 2, 0, 1)?,
        graph.or_if_zero(pivot, 1.0)?,
    );
    let multiples = graph.binary(Div, leading, divisor)?;
    let removed = graph.binary(Mul, multiples, row)?;
    let cleared = graph.binary(Sub, others, removed)?;
    let (stayed, negated) = (
        graph.with_number(Equal, chosen, 0.0)?,
        graph.unary(Unary::Neg, pivot)?,
    );
    Ok([
        graph.select(stayed, pivot, negated)?,
        graph.narrow(cleared, 2, 1, size - 1)?,
    ])
}
