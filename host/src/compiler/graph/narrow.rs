//! Products with narrow weights, which are packed as late as any other constant and never widened.

use tightfit_core::{
    DType,
    internal::{
        Encoding, Epilogue, IntegerProduct, NarrowMatMul, Narrowing, PANEL, PackNarrow, QUAD,
        Requantisation, Staging, Summary, Window,
    },
};

use super::{Geometry, Graph, Value, linear::is_byte};
use crate::{
    Result,
    compiler::dim::{Dim, show},
    error::{ensure, error},
};

/// The staged lines should stay in the second-level cache while the panels pass by.
const BLOCK_BYTES: usize = 288 * 1024;
const MOST_LINES: usize = 11 * Staging::TILE;
/// The scratch of a product whose depth has no bound is sized for this.
const UNBOUNDED_DEPTH: usize = 16 * 1024;

/// The operands of an integer product.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    pub data: Value,
    /// One element of the data's type.
    pub data_zero: Value,
    /// `[groups.., columns, depth]`, with a convolution's depth by tap and then by channel.
    pub weights: Value,
    /// This and the next are integers that broadcast to `[groups.., columns]`.
    pub weight_zeros: Value,
    pub biases: Value,
}

/// What becomes of the sums. Scales broadcast to `[columns]`, or a convolution's `[groups, columns]`.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Sums,
    Floats(Value),
    /// With the scales, and perhaps floats to add before rounding.
    Integers(Value, Option<Value>, Narrowing),
}

/// How many of `lines` to stage at a time.
pub(super) fn block_lines(staging: Staging, lines: &Dim) -> usize {
    const TILE: usize = Staging::TILE;
    let fitting = (BLOCK_BYTES / staging.line_bytes()).clamp(TILE, MOST_LINES) / TILE * TILE;
    let needed = lines.bounds().high.clamp(1, MOST_LINES as i128) as usize;
    fitting.min(if needed < TILE {
        needed
    } else {
        needed.next_multiple_of(TILE)
    })
}

impl Graph {
    fn pack_narrow(&mut self, pack: PackNarrow, inputs: Vec<Value>) -> Result<Value> {
        let mut shape = self.shape(inputs[0]);
        let [columns, depth] = [shape.remove(shape.len() - 2), shape.remove(shape.len() - 1)];
        let (quads, line) = (depth.over_rounding_up(QUAD as i64), (PANEL * QUAD) as i64);
        let (dtype, length) = match pack {
            PackNarrow::Singly => (self[inputs[0]].dtype, depth * PANEL as i64),
            PackNarrow::InQuads => (self[inputs[0]].dtype, quads * line),
            PackNarrow::Summarised => {
                let proofs = quads.over_rounding_up(Summary::QUADS_IN_LINE as i64);
                (
                    DType::I8,
                    (quads + proofs) * line + size_of::<Summary>() as i64,
                )
            }
        };
        shape.extend([columns.over_rounding_up(PANEL as i64), length]);
        self.compute_as(dtype, pack, inputs, shape)
    }

    /// `[groups.., lines, depth]` times the weights, with the groups broadcast. Without groups of
    /// weights, the data may have any number of axes.
    pub(crate) fn integer_matmul(&mut self, factors: Factors, outcome: Outcome) -> Result<Value> {
        let (left, right) = (self.shape(factors.data), self.shape(factors.weights));
        let (Some((depth, leading)), Some((groups, [columns, other]))) =
            (left.split_last(), right.split_last_chunk())
        else {
            return Err(error!(Invalid, "it multiplies a scalar"));
        };
        self.require_zero(depth - other, || {
            format!("the depths {depth} and {other} are equal")
        })?;
        let (own_groups, lines) = leading.split_at(leading.len().saturating_sub(1));
        let leading = [&Self::common_shape(&[own_groups, groups])[..], lines].concat();
        let data = self.broadcast(
            factors.data,
            &[&leading[..], std::slice::from_ref(other)].concat(),
        )?;
        let shape = [&leading[..], std::slice::from_ref(columns)].concat();
        let groups = if groups.is_empty() {
            &[]
        } else {
            &leading[..leading.len() - lines.len()]
        };
        self.integer_product(Factors { data, ..factors }, None, outcome, groups, shape)
    }

