//! Nodes that only rearrange elements.
//!
//! Layout needs no pass of its own. Convolution is channels-last, between two arrangements; these
//! builders cancel arrangements that meet, and move them past whatever does not care.

use super::{Arrangement, Graph, Op, Value};
use crate::{
    Result,
    compiler::dim::{Dim, show},
    error::ensure,
};

/// A longer concatenation becomes several inside one. Each is finished before the next is begun, so
/// the checker has few gaps to track, and no node has very many inputs.
const MOST_PARTS: usize = 256;

/// The arrangement that undoes `axes`, whose source had `rank` axes.
pub(crate) fn inverse(axes: &[Option<usize>], rank: usize) -> Arrangement {
    (0..rank)
        .map(|source| axes.iter().position(|&axis| axis == Some(source)))
        .collect()
}

impl Graph {
    /// Any source axis that `axes` leaves out must have length 1.
    pub(crate) fn arrange(&mut self, x: Value, axes: &[Option<usize>]) -> Result<Value> {
        let node = self[x].clone();
        let axes: Arrangement = axes
            .iter()
            .map(|axis| axis.filter(|&a| !node.shape[a].is(1)))
            .collect();
        let length = |axis: &Option<usize>| axis.map_or(Dim::ONE, |axis| node.shape[axis].clone());
        let shape: Vec<_> = axes.iter().map(length).collect();
        let stays =
            |(position, axis): (usize, &Option<usize>)| axis.is_none_or(|axis| axis == position);
        if shape == node.shape && axes.iter().enumerate().all(stays) {
            return Ok(x);
        }
        match &node.op {
            Op::Arrange(inner) => {
                let composed: Arrangement = axes.iter().map(|axis| inner[(*axis)?]).collect();
                self.arrange(node.inputs[0], &composed)
            }
            Op::Broadcast => {
                let compact = self.arrange(node.inputs[0], &axes)?;
                self.broadcast(compact, &shape)
            }
            _ => self.add(Op::Arrange(axes), vec![x], node.dtype, shape),
        }
    }

