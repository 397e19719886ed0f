//! The operators that several subjects use, each with its reference.

use onnx_builder::Attribute::{Float, Integer, Integers};

use crate::{
    array::{Array, common_shape, erf, for_each_index, replaced},
    case::{Case, Value, signed},
};

/// A window over height and width.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub taps: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    /// Top, left, bottom and right.
    pub pads: [usize; 4],
}

impl Window {
    /// Keeps the size of its input.
    pub const fn square(taps: usize) -> Self {
        Self {
            taps: [taps; 2],
            strides: [1; 2],
            dilations: [1; 2],
            pads: [taps / 2; 4],
        }
    }

    pub fn reach(&self, axis: usize) -> usize {
        (self.taps[axis] - 1) * self.dilations[axis] + 1
    }

    pub fn padding(&self, axis: usize) -> usize {
        self.pads[axis] + self.pads[axis + 2]
    }

    /// Where `tap` of the window at `place` falls on an axis of `length`, unless on a pad.
    pub fn source(&self, axis: usize, place: usize, tap: usize, length: usize) -> Option<usize> {
        let padded = place * self.strides[axis] + tap * self.dilations[axis];
        padded
            .checked_sub(self.pads[axis])
            .filter(|&source| source < length)
    }

    /// Each attribute but those of the operator.
    pub fn lists(&self) -> [(&'static str, Vec<i64>); 4] {
        [
            ("kernel_shape", signed(&self.taps)),
            ("strides", signed(&self.strides)),
            ("dilations", signed(&self.dilations)),
            ("pads", signed(&self.pads)),
        ]
    }
}

pub fn arithmetic(operator: &str) -> fn(f64, f64) -> f64 {
    match operator {
        "Add" => |a, b| a + b,
        "Sub" => |a, b| a - b,
        "Mul" => |a, b| a * b,
        "Div" => |a, b| a / b,
        "Min" => f64::min,
        "Max" => f64::max,
        "Pow" => f64::powf,
        "Less" => |a, b| (a < b).into(),
        "LessOrEqual" => |a, b| (a <= b).into(),
        "Greater" => |a, b| (a > b).into(),
        "GreaterOrEqual" => |a, b| (a >= b).into(),
        "Equal" => |a, b| (a == b).into(),
        other => panic!("no reference for {other}"),
    }
}

/// With the default attributes.
pub fn function(operator: &str) -> fn(f64) -> f64 {
    match operator {
        "Abs" => f64::abs,
        "Ceil" => f64::ceil,
        "Cos" => f64::cos,
        "Elu" => |x| if x < 0.0 { x.exp_m1() } else { x },
        "Erf" => erf,
        "Exp" => f64::exp,
        "Floor" => f64::floor,
        "Gelu" => |x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0,
        "HardSigmoid" => |x| (0.2 * x + 0.5).clamp(0.0, 1.0),
        "HardSwish" => |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        "LeakyRelu" => |x| x.max(0.01 * x),
        "Log" => f64::ln,
        "Neg" => |x| -x,
        "Reciprocal" => f64::recip,
        "Relu" => |x| x.max(0.0),
        "Round" => f64::round_ties_even,
        "Sigmoid" => |x| 1.0 / (1.0 + (-x).exp()),
        "Sign" => |x| if x == 0.0 { 0.0 } else { x.signum() },
        "Sin" => f64::sin,
        "Softplus" => |x| x.exp().ln_1p(),
        "Sqrt" => f64::sqrt,
        "Swish" => |x| x / (1.0 + (-x).exp()),
        "Tanh" => f64::tanh,
        other => panic!("no reference for {other}"),
    }
}

impl Case {
    pub fn unary(&mut self, operator: &str, x: &Value) -> Value {
        self.node(operator, &[x], &[], x.map(function(operator)))
    }

    pub fn binary(&mut self, operator: &str, a: &Value, b: &Value) -> Value {
        self.node(operator, &[a, b], &[], a.zip(b, arithmetic(operator)))
    }

