//! A bad image is an error on the device, and never a fault.
#![no_std]
#![no_main]

use defmt::unwrap;
use suite::{
    built, built_path,
    fixture::{self, input_bytes, output_bytes},
    memory::{guarded, ram_bytes},
};
use tightfit_kernels::{
    Mcu, include_model,
    runtime::{
        Firmware, FirmwareError, ImageError, Progress, Ram,
        internal::{Header, update_checksum},
    },
};

include_model!(Keywords = built_path!("keywords.fit"));
include_model!(Residual = built_path!("residual.smallest.fit"));
include_model!(Lstm = built_path!("lstm.fit"));
include_model!(Streaming = built_path!("streaming.fit"));
include_model!(FloatEdges = built_path!("float_edges.fit"));

type Kernels = Mcu<
    {
        Keywords::KERNELS
            | Residual::KERNELS
            | Lstm::KERNELS
            | Streaming::KERNELS
            | FloatEdges::KERNELS
    },
>;

// As docs/image-format.md gives them.
const VERSION_AT: usize = 8;
const TARGET_AT: usize = 10;
const FEATURES_AT: usize = 20;
const KERNELS_AT: usize = 24;

const MUTATIONS: u64 = 1000;
/// A mutant may ask for any number of trips through a loop, and that is no error.
const MOST_STEPS: usize = 200;

fn program_bytes(image: &[u8]) -> usize {
    unwrap!(Header::read(image)).program_bytes as usize
}

/// Does all that firmware would with an image, in `bytes` of RAM.
fn exercise(image: &[u8], bytes: usize) -> Result<(), FirmwareError> {
    guarded(bytes, |ram| {
        let mut model = Firmware::<Kernels>::open(image, ram)?;
        core::hint::black_box(model.plan()?.arena_bytes().ok());
        input_bytes(&mut model, 0)?.fill(1);
        for _ in 0..MOST_STEPS {
            if model.step()? == Progress::Finished {
                break;
            }
        }
        output_bytes(&model, 0).map(drop)
    })
}

/// Exercises a copy of `image` that `change` has changed.
fn changed(image: &[u8], change: impl FnOnce(&mut [u8])) -> Result<(), FirmwareError> {
    let mut copy = Ram::<{ 16 << 10 }>::new();
    let copy = &mut copy[..image.len()];
    copy.copy_from_slice(image);
    change(copy);
    exercise(copy, ram_bytes(image))
}

/// Likewise with a change to the program, after which the checksum is put right.
fn forged(image: &[u8], change: impl FnOnce(&mut [u8])) -> Result<(), FirmwareError> {
    changed(image, |copy| {
        let program = &mut copy[..program_bytes(image)];
        change(program);
        update_checksum(program);
    })
}

/// Mostly small changes, since they pass more checks.
fn mutate(program: &mut [u8], seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..random.usize(1..=2) {
        let byte = &mut program[random.usize(VERSION_AT..program.len())];
        *byte = match random.u8(..6) {
            0 => byte.wrapping_add(random.u8(1..=2)),
            1 => byte.wrapping_sub(random.u8(1..=2)),
            2 => *byte ^ 1 << random.u8(..8),
            3 => 0,
            4 => 0xFF,
            _ => random.u8(..),
        };
    }
}

#[defmt_test::tests]
mod tests {
    use defmt::{assert, assert_eq};
    use tightfit_kernels::runtime::{Fault, FirmwareKernels, Target};

    use super::*;

    #[test]
    fn an_unchanged_copy_runs() {
        assert_eq!(forged(Keywords::image(), |_| ()), Ok(()));
    }

    #[test]
    fn an_image_cut_off_anywhere_is_refused() {
        let image = Lstm::image();
        for length in 0..image.len() {
            match exercise(&image[..length], Lstm::RAM_BYTES) {
                Err(FirmwareError::Image(ImageError::NotAnImage)) => assert!(length < VERSION_AT),
                Err(FirmwareError::Image(ImageError::CutOff { found, needed, .. })) => {
                    assert!(
                        found == length as u64 && found < needed && needed <= image.len() as u64
                    );
                }
                other => defmt::panic!("{} bytes gave {}", length, other),
            }
        }
    }

