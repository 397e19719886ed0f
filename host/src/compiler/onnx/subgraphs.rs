//! The graphs inside nodes, and the values that they take from around them.

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::Message;

use super::{Source, lower_nodes, needed_nodes, node::Node, proto};
use crate::{
    Result,
    compiler::graph::{Graph, Value},
    error::{ensure, error},
};

/// How many graphs may lie one inside the other, below the model's own.
pub(super) const MOST_NESTING: usize = 16;

impl proto::Node {
    pub(super) fn subgraphs(&self) -> impl Iterator<Item = &proto::Graph> {
        let attributes = self.attributes.iter();
        attributes.filter_map(|attribute| attribute.graph.as_deref())
    }

    /// Its inputs, and then whatever else its subgraphs read.
    pub(super) fn reads(&self) -> Vec<&String> {
        let captured: BTreeSet<_> = self.subgraphs().flat_map(proto::Graph::free).collect();
        self.inputs.iter().chain(captured).collect()
    }
}

impl proto::Graph {
    /// The names that it reads and does not define.
    fn free(&self) -> Vec<&String> {
        let inputs = self.inputs.iter().map(|info| &info.name);
        let stored = self.initializers.iter().map(|tensor| &tensor.name);
        let made = self.nodes.iter().flat_map(|node| &node.outputs);
        let own: HashSet<_> = inputs.chain(stored).chain(made).collect();
        let read = self.nodes.iter().flat_map(proto::Node::reads);
        let read = read.chain(self.outputs.iter().map(|info| &info.name));
        read.filter(|name| !name.is_empty() && !own.contains(name))
            .collect()
    }

    /// With those of the graphs inside it.
    pub(super) fn node_count(&self) -> usize {
        let inner = self.nodes.iter().flat_map(proto::Node::subgraphs);
        self.nodes.len() + inner.map(Self::node_count).sum::<usize>()
    }

    /// Of the elements that its tensors share with the file.
    pub(super) fn raw_bytes(&self) -> usize {
        self.tensors().iter().map(|tensor| tensor.raw.len()).sum()
    }

    /// What it would take in a file, without those. Importing it is work in proportion.
    pub(super) fn own_bytes(&self) -> usize {
        self.encoded_len().saturating_sub(self.raw_bytes())
    }

    /// Every tensor in it, or in a graph inside it.
    pub(super) fn tensors(&self) -> Vec<&proto::Tensor> {
        let attributes = self.nodes.iter().flat_map(|node| &node.attributes);
        let constants = attributes.filter_map(|attribute| attribute.tensor.as_deref());
        let inner = self.nodes.iter().flat_map(proto::Node::subgraphs);
        let own = self.initializers.iter().chain(constants);
        own.chain(inner.flat_map(Self::tensors)).collect()
    }
}

/// A subgraph, ready to be lowered any number of times.
pub(super) struct Subgraph<'a> {
    name: &'static str,
    proto: &'a proto::Graph,
    pub inputs: Vec<&'a proto::ValueInfo>,
    captured: HashMap<&'a str, Value>,
    source: &'a Source,
    opset: i64,
}

impl<'a> Node<'a> {
    /// The graph in attribute `name`, which must take this many inputs.
    pub(super) fn subgraph(&self, name: &'static str, inputs: usize) -> Result<Subgraph<'a>> {
        let proto = self.required(name)?.graph.as_deref();
        let proto = proto.ok_or_else(|| error!(Invalid, "its attribute `{name}` is no graph"))?;
        let names = self.proto.reads().into_iter().map(String::as_str);
        let read = names.zip(&self.inputs).skip(self.proto.inputs.len());
        let free: HashSet<_> = proto.free().into_iter().map(String::as_str).collect();
        let captured = read.filter(|(name, _)| free.contains(name));
        // Older models also list their weights as inputs.
        let stored: HashSet<_> = proto.initializers.iter().map(|it| &it.name).collect();
        let is_given = |info: &&proto::ValueInfo| !stored.contains(&info.name);
        let declared: Vec<_> = proto.inputs.iter().filter(is_given).collect();
        ensure!(
            declared.len() == inputs,
            Invalid,
            "its {name} takes {} inputs, and is given {inputs}",
            declared.len()
        );
        Ok(Subgraph {
            name,
            proto,
            inputs: declared,
            captured: captured
                .filter_map(|(name, value)| Some((name, (*value)?)))
                .collect(),
            source: self.source,
            opset: self.opset,
        })
    }
}

impl Subgraph<'_> {
    pub(super) fn output_count(&self) -> usize {
        self.proto.outputs.len()
    }

    pub(super) fn lower(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        graph.allowance.read_subgraph(self.proto.own_bytes())?;
        let mut given = self.captured.clone();
        let names = self.inputs.iter().map(|info| info.name.as_str());
        given.extend(names.zip(inputs.iter().copied()));
        let outer: Vec<_> = self.captured.keys().copied().collect();
        let name = graph.current_name.clone();
        let results = needed_nodes(self.proto, &outer).and_then(|nodes| {
            lower_nodes(graph, (self.source, self.opset), self.proto, &nodes, given)
        });
        graph.current_name = name;
        results.map_err(|cause| cause.within(self.name))
    }
}
