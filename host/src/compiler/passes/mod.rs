//! Rewrites that leave a graph's meaning alone and make it cheaper.
//!
//! Rules match primitives, not operators, so they find a pattern however an exporter spelt it.

mod abreast;
mod attention;
mod average;
mod batches;
mod chains;
mod checkpoints;
mod epilogue;
mod norm;
mod quantised;
mod shared_heads;
mod split_concat;
mod tied;
mod winograd;

use std::collections::HashMap;

use super::graph::{Graph, Value};
use crate::{OptLevel, Result};

/// Offers a replacement for a value whose inputs have already been rewritten.
type Rule = fn(&mut Graph, &Uses, Value) -> Result<Option<Value>>;

/// Patterns go first, while the operations that make them up are still separate; and bias and
/// residual leave a chain before the rest of it becomes an activation. A convolution is split only
/// once it has taken on its scale, which a sum of convolutions could not.
const RULES: [(OptLevel, Rule); 13] = [
    // At every level, since a quantised model's memory would otherwise grow fourfold.
    (OptLevel::None, quantised::requantise),
    (OptLevel::None, quantised::keep_narrow),
    (OptLevel::Extended, norm::recognise),
    (OptLevel::Extended, attention::recognise),
    (OptLevel::Extended, shared_heads::unexpand),
    (OptLevel::All, average::recognise),
    (OptLevel::Basic, epilogue::absorb_arithmetic),
    (OptLevel::All, split_concat::split),
    (OptLevel::Basic, chains::fuse),
    (OptLevel::Basic, epilogue::absorb_activation),
    (OptLevel::Extended, winograd::choose),
    (OptLevel::Extended, abreast::widen),
    (OptLevel::Basic, batches::lengthen),
];

pub(crate) fn optimise(graph: &mut Graph, level: OptLevel) -> Result<()> {
    checkpoints::fold(graph)?;
    let mut chosen = RULES.iter().filter(|(needed, _)| level >= *needed);
    chosen.try_for_each(|&(_, rule)| apply(graph, rule))?;
    // Last, when no scale can be folded into a product's weights any more.
    if level >= OptLevel::Basic {
        let products = tied::Products::of(graph);
        apply(graph, |graph, _, value| {
            tied::share(graph, &products, value)
        })?;
    }
    Ok(())
}

fn apply(
    graph: &mut Graph,
    rule: impl Fn(&mut Graph, &Uses, Value) -> Result<Option<Value>>,
) -> Result<()> {
    let roots = graph.roots();
    let mut uses = Uses::default();
    roots.iter().for_each(|&root| uses.add(graph, root, 1));
    let mut replacements = HashMap::new();
    let order = graph.in_order(&roots, |node| node.is_constant);
    for value in graph.captured(&order) {
        uses.add(graph, value, 1);
    }
    for original in order {
        for input in &mut graph[original].inputs {
            *input = *replacements.get(input).unwrap_or(input);
        }
        let mut value = original;
        graph.current_name = graph[value].name.clone();
        graph.flow.stage = graph[value].stage;
        while !graph[value].is_constant
            && let Some(better) = rule(graph, &uses, value)?
        {
            uses.transfer(graph, value, better);
            value = better;
        }
        replacements.insert(original, value);
    }
    for root in graph.roots_mut() {
        *root = replacements[root];
    }
    Ok(())
}

/// How many readers each computed value has, the graph's outputs included.
#[derive(Default)]
struct Uses(HashMap<Value, usize>);

impl Uses {
    /// Whether fusing `value` into its reader would leave nobody else to compute it for.
    fn is_private(&self, value: Value) -> bool {
        self.0.get(&value) == Some(&1)
    }

    fn add(&mut self, graph: &Graph, value: Value, count: usize) {
        let mut pending = vec![(value, count)];
        while let Some((value, count)) = pending.pop() {
            if !graph[value].is_constant {
                let uses = self.0.entry(value).or_default();
                if *uses == 0 {
                    pending.extend(graph[value].inputs.iter().map(|&input| (input, 1)));
                }
                *uses += count;
            }
        }
    }

    fn transfer(&mut self, graph: &Graph, from: Value, to: Value) {
        let count = self.0.remove(&from).unwrap_or(0);
        self.add(graph, to, count);
        let mut released = graph[from].inputs.clone();
        while let Some(value) = released.pop() {
            if let Some(uses) = self.0.get_mut(&value) {
                *uses -= 1;
                if *uses == 0 {
                    self.0.remove(&value);
                    released.extend(&graph[value].inputs);
                }
            }
        }
    }
}