    #[test]
    fn a_flipped_bit_in_any_byte_is_refused() {
        let image = Lstm::image();
        for at in 0..image.len() {
            let result = changed(image, |copy| copy[at] ^= 1 << (at % 8));
            assert!(
                matches!(result, Err(FirmwareError::Image(_))),
                "byte {} gave {}",
                at,
                result
            );
            assert!(at < KERNELS_AT || result == Err(ImageError::Damaged.into()));
        }
    }

    #[test]
    fn erased_flash_is_not_an_image() {
        let result = changed(Keywords::image(), |copy| copy.fill(0xFF));
        assert_eq!(result, Err(ImageError::NotAnImage.into()));
    }

    #[test]
    fn a_newer_version_target_feature_or_kernel_is_refused() {
        for at in [VERSION_AT, TARGET_AT, FEATURES_AT + 3, KERNELS_AT + 7] {
            let result = forged(Keywords::image(), |program| program[at] |= 0x80);
            assert_eq!(result, Err(ImageError::TooNew.into()), "at {}", at);
        }
    }

    #[test]
    fn an_image_for_a_host_is_refused() {
        let result = exercise(built!("keywords.host.fit"), Keywords::RAM_BYTES);
        assert_eq!(result, Err(FirmwareError::WrongTarget(Target::Host)));
    }

    #[test]
    fn an_image_for_another_core_is_refused_unless_these_kernels_read_its_packing() {
        let image = built!("keywords.other_core.fit");
        let refusal = FirmwareError::WrongTarget(unwrap!(Header::read(image)).target);
        guarded(ram_bytes(image), |ram| {
            let model = Firmware::<Kernels>::open(image, ram);
            match Kernels::TARGET {
                Some(_) => assert_eq!(model.err(), Some(refusal)),
                None => fixture::KEYWORDS.verify(&mut unwrap!(model)),
            }
        });
    }

    #[test]
    fn tuned_kernels_refuse_another_packing_that_is_labelled_as_theirs() {
        let own = Keywords::image()[TARGET_AT];
        let result = forged(built!("keywords.other_core.fit"), |program| {
            program[TARGET_AT] = own
        });
        match Kernels::TARGET {
            Some(_) => assert_eq!(result, Err(FirmwareError::Fault(Fault::UnsuitableLayout))),
            None => assert_eq!(result, Ok(())),
        }
    }

    #[test]
    fn a_kernel_that_is_not_linked_is_reported() {
        guarded(Lstm::RAM_BYTES, |ram| {
            let model = Firmware::<Mcu<{ Keywords::KERNELS }>>::open(Lstm::image(), ram);
            assert_eq!(model.err(), Some(FirmwareError::KernelNotLinked));
        });
    }

    #[test]
    fn misaligned_ram_or_images_are_refused() {
        let (image, mut shifted) = (Lstm::image(), Ram::<{ 16 << 10 }>::new());
        for shift in 1..8 {
            let copy = &mut shifted[shift..][..image.len()];
            copy.copy_from_slice(image);
            assert_eq!(
                exercise(copy, Lstm::RAM_BYTES),
                Err(FirmwareError::Misaligned)
            );
            let model = Firmware::<Kernels>::open(image, &mut shifted[shift..]);
            assert_eq!(model.err(), Some(FirmwareError::Misaligned));
        }
    }

    #[test]
    fn a_mutant_with_a_good_checksum_runs_or_is_refused() {
        let images = [
            Keywords::image,
            Residual::image,
            Lstm::image,
            Streaming::image,
            FloatEdges::image,
        ];
        for (index, image) in images.iter().enumerate() {
            let refusals = (0..MUTATIONS).filter(|&seed| {
                defmt::debug!("seed {}", seed);
                forged(image(), |program| mutate(program, seed)).is_err()
            });
            let refusals = refusals.count() as u64;
            defmt::info!(
                "image {}: {} of {} mutants were refused",
                index,
                refusals,
                MUTATIONS
            );
            // Otherwise the mutants are not getting as far as the kernels, or are not mutants.
            assert!(0 < refusals && refusals < MUTATIONS);
        }
    }
}
