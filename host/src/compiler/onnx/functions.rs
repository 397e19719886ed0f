//! Replaces each call of a function that the model defines with that function's body.

use std::collections::HashMap;

use prost::Message;

use super::{
    node::by_name,
    proto::{Attribute, Function, Graph, Node},
    subgraphs::MOST_NESTING,
};
use crate::{Result, compiler::limits::Copies, error::ensure};

/// Calls nested more deeply than this are taken for a recursion, which ONNX forbids.
const MOST_DEPTH: usize = 64;

pub(super) fn inline(nodes: Vec<Node>, functions: &[Function]) -> Result<Vec<Node>> {
    let named = |f: &'_ Function| [&f.domain, &f.name, &f.overload].map(String::clone);
    let mut inliner = Inliner {
        functions: &functions
            .iter()
            .map(|f| (named(f), Defined::new(f)))
            .collect(),
        calls: 0,
        nodes: Copies::default(),
        borrowed: Copies::default(),
    };
    inliner.expand(nodes, 0, 0)
}

/// A function, with its inputs and defaults by name.
struct Defined<'a> {
    function: &'a Function,
    inputs: HashMap<&'a str, usize>,
    defaults: HashMap<&'a str, &'a Attribute>,
}

impl<'a> Defined<'a> {
    fn new(function: &'a Function) -> Self {
        let inputs = function.inputs.iter().enumerate().rev();
        Self {
            function,
            inputs: inputs.map(|(index, name)| (&**name, index)).collect(),
            defaults: by_name(&function.defaults),
        }
    }
}

struct Inliner<'a> {
    functions: &'a HashMap<[String; 3], Defined<'a>>,
    calls: usize,
    nodes: Copies,
    /// What they take from their callers, which can be too much before one node is whole.
    borrowed: Copies,
}

impl<'a> Inliner<'a> {
    fn called_by(&self, node: &Node) -> Option<&'a Defined<'a>> {
        (!self.functions.is_empty()).then_some(())?;
        let name = [&node.domain, &node.operator, &node.overload].map(String::clone);
        self.functions.get(&name)
    }

    /// The nodes lie within `depth` calls, and within `nesting` subgraphs.
    fn expand(&mut self, nodes: Vec<Node>, depth: usize, nesting: usize) -> Result<Vec<Node>> {
        check_nesting(nesting)?;
        let mut pending: Vec<_> = nodes.into_iter().rev().map(|node| (node, depth)).collect();
        let mut plain = Vec::new();
        while let Some((mut node, depth)) = pending.pop() {
            let Some(defined) = self.called_by(&node) else {
                for graph in node.attributes.iter_mut().flat_map(|it| &mut it.graph) {
                    graph.nodes =
                        self.expand(std::mem::take(&mut graph.nodes), depth, nesting + 1)?;
                }
                plain.push(node);
                continue;
            };
            let (function, name) = (defined.function, &defined.function.name);
            ensure!(
                depth < MOST_DEPTH,
                Invalid,
                "function `{name}` calls itself, or calls are nested over the limit of {MOST_DEPTH}; export the model again"
            );
            ensure!(
                node.inputs.len() <= function.inputs.len()
                    && node.outputs.len() <= function.outputs.len(),
                Invalid,
                "function `{name}` is called with more inputs or outputs than it has; export the model again"
            );
            self.calls += 1;
            let call = Call::new(defined, &node, self.calls, &self.borrowed);
            let body = function.nodes.iter().map(|inner| call.copy(inner));
            for inner in body.chain(call.results()) {
                let inner = inner?;
                self.nodes.add(footprint(&inner, 0)?)?;
                pending.push((inner, depth + 1));
            }
        }
        Ok(plain)
    }
}

/// Roughly the memory that a node takes. A tensor's raw bytes are shared, and so are left out.
fn footprint(node: &Node, nesting: usize) -> Result<usize> {
    check_nesting(nesting)?;
    let mut bytes = size_of::<Node>()
        + size_of_val(&node.attributes[..])
        + size_of_val(&node.inputs[..])
        + size_of_val(&node.outputs[..]);
    for inner in node.subgraphs().flat_map(|graph| &graph.nodes) {
        bytes += footprint(inner, nesting + 1)?;
    }
    if nesting > 0 {
        return Ok(bytes);
    }
    let shared: usize = node.attributes.iter().map(shared_bytes).sum();
    Ok(bytes + node.encoded_len() - shared)
}

