//! Integers of four bits, and scales that serve a block of elements.
//!
//! The graph has no such type. They are bytes that it knows to be small, unpacked by nodes that are
//! folded only if nothing finds a way to keep them packed.

use tightfit_core::{
    DType,
    internal::Binary::{Add, And, Mul, ShiftRight, Sub, Xor},
};

use super::{Graph, Map, Op, Value};
use crate::{Result, compiler::dim::Dim};

/// What moves a signed nibble into the range of an unsigned one.
const BIAS: i64 = 8;

impl Graph {
    /// Notes that `x`, what it is a view of, and any other view of that are `int4` or `uint4`.
    pub(crate) fn declare_nibbles(&mut self, x: Value) -> Value {
        self.nibbles.insert(self.viewed[x.0]);
        x
    }

    pub(crate) fn is_nibbles(&self, x: Value) -> bool {
        self.nibbles.contains(&self.viewed[x.0])
    }

    /// The first `count` nibbles of each line of `uint8`, low bits first.
    pub(crate) fn unpack_nibbles(&mut self, bytes: Value, count: Dim) -> Result<Value> {
        let rank = self.rank(bytes);
        let halves = [
            self.with_size(And, bytes, 15)?,
            self.with_size(ShiftRight, bytes, 4)?,
        ];
        let pairs = self.stack(&halves, rank)?;
        let all = self.merge(pairs, rank - 1..rank + 1)?;
        let wanted = self.narrow(all, rank - 1, 0, count)?;
        Ok(self.declare_nibbles(wanted))
    }

    /// Unpacked nibbles, read in two's complement.
    pub(crate) fn nibbles_with_sign(&mut self, x: Value) -> Result<Value> {
        let raised = self.with_size(Xor, x, BIAS)?;
        let raised = self.cast(raised, DType::I8)?;
        let signed = self.with_size(Sub, raised, BIAS)?;
        Ok(self.declare_nibbles(signed))
    }

    /// Two to a byte along the last axis, and what was added to each to make it unsigned.
    pub(crate) fn pack_nibbles(&mut self, mut x: Value) -> Result<(Value, i64)> {
        let bias = BIAS * i64::from(self[x].dtype == DType::I8);
        if bias != 0 {
            let raised = self.with_size(Add, x, bias)?;
            x = self.cast(raised, DType::U8)?;
        }
        let last = self.rank(x) - 1;
        let pairs = self[x].shape[last].over_rounding_up(2);
        let even = self.excerpt(x, last, [Dim::ZERO, &pairs * 2], 0.0)?;
        let (low, high) = (
            self.slice(even, last, (Dim::ZERO, 2), pairs.clone())?,
            self.slice(even, last, (Dim::ONE, 2), pairs)?,
        );
        let high = self.with_size(Mul, high, 16)?;
        Ok((self.binary(Add, low, high)?, bias))
    }

    /// Repeats each position along `axis` for a block, up to `length` in all.
    pub(crate) fn spread_blocks(
        &mut self,
        x: Value,
        axis: usize,
        block: i64,
        length: &Dim,
    ) -> Result<Value> {
        let repeated = self.repeat_each(x, axis, &Dim::from(block).least(length))?;
        self.narrow(repeated, axis, 0, length)
    }

    /// Undoes that: one position for each block along `axis`, and the length of a block.
    pub(crate) fn blocks_of(&mut self, x: Value, axis: usize) -> Result<Option<(Value, i64)>> {
        let node = self[x].clone();
        let inner = match &node.op {
            Op::Arrange(axes) => axes[axis],
            Op::Map(Map::Cast) => Some(axis),
            Op::Slice {
                axis: cut,
                start,
                step: 1,
            } if *cut == axis && start.is(0) => Some(axis),
            Op::Reshape => return self.merged_blocks(x, axis),
            _ => None,
        };
        let Some(inner) = inner else { return Ok(None) };
        let Some((compact, block)) = self.blocks_of(node.inputs[0], inner)? else {
            return Ok(None);
        };
        let compact = match &node.op {
            Op::Arrange(axes) => self.arrange(compact, axes)?,
            Op::Map(_) => self.cast(compact, node.dtype)?,
            _ => self.narrow(compact, axis, 0, node.shape[axis].over_rounding_up(block))?,
        };
        Ok(Some((compact, block)))
    }

    /// Likewise, where the reshape `x` merges `axis` with a broadcast one after it.
    fn merged_blocks(&mut self, x: Value, axis: usize) -> Result<Option<(Value, i64)>> {
        let source = self[x].inputs[0];
        let (compact, mut shape) = (self.unbroadcast(source), self.shape(source));
        let Some(block) = shape.get(axis + 1).and_then(Dim::known) else {
            return Ok(None);
        };
        shape[axis + 1] = Dim::ONE;
        let only_repeats = shape == self[compact].shape;
        shape.remove(axis + 1);
        shape[axis] = &shape[axis] * block;
        if !only_repeats || shape != self[x].shape || block == 0 {
            return Ok(None);
        }
        Ok(Some((self.squeeze(compact, axis + 1)?, block)))
    }
}
