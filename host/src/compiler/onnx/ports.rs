//! The inputs and outputs that a model declares.

use std::collections::{BTreeSet, HashMap, HashSet};

use tightfit_core::DType;

use super::{Source, proto, tensor};
use crate::{
    CompileOptions, Result,
    compiler::{
        dim::Dim,
        graph::{Graph, Port, Value},
        limits::{check_ports, check_symbols},
    },
    error::{ensure, error},
    options::unknown_dimension,
};

/// Declares the inputs, and gives the value of each: a constant, if it is pinned.
pub(super) fn inputs<'s>(
    graph: &mut Graph,
    source: &'s Source,
    options: &CompileOptions,
) -> Result<HashMap<&'s str, Value>> {
    // Older models also list their weights as inputs.
    let stored: HashSet<_> = source
        .graph
        .initializers
        .iter()
        .map(|tensor| &tensor.name)
        .collect();
    check_symbols(source.dimensions().len())?;
    let mut values = HashMap::new();
    for info in source
        .graph
        .inputs
        .iter()
        .filter(|info| !stored.contains(&info.name))
    {
        let name = info.name.as_str();
        let mut value = input(graph, info, options)
            .map_err(|cause| cause.within(format_args!("input `{name}`")))?;
        if let Some(pinned) = options.pinned.get(name) {
            let shape = pinned
                .shape
                .iter()
                .map(|&length| Dim::Known(length as i64))
                .collect();
            value = graph.constant(graph[value].dtype, shape, pinned.bytes.clone().into())?;
        }
        ensure!(
            values.insert(name, value).is_none(),
            Invalid,
            "two inputs are named `{name}`"
        );
        check_ports(values.len())?;
    }
    Ok(values)
}

/// Refuses bounds for a dimension that neither the inputs nor the junctions have.
pub(super) fn check_bounds(graph: &Graph, source: &Source, options: &CompileOptions) -> Result<()> {
    let mut dimensions = source.dimensions();
    dimensions.extend(graph.flow.names.iter().cloned());
    match options.dims.keys().find(|name| !dimensions.contains(name)) {
        Some(name) => Err(unknown_dimension(name, &dimensions)),
        None => Ok(()),
    }
}

/// A graph with the model's inputs and outputs as the file declares them, and nothing in between.
/// It describes a model that cannot be compiled yet, and is never run.
pub(crate) fn interface(source: &Source, options: &CompileOptions) -> Result<Graph> {
    let mut graph = Graph::new(options.target);
    inputs(&mut graph, source, options)?;
    for info in &source.graph.outputs {
        let (dtype, shape) = declared(&mut graph, info, options)?;
        let value = graph.filled(dtype, 0.0, &shape)?;
        graph.outputs.push(Port::new(&info.name, value));
    }
    Ok(graph)
}

fn input(graph: &mut Graph, info: &proto::ValueInfo, options: &CompileOptions) -> Result<Value> {
    let (dtype, shape) = declared(graph, info, options)?;
    graph.input(&info.name, dtype, shape)
}

pub(super) fn declared_dims(info: &proto::ValueInfo) -> Option<&[proto::Dimension]> {
    Some(&info.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()?.dims)
}

/// The symbol of a free axis. One without a name is called after its place, as in `image.0`.
fn symbol_name(info: &proto::ValueInfo, axis: usize, dim: &proto::Dimension) -> Option<String> {
    match (dim.length, dim.symbol.as_str()) {
        (Some(0..), _) => None,
        (_, "" | "?") => Some(format!("{}.{axis}", info.name)),
        (_, name) => Some(name.to_owned()),
    }
}

impl Source {
    /// The symbolic dimensions of the inputs, sorted.
    pub(crate) fn dimensions(&self) -> Vec<String> {
        let names = self.graph.inputs.iter().flat_map(|info| {
            let dims = declared_dims(info).unwrap_or_default().iter().enumerate();
            dims.filter_map(|(axis, dim)| symbol_name(info, axis, dim))
        });
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

fn declared(
    graph: &mut Graph,
    info: &proto::ValueInfo,
    options: &CompileOptions,
) -> Result<(DType, Vec<Dim>)> {
    let kind = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let kind = kind.ok_or_else(|| error!(Unsupported, "only tensors are supported as inputs"))?;
    let dims = declared_dims(info);
    let dims = dims.ok_or_else(|| {
        error!(
            Unsupported,
            "its number of axes is unknown; export it with a shape"
        )
    })?;
    let mut shape = Vec::new();
    for (axis, dim) in dims.iter().enumerate() {
        let Some(name) = symbol_name(info, axis, dim) else {
            shape.push(Dim::Known(dim.length.unwrap_or_default()));
            continue;
        };
        let Some(lengths) = options.dims.get(&name) else {
            shape.push(graph.symbol(&name, 0, None));
            continue;
        };
        let (Ok(low), Ok(high), false) = (
            i64::try_from(*lengths.start()),
            i64::try_from(*lengths.end()),
            lengths.is_empty(),
        ) else {
            return Err(error!(
                Options,
                "the bounds of `{name}` are unusable; give the lower first, and keep both below 2^63"
            ));
        };
        shape.push(if low == high {
            Dim::Known(low)
        } else {
            graph.symbol(&name, low, Some(high))
        });
    }
    Ok((tensor::dtype(kind.element_type.into())?, shape))
}
