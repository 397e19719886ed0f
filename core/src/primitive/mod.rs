//! The few operations that have kernels. Each file holds one primitive's parameters with its
//! shape rule, scratch need, aliasing rule and row rule.

mod arg_max;
mod attention;
mod average;
mod choosing;
mod conv;
mod copy;
mod cumulative;
mod depthwise;
mod elementwise;
mod epilogue;
mod formula;
mod gather;
mod interpolation;
mod linear_attention;
mod list;
mod matmul;
mod narrow;
mod normalize;
mod pack;
mod pool;
mod quantised;
mod recurrent;
mod reduce;
mod resize;
mod roi_align;
mod sample;
mod scatter;
mod sequence;
mod softmax;
mod tiles;
mod top_k;
mod window;
mod winograd;

use core::ops::Range;

pub use self::{
    arg_max::ArgMax,
    attention::Attention,
    average::Average,
    choosing::{Find, Order, Suppress},
    conv::Conv,
    copy::StridedCopy,
    cumulative::{Accumulation, Cumulative},
    depthwise::Depthwise,
    elementwise::Elementwise,
    epilogue::Epilogue,
    formula::{Binary, Formula, Instruction, MAX_INSTRUCTIONS, Operation, Register, Unary},
    gather::{Gather, GatherColumns},
    interpolation::Interpolation,
    linear_attention::LinearAttention,
    list::{Kind, Primitive},
    matmul::MatMul,
    narrow::*,
    normalize::Normalize,
    pack::{PANEL, Pack},
    pool::{Pooling, PoolingKind},
    quantised::*,
    recurrent::{Activation, Cell, Direction, Recurrent},
    reduce::{Reduce, Reduction},
    resize::{Alignment, Resize, Stretch, Tie},
    roi_align::RoiAlign,
    sample::{Outside, Sample},
    scatter::{Merge, Scatter},
    sequence::Sequence,
    softmax::Softmax,
    tiles::{RUN_WORDS, TILE_HEAD_WORDS, TILE_ROWS, Tiles},
    top_k::TopK,
    window::{Padding, Slide, Window},
    winograd::Winograd,
};
use crate::{DType, ImageError, RunError, Scratch, error::require, view::View};

/// The most tensors that one step reads.
pub const MAX_INPUTS: usize = 6;

/// What the planner, the checker and the executor need to know about a primitive.
pub trait Rules {
    /// A word or two for bills and traces.
    fn name(&self) -> &'static str;

    /// The shape rule. A kernel given views that pass it stays inside them.
    fn check(&self, inputs: &[&View], output: &View) -> Result<(), ImageError>;

    /// Depends on the parameters alone, so no input shape can change it.
    fn scratch(&self) -> Scratch {
        Scratch::NONE
    }

    /// Takes tiles one size smaller, to need less scratch. False if there are none.
    fn shrink(&mut self) -> bool {
        false
    }

    /// Whether the output may be the very same view as this input.
    fn may_overwrite(&self, _input: usize) -> bool {
        false
    }

    /// The rows of an input that the non-empty output `rows` depend on.
    fn rows_needed(&self, input: usize, views: [&View; 2], rows: Range<usize>) -> Range<usize>;

    /// Whether the kernel can only read this input along dense lines.
    fn needs_dense_lines(&self, _input: usize) -> bool {
        true
    }

    /// Whether the kernel records offsets in 32 bits, which limits its operands.
    fn has_narrow_offsets(&self) -> bool {
        false
    }

    /// How many symbolic numbers it takes beside its operands.
    fn scalars(&self) -> usize {
        0
    }

    /// Whether it works element by element on operands of one shape, so that axes may be merged.
    fn is_flat(&self) -> bool {
        false
    }

    /// Whether its bands are rows of its first input, each of which it adds to the output so far.
    fn folds_rows(&self) -> bool {
        false
    }

    /// How it can be run on a part of its second input, the weights.
    fn cut(&self, _weights: &View) -> Option<Cut> {
        None
    }
}

/// A run of panels of the weights gives a run of the output's columns.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// The axis of the weights that counts panels.
    pub axis: usize,
    /// In each panel.
    pub columns: usize,
    /// A bit for each input whose columns go with the output's.
    pub followers: u8,
}

/// All the rows that a step's bands are cut from.
pub fn height(rules: &(impl Rules + ?Sized), first_input: Option<&View>, output: &View) -> usize {
    first_input
        .filter(|_| rules.folds_rows())
        .unwrap_or(output)
        .rows()
        .end
}

/// All that a kernel relies on, for an output that is not empty.
pub(crate) fn check_all(
    rules: &(impl Rules + ?Sized),
    inputs: &[&View],
    output: &View,
    scalars: usize,
) -> Result<(), ImageError> {
    require(scalars == rules.scalars(), "wrong number of scalars")?;
    let is_readable = |(index, input): (usize, &&View)| {
        !rules.needs_dense_lines(index) || input.has_dense_lines()
    };
    require(
        output.has_dense_lines() && inputs.iter().enumerate().all(is_readable),
        "an operand's lines are not dense",
    )?;
    rules.check(inputs, output)
}

impl Primitive {
    /// The rules common to all primitives, and then its own.
    pub(crate) fn check<'v, 's>(
        &self,
        step: &'s str,
        inputs: impl Iterator<Item = &'v View>,
        output: &View,
        scalars: &[i64],
    ) -> Result<(), RunError<'s>> {
        let rules = self.rules();
        let inputs: heapless::Vec<_, MAX_INPUTS> = inputs.collect();
        for view in inputs.iter().copied().chain([output]) {
            let elements = view.extent().ok_or(RunError::TooLarge)? / view.dtype.size();
            let longest = view.dims.iter().fold(elements, |most, &dim| most.max(dim));
            if rules.has_narrow_offsets() && longest >= u32::MAX as usize {
                return Err(RunError::OverLimit { step });
            }
        }
        if output.elements() == 0 {
            return Ok(());
        }
        require(!output.overlaps_itself(), "an output overlaps itself")?;
        Ok(check_all(rules, &inputs, output, scalars.len())?)
    }
}

/// The inputs of a primitive that takes exactly `N`.
fn exactly<'v, const N: usize>(inputs: &[&'v View]) -> Result<[&'v View; N], ImageError> {
    let counted = inputs.try_into();
    counted.map_err(|_| ImageError::Malformed("wrong number of inputs"))
}

fn all_f32(inputs: &[&View], output: &View) -> Result<(), ImageError> {
    let floats = inputs
        .iter()
        .chain([&output])
        .all(|view| view.dtype == DType::F32);
    require(floats, "a kernel needs float32")
}

fn fits(holds: bool) -> Result<(), ImageError> {
    require(holds, "a step's shapes do not fit together")
}

/// Halves a tile size that is still above `least`.
fn halve(size: &mut u16, least: u16) -> bool {
    let shrinks = *size > least;
    *size = (*size / 2).max(least);
    shrinks
}
