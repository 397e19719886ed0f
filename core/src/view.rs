//! Strided views: where each element of a tensor lies, and how to walk a band of its rows.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{DType, MAX_RANK};

/// The most axes in an operand of an image for a microcontroller.
pub const FIRMWARE_RANK: usize = 5;

/// Views are most of the executor's stack, so without an operating system they are kept short.
const VIEW_RANK: usize = if cfg!(target_os = "none") {
    FIRMWARE_RANK
} else {
    MAX_RANK
};

/// One number for each axis.
pub type Axes = heapless::Vec<usize, VIEW_RANK>;

/// A position in a view. Entries past its rank are zero.
pub type Index = [usize; VIEW_RANK];

/// The axis along which a step is cut into bands: an image's height, a sequence's tokens.
/// Only views with a further axis after it have rows.
pub const ROW_AXIS: usize = 1;

/// A rolling buffer: row `r` lives in slot `(origin + r) % slots`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ring {
    pub slots: u16,
    pub origin: u16,
}

impl Ring {
    #[inline(always)]
    pub fn slot(self, row: usize) -> usize {
        (row + self.origin as usize) % self.slots as usize
    }
}

/// The arrangement of a tensor's elements. Strides count elements, and 0 repeats one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub dtype: DType,
    pub dims: Axes,
    pub strides: Axes,
    pub ring: Option<Ring>,
}

impl View {
    /// Room for a view to be decoded into.
    pub const EMPTY: Self = Self {
        dtype: DType::U8,
        dims: Axes::new(),
        strides: Axes::new(),
        ring: None,
    };

    /// A row-major view. Panics on more than [`MAX_RANK`] axes.
    pub fn dense(dtype: DType, dims: &[usize]) -> Self {
        let stride = |axis: usize| dims[axis + 1..].iter().product();
        Self {
            dtype,
            dims: dims.iter().copied().collect(),
            strides: (0..dims.len()).map(stride).collect(),
            ring: None,
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    pub fn elements(&self) -> usize {
        self.dims.iter().product()
    }

    /// Every axis but the last.
    #[inline(always)]
    pub fn leading(&self) -> &[usize] {
        &self.dims[..self.rank() - 1]
    }

    /// The length of the last axis, along which a *line* runs.
    #[inline(always)]
    pub fn line_length(&self) -> usize {
        self.dims[self.rank() - 1]
    }

    #[inline(always)]
    pub fn line_stride(&self) -> usize {
        self.strides[self.rank() - 1]
    }

    /// From one line to its neighbour along the last axis but one.
    #[inline]
    pub fn line_pitch(&self) -> usize {
        self.rank()
            .checked_sub(2)
            .map_or(0, |axis| self.strides[axis])
    }

    pub fn has_dense_lines(&self) -> bool {
        self.line_stride() == 1 || self.line_length() <= 1 || self.dims.contains(&0)
    }

    pub fn has_rows(&self) -> bool {
        self.rank() > ROW_AXIS + 1
    }

    /// All rows; a view without a row axis counts as one row.
    pub fn rows(&self) -> Range<usize> {
        0..if self.has_rows() {
            self.dims[ROW_AXIS]
        } else {
            1
        }
    }

    #[inline(always)]
    pub fn row_offset(&self, row: usize) -> usize {
        self.ring.map_or(row, |ring| ring.slot(row)) * self.strides[ROW_AXIS]
    }

    /// The offset in elements of `index`, whose missing entries count as zero.
    #[inline(always)]
    pub fn offset(&self, index: &[usize]) -> usize {
        let mut offset = 0;
        for (axis, (&position, &stride)) in index.iter().zip(&self.strides).enumerate() {
            offset += match self.ring {
                Some(ring) if axis == ROW_AXIS => ring.slot(position) * stride,
                _ => position * stride,
            };
        }
        offset
    }

    /// Each axis as (positions in memory, stride in bytes), leaving out those that go nowhere.
    /// Meaningful once [`extent`](Self::extent) has succeeded.
    pub fn steps(&self) -> impl Iterator<Item = (usize, usize)> + Clone + '_ {
        (0..self.rank())
            .map(|axis| (self.stored(axis), self.strides[axis]))
            .filter(|&(count, stride)| count > 1 && stride > 0)
            .map(|(count, stride)| (count, stride.saturating_mul(self.dtype.size())))
    }

    fn stored(&self, axis: usize) -> usize {
        match self.ring {
            Some(ring) if axis == ROW_AXIS => ring.slots as usize,
            _ => self.dims[axis],
        }
    }

    /// The bytes from the first element to the end of the last, or `None` on overflow.
    pub fn extent(&self) -> Option<usize> {
        // The dense size must fit too, less any empty axes, so that no product of lengths overflows.
        let (mut dense, mut last) = (self.dtype.size(), 0usize);
        let (mut is_empty, mut overflows) = (false, false);
        for (axis, (&length, &stride)) in self.dims.iter().zip(&self.strides).enumerate() {
            let stored = if axis == ROW_AXIS {
                self.stored(axis)
            } else {
                length
            };
            is_empty |= length == 0;
            if length | stored > 1 {
                dense = dense.checked_mul(length.max(1))?;
                let reach = stored
                    .wrapping_sub(1)
                    .checked_mul(stride)
                    .and_then(|reach| last.checked_add(reach));
                (last, overflows) = (reach.unwrap_or(0), overflows | reach.is_none());
            }
        }
        isize::try_from(dense).ok()?;
        match (is_empty, overflows) {
            (true, _) => Some(0),
            (false, true) => None,
            (false, false) => last.checked_add(1)?.checked_mul(self.dtype.size()),
        }
    }

    /// Whether two positions may share a byte, which an output must not: each axis must step past all
    /// that the finer ones reach. For a view that has an [extent](Self::extent) and is not empty.
    #[inline]
    pub fn overlaps_itself(&self) -> bool {
        let moves = |axis: usize, length: usize| {
            let ring = self.ring.filter(|_| axis == ROW_AXIS);
            ring.map_or(length, |ring| ring.slots.into()) - 1
        };
        let axes = || self.dims.iter().zip(&self.strides).enumerate();
        for (axis, (&length, &stride)) in axes() {
            if length == 1 || stride > 0 && moves(axis, length) == 0 {
                continue;
            }
            let mut reach = 0;
            for (other, (&length, &finer)) in axes() {
                if finer <= stride && other != axis {
                    reach += moves(other, length) * finer;
                }
            }
            if reach >= stride {
                return true;
            }
        }
        false
    }
}

/// A box of positions over some leading axes, numbered in row-major order.
#[derive(Clone, Debug)]
pub struct Lines {
    rank: usize,
    first: Index,
    counts: Index,
}

impl Lines {
    /// Every position of `dims`.
    #[inline(always)]
    pub fn all(dims: &[usize]) -> Self {
        let mut counts = [1; VIEW_RANK];
        counts[..dims.len()].copy_from_slice(dims);
        Self {
            rank: dims.len(),
            first: [0; VIEW_RANK],
            counts,
        }
    }

