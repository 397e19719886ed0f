//! Quantising and dequantising, as ONNX defines them.
//!
//! The integer primitives take `int8`, so `uint8` with a fixed zero point is lowered by 128. The
//! shifts that this puts after each quantisation and before each dequantisation cancel when they meet.

use tightfit_core::{
    DType,
    internal::{
        Binary, Extent, Factor, Narrowing, Primitive, Quantise, QuantiseLinear, QuantisedPooling,
        Reduction, Rescale, Unary, Window,
    },
};

use super::{Geometry, Graph, Op, Value};
use crate::{
    Result,
    compiler::{dim::Dim, fold::fold},
    error::{ensure, error},
};

const RAISE: Rescale = Rescale {
    zero: -128,
    factor: Factor::Over(1),
    narrowing: Narrowing {
        zero: 0,
        low: 0,
        high: 255,
    },
};
const LOWER: Rescale = Rescale {
    zero: 128,
    factor: Factor::Over(1),
    narrowing: int8(0),
};

/// How many views are looked through for a shift to cancel.
const MOST_VIEWS: usize = 8;

/// The whole range of `int8`.
pub(crate) const fn int8(zero: i8) -> Narrowing {
    Narrowing {
        zero: zero as i32,
        low: -128,
        high: 127,
    }
}

pub(crate) fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

impl Graph {
    /// `saturate(round(x / scale) + zero)` in the zero point's type. All three broadcast.
    pub(crate) fn quantise(&mut self, x: Value, scale: Value, zero: Value) -> Result<Value> {
        self.require_type(x, DType::F32)?;
        self.require_type(scale, DType::F32)?;
        let dtype = self[zero].dtype;
        if let (DType::U8, Some(zero)) = (dtype, self.uniform_integer(zero)?) {
            let zero = self.number(DType::I8, (zero - 128) as i8)?;
            let signed = self.quantise(x, scale, zero)?;
            return self.quantised_map(RAISE, &[signed], dtype);
        }
        ensure!(
            is_byte(dtype),
            Unsupported,
            "it quantises to {dtype}; use int8 or uint8"
        );
        self.quantised_map(QuantiseLinear, &[x, scale, zero], dtype)
    }

    /// `x` as `uint8` that spans its values and zero, then its scale, then its zero point.
    pub(crate) fn quantise_dynamically(&mut self, x: Value) -> Result<[Value; 3]> {
        let [low, high] = self.extent(x)?;
        let span = self.binary(Binary::Sub, high, low)?;
        let step = self.with_number(Binary::Div, span, u8::MAX)?;
        let (scale, none) = (self.or_if_zero(step, 1.0)?, self.number(DType::U8, 0.0)?);
        let below = self.unary(Unary::Neg, low)?;
        let zero = self.quantise(below, scale, none)?;
        Ok([self.quantise(x, scale, zero)?, scale, zero])
    }

    /// `(x - zero) * scale`. All three broadcast.
    pub(crate) fn dequantise(&mut self, x: Value, scale: Value, zero: Value) -> Result<Value> {
        self.require_type(scale, DType::F32)?;
        self.require_zero_point(x, zero)?;
        if let (Some(scale), Some(zero)) = (self.uniform_float(scale)?, self.uniform_integer(zero)?)
            && is_byte(self[x].dtype)
            && !self[x].is_constant
        {
            let zero = zero - if self[x].dtype == DType::U8 { 128 } else { 0 };
            let (signed, narrowing) = (self.signed(x)?, int8(zero as i8));
            return self.quantised_map(Quantise { scale, narrowing }, &[signed], DType::F32);
        }
        let steps = self.less_zero_point(x, zero)?;
        self.binary(Binary::Mul, steps, scale)
    }

    /// The least and the greatest of the elements of `x` and zero.
    fn extent(&mut self, x: Value) -> Result<[Value; 2]> {
        self.require_type(x, DType::F32)?;
        let in_memory = self.arrangement_of(x).map_or(x, |_| self[x].inputs[0]);
        let mut lines = self.with_rank(in_memory, self.rank(in_memory).max(1))?;
        // An image's pixels are too short to be lines, so its rows are.
        if let [images, height, width, channels] = &self.shape(lines)[..] {
            lines = self.reshape(
                lines,
                vec![images.clone(), height.clone(), width * channels],
            )?;
        }
        let (mut shape, last) = (self.shape(lines), self.rank(lines) - 1);
        shape[last] = 2.into();
        let ends = self.compute_as(DType::F32, Extent, vec![lines], shape)?;
        let mut end = |index: i64, reduction, op| {
            let by_line = self.slice(ends, last, (index.into(), 1), Dim::ONE)?;
            let extreme =
                self.reduce(reduction, by_line, &(0..=last).collect::<Vec<_>>(), false)?;
            // There may be no lines at all.
            self.with_number(op, extreme, 0.0)
        };
        Ok([
            end(0, Reduction::Min, Binary::Min)?,
            end(1, Reduction::Max, Binary::Max)?,
        ])
    }

