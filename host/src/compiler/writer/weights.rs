//! The packed weights of one or more models, with equal tensors stored once.

use std::{cmp::Reverse, collections::HashMap};

use memmap2::MmapMut;
use tightfit_core::ALIGNMENT;
use twox_hash::XxHash3_128;

use super::sizes::too_large;
use crate::{
    Error, Result,
    compiler::{
        fold::admit,
        graph::{Graph, Value},
        program::{Block, Buffer, Program},
    },
};

pub(crate) struct WeightStore {
    /// Sized for the worst case; the pages past `len` are never touched for long.
    pages: MmapMut,
    len: usize,
    /// Where the tensor with each hash starts.
    stored: HashMap<u128, usize>,
}

impl WeightStore {
    pub(crate) fn with_capacity(bytes: usize) -> Result<Self> {
        let pages = MmapMut::map_anon(bytes).map_err(|_| Error::out_of_memory(bytes))?;
        Ok(Self {
            pages,
            len: 0,
            stored: HashMap::new(),
        })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.pages[..self.len]
    }

    /// What tells this set of weights from any other.
    pub(crate) fn digest(&self) -> [u8; 16] {
        let mut tensors: Vec<_> = self
            .stored
            .iter()
            .map(|(&hash, &start)| [start as u128, hash])
            .collect();
        tensors.sort_unstable();
        XxHash3_128::oneshot(bytemuck::cast_slice(&tensors)).to_le_bytes()
    }

    pub(in crate::compiler) fn capacity_for(graph: &Graph, program: &Program) -> Result<usize> {
        let add = |sum: usize, &(_, bytes): &(Value, usize)| {
            sum.checked_add(bytes.checked_next_multiple_of(ALIGNMENT)?)
        };
        let weights = weights_of(graph, program)?;
        weights.iter().try_fold(0, add).ok_or_else(too_large)
    }

    /// Folds each weight straight into its place, and returns the places.
    pub(in crate::compiler) fn add(
        &mut self,
        graph: &Graph,
        program: &Program,
    ) -> Result<HashMap<Value, u64>> {
        let mut places = HashMap::new();
        let weights = weights_of(graph, program)?;
        let admitted = weights.iter().map(|&(value, _)| admit(graph, value));
        let admitted = admitted.collect::<Result<Vec<_>>>()?;
        for ((value, bytes), admitted) in weights.into_iter().zip(admitted) {
            self.prepare(bytes);
            let (earlier, free) = self.pages.split_at_mut(self.len);
            let padded = &mut free[..bytes.next_multiple_of(graph.target.alignment())];
            let (tensor, padding) = padded.split_at_mut(bytes);
            admitted.fold(graph, tensor)?;
            padding.fill(0);
            let twin = *self
                .stored
                .entry(XxHash3_128::oneshot(tensor))
                .or_insert(self.len);
            let is_repeat = twin < self.len && earlier[twin..].starts_with(tensor);
            places.insert(value, if is_repeat { twin } else { self.len } as u64);
            self.len += if is_repeat { 0 } else { padded.len() };
            // Folding's peak must not add to the weights' own, which is reached at the end.
            if graph.folding_arena.statistics().committed > 4 * bytes.max(1 << 20) {
                graph.folding_arena.shrink();
            }
        }
        Ok(places)
    }

    /// Asks for the next tensor's pages all at once, which is cheaper than a fault for each. Huge
    /// pages are cheaper still on a good day, but a virtual machine can take twice as long over them.
    fn prepare(&self, bytes: usize) {
        const WORTH_A_CALL: usize = 16 << 10;
        if bytes >= WORTH_A_CALL {
            // A refusal only leaves the faults.
            #[cfg(target_os = "linux")]
            let _ = (self.pages).advise_range(memmap2::Advice::PopulateWrite, self.len, bytes);
        }
    }
}

/// Largest first, so that the large temporaries exist while the store is still nearly empty.
fn weights_of(graph: &Graph, program: &Program) -> Result<Vec<(Value, usize)>> {
    // A junction may read a constant too.
    let operands = program.blocks.iter().flat_map(Block::operands);
    let read = operands.filter_map(|operand| match operand.buffer {
        Buffer::Weight(value) => Some(value),
        _ => None,
    });
    let values = read.chain(program.states.iter().map(|state| state.initial));
    let weights = values.map(|value| graph[value].bytes().length().map(|bytes| (value, bytes)));
    let mut weights: Vec<_> = weights.collect::<Option<_>>().ok_or_else(too_large)?;
    weights.sort_unstable_by_key(|&(value, bytes)| (Reverse(bytes), value));
    weights.dedup();
    if let Some(&(largest, _)) = weights.first() {
        let total = weights
            .iter()
            .fold(0u64, |sum, &(_, bytes)| sum.saturating_add(bytes as u64));
        let (allowed, name) = (graph.allowance.check_bytes(total), &graph[largest].name);
        allowed.map_err(|cause| cause.within(format_args!("at `{name}`")))?;
    }
    Ok(weights)
}