    /// The lines of `view` that lie in `rows`.
    #[inline(always)]
    pub fn of_band(view: &View, rows: &Range<usize>) -> Self {
        let mut lines = Self::all(view.leading());
        if view.has_rows() {
            lines.first[ROW_AXIS] = rows.start;
            lines.counts[ROW_AXIS] = rows.len();
        }
        lines
    }

    #[inline]
    pub fn counts(&self) -> &[usize] {
        &self.counts[..self.rank]
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The position of line `number`, which must be below [`count`](Self::count).
    #[inline]
    pub fn index(&self, mut number: usize) -> Index {
        let mut index = self.first;
        for axis in (0..self.rank).rev() {
            index[axis] += number % self.counts[axis];
            number /= self.counts[axis];
        }
        index
    }

    /// How many lines from `index` on lie a [pitch](View::line_pitch) apart in each of `views`. A run
    /// goes along the last axis, and must not wrap in a rolling buffer.
    #[inline]
    pub fn run(&self, index: &Index, views: &[&View]) -> usize {
        match self.rank.checked_sub(1) {
            Some(ROW_AXIS) if views.iter().any(|view| view.ring.is_some()) => 1,
            Some(axis) => self.first[axis] + self.counts[axis] - index[axis],
            None => 1,
        }
    }

    /// Moves to the next line, without dividing. The last wraps to the first.
    #[inline(always)]
    pub fn advance(&self, index: &mut Index) {
        for axis in (0..self.rank).rev() {
            index[axis] += 1;
            if index[axis] < self.first[axis] + self.counts[axis] {
                return;
            }
            index[axis] = self.first[axis];
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    pub(crate) fn seeded() -> ProptestConfig {
        ProptestConfig {
            cases: 2000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    pub(crate) fn any_view() -> impl Strategy<Value = View> {
        let dtype = prop_oneof![Just(DType::U8), Just(DType::F32)];
        (dtype, vec((1..4usize, 0..13usize), 1..4)).prop_map(|(dtype, axes)| View {
            dtype,
            dims: axes.iter().map(|axis| axis.0).collect(),
            strides: axes.iter().map(|axis| axis.1).collect(),
            ring: None,
        })
    }

    /// Every byte of every element, found the slow way.
    pub(crate) fn bytes_of(view: &View) -> Vec<usize> {
        let (all, size) = (Lines::all(&view.dims), view.dtype.size());
        let starts = (0..all.count()).map(|number| view.offset(&all.index(number)) * size);
        starts.flat_map(|start| start..start + size).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn extent_and_injectivity_agree_with_enumeration(view in any_view()) {
            let bytes = bytes_of(&view);
            prop_assert_eq!(view.extent(), bytes.iter().max().map(|last| last + 1));
            if view.elements() > 0 && !view.overlaps_itself() {
                prop_assert_eq!(bytes.iter().collect::<BTreeSet<_>>().len(), bytes.len());
            }
        }
    }

    #[test]
    fn advancing_visits_the_band_in_order() {
        let lines = Lines::of_band(&View::dense(DType::F32, &[2, 5, 3, 4]), &(1..3));
        let mut index = lines.index(0);
        assert_eq!((lines.count(), &index[..3]), (12, &[0, 1, 0][..]));
        for number in 0..lines.count() {
            assert_eq!(index, lines.index(number));
            lines.advance(&mut index);
        }
    }

    #[test]
    fn a_ring_wraps_rows_onto_its_slots() {
        let mut view = View::dense(DType::U8, &[1, 100, 10]);
        view.ring = Some(Ring {
            slots: 3,
            origin: 1,
        });
        assert_eq!(view.extent(), Some(30));
        assert_eq!(
            [0, 1, 2, 3].map(|row| view.offset(&[0, row, 4])),
            [14, 24, 4, 14]
        );
    }
}
