//! Rewrites the two uses that exporters make of sequences, so that only tensors are left: going
//! through the parts of a tensor, and joining what a loop appends to a list.

mod lists;

use std::collections::HashMap;

use super::proto::{Attribute, Graph, Node};
use crate::{Result, compiler::limits::Copies};

/// Marks a `SequenceAt` or `SequenceLength` that has been given the inputs of its `SplitToSequence`,
/// with its own behind those two.
pub(super) const OF_SPLIT: &str = "of a split";

/// The attribute of a `Loop` that has the axis along which this output is joined, and then 1 if that
/// is a new one.
pub(super) fn joining(output: &str) -> String {
    format!("joining {output}")
}

/// What a `SplitToSequence` cuts, and how.
struct Split {
    inputs: [String; 2],
    attributes: Vec<Attribute>,
}

impl Split {
    /// Only the numbers are taken: a subgraph that read the sequence would be copied into itself.
    fn of(node: &Node) -> Self {
        let number = |name: &str| {
            let found = node.attributes.iter().find(|it| it.name == name)?;
            Some(Attribute {
                integer: found.integer,
                ..integers(name.to_owned(), Vec::new())
            })
        };
        let numbers = ["axis", "keepdims"].into_iter().filter_map(number);
        Self {
            inputs: [0, 1].map(|index| node.inputs.get(index).cloned().unwrap_or_default()),
            attributes: numbers
                .chain([integers(OF_SPLIT.to_owned(), Vec::new())])
                .collect(),
        }
    }
}

/// The splits that a graph can see, by their results.
struct Scope<'a> {
    /// `None` for an input, which hides any split of its name.
    own: HashMap<String, Option<Split>>,
    outer: Option<&'a Self>,
}

impl Scope<'_> {
    fn find(&self, name: &str) -> Option<&Split> {
        match self.own.get(name) {
            Some(found) => found.as_ref(),
            None => self.outer?.find(name),
        }
    }
}

pub(super) fn remove(graph: &mut Graph) -> Result<()> {
    remove_within(graph, None, &Copies::default())
}

fn remove_within(graph: &mut Graph, outer: Option<&Scope<'_>>, copies: &Copies) -> Result<()> {
    let inputs = graph.inputs.iter().map(|info| (info.name.clone(), None));
    let splits = graph.nodes.iter().filter(|node| node.is("SplitToSequence"));
    let splits =
        splits.filter_map(|node| Some((node.outputs.first()?.clone(), Some(Split::of(node)))));
    let own = inputs.chain(splits).collect();
    let scope = Scope { own, outer };
    lists::join_in_loops(graph);
    for node in &mut graph.nodes {
        let reads = node.is("SequenceAt") || node.is("SequenceLength");
        let sequence = node.inputs.first().filter(|_| reads);
        if let Some(split) = sequence.and_then(|name| scope.find(name)) {
            copies.add(split.inputs.iter().map(String::len).sum())?;
            node.inputs.splice(..1, split.inputs.clone());
            node.attributes.clone_from(&split.attributes);
        }
        for inner in node.attributes.iter_mut().flat_map(|it| &mut it.graph) {
            remove_within(inner, Some(&scope), copies)?;
        }
    }
    Ok(())
}

fn integers(name: String, integers: Vec<i64>) -> Attribute {
    Attribute {
        name,
        integers,
        ..Attribute::default()
    }
}

impl Node {
    fn is(&self, operator: &str) -> bool {
        self.operator == operator && super::is_default(&self.domain)
    }
}
