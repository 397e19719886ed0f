//! Products, reductions, normalisations and gathers, each brought into its primitive's form.

use tightfit_core::{
    DType,
    internal::{
        ArgMax, Binary, Epilogue, Gather, MatMul, Normalize, PANEL, Pack, Primitive, Reduce,
        Reduction, Softmax, Tiles, Unary,
    },
};

use super::{Arrangement, Graph, Op, Value};
use crate::{
    Result,
    compiler::dim::{Dim, show},
    error::ensure,
};

impl Graph {
    /// `[groups.., depth, columns]` in panels.
    pub(crate) fn pack(&mut self, matrix: Value) -> Result<Value> {
        let mut shape = self.shape(matrix);
        let [depth, columns] = [shape.remove(shape.len() - 2), shape.remove(shape.len() - 1)];
        shape.extend([
            columns.over_rounding_up(PANEL as i64),
            depth,
            (PANEL as i64).into(),
        ]);
        self.compute(Primitive::Pack(Pack), vec![matrix], shape)
    }

    /// The matrix that `packed` was packed from.
    pub(crate) fn unpack(&self, packed: Value) -> Option<Value> {
        let node = &self[self.unbroadcast(packed)];
        matches!(node.primitive(), Some(Primitive::Pack(_))).then(|| node.inputs[0])
    }

