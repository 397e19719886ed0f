//! Bounds-checked windows on memory that are allowed to alias.
//!
//! Slices cannot describe a step: its output may be its input, and the parts that workers write
//! interleave. A span behaves like `&[Cell<T>]`, except that it needs no alignment and can also
//! cover read-only memory. It is neither `Send` nor `Sync`; only the executor takes spans across
//! threads, after checking that no two threads can meet.
#![allow(unsafe_code)]

use core::{marker::PhantomData, ops::Deref, ops::Range, ptr};

use bytemuck::Pod;

/// Elements that can be read.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a, T> {
    /// Valid for unaligned reads of `len` elements during `'a`.
    start: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T: Pod> Span<'a, T> {
    #[inline(always)]
    pub fn new(elements: &'a [T]) -> Self {
        Self {
            start: elements.as_ptr(),
            len: elements.len(),
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn addresses(self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len * size_of::<T>()
    }

    /// For assembly. It may be written through only if it came from a [`SpanMut`].
    #[inline(always)]
    pub fn as_ptr(self) -> *const T {
        self.start
    }

    /// The same bytes as another type, less any odd ones at the end.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Span<'a, U> {
        Span {
            start: self.start.cast(),
            len: self.len * size_of::<T>() / size_of::<U>(),
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub fn try_slice(self, offset: usize, len: usize) -> Option<Self> {
        (offset <= self.len && len <= self.len - offset).then_some(Self {
            start: self.start.wrapping_add(offset),
            len,
            borrow: PhantomData,
        })
    }

    /// Panics when out of range, like every accessor below: the shape rules make that a bug.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        self.try_slice(offset, len).expect("inside the span")
    }

    #[inline(always)]
    pub fn skip(self, offset: usize) -> Self {
        self.slice(offset, self.len.wrapping_sub(offset))
    }

    /// `N` slices of `len` elements, `pitch` apart, for the price of one check.
    #[inline(always)]
    pub fn comb<const N: usize>(self, offset: usize, pitch: usize, len: usize) -> [Self; N] {
        let all = self.slice(offset, pitch.saturating_mul(N - 1).saturating_add(len));
        core::array::from_fn(|tooth| Self {
            start: all.start.wrapping_add(tooth * pitch),
            len,
            ..all
        })
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> T {
        // In this form the compiler drops the check from a loop up to the length.
        assert!(index < self.len, "inside the span");
        // SAFETY: just checked.
        unsafe { self.array_unchecked::<1>(index)[0] }
    }

    #[inline(always)]
    pub fn array<const N: usize>(self, offset: usize) -> [T; N] {
        // SAFETY: `slice` has just shown that there are `N` elements.
        unsafe { self.slice(offset, N).array_unchecked(0) }
    }

    /// # Safety
    ///
    /// `offset + N` must be at most `self.len()`.
    #[inline(always)]
    pub unsafe fn array_unchecked<const N: usize>(self, offset: usize) -> [T; N] {
        // SAFETY: in range by the caller's promise, and any bytes are a valid `Pod`.
        unsafe { self.start.add(offset).cast::<[T; N]>().read_unaligned() }
    }
}

/// Elements that can be read and written, through any copy of the span.
#[derive(Clone, Copy, Debug)]
pub struct SpanMut<'a, T>(
    /// Always derived from a `&'a mut`, so its pointer may be written through.
    Span<'a, T>,
);

impl<'a, T> Deref for SpanMut<'a, T> {
    type Target = Span<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Span<'a, T> {
        &self.0
    }
}

impl<'a, T: Pod> SpanMut<'a, T> {
    #[inline(always)]
    pub fn new(elements: &'a mut [T]) -> Self {
        Self(Span {
            len: elements.len(),
            start: elements.as_mut_ptr(),
            borrow: PhantomData,
        })
    }

    #[inline(always)]
    pub fn cast<U: Pod>(self) -> SpanMut<'a, U> {
        SpanMut(self.0.cast())
    }

    #[inline(always)]
    pub fn try_slice(self, offset: usize, len: usize) -> Option<Self> {
        self.0.try_slice(offset, len).map(Self)
    }

    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        Self(self.0.slice(offset, len))
    }

    #[inline(always)]
    pub fn skip(self, offset: usize) -> Self {
        Self(self.0.skip(offset))
    }

    #[inline(always)]
    pub fn set(self, index: usize, value: T) {
        self.set_array(index, [value]);
    }

    #[inline(always)]
    pub fn set_array<const N: usize>(self, offset: usize, values: [T; N]) {
        let target = self.0.slice(offset, N).start.cast_mut();
        // SAFETY: `slice` checked the range, and no reference to it exists while the span lives.
        unsafe { target.cast::<[T; N]>().write_unaligned(values) }
    }

    /// Overwrites the start of this span with all of `source`. The two may overlap.
    #[inline(always)]
    pub fn copy_from(self, source: Span<'_, T>) {
        let target = self.0.slice(0, source.len).start.cast_mut().cast::<u8>();
        // SAFETY: both ranges are valid, bytes need no alignment, and `copy` allows overlap.
        unsafe { ptr::copy(source.start.cast(), target, source.len * size_of::<T>()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_see_each_others_writes_at_any_alignment() {
        let mut bytes = [0u8; 13];
        let all = SpanMut::new(&mut bytes);
        let words = all.skip(1).cast::<u32>();
        words.set_array(0, [0x0403_0201, 7]);
        words.skip(1).copy_from(words.0.slice(0, 2));
        assert_eq!(words.array::<3>(0), [0x0403_0201, 0x0403_0201, 7]);
        assert_eq!(all.array::<3>(4), [4, 1, 2]);
    }

    #[test]
    fn ranges_past_the_end_are_refused() {
        let span = Span::new(&[0u16; 4]);
        assert!(span.try_slice(4, 0).is_some());
        for (offset, len) in [(5, 0), (4, 1), (0, 5), (1, usize::MAX), (usize::MAX, 2)] {
            assert!(span.try_slice(offset, len).is_none());
        }
    }
}
