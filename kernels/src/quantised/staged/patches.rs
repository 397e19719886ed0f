//! Lining up the inputs of output lines in scratch, a run of evenly spaced lines at a time.

use core::ops::Range;

use tightfit_core::internal::{Index, Lines, Slide, Span, View};

use super::{Format, Place, Product};
use crate::quantised::taps::Taps;

enum Walk<'a> {
    /// A line of the output reads the same line of the data.
    Line,
    /// The taps of each row of the window lie together. With the padding before each axis.
    Rows([Slide; 2], [i64; 2]),
    Taps(Taps<'a>),
}

pub(super) struct Source<'a> {
    product: &'a Product<'a>,
    walk: Walk<'a>,
    zero: u8,
}

impl<'a> Source<'a> {
    pub(super) fn new(product: &'a Product<'a>, zero: u8) -> Self {
        let (data, output) = (product.call.inputs[0].view, product.call.output.view);
        let walk = product.window.map_or(Walk::Line, |window| {
            let are_together = window.0[1].dilation == 1 && data.strides[2] == data.line_length();
            if product.transposed || !are_together {
                return Walk::Taps(Taps::new(window, product.transposed, product.call));
            }
            let before = |axis: usize| {
                window.0[axis]
                    .pads(data.dims[axis + 1], output.dims[axis + 1])
                    .0
            };
            Walk::Rows(window.0, [before(0), before(1)])
        });
        Self {
            product,
            walk,
            zero,
        }
    }

    /// Stages a line for each of `places`, from number `first` on.
    #[inline(always)]
    pub(super) fn stage(
        &self,
        lines: &Lines,
        first: usize,
        places: &mut [Place],
        staged: &mut [u8],
    ) {
        let (call, staging) = (self.product.call, self.product.staging);
        let residual = self
            .product
            .residual
            .map_or(call.output.view, |input| call.inputs[input].view);
        let views = [call.inputs[0].view, call.output.view, residual];
        let [data_step, output_step, residual_step] = views.map(View::line_pitch);
        let (pitch, mut done) = (staging.pitch(), 0);
        while done < places.len() {
            let line = lines.index(first + done);
            let count = lines.run(&line, &views).min(places.len() - done);
            let [output, other] = [call.output.view.offset(&line), residual.offset(&line)];
            for (number, place) in places[done..done + count].iter_mut().enumerate() {
                place.output = (output + number * output_step) as u64;
                place.residual = (other + number * residual_step) as u64;
            }
            // What follows each patch, up to a whole quad, meets weights of zero.
            if staging.patch > 0 {
                self.fill(
                    line,
                    data_step,
                    &mut staged[done * pitch..][..count * pitch],
                );
            }
            done += count;
        }
        if let Format::Summarised { totals: true } = self.product.format {
            for (place, patch) in places.iter_mut().zip(staged.chunks(pitch)) {
                let add = |sum: u32, &byte: &u8| sum.wrapping_add(byte.into());
                place.total = patch[..staging.patch].iter().fold(0, add).into();
            }
        }
    }

    /// Fills the patches of the lines from `line` on, which lie `step` apart in the data.
    #[inline(always)]
    fn fill(&self, line: Index, step: usize, patches: &mut [u8]) {
        let (data, staging) = (self.product.call.inputs[0], self.product.staging);
        match &self.walk {
            Walk::Line => self.copy(
                (data.bytes.skip(data.view.offset(&line)), step),
                patches,
                0..staging.patch,
            ),
            Walk::Rows(slides, before) => self.fill_rows(slides, *before, &line, patches),
            Walk::Taps(taps) => {
                for (x, patch) in (line[2]..).zip(patches.chunks_mut(staging.pitch())) {
                    let (depth, mut start) = (data.view.line_length(), 0);
                    taps.for_each(
                        [line[0], line[1], x],
                        #[inline(always)]
                        |tap| {
                            match tap {
                                Some(tap) => {
                                    self.copy((tap.cast(), 0), patch, start..start + depth)
                                }
                                None => patch[start..start + depth].fill(self.zero),
                            }
                            start += depth;
                        },
                    );
                }
            }
        }
    }

