//! Writes a planned program in the image format.

mod junctions;
mod records;
mod sizes;
mod weights;

use std::collections::HashMap;

use serde::Serialize;
use tightfit_core::{
    ALIGNMENT, Image,
    internal::{
        CRC, DIRECTORY_ENTRY_BYTES, DYNAMIC, Expression, FirmwareRecord, HEADER_BYTES, Header,
        SEPARATE_WEIGHTS, STATEFUL, Section, SettingsRecord, Size, WeightFileRecord,
    },
};

pub(super) use self::sizes::table_bound;
use self::sizes::{SizeTable, too_large};
pub(crate) use self::weights::WeightStore;
use super::{
    graph::{Graph, Value},
    planner::{Placed, device_record},
};
use crate::{CompileOptions, Result, bill};

/// Everything that goes into an image.
pub(crate) struct Planned {
    pub(super) graph: Graph,
    pub(super) options: CompileOptions,
    pub(super) placed: Placed,
    pub(super) weights: HashMap<Value, u64>,
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(record).expect("records have no parts of unknown length")
}

/// The bytes of a [`List`](tightfit_core::internal::List).
fn record_list(records: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    records
        .into_iter()
        .flat_map(|record| encode(&encode(&record)))
        .collect()
}

fn narrow<T: TryFrom<usize>>(number: usize) -> Result<T> {
    number.try_into().map_err(|_| too_large())
}

impl Planned {
    pub(super) fn write(
        &self,
        store: &WeightStore,
        weight_file: Option<&str>,
        needs_check: bool,
    ) -> Result<Vec<u8>> {
        let Self {
            graph,
            options,
            placed,
            ..
        } = self;
        let program = &placed.arranged.program;
        let mut writer = Writer {
            planned: self,
            table: SizeTable::new(graph.symbols.len()),
            steps: 0,
            kernels: 0,
            offsets: Vec::new(),
            room: 0,
        };
        let (tensors, arena_bytes) = writer.tensors()?;
        let file = weight_file.map(|path| WeightFileRecord {
            path,
            digest: store.digest(),
        });
        let window_bytes = narrow(placed.window_bytes)?;
        let firmware = options.target.is_microcontroller().then(|| FirmwareRecord {
            window_bytes,
            weights_checksum: CRC.checksum(store.bytes()),
        });
        let mut sections = vec![
            (Section::Firmware, record_list(firmware)),
            (Section::Device, record_list(device_record(options))),
            (Section::Room, record_list(&placed.room)),
            (Section::Regions, self.regions()?),
            (Section::States, writer.states()?),
            (Section::Carried, record_list(&program.carried)),
            (Section::Symbols, self.symbols()),
            (Section::Conditions, writer.conditions(&graph.conditions)?),
            (
                Section::Inputs,
                writer.ports(&graph.inputs, &program.inputs)?,
            ),
            (
                Section::Outputs,
                writer.ports(&graph.outputs, &program.outputs)?,
            ),
            (Section::Tensors, tensors),
            (
                Section::TensorNames,
                record_list(program.tensors.iter().map(|tensor| &*tensor.name)),
            ),
            (Section::WeightFile, record_list(file)),
            (
                Section::Settings,
                record_list([SettingsRecord {
                    placement: options.placement as u8,
                    needs_check,
                }]),
            ),
        ];
        // Junctions describe the finished table, so a first draft has to complete that.
        if program.is_dynamic() {
            writer.blocks()?;
        }
        sections.push((Section::Blocks, writer.blocks()?));
        // So that the bill is the figure that the planner worked with.
        let unused = placed.table_len.saturating_sub(writer.table.len());
        let unused = unused.max(writer.room);
        writer
            .table
            .expressions
            .extend(vec![Expression::Literal(0); unused]);
        sections.push((Section::Expressions, record_list(&writer.table.expressions)));
        sections.retain(|(_, bytes)| !bytes.is_empty());

        let mut bytes = assemble(&sections)?;
        let mut header = Header {
            target: options.target,
            program_bytes: narrow(bytes.len())?,
            features: SEPARATE_WEIGHTS * u32::from(file.is_some())
                + STATEFUL * u32::from(!program.states.is_empty())
                + DYNAMIC * u32::from(program.is_dynamic()),
            kernels: writer.kernels,
            ram_bytes: 0,
            weight_bytes: store.bytes().len() as u64,
            arena_bytes,
            workers: narrow(options.workers.get())?,
            scratch: placed.scratch,
            values: narrow(writer.table.len())?,
            lanes: narrow(options.lanes.map_or(0, |lanes| lanes.get()))?,
            sections: narrow(sections.len())?,
        };
        // The bill is read back from the image, which must be whole for that.
        header.seal(&mut bytes);
        header.ram_bytes = bill::worst_case_ram(&Image::reopen(header, &bytes, &[])).unwrap_or(0);
        header.seal(&mut bytes);
        Ok(bytes)
    }

    /// The size of each region; the first also has the scratch and the window.
    fn regions(&self) -> Result<Vec<u8>> {
        let Placed {
            arranged,
            scratch,
            window_bytes,
            ..
        } = &self.placed;
        let mut before = scratch.shared() + scratch.per_worker() + window_bytes;
        let sizes = arranged
            .regions
            .iter()
            .map(|&bytes| narrow::<u32>(bytes as usize + std::mem::take(&mut before)));
        Ok(sizes
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .collect())
    }
}

/// Lays out the directory and the sections behind an empty header.
fn assemble(sections: &[(Section, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut bytes = vec![0; HEADER_BYTES];
    let mut start = HEADER_BYTES + sections.len() * DIRECTORY_ENTRY_BYTES;
    for (kind, contents) in sections {
        for word in [*kind as usize, start, contents.len()] {
            bytes.extend(narrow::<u32>(word)?.to_le_bytes());
        }
        start += contents.len();
    }
    sections
        .iter()
        .for_each(|(_, contents)| bytes.extend(contents));
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    Ok(bytes)
}

struct Writer<'a> {
    planned: &'a Planned,
    table: SizeTable,
    steps: u32,
    kernels: u64,
    /// Of each tensor.
    offsets: Vec<Size>,
    /// The entries that junctions need at the end of the table.
    room: usize,
}