    pub fn with_number(&mut self, operator: &str, x: &Value, number: f64) -> Value {
        let number = self.number(number);
        self.binary(operator, x, &number)
    }

    pub fn transpose(&mut self, x: &Value, order: &[usize]) -> Value {
        let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis]).collect();
        let mut source = vec![0; order.len()];
        let array = Array::from_fn(&shape, |index| {
            order
                .iter()
                .zip(index)
                .for_each(|(&axis, &place)| source[axis] = place);
            x.at(&source)
        });
        self.node(
            "Transpose",
            &[x],
            &[("perm", Integers(&signed(order)))],
            array,
        )
    }

    /// `asked` may hold 0 and -1, and should come to `shape`.
    pub fn reshape(&mut self, x: &Value, asked: &[i64], shape: &[usize]) -> Value {
        let asked = self.integers(asked);
        self.node("Reshape", &[x, &asked], &[], x.reshaped(shape))
    }

    /// `[start, end, step]` should come to `positions`.
    pub fn slice(
        &mut self,
        x: &Value,
        axis: usize,
        [start, end, step]: [i64; 3],
        positions: &[usize],
    ) -> Value {
        let [a, b, c, d] = [start, end, axis as i64, step].map(|n| self.integers(&[n]));
        self.node("Slice", &[x, &a, &b, &c, &d], &[], x.pick(axis, positions))
    }

    pub fn concat(&mut self, parts: &[&Value], axis: usize) -> Value {
        let sources: Vec<_> = parts
            .iter()
            .flat_map(|part| (0..part.shape[axis]).map(move |place| (part, place)))
            .collect();
        let array = Array::from_fn(&replaced(&parts[0].shape, axis, sources.len()), |index| {
            let (part, place) = sources[index[axis]];
            part.at(&replaced(index, axis, place))
        });
        self.node("Concat", parts, &[("axis", Integer(axis as i64))], array)
    }

    pub fn mean(&mut self, x: &Value, axis: usize) -> Value {
        let axes = self.integers(&[axis as i64]);
        self.node("ReduceMean", &[x, &axes], &[], x.mean(&[axis]))
    }

    pub fn softmax(&mut self, x: &Value, axis: usize) -> Value {
        let array = x.log_softmax(&[axis]).map(f64::exp);
        self.node("Softmax", &[x], &[("axis", Integer(axis as i64))], array)
    }

    /// Of matrices, or stacks of them.
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Value {
        self.node("MatMul", &[a, b], &[], product(a, b))
    }

    /// By new constant weights.
    pub fn project(&mut self, x: &Value, columns: usize) -> Value {
        let depth = x.shape[x.shape.len() - 1];
        let weights = self.weights(&[depth, columns], depth);
        self.matmul(x, &weights)
    }

    pub fn batch_norm(&mut self, x: &Value) -> Value {
        let [scale, bias, mean] = [(); 3].map(|()| self.weights(&x.shape[1..2], 1));
        let variance = self.constant(mean.map(|mean| mean + 1.5));
        let array = Array::from_fn(&x.shape, |index| {
            let [scale, bias, mean, variance] =
                [&scale, &bias, &mean, &variance].map(|part| part.elements[index[1]]);
            (x.at(index) - mean) / (variance + 0.125).sqrt() * scale + bias
        });
        let inputs = [x, &scale, &bias, &mean, &variance];
        self.node(
            "BatchNormalization",
            &inputs,
            &[("epsilon", Float(0.125))],
            array,
        )
    }

    /// With new constant weights and a bias.
    pub fn conv(&mut self, x: &Value, outputs: usize, groups: usize, window: Window) -> Value {
        let (inputs, [height, width]) = (x.shape[1] / groups, window.taps);
        let weights = self.weights(&[outputs, inputs, height, width], inputs * height * width);
        self.conv_with(x, &weights, window)
    }

    pub fn conv_with(&mut self, x: &Value, weights: &Value, window: Window) -> Value {
        let (outputs, groups) = (weights.shape[0], x.shape[1] / weights.shape[1]);
        let [height, width] = [0, 1].map(|axis| {
            (x.shape[axis + 2] + window.padding(axis) - window.reach(axis)) / window.strides[axis]
                + 1
        });
        let bias = self.weights(&[outputs], 1);
        let mut y = Array::from_fn(&[x.shape[0], outputs, height, width], |index| {
            bias.elements[index[1]]
        });
        let shapes = [x.shape.clone(), y.shape.clone()];
        connect(&shapes, &weights.shape, window, |wide, narrow, weight| {
            y.elements[narrow] += x.elements[wide] * weights.elements[weight];
        });
        let lists = window.lists();
        let mut attributes: Vec<_> = lists
            .iter()
            .map(|(name, list)| (*name, Integers(list)))
            .collect();
        attributes.push(("group", Integer(groups as i64)));
        self.node("Conv", &[x, weights, &bias], &attributes, y)
    }

    pub fn conv_transpose(
        &mut self,
        x: &Value,
        outputs: usize,
        groups: usize,
        window: Window,
        extra: [usize; 2],
    ) -> Value {
        let [height, width] = [0, 1].map(|axis| {
            (x.shape[axis + 2] - 1) * window.strides[axis] + window.reach(axis) + extra[axis]
                - window.padding(axis)
        });
        let shape = [x.shape[1], outputs / groups, window.taps[0], window.taps[1]];
        let (weights, bias) = (
            self.weights(&shape, x.shape[1]),
            self.weights(&[outputs], 1),
        );
        let mut y = Array::from_fn(&[x.shape[0], outputs, height, width], |index| {
            bias.elements[index[1]]
        });
        let shapes = [y.shape.clone(), x.shape.clone()];
        connect(&shapes, &shape, window, |wide, narrow, weight| {
            y.elements[wide] += x.elements[narrow] * weights.elements[weight];
        });
        let (lists, extra) = (window.lists(), signed(&extra));
        let mut attributes: Vec<_> = lists
            .iter()
            .map(|(name, list)| (*name, Integers(list)))
            .collect();
        attributes.extend([
            ("group", Integer(groups as i64)),
            ("output_padding", Integers(&extra)),
        ]);
        self.node("ConvTranspose", &[x, &weights, &bias], &attributes, y)
    }
}

