//! Operators that run subgraphs.

use tightfit_core::DType;

use super::{Operator, many};
use crate::{
    Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Loop, Placing, Row, Trip, Value},
        onnx::{
            node::{Node, by_name, resolve_axis},
            ports::declared_dims,
            sequences::joining,
            subgraphs::Subgraph,
        },
    },
    error::{ensure, error},
};

pub(super) const OPERATORS: &[Operator] = &[
    many("If", branch).limits(ON_TENSORS),
    many("Loop", repeat).limits(ON_TENSORS),
    many("Scan", scan).limits("No `sequence_lens`"),
];

const ON_TENSORS: &str = "On plain tensors; see [control flow](control-flow.md)";

fn branch(node: &mut Node<'_>) -> Result<Vec<Value>> {
    let condition = node.input(0)?;
    let branches = [
        node.subgraph("else_branch", 0)?,
        node.subgraph("then_branch", 0)?,
    ];
    let counts = branches.each_ref().map(Subgraph::output_count);
    ensure!(
        counts == [node.proto.outputs.len(); 2],
        Invalid,
        "it has {} outputs, and its branches give {} and {}",
        node.proto.outputs.len(),
        counts[1],
        counts[0]
    );
    node.graph.flow.measured_values.push(condition);
    let mut lower = |graph: &mut Graph, holds| branches[usize::from(holds)].lower(graph, &[]);
    node.graph.choose(condition, &mut lower)
}

/// The node's own inputs from `first` on, without those that its subgraph captures.
fn inputs_from(node: &Node<'_>, first: usize) -> Result<Vec<Value>> {
    (first..node.proto.inputs.len())
        .map(|index| node.input(index))
        .collect()
}

/// Each value with the name of the body's input that it becomes, from input `first` on.
fn named(body: &Subgraph<'_>, first: usize, values: &[Value]) -> Vec<(String, Value)> {
    let names = body.inputs[first..].iter().map(|info| info.name.clone());
    names.zip(values.iter().copied()).collect()
}

fn require_outputs(body: &Subgraph<'_>, least: usize) -> Result<()> {
    ensure!(
        body.output_count() >= least,
        Invalid,
        "its body gives {} outputs, and needs {least} for what it carries",
        body.output_count()
    );
    Ok(())
}

fn in_order(value: Value) -> Row {
    Row {
        value,
        placing: Placing::Stacked,
    }
}

fn repeat(node: &mut Node<'_>) -> Result<Vec<Value>> {
    node.graph.require_junctions("it is a loop")?;
    let first = inputs_from(node, 2)?;
    let body = node.subgraph("body", 2 + first.len())?;
    require_outputs(&body, 1 + first.len())?;
    let is_given = |index| index < node.proto.inputs.len() && node.optional(index).is_some();
    let (has_limit, condition) = (is_given(0), node.optional(1).filter(|_| is_given(1)));
    let head = Loop {
        limit: has_limit.then(|| node.size(0)).transpose()?,
        condition,
        carried: named(&body, 2, &first),
    };
    // What was a list in the model is joined along an axis of its own choosing.
    let names = node.proto.outputs.iter().skip(first.len());
    let attributes = by_name(&node.proto.attributes);
    let join = |name: &String| Some(&attributes.get(&*joining(name))?.integers[..]);
    let joins: Vec<_> = names.map(join).collect();
    let mut results = node.graph.repeat(&head, &mut |graph, number, carried| {
        // Exporters declare these two with one axis or with none.
        let mut single = |index: usize, dtype: DType, number: &Dim| {
            let rank = declared_dims(body.inputs[index]).map_or(0, |dims| dims.len().min(1));
            graph.sizes(dtype, vec![Dim::ONE; rank], vec![number.clone()])
        };
        let given = [
            single(0, DType::I64, number)?,
            single(1, DType::Bool, &Dim::ONE)?,
        ];
        let results = body.lower(graph, &[&given, carried].concat())?;
        let (next, rows) = results[1..].split_at(carried.len());
        let mut rows: Vec<_> = rows.iter().copied().map(in_order).collect();
        for (row, join) in rows.iter_mut().zip(&joins) {
            if let Some(&[axis, 0]) = *join {
                let axis = resolve_axis(axis, graph.rank(row.value))?;
                (row.value, row.placing) = (graph.move_axis(row.value, axis, 0)?, Placing::Joined);
            }
        }
        Ok(Trip {
            condition: Some(results[0]),
            carried: next.to_vec(),
            rows,
        })
    })?;
    for (result, join) in results[first.len()..].iter_mut().zip(joins) {
        if let Some(&[axis, _]) = join {
            let axis = resolve_axis(axis, node.graph.rank(*result))?;
            *result = node.graph.move_axis(*result, 0, axis)?;
        }
    }
    Ok(results)
}