fn shared_bytes(attribute: &Attribute) -> usize {
    let own = attribute.tensor.iter().map(|tensor| tensor.raw.len());
    own.chain(attribute.graph.iter().map(|graph| graph.raw_bytes()))
        .sum()
}

fn check_nesting(nesting: usize) -> Result<()> {
    ensure!(
        nesting <= MOST_NESTING,
        Unsupported,
        "its subgraphs are nested more than {MOST_NESTING} deep; flatten some of them"
    );
    Ok(())
}

struct Call<'a> {
    defined: &'a Defined<'a>,
    caller: &'a Node,
    given: HashMap<&'a str, &'a Attribute>,
    /// Keeps the names of this call's values apart from all others.
    prefix: String,
    borrowed: &'a Copies,
}

impl<'a> Call<'a> {
    fn new(
        defined: &'a Defined<'a>,
        caller: &'a Node,
        number: usize,
        borrowed: &'a Copies,
    ) -> Self {
        Self {
            defined,
            caller,
            given: by_name(&caller.attributes),
            prefix: format!("{}#{number}/", defined.function.name),
            borrowed,
        }
    }

    /// What a name in the body is called outside it. An input that is left out stays so.
    fn rename(&self, name: &str) -> Result<String> {
        let renamed = match self.defined.inputs.get(name) {
            _ if name.is_empty() => String::new(),
            Some(&index) => self.caller.inputs.get(index).cloned().unwrap_or_default(),
            None => format!("{}{name}", self.prefix),
        };
        self.borrowed.add(renamed.len().max(name.len()))?;
        Ok(renamed)
    }

    fn copy(&self, node: &Node) -> Result<Node> {
        let rename_all = |names: &[String]| -> Result<Vec<_>> {
            names.iter().map(|name| self.rename(name)).collect()
        };
        let name = match node.name.is_empty() {
            true => String::new(),
            false => format!("{}{}", self.prefix, node.name),
        };
        self.borrowed.add(name.len())?;
        let attributes = node.attributes.iter();
        let attributes = attributes.filter_map(|attribute| self.resolve(attribute).transpose());
        Ok(Node {
            inputs: rename_all(&node.inputs)?,
            outputs: rename_all(&node.outputs)?,
            name,
            operator: node.operator.clone(),
            attributes: attributes.collect::<Result<_>>()?,
            domain: node.domain.clone(),
            overload: node.overload.clone(),
        })
    }

    /// Renames all that is in a subgraph of the body.
    fn adopt(&self, graph: &mut Graph) -> Result<()> {
        for node in &mut graph.nodes {
            *node = self.copy(node)?;
        }
        let ports = graph.inputs.iter_mut().chain(&mut graph.outputs);
        let stored = graph.initializers.iter_mut().map(|tensor| &mut tensor.name);
        for name in ports.map(|info| &mut info.name).chain(stored) {
            *name = self.rename(name)?;
        }
        Ok(())
    }

    /// An attribute that refers to one with neither a value nor a default is dropped.
    fn resolve(&self, attribute: &Attribute) -> Result<Option<Attribute>> {
        if attribute.reference.is_empty() {
            let mut own = attribute.clone();
            own.graph
                .iter_mut()
                .try_for_each(|graph| self.adopt(graph))?;
            return Ok(Some(own));
        }
        let wanted = attribute.reference.as_str();
        // Looking is work too, even if nothing is found.
        self.borrowed.add(wanted.len())?;
        let Some(&found) = self.given.get(wanted).or(self.defined.defaults.get(wanted)) else {
            return Ok(None);
        };
        self.borrowed
            .add(found.encoded_len() - shared_bytes(found))?;
        Ok(Some(Attribute {
            name: attribute.name.clone(),
            ..found.clone()
        }))
    }

    /// Hands the results to the caller's names. A result may be an input, or be given twice.
    fn results(&self) -> impl Iterator<Item = Result<Node>> {
        let names = self
            .defined
            .function
            .outputs
            .iter()
            .zip(&self.caller.outputs);
        names.map(|(inner, outer)| {
            Ok(Node {
                inputs: vec![self.rename(inner)?],
                outputs: vec![outer.clone()],
                operator: "Identity".to_owned(),
                ..Node::default()
            })
        })
    }
}