    /// In floats.
    pub(crate) fn less_zero_point(&mut self, x: Value, zero: Value) -> Result<Value> {
        let (x, zero) = (self.cast(x, DType::F32)?, self.cast(zero, DType::F32)?);
        self.binary(Binary::Sub, x, zero)
    }

    pub(crate) fn require_zero_point(&self, x: Value, zero: Value) -> Result<()> {
        let (dtype, other) = (self[x].dtype, self[zero].dtype);
        ensure!(
            !dtype.is_float(),
            Unsupported,
            "it is given {dtype}, and needs integers"
        );
        ensure!(
            dtype == other,
            Invalid,
            "its {dtype} operand has a zero point of {other}"
        );
        Ok(())
    }

    /// `int8` as it is, and `uint8` less 128.
    pub(crate) fn signed(&mut self, x: Value) -> Result<Value> {
        self.signed_within(x, MOST_VIEWS)
    }

    fn signed_within(&mut self, x: Value, views: usize) -> Result<Value> {
        let node = self[x].clone();
        let source = |graph: &mut Self| graph.signed_within(node.inputs[0], views - 1);
        match &node.op {
            _ if node.dtype == DType::I8 => Ok(x),
            _ if node.primitive() == Some(&Primitive::Rescale(RAISE)) => Ok(node.inputs[0]),
            _ if views == 0 || node.is_constant => self.quantised_map(LOWER, &[x], DType::I8),
            Op::Arrange(_) | Op::Reshape | Op::Broadcast | Op::Slice { .. } => {
                let source = source(self)?;
                self.same_view(x, source)
            }
            Op::Concat { axis } => {
                let parts = node
                    .inputs
                    .iter()
                    .map(|&part| self.signed_within(part, views / 2));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                self.concat(&parts, *axis)
            }
            _ => self.quantised_map(LOWER, &[x], DType::I8),
        }
    }

    /// `int8` plus 128, and `uint8` as it is.
    pub(crate) fn unsigned(&mut self, x: Value) -> Result<Value> {
        match self[x].dtype {
            DType::I8 => self.quantised_map(RAISE, &[x], DType::U8),
            _ => Ok(x),
        }
    }

    /// Does to `source` what `view` does to its own, which has the same shape.
    pub(crate) fn same_view(&mut self, view: Value, source: Value) -> Result<Value> {
        let (op, shape) = (self[view].op.clone(), self.shape(view));
        match op {
            Op::Arrange(axes) => self.arrange(source, &axes),
            Op::Reshape => self.reshape(source, shape),
            Op::Broadcast => self.broadcast(source, &shape),
            _ => self.add(op, vec![source], self[source].dtype, shape),
        }
    }

    /// Max pooling of `int8` or `uint8`.
    pub(crate) fn pool_bytes(
        &mut self,
        x: Value,
        window: Window,
        geometry: Geometry,
    ) -> Result<Value> {
        let (signed, narrowing) = (self.signed(x)?, int8(0));
        let pooling = QuantisedPooling {
            averages: false,
            window,
            narrowing,
        };
        let pooled = self.quantised_pool(signed, pooling, geometry)?;
        if self[x].dtype == DType::U8 {
            self.unsigned(pooled)
        } else {
            Ok(pooled)
        }
    }

    /// The elements of a constant, folded anew each time so that the graph keeps its form.
    pub(crate) fn elements_of<T: tightfit_core::Element>(
        &mut self,
        constant: Value,
    ) -> Result<Vec<T>> {
        let constant = self.cast(constant, T::DTYPE)?;
        let count = self[constant]
            .elements()
            .known()
            .filter(|_| self[constant].is_constant);
        let count =
            count.ok_or_else(|| error!(Internal, "it reads something that is not constant"))?;
        let count = usize::try_from(count).unwrap_or(usize::MAX);
        let bytes = count.saturating_mul(size_of::<T>());
        self.allowance.check_bytes(bytes as u64)?;
        let elements = bytemuck::try_zeroed_vec(count);
        let mut elements = elements.map_err(|()| crate::Error::out_of_memory(bytes))?;
        fold(self, constant, bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    /// With 32 bits, the bytes of the first overflow an address, and so does the count of the others.
    #[test]
    fn a_constant_too_vast_to_list_is_refused_whatever_the_width_of_an_address() {
        for rows in [1 << 15, 1 << 16, (1 << 16) + 1, 1 << 20] {
            let mut graph = Graph::default();
            let shape = [rows, 1 << 16].map(Dim::Known);
            let vast = graph.filled(DType::F32, 1.0, &shape).unwrap();
            let refusal = graph.elements_of::<f32>(vast).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
            assert!(refusal.to_string().contains("over the limit"), "{refusal}");
        }
    }
}
