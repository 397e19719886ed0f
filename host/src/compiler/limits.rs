//! What a model may ask of the compiler. docs/limits.md lists the same figures.
//!
//! A few bytes can describe a vast constant or a vast number of operations, so both are rationed: a
//! share that any model gets, and more in proportion to what its files really hold.

use std::cell::Cell;

use crate::{CompileOptions, Result, error::ensure};

const MOST_NODES: usize = 1_000_000;
/// Of inputs, and of outputs. Sessions find them by name.
const MOST_PORTS: usize = 16_384;
const MOST_SYMBOLS: usize = 4096;
/// Of a decoded ONNX file, apart from the elements of its tensors.
pub(super) const MOST_DESCRIPTION_BYTES: usize = 1 << 30;
/// Of what is copied when functions and sequences are written out.
const MOST_COPIED_BYTES: usize = 1 << 27;
/// Far beyond any memory, and small enough that sums of sizes cannot overflow.
pub(super) const MOST_TENSOR_BYTES: i64 = 1 << 40;

const FREE_OPERATIONS: usize = 1 << 19;
const OPERATIONS_PER_NODE: usize = 64;
const FREE_FOLDED_BYTES: u64 = 1 << 30;
/// Two-bit weights that are widened to `float32` grow this much.
const FOLDED_PER_STORED_BYTE: u64 = 16;
const EFFORT_PER_FOLDED_BYTE: u64 = 16;
const FREE_SUBGRAPH_BYTES: u64 = 1 << 24;
/// A subgraph counts with each one around it, and a loop's body until its shapes have settled.
const READINGS_PER_BYTE: u64 = 64;
/// See [`CompileOptions::small_allowance`].
const SMALL_ALLOWANCE_SHIFT: u32 = 9;

pub(super) fn check_nodes(count: usize) -> Result<()> {
    check_count(count, MOST_NODES, "nodes")
}

pub(super) fn check_ports(count: usize) -> Result<()> {
    check_count(count, MOST_PORTS, "inputs or outputs")
}

pub(super) fn check_symbols(count: usize) -> Result<()> {
    check_count(count, MOST_SYMBOLS, "symbolic dimensions")
}

fn check_count(count: usize, limit: usize, things: &str) -> Result<()> {
    ensure!(
        count <= limit,
        Unsupported,
        "its {things} are over the limit of {limit}; split the model"
    );
    Ok(())
}

/// Counts copies. One long name or attribute can be copied for each of many short mentions, so a short
/// file could otherwise take all memory.
#[derive(Default)]
pub(super) struct Copies(Cell<usize>);

impl Copies {
    pub(super) fn add(&self, bytes: usize) -> Result<()> {
        self.0.update(|copied| copied.saturating_add(bytes));
        ensure!(
            self.0.get() <= MOST_COPIED_BYTES,
            Unsupported,
            "its functions or sequences expand to too many nodes, over the limit of {MOST_COPIED_BYTES} bytes; \
             export it without them"
        );
        super::appetite::to_copy(self.0.get(), bytes)
    }
}

/// The rations of one compilation.
pub(crate) struct Allowance {
    operations: usize,
    folded_bytes: u64,
    effort_spent: Cell<u64>,
    subgraph_bytes: u64,
    subgraph_bytes_read: u64,
}

impl Allowance {
    /// For a model with so many nodes, and so many bytes in its files.
    pub(super) fn new(options: &CompileOptions, nodes: usize, stored_bytes: u64) -> Self {
        let shift = SMALL_ALLOWANCE_SHIFT * u32::from(options.has_small_allowance);
        Self {
            operations: (FREE_OPERATIONS >> shift) + OPERATIONS_PER_NODE * nodes,
            folded_bytes: (FREE_FOLDED_BYTES >> shift) + FOLDED_PER_STORED_BYTE * stored_bytes,
            ..Self::default()
        }
    }

    /// For a graph that is described in so many bytes.
    pub(super) fn allow_rereading(&mut self, bytes: usize) {
        self.subgraph_bytes = FREE_SUBGRAPH_BYTES + READINGS_PER_BYTE * bytes as u64;
    }

    /// Counts a subgraph that is about to be imported. One that only passes values on adds no operation.
    pub(super) fn read_subgraph(&mut self, bytes: usize) -> Result<()> {
        let limit = self.subgraph_bytes;
        self.subgraph_bytes_read += bytes as u64;
        ensure!(
            self.subgraph_bytes_read <= limit,
            Unsupported,
            "its subgraphs have to be read again and again, over the limit of {limit} bytes; nest fewer of them"
        );
        Ok(())
    }

    /// `count` is that of the graph's nodes, of which one operator may make many.
    pub(super) fn check_operations(&self, count: usize) -> Result<()> {
        let limit = self.operations;
        ensure!(
            count <= limit,
            Unsupported,
            "it unrolls into operations over the limit of {limit}; use smaller shapes, windows or groups"
        );
        Ok(())
    }

    /// `bytes` are those of constants that would be in memory at once.
    pub(super) fn check_bytes(&self, bytes: u64) -> Result<()> {
        let limit = self.folded_bytes;
        ensure!(
            bytes <= limit,
            Unsupported,
            "its constants fold into {bytes} bytes, over the limit of {limit} for files of its size; \
             store them in the model, or make them inputs"
        );
        Ok(())
    }

    /// Counts the [effort](super::effort) of a step that is about to be folded.
    pub(super) fn spend(&self, effort: u64) -> Result<()> {
        let limit = self.folded_bytes.saturating_mul(EFFORT_PER_FOLDED_BYTE);
        self.effort_spent
            .update(|spent| spent.saturating_add(effort));
        ensure!(
            self.effort_spent.get() <= limit,
            Unsupported,
            "folding its constants takes arithmetic over the limit of {limit} operations for files of its size; \
             store the results in the model"
        );
        Ok(())
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            operations: FREE_OPERATIONS,
            folded_bytes: FREE_FOLDED_BYTES,
            effort_spent: Cell::new(0),
            subgraph_bytes: FREE_SUBGRAPH_BYTES,
            subgraph_bytes_read: 0,
        }
    }
}
