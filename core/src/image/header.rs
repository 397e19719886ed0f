//! The fixed-size start of an image, and the directory of sections that follows it.

use crate::{ImageError, Scratch, Target, image::records::Size, primitive::Primitive};

/// The line endings and the end-of-file mark expose a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89FIT\r\n\x1a\n";
pub const VERSION: u16 = 1;
pub const HEADER_BYTES: usize = 72;
pub const DIRECTORY_ENTRY_BYTES: usize = 12;

/// A feature bit: the weights are in the file that [`Section::WeightFile`] names.
pub const SEPARATE_WEIGHTS: u32 = 1;

/// A feature bit: the arena holds state between runs, which [`Section::States`] lists.
pub const STATEFUL: u32 = 2;

/// A feature bit: some blocks are junctions.
pub const DYNAMIC: u32 = 4;
const KNOWN_FEATURES: u32 = SEPARATE_WEIGHTS | STATEFUL | DYNAMIC;

/// A weight file starts with this and its digest, and has its weights after the header.
pub const WEIGHT_FILE_MAGIC: [u8; 8] = *b"\x89FTW\r\n\x1a\n";
pub const WEIGHT_FILE_HEADER_BYTES: usize = 64;

/// The most separate buffers that a microcontroller's RAM can be.
pub const MOST_REGIONS: usize = 4;

const VERSION_AT: usize = 8;
const TARGET_AT: usize = 10;
const CHECKSUM_AT: usize = 12;
const PROGRAM_BYTES_AT: usize = 16;
const FEATURES_AT: usize = 20;
const KERNELS_AT: usize = 24;
const RAM_BYTES_AT: usize = 32;
const WEIGHT_BYTES_AT: usize = 40;
const ARENA_BYTES_AT: usize = 48;
const WORKERS_AT: usize = 52;
const SHARED_SCRATCH_AT: usize = 56;
const WORKER_SCRATCH_AT: usize = 60;
const VALUES_AT: usize = 64;
const LANES_AT: usize = 68;
const SECTIONS_AT: usize = 70;

pub static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

/// The kinds of section. A reader skips kinds that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Symbols = 0,
    Expressions = 1,
    Conditions = 2,
    Inputs = 3,
    Outputs = 4,
    Tensors = 5,
    TensorNames = 6,
    Blocks = 7,
    WeightFile = 8,
    Settings = 9,
    States = 10,
    Firmware = 11,
    /// Little-endian words, not postcard, so that they can be read at compile time.
    Regions = 12,
    Carried = 13,
    Device = 14,
    Room = 15,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub target: Target,
    /// The header, the directory and the sections, padded so that the weights are aligned.
    pub program_bytes: u32,
    /// What a reader must understand to run the image.
    pub features: u32,
    /// One bit for each kind of primitive used.
    pub kernels: u64,
    /// The whole bill for `workers`; 0 when it depends on an unbounded symbol.
    pub ram_bytes: u64,
    pub weight_bytes: u64,
    pub arena_bytes: Size,
    pub workers: u32,
    pub scratch: Scratch,
    /// How many symbols and expressions there are.
    pub values: u32,
    /// The lanes running at once that `ram_bytes` covers; 0 if not compiled for parallel branches.
    pub lanes: u16,
    pub sections: u16,
}

/// A little-endian integer of `width` bytes.
#[inline(never)]
const fn read(bytes: &[u8], at: usize, mut width: usize) -> u64 {
    let mut value = 0;
    while width > 0 {
        width -= 1;
        value = value << 8 | bytes[at + width] as u64;
    }
    value
}

impl Header {
    /// Reads the fields without verifying the checksum, which lets it run at compile time.
    pub const fn read(bytes: &[u8]) -> Result<Self, ImageError> {
        if bytes.len() < MAGIC.len() || read(bytes, 0, 8) != u64::from_le_bytes(MAGIC) {
            return Err(ImageError::NotAnImage);
        }
        if bytes.len() < HEADER_BYTES {
            return Err(ImageError::CutOff {
                found: bytes.len() as u64,
                needed: HEADER_BYTES as u64,
            });
        }
        let target = match (read(bytes, VERSION_AT, 2) as u16, read(bytes, TARGET_AT, 2)) {
            (VERSION, 0) => Target::Host,
            (VERSION, 1) => Target::CortexM4,
            (VERSION, 2) => Target::CortexM55,
            (VERSION, 3) => Target::Riscv32,
            (VERSION, 4) => Target::Cuda,
            _ => return Err(ImageError::TooNew),
        };
        Ok(Self {
            target,
            program_bytes: read(bytes, PROGRAM_BYTES_AT, 4) as u32,
            features: read(bytes, FEATURES_AT, 4) as u32,
            kernels: read(bytes, KERNELS_AT, 8),
            ram_bytes: read(bytes, RAM_BYTES_AT, 8),
            weight_bytes: read(bytes, WEIGHT_BYTES_AT, 8),
            arena_bytes: Size(read(bytes, ARENA_BYTES_AT, 4) as u32),
            workers: read(bytes, WORKERS_AT, 4) as u32,
            scratch: Scratch::new(
                read(bytes, SHARED_SCRATCH_AT, 4) as usize,
                read(bytes, WORKER_SCRATCH_AT, 4) as usize,
            ),
            values: read(bytes, VALUES_AT, 4) as u32,
            lanes: read(bytes, LANES_AT, 2) as u16,
            sections: read(bytes, SECTIONS_AT, 2) as u16,
        })
    }

