//! Turns each list that a loop only appends to, and that is then joined, into a scan output.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{integers, joining};
use crate::compiler::onnx::proto::{Graph, Node, ValueInfo};

/// A `ConcatFromSequence` of what a loop appends.
struct Join {
    position: usize,
    /// Of the list, among the values that the loop carries.
    slot: usize,
    /// The position of the body's `SequenceInsert`, and what that appends.
    insert: usize,
    element: String,
    manner: Vec<i64>,
}

pub(super) fn join_in_loops(graph: &mut Graph) {
    for (maker, joins) in find_joins(graph) {
        for join in &joins {
            graph.nodes[join.position].operator = "Identity".to_owned();
        }
        stack(&mut graph.nodes[maker], joins);
    }
}

/// By the position of their loop.
fn find_joins(graph: &Graph) -> BTreeMap<usize, Vec<Join>> {
    let (mut outer, mut bodies, mut joins) = (None, HashMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut find = |position: usize, join: &Node| {
        let outer = outer.get_or_insert_with(|| Names::of(graph));
        let integer = |name| Some(join.attributes.iter().find(|it| it.name == name)?.integer);
        let manner = vec![integer("axis")?, integer("new_axis").unwrap_or(0)];
        let list = join
            .inputs
            .first()
            .filter(|list| outer.is_read_once(list))?;
        let (maker, slot) = outer.maker_of(list, "Loop")?;
        let node = &graph.nodes[maker];
        outer.maker_of(node.inputs.get(2 + slot)?, "SequenceEmpty")?;
        let body = bodies.entry(maker);
        let body = body.or_insert_with(|| node.subgraphs().next().map(Names::of));
        let (insert, element) = body.as_ref()?.appended(slot)?;
        joins.entry(maker).or_default().push(Join {
            position,
            slot,
            insert,
            element: element.clone(),
            manner,
        });
        Some(())
    };
    for (position, node) in graph.nodes.iter().enumerate() {
        if node.is("ConcatFromSequence") {
            find(position, node);
        }
    }
    joins
}

/// Has the loop stack the elements of these lists, in place of carrying the lists.
fn stack(node: &mut Node, joins: Vec<Join>) -> Option<()> {
    let body = node
        .attributes
        .iter_mut()
        .find_map(|it| it.graph.as_mut())?;
    let slots: HashSet<_> = joins.iter().map(|join| join.slot).collect();
    let lists: Vec<_> = (joins.iter().map(|join| node.outputs[join.slot].clone())).collect();
    node.outputs.resize(body.outputs.len() - 1, String::new());
    remove(&mut node.outputs, 0, &slots);
    remove(&mut node.inputs, 2, &slots);
    remove(&mut body.inputs, 2, &slots);
    remove(&mut body.outputs, 1, &slots);
    remove(
        &mut body.nodes,
        0,
        &joins.iter().map(|join| join.insert).collect(),
    );
    let elements = joins.iter().map(|join| join.element.clone());
    (body.outputs).extend(elements.map(|name| ValueInfo { name, kind: None }));
    for (list, join) in lists.into_iter().zip(joins) {
        node.attributes.push(integers(joining(&list), join.manner));
        node.outputs.push(list);
    }
    Some(())
}

/// `positions` are counted from `first`.
fn remove<T>(items: &mut Vec<T>, first: usize, positions: &HashSet<usize>) {
    let mut position = 0usize;
    items.retain(|_| {
        position += 1;
        (position.checked_sub(first + 1)).is_none_or(|counted| !positions.contains(&counted))
    });
}

/// Where each name of a graph is made, and how often it is read.
struct Names<'a> {
    graph: &'a Graph,
    /// The position of a node, and of the name among its outputs.
    makers: HashMap<&'a String, (usize, usize)>,
    readings: HashMap<&'a String, usize>,
}

impl<'a> Names<'a> {
    fn of(graph: &'a Graph) -> Self {
        let (mut makers, mut readings) = (HashMap::new(), HashMap::new());
        for (position, node) in graph.nodes.iter().enumerate() {
            for (slot, name) in node.outputs.iter().enumerate() {
                makers.entry(name).or_insert((position, slot));
            }
        }
        let read = graph.nodes.iter().flat_map(Node::reads);
        for name in read.chain(graph.outputs.iter().map(|info| &info.name)) {
            *readings.entry(name).or_default() += 1;
        }
        Self {
            graph,
            makers,
            readings,
        }
    }

    fn maker_of(&self, name: &String, operator: &str) -> Option<(usize, usize)> {
        let maker = self.makers.get(name).copied();
        maker.filter(|&(position, _)| self.graph.nodes[position].is(operator))
    }

    fn is_read_once(&self, name: &String) -> bool {
        self.readings.get(name) == Some(&1)
    }

    /// If a loop's body only appends to what it carries in `slot`: where it does, and what.
    fn appended(&self, slot: usize) -> Option<(usize, &'a String)> {
        let before = &self.graph.inputs.get(2 + slot)?.name;
        let after = &self.graph.outputs.get(1 + slot)?.name;
        (self.is_read_once(before) && self.is_read_once(after)).then_some(())?;
        let (insert, _) = self.maker_of(after, "SequenceInsert")?;
        let [list, element, rest @ ..] = &self.graph.nodes[insert].inputs[..] else {
            return None;
        };
        (list == before && rest.iter().all(String::is_empty)).then_some((insert, element))
    }
}
