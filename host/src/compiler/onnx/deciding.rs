//! The inputs whose values decide a model's structure, and which of them can be compiled in.

use std::collections::HashSet;

use crate::{
    compiler::graph::{Graph, Node, Op, Value},
    options::Pinned,
};

/// The model's inputs that `values` depend on.
pub(super) fn inputs_behind<'g>(graph: &'g Graph, values: &[Value]) -> Vec<&'g Node> {
    let sources = graph.in_order(values, |node| node.is_constant);
    let nodes = sources.into_iter().map(|value| &graph[value]);
    nodes.filter(|node| is_input(node)).collect()
}

pub(super) fn is_short(input: &Node) -> bool {
    let count = input.elements().length();
    input.shape.len() <= 1 && count.is_none_or(|count| count <= Pinned::MOST_ELEMENTS)
}

/// The names of the inputs behind each measured value that depends on short ones alone.
pub(super) fn measured_inputs(graph: &Graph) -> Vec<String> {
    let (mut values, mut from_long) = (graph.flow.measured_values.clone(), HashSet::new());
    for value in graph.in_order(&values, |node| node.is_constant) {
        let node = &graph[value];
        let is_long = is_input(node) && !is_short(node);
        if is_long || node.inputs.iter().any(|input| from_long.contains(input)) {
            from_long.insert(value);
        }
    }
    values.retain(|value| !from_long.contains(value));
    let inputs = inputs_behind(graph, &values);
    inputs.iter().map(|input| input.name.to_string()).collect()
}

fn is_input(node: &Node) -> bool {
    matches!(node.op, Op::Input(_))
}