    pub(crate) fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.arrange(x, &order.iter().copied().map(Some).collect::<Vec<_>>())
    }

    pub(crate) fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        let mut order: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Adds or drops leading axes of length 1.
    pub(crate) fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        let present = self.rank(x);
        let axes: Arrangement = (0..rank)
            .map(|axis| (axis + present).checked_sub(rank))
            .collect();
        self.arrange(x, &axes)
    }

    pub(crate) fn reshape(&mut self, x: Value, shape: Vec<Dim>) -> Result<Value> {
        let node = self[x].clone();
        let surplus = node.elements() - shape.iter().product::<Dim>();
        self.require_zero(surplus, || {
            format!(
                "shapes {} and {} have equally many elements",
                show(&node.shape),
                show(&shape)
            )
        })?;
        let long = |shape: &[Dim]| {
            shape
                .iter()
                .filter(|dim| !dim.is(1))
                .cloned()
                .collect::<Vec<_>>()
        };
        if long(&shape) == long(&node.shape) {
            let mut sources = (0..node.shape.len()).filter(|&axis| !node.shape[axis].is(1));
            let axes: Arrangement = shape
                .iter()
                .map(|dim| if dim.is(1) { None } else { sources.next() })
                .collect();
            return self.arrange(x, &axes);
        }
        match node.op {
            Op::Reshape => self.reshape(node.inputs[0], shape),
            _ => self.add(Op::Reshape, vec![x], node.dtype, shape),
        }
    }

    /// A constant as something that is not, so that what is computed from it is never folded.
    pub(crate) fn at_run_time(&mut self, constant: Value) -> Result<Value> {
        let (dtype, shape) = (self[constant].dtype, self.shape(constant));
        let view = self.add(Op::Reshape, vec![constant], dtype, shape)?;
        self[view].is_constant = false;
        Ok(view)
    }

    /// The shape that NumPy's rules give. [`broadcast`](Self::broadcast) checks that they apply.
    pub(crate) fn common_shape(shapes: &[&[Dim]]) -> Vec<Dim> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let length = |from_end: usize| {
            let dims = shapes
                .iter()
                .filter_map(|shape| shape.iter().rev().nth(from_end));
            let long: Vec<_> = dims.filter(|dim| !dim.is(1)).cloned().collect();
            let fixed = long.iter().find(|dim| dim.known().is_some()).cloned();
            fixed
                .or_else(|| long.into_iter().reduce(|a, b| a.greatest(&b)))
                .unwrap_or(Dim::ONE)
        };
        (0..rank).rev().map(length).collect()
    }

    pub(crate) fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Result<Value> {
        let from = self.shape(x);
        let claim = || format!("shape {} can be broadcast to {}", show(&from), show(shape));
        ensure!(
            from.len() <= shape.len(),
            Invalid,
            "it requires that {}",
            claim()
        );
        for (have, want) in from.iter().rev().zip(shape.iter().rev()) {
            self.require_zero((have - want) * (have - 1), claim)?;
        }
        let x = self.with_rank(x, shape.len())?;
        if self[x].shape == shape {
            return Ok(x);
        }
        let compact = self.unbroadcast(x);
        self.add(Op::Broadcast, vec![compact], self[x].dtype, shape.to_vec())
    }

    /// What `x` stretches, or `x` itself.
    pub(crate) fn unbroadcast(&self, x: Value) -> Value {
        match self[x].op {
            Op::Broadcast => self[x].inputs[0],
            _ => x,
        }
    }

    /// `length` positions, `step` apart, which the caller has kept inside the axis.
    pub(crate) fn slice(
        &mut self,
        x: Value,
        axis: usize,
        (start, step): (Dim, i64),
        length: Dim,
    ) -> Result<Value> {
        let node = self[x].clone();
        if length == node.shape[axis] && start.is(0) && step == 1 {
            return Ok(x);
        }
        if step < 0 {
            // Strides cannot run backwards.
            let indices = self.sequence(start, step.into(), length)?;
            return self.gather(x, axis, indices);
        }
        if let Op::Arrange(axes) = &node.op
            && let Some(inner) = axes[axis]
        {
            let sliced = self.slice(node.inputs[0], inner, (start, step), length)?;
            return self.arrange(sliced, axes);
        }
        let mut shape = node.shape;
        shape[axis] = length;
        self.add(Op::Slice { axis, start, step }, vec![x], node.dtype, shape)
    }

    pub(crate) fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let first = self[parts[0]].clone();
        for &part in parts {
            let (dtype, shape) = (self[part].dtype, self.shape(part));
            let claim = || {
                format!(
                    "shapes {} and {} differ only on axis {axis}",
                    show(&first.shape),
                    show(&shape)
                )
            };
            ensure!(
                dtype == first.dtype,
                Invalid,
                "it joins {} with {dtype}",
                first.dtype
            );
            ensure!(
                shape.len() == first.shape.len(),
                Invalid,
                "it requires that {}",
                claim()
            );
            for other in (0..shape.len()).filter(|&other| other != axis) {
                self.require_zero(&shape[other] - &first.shape[other], claim)?;
            }
        }
        let filled: Vec<_> = parts
            .iter()
            .copied()
            .filter(|&part| !self[part].shape[axis].is(0))
            .collect();
        if filled.len() <= 1 {
            return Ok(filled.first().copied().unwrap_or(parts[0]));
        }
        let leader = filled
            .iter()
            .find(|&&part| !self[self.unbroadcast(part)].is_constant);
        if let Some((axes, rank)) = leader.and_then(|&leader| self.arrangement_of(leader))
            && let Some(inner) = axes[axis]
            && let Some(sources) = self.unarrange(&filled, &axes, rank)?
        {
            let joined = self.join(sources, inner)?;
            return self.arrange(joined, &axes);
        }
        self.join(filled, axis)
    }

    fn join(&mut self, mut parts: Vec<Value>, axis: usize) -> Result<Value> {
        while parts.len() > MOST_PARTS {
            let groups = parts.chunks(MOST_PARTS).map(|group| match group {
                &[only] => Ok(only),
                _ => self.join(group.to_vec(), axis),
            });
            parts = groups.collect::<Result<_>>()?;
        }
        let (dtype, mut shape) = (self[parts[0]].dtype, self.shape(parts[0]));
        shape[axis] = parts.iter().map(|&part| &self[part].shape[axis]).sum();
        self.add(Op::Concat { axis }, parts, dtype, shape)
    }

    /// The axes of an arranged value, and the rank of its source.
    pub(super) fn arrangement_of(&self, x: Value) -> Option<(Arrangement, usize)> {
        match &self[x].op {
            Op::Arrange(axes) => Some((axes.clone(), self.rank(self[x].inputs[0]))),
            _ => None,
        }
    }

    /// Undoes `axes` on each value, if none is longer than 1 where that drops an axis.
    pub(super) fn unarrange(
        &mut self,
        values: &[Value],
        axes: &[Option<usize>],
        rank: usize,
    ) -> Result<Option<Vec<Value>>> {
        let loses = |&x: &Value| {
            axes.iter()
                .zip(&self[x].shape)
                .any(|(axis, dim)| axis.is_none() && !dim.is(1))
        };
        if values.iter().any(loses) {
            return Ok(None);
        }
        let back = inverse(axes, rank);
        values
            .iter()
            .map(|&x| self.arrange(x, &back))
            .collect::<Result<_>>()
            .map(Some)
    }
}