/// Visits the offsets of each input, output and weight that a convolution connects. A transposed
/// one has the same connections, the other way round.
pub fn connect(
    [wide, narrow]: &[Vec<usize>; 2],
    weights: &[usize],
    window: Window,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let (depth, [tall, broad]) = (weights[1], window.taps);
    let (per_group, mut output) = (narrow[1] / (wide[1] / depth), 0);
    for_each_index(narrow, |index| {
        let first = index[0] * wide[1] + index[1] / per_group * depth;
        for tap in 0..tall * broad {
            let row = window.source(0, index[2], tap / broad, wide[2]);
            let column = window.source(1, index[3], tap % broad, wide[3]);
            if let (Some(row), Some(column)) = (row, column) {
                for channel in 0..depth {
                    let input = ((first + channel) * wide[2] + row) * wide[3] + column;
                    visit(
                        input,
                        output,
                        (index[1] * depth + channel) * tall * broad + tap,
                    );
                }
            }
        }
        output += 1;
    });
}

pub fn product(a: &Array, b: &Array) -> Array {
    let (left, &[lines, depth]) = a.shape.split_last_chunk().unwrap();
    let (right, &[_, columns]) = b.shape.split_last_chunk().unwrap();
    let shape = [common_shape(left, right), vec![lines, columns]].concat();
    Array::from_fn(&shape, |index| {
        let line = a.offset(&replaced(index, index.len() - 1, 0));
        let column = b.offset(&replaced(index, index.len() - 2, 0));
        (0..depth)
            .map(|k| a.elements[line + k] * b.elements[column + k * columns])
            .sum()
    })
}
