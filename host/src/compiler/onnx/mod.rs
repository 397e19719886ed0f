//! The ONNX importer: checks a model, and lowers each operator onto the graph's primitives.

mod census;
mod deciding;
mod external;
mod functions;
mod needed;
mod node;
mod operators;
mod ports;
mod proto;
mod sequences;
mod source;
mod subgraphs;
mod tensor;

use std::collections::{HashMap, HashSet};

use tightfit_core::DType;

pub use self::operators::{names as operator_names, table as operator_table};
pub(super) use self::ports::interface;
use self::{needed::needed_nodes, node::Node};
pub(crate) use self::{source::Source, tensor::read_tensor};
use super::{
    dim::Dim,
    graph::{Graph, Port, Value},
    limits::Allowance,
};
use crate::{CompileOptions, Error, ErrorKind, Result, error::ensure};

/// The versions of the default operator set whose definitions the lowerings follow.
const OPSETS: std::ops::RangeInclusive<i64> = 1..=29;

/// How many choices among branches of different ranks are tried, before the first is blamed.
const MOST_GUESSES: usize = 16;

fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl proto::Node {
    /// With its domain in front, unless that is the default one.
    fn qualified_operator(&self) -> String {
        match is_default(&self.domain) {
            true => self.operator.clone(),
            false => format!("{}.{}", self.domain, self.operator),
        }
    }
}

pub(super) fn import(source: &Source, options: &CompileOptions) -> Result<Graph> {
    let model = &source.graph;
    super::appetite::to_import(model.node_count())?;
    let nodes = needed_nodes(model, &[])?;
    let default = source.opsets.iter().find(|opset| is_default(&opset.domain));
    let opset = default.map_or(*OPSETS.end(), |opset| opset.version);
    let (oldest, newest) = (OPSETS.start(), OPSETS.end());
    ensure!(
        OPSETS.contains(&opset),
        Unsupported,
        "it uses operator set {opset}; export or convert it to one from {oldest} to {newest}"
    );
    ensure!(
        !model.outputs.is_empty(),
        Invalid,
        "the model has no outputs; export it again"
    );

    let (mut planned, mut first_failure) = (Vec::new(), None);
    for _ in 0..MOST_GUESSES {
        let mut graph = Graph::new(options.target);
        graph.files = source.files().cloned().collect();
        graph.files.sort_by_key(|file| file.as_ptr());
        graph.allowance = Allowance::new(options, model.node_count(), source.stored_bytes());
        graph.allowance.allow_rereading(model.own_bytes());
        graph.flow.bounds = options.dims.clone();
        graph.flow.guesses.witness = options.witness.clone();
        graph.flow.guesses.planned = planned;
        let inputs = ports::inputs(&mut graph, source, options)?;
        match lower_nodes(&mut graph, (source, opset), model, &nodes, inputs) {
            Ok(results) => {
                let outputs = model.outputs.iter().zip(results);
                graph.outputs = outputs
                    .map(|(info, value)| Port::new(&info.name, value))
                    .collect();
                refuse_nibbles(&graph)?;
                ports::check_bounds(&graph, source, options)?;
                return Ok(graph);
            }
            Err(cause) => _ = first_failure.get_or_insert(or_pinned(cause, &graph)),
        }
        match graph.flow.guesses.revised() {
            Some(revised) => planned = revised,
            None => break,
        }
    }
    Err(first_failure.expect("there was an attempt"))
}

fn refuse_nibbles(graph: &Graph) -> Result<()> {
    for port in &graph.outputs {
        ensure!(
            !graph.is_nibbles(port.value),
            Unsupported,
            "output `{}` has integers of 4 bits; dequantise it in the model",
            port.name
        );
    }
    Ok(())
}

/// What cannot be done with a measured size may yet be possible with its input as a constant.
fn or_pinned(mut cause: Error, graph: &Graph) -> Error {
    if cause.kind() == ErrorKind::Unsupported && cause.deciding.is_empty() {
        cause.deciding = deciding::measured_inputs(graph);
    }
    cause
}

/// Lowers the `nodes` of the model's graph, or of one inside it, and gives that graph's outputs.
/// `values` has its inputs, and what it takes from around it.
fn lower_nodes<'a>(
    graph: &mut Graph,
    (source, opset): (&Source, i64),
    model: &'a proto::Graph,
    nodes: &[&'a proto::Node],
    mut values: HashMap<&'a str, Value>,
) -> Result<Vec<Value>> {
    let read: HashSet<_> = nodes
        .iter()
        .flat_map(|node| node.reads())
        .chain(model.outputs.iter().map(|o| &o.name))
        .collect();
    for tensor in model
        .initializers
        .iter()
        .filter(|tensor| read.contains(&tensor.name))
    {
        graph.current_name = tensor.name.as_str().into();
        let value = constant(graph, source, tensor);
        values.insert(
            &tensor.name,
            value.map_err(|cause| cause.within(format_args!("tensor `{}`", tensor.name)))?,
        );
    }

    for &proto in nodes {
        let name = [&proto.name]
            .into_iter()
            .chain(&proto.outputs)
            .find(|name| !name.is_empty());
        let name = name.map_or("", String::as_str);
        graph.current_name = name.into();
        let inputs = proto
            .reads()
            .iter()
            .map(|input| values.get(input.as_str()).copied())
            .collect();
        let results = Node {
            graph,
            source,
            proto,
            inputs,
            opset,
        }
        .lower(&read);
        let results =
            results.map_err(|cause| cause.within(format_args!("{} `{name}`", proto.operator)))?;
        let named = proto.outputs.iter().map(String::as_str).zip(results);
        values.extend(named.filter(|(name, _)| !name.is_empty()));
    }
    let outputs = model.outputs.iter();
    Ok(outputs.map(|info| values[info.name.as_str()]).collect())
}

fn constant(graph: &mut Graph, source: &Source, tensor: &proto::Tensor) -> Result<Value> {
    let (dtype, is_nibbles) = tensor::holder(tensor.element_type.into())?;
    let shape: Vec<_> = tensor.dims.iter().copied().map(Dim::Known).collect();
    if !is_nibbles {
        return graph.constant(dtype, shape, source.elements(tensor, dtype)?);
    }
    // They are stored as a vector of bytes would be, two in each.
    let count: Dim = shape.iter().product();
    let pairs = count.over_rounding_up(2);
    let stored = proto::Tensor {
        dims: vec![pairs.known().unwrap_or(i64::MAX)],
        ..tensor.clone()
    };
    let packed = graph.constant(DType::U8, vec![pairs], source.elements(&stored, DType::U8)?)?;
    let mut line = graph.unpack_nibbles(packed, count)?;
    if dtype == DType::I8 {
        line = graph.nibbles_with_sign(line)?;
    }
    let shaped = graph.reshape(line, shape)?;
    Ok(graph.declare_nibbles(shaped))
}
