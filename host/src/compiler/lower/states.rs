//! States, which stay in the arena between runs.

use std::collections::HashSet;

use tightfit_core::internal::TensorId;

use super::Lowering;
use crate::compiler::{
    graph::Value,
    program::{Block, Buffer, State},
};

impl Lowering<'_> {
    pub(super) fn declare_states(&mut self) {
        for state in &self.graph.states {
            let first = self.program.tensors.len() as u32;
            let [current, next] = [first, first + 1].map(TensorId);
            self.new_tensor(state.current);
            self.new_tensor(state.current);
            self.program.states.push(State {
                initial: state.initial,
                current,
                next,
            });
        }
    }

    /// Overwrites all states in one last block, so that a run which stops early changes none.
    pub(super) fn update_states(&mut self, values: &[Value]) {
        let states = self.program.states.clone();
        let current: HashSet<_> = states.iter().map(|it| Buffer::Tensor(it.current)).collect();
        for &value in values {
            // A state may be overwritten before it is read, and reading weights from flash may fail.
            let source = self.operands[&value].buffer;
            if matches!(source, Buffer::Weight(_)) || current.contains(&source) {
                let copy = self.new_tensor(value);
                self.copy(value, copy.clone());
                self.operands.insert(value, copy);
            }
        }
        let first = self.program.blocks.len();
        for (&value, state) in values.iter().zip(states) {
            self.copy(value, self.dense(Buffer::Tensor(state.next), value));
        }
        let copies = self.program.blocks.split_off(first);
        let steps: Vec<_> = copies.iter().flat_map(Block::steps).cloned().collect();
        self.program
            .blocks
            .extend((!steps.is_empty()).then_some(Block::Loop { trips: 1, steps }));
    }
}