    /// Channels-last, with weights of `[groups, outputs in each, depth]`.
    pub(crate) fn integer_conv(
        &mut self,
        factors: Factors,
        window: Window,
        geometry: Geometry,
        outcome: Outcome,
    ) -> Result<Value> {
        let weights = self.shape(factors.weights);
        let (channels, inputs) = (
            self[factors.data].shape[3].clone(),
            weights[2].over(window.taps() as i64),
        );
        let (Some(groups @ 1..), Some(1..)) = (weights[0].known(), inputs.known()) else {
            return Err(error!(
                Unsupported,
                "its weights, {} by group, are empty or not of a fixed size",
                show(&weights)
            ));
        };
        self.require_zero(&channels - &inputs * groups, || {
            format!(
                "the {channels} channels of its input are the {} of its weights",
                &inputs * groups
            )
        })?;
        let shape = self.windowed_shape(factors.data, window, geometry, weights[1].clone())?;
        let parts = (0..groups).map(|group| {
            let mut part = |x: Value, rank: usize| {
                let whole = self.broadcast(x, &weights[..rank])?;
                let one = self.slice(whole, 0, (group.into(), 1), Dim::ONE)?;
                self.with_rank(one, rank - 1)
            };
            let outcome = match outcome {
                Outcome::Sums => Outcome::Sums,
                Outcome::Floats(scales) => Outcome::Floats(part(scales, 2)?),
                Outcome::Integers(scales, shifts, narrowing) => {
                    let shifts = shifts.map(|shifts| part(shifts, 2)).transpose()?;
                    Outcome::Integers(part(scales, 2)?, shifts, narrowing)
                }
            };
            let factors = Factors {
                weights: part(factors.weights, 3)?,
                weight_zeros: part(factors.weight_zeros, 2)?,
                biases: part(factors.biases, 2)?,
                data: self.slice(factors.data, 3, (&inputs * group, 1), inputs.clone())?,
                ..factors
            };
            self.integer_product(
                factors,
                Some((window, geometry)),
                outcome,
                &[],
                shape.clone(),
            )
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.concat(&parts, 3)
    }

    fn integer_product(
        &mut self,
        factors: Factors,
        window: Option<(Window, Geometry)>,
        outcome: Outcome,
        groups: &[Dim],
        shape: Vec<Dim>,
    ) -> Result<Value> {
        let Factors {
            data,
            data_zero,
            weights,
            ..
        } = factors;
        for dtype in [self[data].dtype, self[weights].dtype] {
            ensure!(
                is_byte(dtype),
                Unsupported,
                "it is given {dtype}, and needs int8 or uint8"
            );
        }
        self.require_zero_point(data, data_zero)?;
        let panels = self.summarised_panels(factors, groups)?;
        let (dtype, scales, shifts, narrowing) = match outcome {
            Outcome::Sums => (DType::I32, self.number(DType::F32, 1.0)?, None, None),
            Outcome::Floats(scales) => (DType::F32, scales, None, None),
            Outcome::Integers(scales, shifts, narrowing) => {
                (DType::I8, scales, shifts, Some(narrowing))
            }
        };
        let (lines, columns) = shape.split_at(shape.len() - 1);
        let mut product = IntegerProduct {
            window: window.map(|(window, _)| window),
            transposed: matches!(window, Some((_, Geometry::Transposed))),
            depth: self.greatest_depth(data)?,
            block: 1,
            asymmetric: !self.is_symmetric(factors)?,
            epilogue: Epilogue {
                bias: shifts.is_some(),
                ..Epilogue::NONE
            },
            requantisation: narrowing.map(|narrowing| Requantisation {
                narrowing,
                addend: None,
            }),
        };
        let staging = product.staging(product.depth as usize);
        product.block = block_lines(staging, &lines[groups.len()..].iter().product()) as u16;
        let (zero, scales) = (
            self.reshape(data_zero, vec![Dim::ONE])?,
            self.broadcast(scales, columns)?,
        );
        let inputs = [data, panels]
            .into_iter()
            .chain(shifts)
            .chain([zero, scales]);
        self.compute_as(dtype, product, inputs.collect(), shape)
    }

    fn summarised_panels(&mut self, factors: Factors, groups: &[Dim]) -> Result<Value> {
        let mut inputs = vec![factors.weights];
        let columns = self[factors.weights].shape[..self.rank(factors.weights) - 1].to_vec();
        for vector in [factors.weight_zeros, factors.biases] {
            let vector = self.cast(vector, DType::I32)?;
            inputs.push(self.broadcast(vector, &columns)?);
        }
        let panels = self.pack_narrow(PackNarrow::Summarised, inputs)?;
        let shape = [groups, &self[panels].shape[columns.len() - 1..]].concat();
        self.broadcast(panels, &shape)
    }

    fn is_symmetric(&mut self, factors: Factors) -> Result<bool> {
        let middle = if self[factors.weights].dtype == DType::U8 {
            128
        } else {
            0
        };
        let zeros = self.unbroadcast(factors.weight_zeros);
        Ok(self[zeros].is_constant
            && self
                .elements_of::<i32>(zeros)?
                .iter()
                .all(|&zero| zero == middle))
    }

    fn greatest_depth(&mut self, data: Value) -> Result<u32> {
        let depth = self[data].shape[self.rank(data) - 1].clone();
        let most = u32::try_from(depth.bounds().high).unwrap_or(UNBOUNDED_DEPTH as u32);
        self.require_at_most(&depth, &i64::from(most).into(), || {
            format!("its depth {depth} is at most {most}, unless --dim gives it another bound")
        })?;
        Ok(most)
    }

    /// Floats times `[columns, depth]` weights, or half as many bytes of nibbles. Integers need
    /// `blocks`: the length of one, their `[columns, blocks]` scales, and perhaps their zero points.
    pub(crate) fn narrow_matmul(
        &mut self,
        x: Value,
        (encoding, weights): (Encoding, Value),
        blocks: Option<(u32, Value, Option<Value>)>,
    ) -> Result<Value> {
        self.require_type(x, DType::F32)?;
        let mut shape = self.shape(x);
        let depth = shape
            .pop()
            .and_then(|depth| u32::try_from(depth.known()?).ok());
        let depth = depth
            .filter(|&depth| depth > 0)
            .ok_or_else(|| error!(Unsupported, "its depth is zero or not fixed"))?;
        let lines = shape
            .iter()
            .product::<Dim>()
            .bounds()
            .high
            .clamp(1, MOST_LINES as i128);
        shape.push(self[weights].shape[0].clone());
        let pack = if encoding == Encoding::Halves {
            PackNarrow::Singly
        } else {
            PackNarrow::InQuads
        };
        let mut inputs = vec![x, self.pack_narrow(pack, vec![weights])?];
        let by_block = blocks
            .into_iter()
            .flat_map(|(_, scales, zeros)| [scales].into_iter().chain(zeros));
        for vector in by_block {
            inputs.push(self.pack_narrow(PackNarrow::Singly, vec![vector])?);
        }
        let product = NarrowMatMul {
            encoding,
            depth,
            block: blocks.map_or(u32::MAX - 7, |(length, ..)| length),
            has_zeros: inputs.len() == 4,
            lines: lines as u16,
            // Without vectors, more would only take scratch.
            panels: if self.target.is_microcontroller() {
                1
            } else {
                NarrowMatMul::MOST_PANELS
            },
            epilogue: Epilogue::NONE,
        };
        self.compute_as(DType::F32, product, inputs, shape)
    }
}
