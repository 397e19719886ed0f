//! The room that inputs and outputs need outside the arena, at any lengths within the bounds.

use tightfit_core::internal::RoomRecord;

use crate::compiler::{
    dim::Dim,
    graph::{Graph, Node},
    program::Program,
};

#[derive(Default)]
pub(super) struct Room {
    pub bytes: u64,
    /// For the ports whose room is not their size at the upper bounds.
    pub records: Vec<RoomRecord>,
}

impl Room {
    /// `bounds` are the symbols' upper ones.
    pub(super) fn of(graph: &Graph, program: &Program, bounds: &[i64]) -> Self {
        let ports = graph.inputs.iter().chain(&graph.outputs);
        let nodes: Vec<_> = ports.map(|port| &graph[port.value]).collect();
        let mut rooms: Vec<_> = nodes.iter().map(|node| Some(most_bytes(node))).collect();
        for carry in &program.carried {
            let input = carry.input as usize;
            let output = graph.inputs.len() + carry.output as usize;
            match carry.growing_axis {
                Some(_) => rooms[input] = None,
                // They change places after each run, or the output is copied from the arena.
                None => [rooms[input], rooms[output]] = [rooms[input].max(rooms[output]); 2],
            }
        }
        for (port, buffer) in (graph.inputs.len()..).zip(&program.outputs) {
            rooms[port].take_if(|_| buffer.tensor().is_some());
        }
        let mut all = Self::default();
        for (port, (node, room)) in (0..).zip(nodes.into_iter().zip(rooms)) {
            let Some(bytes) = room else { continue };
            all.bytes = all.bytes.saturating_add(bytes);
            if bytes_with(node, |length| length.evaluate(bounds)) != Some(bytes) {
                all.records.push(RoomRecord { port, bytes });
            }
        }
        all
    }
}

/// Either bound may be the tighter: the whole formula's, or the product of its axes'.
fn most_bytes(node: &Node) -> u64 {
    let most = |size: &Dim| Some(size.worst_case()?.max(0));
    let whole = most(&node.bytes()).map(|bytes| bytes as u64);
    let bounds = whole.into_iter().chain(bytes_with(node, most));
    bounds.min().unwrap_or(u64::MAX)
}

/// `None` if a length is missing or negative, or on overflow.
fn bytes_with(node: &Node, length: impl Fn(&Dim) -> Option<i64>) -> Option<u64> {
    let mut axes = node.shape.iter();
    axes.try_fold(node.dtype.size() as u64, |bytes, axis| {
        bytes.checked_mul(length(axis)?.try_into().ok()?)
    })
}