/// The attributes of a scan, for each input that it goes through and each output that it stacks.
struct Scan<'a> {
    body: Subgraph<'a>,
    states: usize,
    input_axes: Vec<i64>,
    input_directions: Vec<i64>,
    output_axes: Vec<i64>,
    output_directions: Vec<i64>,
}

fn scan(node: &mut Node<'_>) -> Result<Vec<Value>> {
    let is_batched = node.opset < 9;
    ensure!(
        !is_batched || node.optional(0).is_none(),
        Unsupported,
        "`sequence_lens` is not supported; convert the model to operator set 9 or later"
    );
    let inputs = inputs_from(node, is_batched.into())?;
    let scanned = usize::try_from(node.required("num_scan_inputs")?.integer);
    let scanned = scanned
        .ok()
        .filter(|count| (1..=inputs.len()).contains(count));
    let scanned = scanned.ok_or_else(|| error!(Invalid, "it lacks the inputs that it scans"))?;
    let (states, body) = (inputs.len() - scanned, node.subgraph("body", inputs.len())?);
    require_outputs(&body, states)?;
    let list = |name: &str, count: usize| {
        let list = node.integers(name).map_or(vec![0; count], <[i64]>::to_vec);
        ensure!(
            list.len() == count,
            Invalid,
            "its `{name}` must have {count} entries"
        );
        Ok(list)
    };
    let stacked = body.output_count() - states;
    let directions = if is_batched {
        "directions"
    } else {
        "scan_input_directions"
    };
    let scan = Scan {
        input_axes: list("scan_input_axes", scanned)?,
        input_directions: list(directions, scanned)?,
        output_axes: list("scan_output_axes", stacked)?,
        output_directions: list("scan_output_directions", stacked)?,
        body,
        states,
    };
    if !is_batched {
        return scan.lower(node.graph, &inputs);
    }
    let axes = inputs.iter().map(|&x| resolve_axis(0, node.graph.rank(x)));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    let head = Loop {
        limit: Some(common_length(node.graph, &inputs, &axes)?),
        condition: None,
        carried: Vec::new(),
    };
    node.graph.repeat(&head, &mut |graph, number, _| {
        let own = inputs.iter().map(|&x| graph.at(x, 0, number));
        let own = own.collect::<Result<Vec<_>>>()?;
        Ok(Trip {
            condition: None,
            carried: Vec::new(),
            rows: scan.lower(graph, &own)?.into_iter().map(in_order).collect(),
        })
    })
}

fn common_length(graph: &mut Graph, inputs: &[Value], axes: &[usize]) -> Result<Dim> {
    let length = graph[inputs[0]].shape[axes[0]].clone();
    for (&x, &axis) in inputs.iter().zip(axes) {
        let own = graph[x].shape[axis].clone();
        graph.require_zero(&own - &length, || {
            format!("the lengths that it scans, {length} and {own}, are equal")
        })?;
    }
    Ok(length)
}

impl Scan<'_> {
    fn lower(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let (first, scanned) = inputs.split_at(self.states);
        let resolve = |(&x, &axis): (&Value, &i64)| resolve_axis(axis, graph.rank(x));
        let axes = scanned.iter().zip(&self.input_axes).map(resolve);
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let length = common_length(graph, scanned, &axes)?;
        let head = Loop {
            limit: Some(length.clone()),
            condition: None,
            carried: named(&self.body, 0, first),
        };
        let mut results = graph.repeat(&head, &mut |graph, number, carried| {
            let mut given = carried.to_vec();
            for ((&x, &axis), &direction) in scanned.iter().zip(&axes).zip(&self.input_directions) {
                given.push(match direction {
                    0 => graph.at(x, axis, number)?,
                    _ => graph.at(x, axis, &length - 1 - number)?,
                });
            }
            let mut carried = self.body.lower(graph, &given)?;
            let rows = carried.split_off(self.states).into_iter();
            let row = |(value, &direction)| Row {
                value,
                placing: if direction == 0 {
                    Placing::Stacked
                } else {
                    Placing::Reversed
                },
            };
            Ok(Trip {
                condition: None,
                carried,
                rows: rows.zip(&self.output_directions).map(row).collect(),
            })
        })?;
        for (stack, &axis) in results[self.states..].iter_mut().zip(&self.output_axes) {
            *stack = graph.move_axis(*stack, 0, resolve_axis(axis, graph.rank(*stack))?)?;
        }
        Ok(results)
    }
}