    #[inline(always)]
    fn fill_rows(
        &self,
        [down, across]: &[Slide; 2],
        before: [i64; 2],
        line: &Index,
        patches: &mut [u8],
    ) {
        let (data, staging) = (self.product.call.inputs[0], self.product.staging);
        let (height, width, depth) = (
            data.view.dims[1],
            data.view.dims[2] as i64,
            data.view.dims[3],
        );
        let (taps, stride, pitch) = (
            i64::from(across.taps),
            i64::from(across.stride),
            staging.pitch(),
        );
        let top = line[1] as i64 * i64::from(down.stride) - before[0];
        let (count, mut done) = (patches.len() / pitch, 0);
        while done < count {
            // The taps that fall on the data, and the pixels for which they are the same.
            let left = (line[2] + done) as i64 * stride - before[1];
            let (first, end) = ((-left).clamp(0, taps), (width - left).clamp(0, taps));
            let is_inside = end - first == taps;
            let alike = if is_inside {
                ((width - taps - left) / stride + 1) as usize
            } else {
                1
            };
            let patches = &mut patches[done * pitch..count.min(done + alike) * pitch];
            for tap in 0..usize::from(down.taps) {
                let row = top + tap as i64 * i64::from(down.dilation);
                let place = |x: i64| (tap * taps as usize + x as usize) * depth;
                let is_on_data = (0..height as i64).contains(&row) && first < end;
                if !is_on_data || !is_inside {
                    for patch in patches.chunks_mut(pitch) {
                        patch[place(0)..place(taps)].fill(self.zero);
                    }
                }
                if is_on_data {
                    let row = line[0] * data.view.strides[0] + data.view.row_offset(row as usize);
                    let source = data.bytes.skip(row + (left + first) as usize * depth);
                    self.copy(
                        (source, stride as usize * depth),
                        patches,
                        place(first)..place(end),
                    );
                }
            }
            done += alike;
        }
    }

    /// Fills one part of each patch from a stretch of bytes, `step` further on for each.
    #[inline(always)]
    fn copy(&self, from: (Span<'_, u8>, usize), patches: &mut [u8], part: Range<usize>) {
        let (flip, to) = (self.product.flip(), (patches, self.product.staging.pitch()));
        match part.len() {
            64.. => copy_in::<64>(from, flip, to, part),
            32.. => copy_in::<32>(from, flip, to, part),
            16.. => copy_in::<16>(from, flip, to, part),
            4.. => copy_in::<4>(from, flip, to, part),
            _ => copy_in::<1>(from, flip, to, part),
        }
    }
}

/// Exclusive-ors each byte with `flip`. The last piece overlaps the one before, so that none is partial.
#[inline(always)]
fn copy_in<const PIECE: usize>(
    (from, step): (Span<'_, u8>, usize),
    flip: u8,
    (patches, pitch): (&mut [u8], usize),
    part: Range<usize>,
) {
    let flipped = |mut bytes: [u8; PIECE]| {
        for byte in &mut bytes {
            *byte ^= flip;
        }
        bytes
    };
    let last = part.len() - PIECE;
    let pairs = patches.chunks_exact_mut(pitch).enumerate();
    let pairs = pairs.map(|(number, patch)| {
        (
            from.slice(number * step, part.len()),
            &mut patch[part.clone()],
        )
    });
    // Short parts would spend most of their time on the inner loop's branches.
    if last <= PIECE {
        for (from, to) in pairs {
            to[..PIECE].copy_from_slice(&flipped(from.array(0)));
            to[last..].copy_from_slice(&flipped(from.array(last)));
        }
        return;
    }
    for (from, to) in pairs {
        for (piece, to) in to.as_chunks_mut().0.iter_mut().enumerate() {
            *to = flipped(from.array(piece * PIECE));
        }
        if !last.is_multiple_of(PIECE) {
            to[last..].copy_from_slice(&flipped(from.array(last)));
        }
    }
}