    /// Writes the header over the start of an otherwise finished `program`, checksum included.
    pub fn seal(&self, program: &mut [u8]) {
        let mut put = |at: usize, bytes: &[u8]| program[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &MAGIC);
        put(VERSION_AT, &VERSION.to_le_bytes());
        put(TARGET_AT, &(self.target as u16).to_le_bytes());
        put(PROGRAM_BYTES_AT, &self.program_bytes.to_le_bytes());
        put(FEATURES_AT, &self.features.to_le_bytes());
        put(KERNELS_AT, &self.kernels.to_le_bytes());
        put(RAM_BYTES_AT, &self.ram_bytes.to_le_bytes());
        put(WEIGHT_BYTES_AT, &self.weight_bytes.to_le_bytes());
        put(ARENA_BYTES_AT, &self.arena_bytes.0.to_le_bytes());
        put(WORKERS_AT, &self.workers.to_le_bytes());
        put(
            SHARED_SCRATCH_AT,
            &(self.scratch.shared() as u32).to_le_bytes(),
        );
        put(
            WORKER_SCRATCH_AT,
            &(self.scratch.per_worker() as u32).to_le_bytes(),
        );
        put(VALUES_AT, &self.values.to_le_bytes());
        put(LANES_AT, &self.lanes.to_le_bytes());
        put(SECTIONS_AT, &self.sections.to_le_bytes());
        update_checksum(program);
    }

    /// The program at the start of `bytes`, if it is whole and this release understands it.
    pub(crate) fn verified<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], ImageError> {
        let program = bytes
            .get(..self.program_bytes as usize)
            .ok_or(ImageError::CutOff {
                found: bytes.len() as u64,
                needed: self.program_bytes.into(),
            })?;
        if !is_intact(program) {
            return Err(ImageError::Damaged);
        }
        if self.features & !KNOWN_FEATURES != 0 || self.kernels >> Primitive::KINDS != 0 {
            return Err(ImageError::TooNew);
        }
        Ok(program)
    }

    /// The start of `weights`, which begin `position` bytes into their file, if none is missing.
    pub(crate) fn whole<'a>(
        &self,
        weights: &'a [u8],
        position: usize,
    ) -> Result<&'a [u8], ImageError> {
        let needed = usize::try_from(self.weight_bytes).ok();
        needed
            .and_then(|needed| weights.get(..needed))
            .ok_or(ImageError::CutOff {
                found: (position + weights.len()) as u64,
                needed: self.weight_bytes.saturating_add(position as u64),
            })
    }

    /// The bytes of `section` in `program`; a section that is not listed is empty.
    pub const fn section(program: &[u8], section: Section) -> Result<&[u8], ImageError> {
        if program.len() < HEADER_BYTES {
            return Err(ImageError::Malformed("the header is cut off"));
        }
        let mut entry = HEADER_BYTES;
        let end = entry + read(program, SECTIONS_AT, 2) as usize * DIRECTORY_ENTRY_BYTES;
        if end > program.len() {
            return Err(ImageError::Malformed("the directory is too long"));
        }
        while entry < end && read(program, entry, 4) != section as u64 {
            entry += DIRECTORY_ENTRY_BYTES;
        }
        if entry == end {
            return Ok(&[]);
        }
        let (start, length) = (read(program, entry + 4, 4), read(program, entry + 8, 4));
        if start + length > program.len() as u64 {
            return Err(ImageError::Malformed("a section is too long"));
        }
        Ok(program
            .split_at(start as usize)
            .1
            .split_at(length as usize)
            .0)
    }

    /// The RAM that each region needs. All of it is in the first, unless regions were asked for.
    pub const fn region_bytes(&self, program: &[u8]) -> [usize; MOST_REGIONS] {
        let mut sizes = [0; MOST_REGIONS];
        sizes[0] = if self.ram_bytes > usize::MAX as u64 {
            usize::MAX
        } else {
            self.ram_bytes as usize
        };
        if let Ok(words) = Self::section(program, Section::Regions) {
            let mut region = 0;
            while region < MOST_REGIONS && region < words.len() / 4 {
                sizes[region] = read(words, 4 * region, 4) as usize;
                region += 1;
            }
        }
        sizes
    }
}

/// Of all the program but the checksum itself.
fn checksum(program: &[u8]) -> u32 {
    let mut digest = CRC.digest();
    digest.update(&program[..CHECKSUM_AT]);
    digest.update(&program[PROGRAM_BYTES_AT..]);
    digest.finalize()
}

pub fn update_checksum(program: &mut [u8]) {
    let checksum = checksum(program);
    program[CHECKSUM_AT..PROGRAM_BYTES_AT].copy_from_slice(&checksum.to_le_bytes());
}

fn is_intact(program: &[u8]) -> bool {
    program.len() >= HEADER_BYTES && u64::from(checksum(program)) == read(program, CHECKSUM_AT, 4)
}
