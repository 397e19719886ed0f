//! Checking an image, its weights and its RAM before anything runs.
//!
//! Steps are checked as they run, by the rules of their own primitives, so that firmware holds the
//! rules of only those that it uses.

use core::marker::PhantomData;

use super::{
    Firmware, FirmwareError, FirmwareKernels, Memory, WeightSource, ram::BUFFER_ALIGNMENT, section,
};
use crate::{
    ImageError, Workers,
    error::require,
    image::{
        header::{
            CRC, Header, MOST_REGIONS, SEPARATE_WEIGHTS, Section, WEIGHT_FILE_HEADER_BYTES,
            WEIGHT_FILE_MAGIC,
        },
        records::{FirmwareRecord, List, WeightFileRecord},
    },
};

impl<'a, K: FirmwareKernels, W: WeightSource> Firmware<'a, K, W> {
    #[inline(never)]
    pub(super) fn checked(
        image: &'a [u8],
        regions: &mut [&'a mut [u8]],
        mut flash: Option<W>,
    ) -> Result<Self, FirmwareError<W::Error>> {
        let header = Header::read(image)?;
        let program = header.verified(image)?;
        if !header.target.is_microcontroller() || K::TARGET.is_some_and(|own| own != header.target)
        {
            return Err(FirmwareError::WrongTarget(header.target));
        }
        if header.kernels & !K::LINKED != 0 {
            return Err(FirmwareError::KernelNotLinked);
        }
        let mut arena = take_ram(&header, program, regions)?;
        let record: FirmwareRecord = section(program, Section::Firmware)?.take_first()?;
        let scratch_bytes = header.scratch.bytes(Workers::ONE).unwrap_or(usize::MAX);
        let window_bytes = record.window_bytes as usize;
        let is_aligned = (window_bytes | program.len()).is_multiple_of(header.target.alignment());
        require(
            is_aligned && scratch_bytes.saturating_add(window_bytes) <= arena[0].len(),
            "its RAM does not add up",
        )?;

        let (weights, checksum) = match (&mut flash, header.features & SEPARATE_WEIGHTS != 0) {
            (None, true) => return Err(ImageError::WeightsElsewhere.into()),
            (Some(_), false) => return Err(FirmwareError::WeightsInImage),
            (Some(flash), true) => (
                &[][..],
                checksum_in_flash(flash, &header, program, arena[0])?,
            ),
            (None, false) => {
                let weights = header.whole(&image[program.len()..], program.len())?;
                (weights, CRC.checksum(weights))
            }
        };
        if checksum != record.weights_checksum {
            return Err(flash.map_or(ImageError::Damaged.into(), |_| FirmwareError::WrongWeights));
        }
        let tensors = Header::section(program, Section::Tensors)?.as_chunks().0;
        let mut take = |bytes: usize| arena[0].split_off_mut(..bytes).unwrap_or_default();
        let (scratch, window) = (take(scratch_bytes), take(window_bytes));
        Ok(Self {
            program,
            memory: Memory {
                tensors,
                weights,
                flash,
                scratch,
                window,
                panels_done: 0,
                arena,
            },
            blocks: List::new(&[]),
            trip: 0,
            trips: 0,
            done: 0,
            filled: 0,
            has_finished: false,
            needs_reset: true,
            kernels: PhantomData,
        })
    }
}

/// The bytes that the image needs of each region.
fn take_ram<'a, E>(
    header: &Header,
    program: &[u8],
    regions: &mut [&'a mut [u8]],
) -> Result<[&'a mut [u8]; MOST_REGIONS], FirmwareError<E>> {
    let mut sizes = header.region_bytes(program);
    if regions.len() == 1 {
        sizes = header.region_bytes(&[]);
    }
    let mut taken: [&mut [u8]; MOST_REGIONS] = Default::default();
    for (index, (taken, needed)) in taken.iter_mut().zip(sizes).enumerate() {
        let given = regions
            .get_mut(index)
            .map(core::mem::take)
            .unwrap_or_default();
        let found = given.len();
        *taken = given
            .get_mut(..needed)
            .ok_or(FirmwareError::TooLittleRam { needed, found })?;
        let starts = program.as_ptr().addr() | if needed > 0 { taken.as_ptr().addr() } else { 0 };
        if !starts.is_multiple_of(BUFFER_ALIGNMENT) {
            return Err(FirmwareError::Misaligned);
        }
    }
    Ok(taken)
}

/// Reads the whole weight file through `buffer`, once its header has shown it to be the right one.
fn checksum_in_flash<W: WeightSource>(
    flash: &mut W,
    header: &Header,
    program: &[u8],
    buffer: &mut [u8],
) -> Result<u32, FirmwareError<W::Error>> {
    let file: WeightFileRecord = section(program, Section::WeightFile)?.take_first()?;
    let mut start = [0; WEIGHT_FILE_MAGIC.len() + size_of::<u128>()];
    flash.read(0, &mut start).map_err(FirmwareError::Bus)?;
    if start.strip_prefix(&WEIGHT_FILE_MAGIC) != Some(&file.digest) {
        return Err(FirmwareError::WrongWeights);
    }
    let end = header
        .weight_bytes
        .saturating_add(WEIGHT_FILE_HEADER_BYTES as u64);
    require(
        end <= u32::MAX.into() && !buffer.is_empty(),
        "its weights cannot be read",
    )?;
    let (mut digest, end) = (CRC.digest(), end as usize);
    for offset in (WEIGHT_FILE_HEADER_BYTES..end).step_by(buffer.len()) {
        let length = buffer.len().min(end - offset);
        flash
            .read(offset as u32, &mut buffer[..length])
            .map_err(FirmwareError::Bus)?;
        digest.update(&buffer[..length]);
    }
    Ok(digest.finalize())
}
