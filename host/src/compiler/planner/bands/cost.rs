//! Rough estimates of time, in cycles on a host and instructions on a microcontroller.
//!
//! They only have to rank plans: a step's arithmetic is the same in all of them, and banding adds
//! calls, rereads of weights and part-filled tiles. On a host it can also keep a large tensor in the
//! cache.

use tightfit_core::{
    Target,
    internal::{Primitive, View, Winograd},
};

use crate::CompileOptions;

#[derive(Clone, Copy, Debug)]
pub(in crate::compiler::planner) struct Prices {
    pub(super) target: Target,
    multiply_add: f64,
    element: f64,
    call: f64,
    /// For a step that has no rows on some trip.
    pub(super) idle: f64,
    /// For each byte that every band reads again.
    reread: f64,
    /// The pixels' worth of work that a call loses to part-filled tiles and idle threads.
    lost_pixels: f64,
    /// What the workers' caches hold between them, and the price of each byte of a tensor that is larger.
    pub(super) cache_bytes: u64,
    spill: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cost {
    pub whole: f64,
    each_further_band: f64,
    /// The bands that it has of its own accord, and what each one beyond those adds again.
    own_bands: (usize, f64),
    /// Whether it has too little arithmetic to hide the wait for memory.
    pub is_light: bool,
}

impl Cost {
    /// What cutting the step into this many bands adds.
    pub(super) fn of_bands(&self, bands: usize) -> f64 {
        let (own, each_beyond) = self.own_bands;
        (bands - 1) as f64 * self.each_further_band + bands.saturating_sub(own) as f64 * each_beyond
    }
}

impl Prices {
    pub(in crate::compiler::planner) fn new(
        options: &CompileOptions,
        streams_weights: bool,
    ) -> Self {
        let (target, workers) = (options.target, options.workers.get() as f64);
        let firmware = |multiply_add, element| Self {
            target,
            multiply_add,
            element,
            call: 3000.0,
            idle: 300.0,
            reread: if streams_weights { 16.0 } else { 0.0 },
            lost_pixels: 0.25,
            cache_bytes: u64::MAX,
            spill: 0.0,
        };
        match target {
            Target::CortexM4 => firmware(1.0, 12.0),
            Target::CortexM55 => firmware(0.14, 7.0),
            _ if target.is_microcontroller() => firmware(7.0, 85.0),
            _ => Self {
                target,
                multiply_add: 0.08 / workers,
                element: 0.3 / workers,
                // Threads fork and join, and each kernel sets up and warms its cache.
                call: 50_000.0,
                idle: 1500.0,
                reread: 0.05,
                lost_pixels: 2.0 * workers,
                cache_bytes: match target {
                    Target::Host => (options.workers.get() as u64).saturating_mul(1 << 20),
                    _ => u64::MAX,
                },
                spill: 0.25 / workers,
            },
        }
    }

    /// What is saved if a tensor that a light step touches stays in the cache.
    pub(super) fn of_spilling(&self, bytes: u64) -> f64 {
        if bytes > self.cache_bytes {
            bytes as f64 * self.spill
        } else {
            0.0
        }
    }

    /// `views` are the step's operands, the output last.
    pub(super) fn of(&self, primitive: &Primitive, views: &[View]) -> Cost {
        let rules = primitive.rules();
        let (output, inputs) = views.split_last().expect("a step has an output");
        let pixels = (output.elements() / output.line_length().max(1)).max(1) as f64;
        let (mut moved, mut shared_elements, mut shared_bytes) =
            (output.elements() as f64, 0.0, 0.0);
        for (position, input) in inputs.iter().enumerate() {
            let is_shared = position > 0
                && (input.dims != output.dims)
                && (!output.has_rows()
                    || output.elements() == 0
                    || rules.rows_needed(position, [input, output], 0..1) == input.rows());
            if is_shared {
                let bytes = input.extent().unwrap_or(0) as f64;
                shared_bytes += bytes;
                // A host's vectors hold more of a narrower type; a microcontroller's price is for bytes.
                let size = if self.target.is_microcontroller() {
                    input.dtype.size()
                } else {
                    size_of::<f32>()
                };
                shared_elements += bytes / size as f64;
            } else {
                moved += input.elements() as f64;
            }
        }
        // Each pixel meets each weight once.
        let work = pixels * shared_elements * self.multiply_add + moved * self.element;
        let fixed = self.call + shared_bytes * self.reread;
        let rows = output.rows().len().max(1);
        Cost {
            // Each stack transforms the rows around it again, which costs about one row of the output.
            own_bands: match primitive {
                Primitive::Winograd(_) => (rows.div_ceil(Winograd::STACK), work / rows as f64),
                _ => (1, 0.0),
            },
            whole: work + fixed,
            each_further_band: fixed + work / pixels * self.lost_pixels,
            is_light: work < 2.0 * moved * size_of::<f32>() as f64 * self.spill,
        }
    }
}
