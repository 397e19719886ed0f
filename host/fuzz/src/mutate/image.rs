//! Changes one record of an image: most often a step's parameters or operands.

use fastrand::Rng;
use tightfit_core::{
    ALIGNMENT,
    internal::{
        Band, Block, DIRECTORY_ENTRY_BYTES, HEADER_BYTES, Header, List, OperandRecord, Primitive,
        Ring, Section, Size, StepRecord, decode,
    },
};

use super::{change_varint, edge, pick, put_framed, take_framed};

pub fn image(file: &mut Vec<u8>, random: &mut Rng) {
    if let Some(changed) = changed_image(file, random) {
        *file = changed;
    }
}

fn changed_image(file: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    rewritten(file, |header, sections| {
        if random.u8(..4) == 0 {
            let (_, list) = pick(sections, random)?;
            return change_record(list, random, change_varint);
        }
        change_record(schedule(sections)?, random, |block, random| {
            change_block(block, header, random)
        })
    })
}

/// The kind and the contents of each.
pub type Sections = Vec<(u32, Vec<u8>)>;

pub fn schedule(sections: &mut Sections) -> Option<&mut Vec<u8>> {
    let is_schedule = |(kind, _): &&mut (u32, _)| *kind == Section::Blocks as u32;
    sections.iter_mut().find(is_schedule).map(|(_, list)| list)
}

/// The image after `change`, with its directory and checksum put right.
pub fn rewritten(
    file: &[u8],
    change: impl FnOnce(&mut Header, &mut Sections) -> Option<()>,
) -> Option<Vec<u8>> {
    let mut header = Header::read(file).ok()?;
    let (program, weights) = file.split_at_checked(header.program_bytes as usize)?;
    let mut sections = sections(program, header.sections.into())?;
    change(&mut header, &mut sections)?;
    let mut changed = vec![0; HEADER_BYTES];
    let mut start = HEADER_BYTES + sections.len() * DIRECTORY_ENTRY_BYTES;
    for (kind, contents) in &sections {
        changed.extend(
            [*kind, start as u32, contents.len() as u32]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        start += contents.len();
    }
    changed.extend(sections.iter().flat_map(|(_, contents)| contents));
    changed.resize(changed.len().next_multiple_of(ALIGNMENT), 0);
    header.program_bytes = changed.len() as u32;
    header.seal(&mut changed);
    changed.extend(weights);
    Some(changed)
}

fn sections(program: &[u8], count: usize) -> Option<Sections> {
    let directory = program
        .get(HEADER_BYTES..)?
        .get(..count * DIRECTORY_ENTRY_BYTES)?;
    let entries = directory.chunks(DIRECTORY_ENTRY_BYTES).map(|entry| {
        let [kind, start, length]: [u32; 3] = bytemuck::pod_read_unaligned(entry);
        Some((
            kind,
            program
                .get(start as usize..)?
                .get(..length as usize)?
                .to_vec(),
        ))
    });
    entries.collect()
}

fn change_record(
    list: &mut Vec<u8>,
    random: &mut Rng,
    change: impl FnOnce(&mut Vec<u8>, &mut Rng) -> Option<()>,
) -> Option<()> {
    let mut rest = &list[..];
    let mut records: Vec<_> =
        std::iter::from_fn(|| take_framed(&mut rest).map(Vec::from)).collect();
    change(pick(&mut records, random)?, random)?;
    list.clear();
    records.iter().for_each(|record| put_framed(record, list));
    Some(())
}

pub fn encode_list(records: impl IntoIterator<Item = impl serde::Serialize>) -> Vec<u8> {
    let mut list = Vec::new();
    for record in records {
        put_framed(&postcard::to_allocvec(&record).unwrap(), &mut list);
    }
    list
}

fn change_block(block: &mut Vec<u8>, header: &mut Header, random: &mut Rng) -> Option<()> {
    let Block::Loop { mut trips, steps } = decode(block).ok()? else {
        return change_varint(block, random);
    };
    let mut steps = encode_list(steps.iter());
    if random.u8(..16) == 0 {
        trips = changed_size(trips, random)?;
    } else {
        change_record(&mut steps, random, |step, random| {
            change_step(step, header, random)
        })?;
    }
    let steps = List::new(&steps);
    *block = postcard::to_allocvec(&Block::Loop { trips, steps }).ok()?;
    Some(())
}

fn change_step(record: &mut Vec<u8>, header: &mut Header, random: &mut Rng) -> Option<()> {
    let step: StepRecord<'_> = decode(record).ok()?;
    let (mut primitive, mut band) = (step.primitive.to_vec(), step.band);
    let mut operands: Vec<_> = step.inputs.iter().chain(step.outputs.iter()).collect();
    match random.u8(..12) {
        0..5 => {
            change_varint(&mut primitive, random)?;
            // Otherwise new parameters would seldom get past the validator.
            let scratch = decode::<Primitive>(&primitive).ok()?.rules().scratch();
            header.scratch = header.scratch.max(scratch);
        }
        5..8 => change_length(&mut operands, random)?,
        8..11 => change_operand(pick(&mut operands, random)?, random)?,
        _ => {
            let [first_end, advance] = [(); 2].map(|()| edge(Band::ROW.into(), random));
            band = Some(Band {
                first_end: first_end as i32,
                advance: advance as u32,
            });
        }
    }
    let (output, inputs) = operands.split_last()?;
    let (inputs, outputs) = (encode_list(inputs), encode_list([output]));
    let changed = StepRecord {
        primitive: &primitive,
        inputs: List::new(&inputs),
        outputs: List::new(&outputs),
        band,
        ..step
    };
    *record = postcard::to_allocvec(&changed).ok()?;
    Some(())
}

fn changed_size(size: Size, random: &mut Rng) -> Option<Size> {
    Size::literal(edge(size.as_literal().unwrap_or(1).into(), random))
}

/// In every operand at once, since the shape rules refuse operands that disagree.
fn change_length(operands: &mut [OperandRecord], random: &mut Rng) -> Option<()> {
    let old = *pick(&mut pick(operands, random)?.dims, random)?;
    let (new, repeats) = (changed_size(old, random)?, random.bool());
    let count = operands.len();
    for (index, operand) in operands.iter_mut().enumerate() {
        for (length, stride) in operand.dims.iter_mut().zip(&mut operand.strides) {
            if *length == old && random.u8(..8) > 0 {
                *length = new;
                // A longer input still fits its buffer if it repeats one element.
                if repeats && index + 1 < count {
                    *stride = Size(0);
                }
            }
        }
    }
    Some(())
}

fn change_operand(operand: &mut OperandRecord, random: &mut Rng) -> Option<()> {
    match random.u8(..8) {
        0 => operand.dtype = decode(&[random.u8(..16)]).ok()?,
        1 => operand.offset = changed_size(operand.offset, random)?,
        2 => {
            let slots = random.u16(1..5);
            let origin = random.u16(..slots);
            operand.ring = operand.ring.xor(Some(Ring { slots, origin }));
        }
        3 => {
            operand.dims.insert(0, Size::literal(1)?).ok()?;
            operand.strides.insert(0, Size(0)).ok()?;
        }
        4 => drop(operand.dims.pop().zip(operand.strides.pop())),
        kind => {
            let sizes = if kind == 5 {
                &mut operand.dims
            } else {
                &mut operand.strides
            };
            let size = pick(sizes, random)?;
            *size = changed_size(*size, random)?;
        }
    }
    Some(())
}
