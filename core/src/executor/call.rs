//! What a kernel is handed, and what it promises in return.
#![allow(unsafe_code)]

use core::ops::Range;

use crate::{
    Fault,
    primitive::Primitive,
    span::{Span, SpanMut},
    view::{Index, Lines, ROW_AXIS, View},
};

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub view: &'a View,
    /// Starts at the view's first element and holds its last.
    pub bytes: Span<'a, u8>,
}

#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    pub view: &'a View,
    pub bytes: SpanMut<'a, u8>,
}

/// A band of one step, with its memory. The views obey the primitive's shape rule.
#[derive(Debug)]
pub struct Call<'a> {
    pub scalars: &'a [i64],
    pub inputs: &'a [Input<'a>],
    pub output: Output<'a>,
    /// The output rows to compute, or the input rows to fold; never empty.
    pub rows: Range<usize>,
}

impl Call<'_> {
    /// The output lines to compute.
    pub fn lines(&self) -> Lines {
        Lines::of_band(self.output.view, &self.rows)
    }

    /// How many there are.
    pub fn line_count(&self) -> usize {
        let lengths = self.output.view.leading().iter().enumerate();
        lengths
            .map(|(axis, &length)| {
                if axis == ROW_AXIS {
                    self.rows.len()
                } else {
                    length
                }
            })
            .product()
    }

    /// The position of one of them, for a kernel that would rather not keep them on its stack.
    #[inline(never)]
    pub fn line(&self, mut number: usize) -> Index {
        let mut index = Index::default();
        for (axis, (position, &length)) in index
            .iter_mut()
            .zip(self.output.view.leading())
            .enumerate()
            .rev()
        {
            let band = if axis == ROW_AXIS {
                self.rows.clone()
            } else {
                0..length
            };
            (*position, number) = (band.start + number % band.len(), number / band.len());
        }
        index
    }
}

/// How a call can be cut up.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The smallest pieces that can be computed on their own.
    pub units: usize,
    /// A rough count of processor cycles, to tell whether a fork pays.
    pub cycles: u64,
}

/// The scratch of one running task, aligned to at least 8 bytes.
#[derive(Debug)]
pub struct TaskScratch<'a> {
    /// All zeros.
    pub shared: &'a [u8],
    /// Holds whatever the last task left.
    pub own: &'a mut [u8],
    /// Where that task ended, if it was of the same call.
    pub last_unit: Option<usize>,
}

/// The arithmetic behind the primitives; `tightfit-kernels` implements it. Its methods are
/// unstable, so do not implement it elsewhere.
///
/// # Safety
///
/// Different units of a call must write different elements of the output, and only in its rows.
/// A unit may read the output, or an input that the primitive may overwrite, only at elements
/// that it writes itself; and of any input, only the rows that the primitive says it needs.
pub unsafe trait Kernels: Sync {
    #[doc(hidden)]
    fn work(&self, primitive: &Primitive, call: &Call<'_>) -> Work;

    /// Results must not depend on how the units are grouped.
    #[doc(hidden)]
    fn compute(
        &self,
        primitive: &Primitive,
        call: &Call<'_>,
        units: Range<usize>,
        scratch: TaskScratch<'_>,
    ) -> Result<(), Fault>;
}