    /// NumPy's `matmul`.
    pub(crate) fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let dtype = self.same_type(a, b)?;
        let (left, right) = (self.shape(a), self.shape(b));
        ensure!(
            !left.is_empty() && !right.is_empty(),
            Invalid,
            "it multiplies a scalar"
        );
        if right.len() == 1 {
            let column = self.arrange(b, &[Some(0), None])?;
            let product = self.matmul(a, column)?;
            return self.transpose(product, &(0..left.len() - 1).collect::<Vec<_>>());
        }
        let (right_groups, [depth, columns]) = right.split_last_chunk().expect("two axes");
        self.require_zero(&left[left.len() - 1] - depth, || {
            format!(
                "shapes {} and {} can be multiplied",
                show(&left),
                show(&right)
            )
        })?;
        // A vector on the left has no axis of lines.
        let (left_groups, lines) = left[..left.len() - 1].split_at(left.len().saturating_sub(2));
        let groups = Self::common_shape(&[left_groups, right_groups]);
        let a = self.broadcast(a, &[&groups, lines, &left[left.len() - 1..]].concat())?;
        let shape = [&groups, lines, std::slice::from_ref(columns)].concat();
        if dtype != DType::F32 {
            return self.dots(a, b, shape, !lines.is_empty());
        }
        let weights = if right_groups.iter().all(|dim| dim.is(1)) {
            let matrix = self.with_rank(b, 2)?;
            self.pack(matrix)?
        } else {
            let packed = self.pack(b)?;
            let shape = [&groups, &self[packed].shape[right_groups.len()..]].concat();
            self.broadcast(packed, &shape)?
        };
        let primitive = MatMul {
            tiles: Tiles::for_runs(1),
            epilogue: Epilogue::NONE,
        };
        self.compute(Primitive::MatMul(primitive), vec![a, weights], shape)
    }

    /// A matrix product of `shape`, as a reduction of two broadcast views.
    fn dots(&mut self, a: Value, b: Value, shape: Vec<Dim>, has_lines: bool) -> Result<Value> {
        let (last, rank) = (self.rank(a) - 1, self.rank(b));
        let space = [&shape, &self[a].shape[last..]].concat();
        let (a, mut b) = (
            self.unsqueeze(a, last)?,
            self.move_axis(b, rank - 1, rank - 2)?,
        );
        if has_lines {
            b = self.unsqueeze(b, rank - 2)?;
        }
        let inputs = vec![self.broadcast(a, &space)?, self.broadcast(b, &space)?];
        self.compute(Reduce(Reduction::Dot).into(), inputs, shape)
    }

    /// Reduces the distinct `axes`, leaving them with length 1 if `keep` is set.
    pub(crate) fn reduce(
        &mut self,
        op: Reduction,
        x: Value,
        axes: &[usize],
        keep: bool,
    ) -> Result<Value> {
        let shape = self.shape(x);
        if axes.is_empty() {
            return Ok(x);
        }
        let (reduced, kept): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|axis| axes.contains(axis));
        let mut order: Arrangement = kept.iter().chain(&reduced).copied().map(Some).collect();
        if kept.is_empty() {
            order.insert(0, None);
        }
        let source = self.arrange(x, &order)?;
        let result_shape = self[source].shape[..kept.len().max(1)].to_vec();
        let result = self.compute(Primitive::Reduce(Reduce(op)), vec![source], result_shape)?;
        let places = (0..shape.len()).map(|axis| kept.iter().position(|&kept| kept == axis));
        let back: Arrangement = places.filter(|place| keep || place.is_some()).collect();
        self.arrange(result, &back)
    }

    pub(crate) fn softmax(&mut self, x: Value, axis: usize, log: bool) -> Result<Value> {
        if self[x].dtype != DType::F32 {
            return self.softmax_as_arithmetic(x, axis, log);
        }
        let last = self.rank(x) - 1;
        // Converting from an old operator set puts a reshape on each side, and those then cancel.
        if let (Op::Reshape, &[source], true) = (&self[x].op, &self[x].inputs[..], axis == last)
            && self[source].shape.last() == self[x].shape.last()
        {
            let result = self.softmax(source, self.rank(source) - 1, log)?;
            return self.reshape(result, self.shape(x));
        }
        let lines = self.move_axis(x, axis, last)?;
        let result = self.compute(
            Primitive::Softmax(Softmax { log }),
            vec![lines],
            self.shape(lines),
        )?;
        self.move_axis(result, last, axis)
    }

    fn softmax_as_arithmetic(&mut self, x: Value, axis: usize, log: bool) -> Result<Value> {
        let greatest = self.reduce(Reduction::Max, x, &[axis], true)?;
        let shifted = self.binary(Binary::Sub, x, greatest)?;
        let weights = self.unary(Unary::Exp, shifted)?;
        let total = self.reduce(Reduction::Sum, weights, &[axis], true)?;
        if !log {
            return self.binary(Binary::Div, weights, total);
        }
        let logarithm = self.unary(Unary::Log, total)?;
        self.binary(Binary::Sub, shifted, logarithm)
    }

    /// `x` less its mean along `axes`, which is given too.
    pub(crate) fn centre(&mut self, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
        let mean = self.reduce(Reduction::Mean, x, axes, true)?;
        Ok([self.binary(Binary::Sub, x, mean)?, mean])
    }

    pub(crate) fn mean_square(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let squares = self.binary(Binary::Mul, x, x)?;
        self.reduce(Reduction::Mean, squares, axes, true)
    }

    /// `sqrt(variance + epsilon)`.
    pub(crate) fn deviation(&mut self, variance: Value, epsilon: f32) -> Result<Value> {
        let padded = self.with_number(Binary::Add, variance, epsilon)?;
        self.unary(Unary::Sqrt, padded)
    }

    /// Normalises along the last axis.
    pub(crate) fn normalize(&mut self, x: Value, epsilon: f32, centred: bool) -> Result<Value> {
        if self[x].dtype != DType::F32 {
            let last = [self.rank(x) - 1];
            let x = if centred {
                self.centre(x, &last)?[0]
            } else {
                x
            };
            let variance = self.mean_square(x, &last)?;
            let deviation = self.deviation(variance, epsilon)?;
            return self.binary(Binary::Div, x, deviation);
        }
        let primitive = Normalize {
            epsilon,
            centred,
            scale: false,
            bias: false,
        };
        self.compute(Primitive::Normalize(primitive), vec![x], self.shape(x))
    }

    /// Where along `axis` the greatest or least element is. That axis is left with length 1.
    pub(crate) fn arg_max(
        &mut self,
        x: Value,
        axis: usize,
        search: ArgMax,
        dtype: DType,
    ) -> Result<Value> {
        let last = self.rank(x) - 1;
        let lines = self.move_axis(x, axis, last)?;
        let mut shape = self.shape(lines);
        let length = std::mem::replace(&mut shape[last], Dim::ONE);
        self.require_at_most(&Dim::ONE, &length, || "its axis is not empty".to_owned())?;
        let found = self.compute_as(dtype, search, vec![lines], shape)?;
        self.move_axis(found, last, axis)
    }

    /// Likewise for the first of the greatest, as `int64`.
    pub(crate) fn first_greatest(&mut self, x: Value, axis: usize) -> Result<Value> {
        let search = ArgMax {
            least: false,
            last: false,
        };
        self.arg_max(x, axis, search, DType::I64)
    }

    /// Replaces `axis` of `data` with the axes of `indices`.
    pub(crate) fn gather(&mut self, data: Value, axis: usize, indices: Value) -> Result<Value> {
        let (shape, index_type) = (self.shape(data), self[indices].dtype);
        ensure!(
            matches!(index_type, DType::I32 | DType::I64),
            Invalid,
            "its indices are {index_type}"
        );
        let (before, after) = (&shape[..axis], &shape[axis + 1..]);
        let result_shape = [before, &self[indices].shape, after].concat();
        let (outer, inner): (Dim, Dim) = (before.iter().product(), after.iter().product());
        let picks = self[indices].elements();

        if picks.is(1)
            && let Some(index) = self.uniform_integer(indices)?
        {
            let start = if index < 0 {
                &shape[axis] + index
            } else {
                index.into()
            };
            let claim = || format!("index {index} lies on an axis of length {}", shape[axis]);
            self.require_at_most(&Dim::ZERO, &start, claim)?;
            self.require_at_most(&(&start + 1), &shape[axis], claim)?;
            let picked = self.slice(data, axis, (start, 1), Dim::ONE)?;
            return self.reshape(picked, result_shape);
        }
        let data = self.reshape(
            data,
            vec![outer.clone(), shape[axis].clone(), inner.clone()],
        )?;
        let indices = self.reshape(indices, vec![picks.clone()])?;
        let picked = self.compute(
            Primitive::Gather(Gather),
            vec![data, indices],
            vec![outer, picks, inner],
        )?;
        self.reshape(picked, result_shape)
    }
}
