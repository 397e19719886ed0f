//! Which nodes of a graph have to be lowered, and in what order.

use std::collections::{BTreeMap, HashMap};

use super::{operators, proto};
use crate::{
    Result,
    error::{ensure, error},
};

/// The nodes of a graph that have to be lowered, if all can be. `outer` is defined around it.
pub(super) fn needed_nodes<'a>(
    model: &'a proto::Graph,
    outer: &[&'a str],
) -> Result<Vec<&'a proto::Node>> {
    ensure!(
        model.sparse_initializers.is_empty(),
        Unsupported,
        "sparse initializers are not supported"
    );
    let nodes = needed_in_order(model, outer)?;
    refuse_unknown_operators(&nodes)?;
    Ok(nodes)
}

/// The nodes that the outputs depend on, each after its inputs, however the file orders them.
fn needed_in_order<'a>(model: &'a proto::Graph, outer: &[&'a str]) -> Result<Vec<&'a proto::Node>> {
    let given = model
        .initializers
        .iter()
        .map(|tensor| &tensor.name)
        .chain(model.inputs.iter().map(|i| &i.name));
    let given = given.map(String::as_str).chain(outer.iter().copied());
    let mut makers: HashMap<&str, Option<usize>> = given.map(|name| (name, None)).collect();
    for (index, node) in model.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(
                makers.insert(name, Some(index)).is_none(),
                Invalid,
                "`{name}` is defined twice; give each result a name of its own"
            );
        }
    }
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Unseen,
        Open,
        Done,
    }
    let (mut states, mut order) = (vec![State::Unseen; model.nodes.len()], Vec::new());
    let mut pending: Vec<_> = model
        .outputs
        .iter()
        .rev()
        .map(|info| (&info.name, false))
        .collect();
    while let Some((name, inputs_done)) = pending.pop() {
        let maker = makers
            .get(name.as_str())
            .ok_or_else(|| error!(Invalid, "nothing defines `{name}`; export the model again"))?;
        let Some(index) = *maker else { continue };
        let node = &model.nodes[index];
        match (states[index], inputs_done) {
            (State::Unseen, _) => {
                states[index] = State::Open;
                pending.push((name, true));
                pending.extend(
                    node.reads()
                        .into_iter()
                        .rev()
                        .filter(|input| !input.is_empty())
                        .map(|input| (input, false)),
                );
            }
            (State::Open, false) => {
                return Err(error!(
                    Invalid,
                    "`{name}` depends on itself; export the model again"
                ));
            }
            (State::Open, true) => {
                states[index] = State::Done;
                order.push(node);
            }
            (State::Done, _) => {}
        }
    }
    Ok(order)
}

fn refuse_unknown_operators(nodes: &[&proto::Node]) -> Result<()> {
    let mut unknown: BTreeMap<String, usize> = BTreeMap::new();
    for node in nodes {
        let name = node.qualified_operator();
        if operators::find(&name).is_none() {
            *unknown.entry(name).or_default() += 1;
        }
    }
    let count = |(name, nodes): (&String, &usize)| {
        format!(
            "{name} ({nodes} node{})",
            if *nodes == 1 { "" } else { "s" }
        )
    };
    let listed: Vec<_> = unknown.iter().map(count).collect();
    ensure!(
        listed.is_empty(),
        Unsupported,
        "unsupported operators: {}. docs/operators.md lists those that the model can use instead",
        listed.join(", ")
    );
    Ok(())
}
