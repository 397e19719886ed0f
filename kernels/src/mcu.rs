//! The kernels of a microcontroller: only those that a model uses are linked.

use fearless_simd::Fallback;
use tightfit_core::{
    FirmwareKernels, Target, WeightSource,
    internal::{self, Call, Kind, PendingStep, Rules, Stop, TaskScratch},
};

use crate::kernel::Kernel;

/// The kernels whose bits are set in `KERNELS`, for a [`Firmware`](tightfit_core::Firmware).
///
/// [`include_model!`](crate::include_model) reads the bits from an image. Firmware that receives
/// its models later can combine the `KERNELS` of typical ones with `|`, or link every kernel with
/// the default.
#[derive(Clone, Copy, Debug)]
pub struct Mcu<const KERNELS: u64 = { u64::MAX }>;

/// Tuned kernels read only their own target's packing; the portable ones read any.
const TUNED_FOR: Option<Target> = if cfg!(helium) {
    Some(Target::CortexM55)
} else if cfg!(dsp) {
    Some(Target::CortexM4)
} else {
    None
};

#[inline(always)]
fn compute<K: Kernel + Rules, E>(
    kernel: &K,
    call: &Call<'_>,
    scratch: &mut [u8],
) -> Result<(), Stop<E>> {
    match kernel.compute_tuned(call, scratch) {
        Some(outcome) => outcome.map_err(Stop::Fault),
        None => compute_portably(kernel, call, scratch),
    }
}

/// Not inlined, so that its stack is not held while the step is being prepared.
#[inline(never)]
fn compute_portably<K: Kernel + Rules, E>(
    kernel: &K,
    call: &Call<'_>,
    scratch: &mut [u8],
) -> Result<(), Stop<E>> {
    let (units, needs) = (0..units(kernel, call), kernel.scratch());
    let (shared, rest) = scratch
        .split_at_mut_checked(needs.shared())
        .ok_or(Stop::Malformed)?;
    let own = rest.get_mut(..needs.per_worker()).ok_or(Stop::Malformed)?;
    shared.fill(0);
    kernel
        .compute(
            Fallback::new(),
            call,
            units,
            TaskScratch {
                shared,
                own,
                last_unit: None,
            },
        )
        .map_err(Stop::Fault)
}

/// Not inlined, so that its stack is free again when the kernel runs.
#[inline(never)]
fn units<K: Kernel>(kernel: &K, call: &Call<'_>) -> usize {
    kernel.work(call).units
}

macro_rules! dispatch {
    ($($variant:ident($parameters:ident),)*) => {
        impl<const KERNELS: u64> FirmwareKernels for Mcu<KERNELS> {
            const TARGET: Option<Target> = TUNED_FOR;
            const LINKED: u64 = KERNELS;

            #[inline(always)]
            fn run<W: WeightSource>(step: &mut PendingStep<'_, '_, W>) -> Result<(), Stop<W::Error>> {
                $(if const { KERNELS >> Kind::$variant as u8 & 1 == 1 }
                    && step.kind() == Some(Kind::$variant as u8)
                {
                    const INPUTS: usize = internal::$parameters::MOST_INPUTS;
                    return step.run::<internal::$parameters, INPUTS, { INPUTS + 1 }>(compute);
                })*
                Err(Stop::Malformed)
            }
        }
    };
}

tightfit_core::with_primitives!(dispatch);

/// Puts an image in flash, as a type that opens it with exactly the kernels and RAM that it needs.
///
/// The path is as for `include_bytes!`. A file that is not a microcontroller's image is a build
/// error, and so is opening it with too little RAM.
///
/// ```ignore
/// tightfit_kernels::include_model!(Keywords = "keywords.fit");
///
/// let ram = cortex_m::singleton!(: Ram<{ Keywords::RAM_BYTES }> = Ram::new()).unwrap();
/// let mut model = Keywords::open(ram)?;
/// model.input_mut::<i8>(0)?.copy_from_slice(&features);
/// model.run()?;
/// let scores = model.output::<i8>(0)?;
/// ```
///
/// The type has the constants `RAM_BYTES`, `REGION_BYTES` and `KERNELS`, and the functions
/// `image()`, `open(ram)`, `open_in_regions((fast, slow))` and `open_with_flash(ram, flash)`.
#[macro_export]
macro_rules! include_model {
    ($(#[$attribute:meta])* $visibility:vis $name:ident = $path:expr) => {
        $(#[$attribute])*
        $visibility enum $name {}

        #[allow(dead_code, reason = "firmware uses the parts that it needs")]
        impl $name {
            /// All the RAM that the model needs.
            pub const RAM_BYTES: usize =
                $crate::runtime::internal::header_of(include_bytes!($path)).ram_bytes as usize;

            /// The part of that in each region, if it was compiled with `--regions`.
            pub const REGION_BYTES: &[usize] = &$crate::runtime::internal::header_of(include_bytes!($path))
                .region_bytes(include_bytes!($path));

            /// The kernels that it uses, for `Mcu`.
            pub const KERNELS: u64 = $crate::runtime::internal::header_of(include_bytes!($path)).kernels;

            /// The image, aligned.
            pub fn image() -> &'static [u8] {
                use $crate::runtime::internal::Aligned;
                static IMAGE: Aligned<[u8; include_bytes!($path).len()]> = Aligned(*include_bytes!($path));
                &IMAGE.0
            }

            /// Checks the image, and sets it up to run in `ram`.
            pub fn open<const BYTES: usize>(
                ram: &mut $crate::runtime::Ram<BYTES>,
            ) -> ::core::result::Result<
                $crate::runtime::Firmware<'_, $crate::Mcu<{ $name::KERNELS }>>,
                $crate::runtime::FirmwareError,
            > {
                const { Self::require_ram(BYTES) };
                $crate::runtime::Firmware::open(Self::image(), ram)
            }

            /// Likewise, for an image whose weight file is in `flash`.
            pub fn open_with_flash<const BYTES: usize, W: $crate::runtime::WeightSource>(
                ram: &mut $crate::runtime::Ram<BYTES>,
                flash: W,
            ) -> ::core::result::Result<
                $crate::runtime::Firmware<'_, $crate::Mcu<{ $name::KERNELS }>, W>,
                $crate::runtime::FirmwareError<W::Error>,
            > {
                const { Self::require_ram(BYTES) };
                $crate::runtime::Firmware::open_with_flash(Self::image(), ram, flash)
            }

            /// Like `open`, with a tuple of one `&mut Ram` for each region.
            pub fn open_in_regions<'a, R: $crate::runtime::internal::Regions<'a>>(
                regions: R,
            ) -> ::core::result::Result<
                $crate::runtime::Firmware<'a, $crate::Mcu<{ $name::KERNELS }>>,
                $crate::runtime::FirmwareError,
            > {
                const {
                    let mut region = 0;
                    while region < Self::REGION_BYTES.len() {
                        let given = if region < R::BYTES.len() { R::BYTES[region] } else { 0 };
                        assert!(given >= Self::REGION_BYTES[region], "too little RAM for the model; see its `REGION_BYTES`");
                        region += 1;
                    }
                };
                $crate::runtime::Firmware::open_in_regions(Self::image(), regions.into_slices())
            }

            const fn require_ram(bytes: usize) {
                assert!(
                    bytes >= Self::RAM_BYTES,
                    concat!("too little RAM for the model; give it `Ram<{{ ", stringify!($name), "::RAM_BYTES }}>`")
                );
            }
        }
    };
}
