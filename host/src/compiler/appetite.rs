//! The memory that each phase of the compiler may take, which is asked for before it begins.
//!
//! Each rate is somewhat above the most that the heap grew by in that phase, on the zoo and on the
//! graphs of `verify_growth.py`. `tests/faults/exhaustion.rs` tries them under real limits.

use super::{
    graph::{Graph, Node},
    planner::crowding,
    program::{Block, Program},
};
use crate::{CompileOptions, Result, headroom::require};

/// The tables of names, and the lists that nodes move between as functions are written out.
const TO_READ_NODE: usize = 768;
/// Their list may double, and a pass keeps tables of them.
const TO_KEEP_OPERATION: usize = size_of::<Node>() + 192;
const TO_LOWER_OPERAND: usize = 1536;
const TO_PLAN_OPERAND: usize = 2560;
/// A search for a budget keeps several plans, and the loops that each step could be in.
const TO_FIT_OPERAND: usize = 10 << 10;
const TO_PLACE_PAIR: usize = 24;
const TO_WRITE_OPERAND: usize = 384;

/// What grows bit by bit is asked for at these intervals, and what lies between fits in the slack.
const OPERATIONS_AT_ONCE: usize = 256;
const COPIED_BYTES_AT_ONCE: usize = 256 << 10;

/// `bytes` are those of the decoded messages. A list that grows may take twice what it holds.
pub(super) fn to_decode(bytes: usize, nodes: usize) -> Result<()> {
    let lists = nodes.saturating_mul(TO_READ_NODE);
    require(bytes.saturating_mul(2).saturating_add(lists), "decode it")
}

/// The copies of functions and sequences have come to `total` bytes, with the last `added`.
pub(super) fn to_copy(total: usize, added: usize) -> Result<()> {
    if total % COPIED_BYTES_AT_ONCE >= added {
        return Ok(());
    }
    require(total, "write out its functions and sequences")
}

pub(super) fn to_import(nodes: usize) -> Result<()> {
    let bytes = nodes.saturating_mul(TO_READ_NODE);
    require(bytes, format_args!("import {nodes} nodes"))
}

/// A graph of `count` operations is about to get another.
pub(super) fn to_grow(count: usize) -> Result<()> {
    if !count.is_multiple_of(OPERATIONS_AT_ONCE) {
        return Ok(());
    }
    let bytes = count.saturating_mul(TO_KEEP_OPERATION);
    require(bytes, format_args!("go on from {count} operations"))
}

pub(super) fn to_lower(graph: &Graph) -> Result<()> {
    let used = graph.in_order(&graph.roots(), |node| node.is_constant);
    let computed = used.into_iter().filter(|&value| !graph[value].is_constant);
    let operands: usize = computed.map(|value| graph[value].inputs.len() + 1).sum();
    require(operands.saturating_mul(TO_LOWER_OPERAND), "list its steps")
}

pub(super) fn to_plan(program: &Program, options: &CompileOptions) -> Result<()> {
    let rate = match options.has_limit() {
        true => TO_FIT_OPERAND,
        false => TO_PLAN_OPERAND,
    };
    let [pairs, most] = crowding(program.lifetimes().into_iter());
    let bytes = operands(program).saturating_mul(rate);
    require(
        bytes.saturating_add(pairs.min(most).saturating_mul(TO_PLACE_PAIR)),
        format_args!("plan {} steps", program.steps().count()),
    )
}

/// For the list of its weights, and again for its image and the check of that.
pub(super) fn to_write(program: &Program) -> Result<()> {
    let bytes = operands(program).saturating_mul(TO_WRITE_OPERAND);
    require(bytes, "write its image")
}

fn operands(program: &Program) -> usize {
    program.blocks.iter().flat_map(Block::operands).count()
}
