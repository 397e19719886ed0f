//! Assembles images by hand, without the compiler, so that tests can make broken ones too.
#![allow(missing_docs, reason = "it mirrors the records of the format")]

use serde::Serialize;
use tightfit_core::{
    ALIGNMENT, DType, Scratch, Target,
    internal::{
        Band, Block, CarryRecord, ConditionRecord, DIRECTORY_ENTRY_BYTES, DYNAMIC, Elementwise,
        Expression, Formula, HEADER_BYTES, Header, Instruction, Junction, List, OperandRecord,
        Operation, PortRecord, Primitive, Section, Size, Source, StepRecord, StridedCopy,
        SymbolRecord, TensorId, TensorRecord, Unary, View,
    },
};

pub const INPUT: Source = Source::Input(0);
pub const OUTPUT: Source = Source::Output(0);

pub const fn tensor(id: u32) -> Source {
    Source::Arena(TensorId(id))
}

pub fn size(number: usize) -> Size {
    Size::literal(number as i64).expect("a small number")
}

/// A dense view of `float32`.
pub fn dense(source: Source, dims: &[usize]) -> OperandRecord {
    strided(source, 0, dims, &View::dense(DType::F32, dims).strides)
}

pub fn strided(source: Source, offset: usize, dims: &[usize], strides: &[usize]) -> OperandRecord {
    let [dims, strides] = [dims, strides].map(|axes| axes.iter().copied().map(size).collect());
    OperandRecord {
        source,
        dtype: DType::F32,
        offset: size(offset),
        dims,
        strides,
        ring: None,
    }
}

pub fn port(name: &'static str, dims: &[usize]) -> PortRecord<'static> {
    PortRecord {
        name,
        dtype: DType::F32,
        dims: dims.iter().copied().map(size).collect(),
        slot: None,
        quantisation: None,
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub name: &'static str,
    pub primitive: Primitive,
    pub input: OperandRecord,
    pub output: OperandRecord,
    pub band: Option<Band>,
}

/// A step that may not overwrite its input.
pub fn copy(name: &'static str, input: OperandRecord, output: OperandRecord) -> Step {
    Step {
        name,
        primitive: Primitive::Copy(StridedCopy),
        input,
        output,
        band: None,
    }
}

/// A step that may.
pub fn negate(name: &'static str, input: OperandRecord, output: OperandRecord) -> Step {
    let operations = [Operation::Input(0), Operation::Unary(Unary::Neg, 0)];
    let instructions = operations.map(|operation| Instruction {
        dtype: DType::F32,
        operation,
    });
    let formula = Formula {
        batch: Formula::LEAST_BATCH,
        instructions: instructions.into_iter().collect(),
    };
    Step {
        primitive: Primitive::Elementwise(Elementwise(formula)),
        ..copy(name, input, output)
    }
}

#[derive(Clone, Debug)]
pub enum Part {
    Loop(usize, Vec<Step>),
    Fork(Vec<Vec<Step>>),
    /// Goes back to the first block.
    Repeat,
}

impl From<Step> for Part {
    fn from(step: Step) -> Self {
        Self::Loop(1, vec![step])
    }
}

#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub symbols: Vec<SymbolRecord<'static>>,
    pub expressions: Vec<Expression>,
    pub conditions: Vec<ConditionRecord<'static>>,
    pub inputs: Vec<PortRecord<'static>>,
    pub outputs: Vec<PortRecord<'static>>,
    /// The name, offset and size of each.
    pub tensors: Vec<(&'static str, usize, usize)>,
    pub arena_bytes: usize,
    pub parts: Vec<Part>,
    pub weights: Vec<u8>,
    pub carried: Vec<CarryRecord>,
}

fn list(records: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    let framed = |record| postcard::to_allocvec(&postcard::to_allocvec(&record).unwrap()).unwrap();
    records.into_iter().flat_map(framed).collect()
}

impl Draft {
    /// An image with one input `x` and one output `y`, both of this shape.
    pub fn new(dims: &[usize]) -> Self {
        Self {
            inputs: vec![port("x", dims)],
            outputs: vec![port("y", dims)],
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut numbers, mut scratch, mut kernels) = (0.., Scratch::NONE, 0);
        let mut encode_steps = |steps: &[Step]| {
            let records = steps.iter().flat_map(|step| {
                let primitive = postcard::to_allocvec(&step.primitive).unwrap();
                scratch = scratch.max(step.primitive.rules().scratch());
                kernels |= 1 << primitive[0];
                list([StepRecord {
                    number: numbers.next().unwrap(),
                    name: step.name,
                    primitive: &primitive,
                    scalars: Default::default(),
                    inputs: List::new(&list([&step.input])),
                    outputs: List::new(&list([&step.output])),
                    band: step.band,
                }])
            });
            records.collect::<Vec<u8>>()
        };
        let blocks = self.parts.iter().flat_map(|part| match part {
            Part::Loop(trips, steps) => list([Block::Loop {
                trips: size(*trips),
                steps: List::new(&encode_steps(steps)),
            }]),
            Part::Repeat => list([Block::Junction(Junction::Repeat { block: 0, byte: 0 })]),
            Part::Fork(lanes) => {
                let lanes: Vec<_> = lanes.iter().map(|lane| encode_steps(lane)).collect();
                list([Block::Fork {
                    lanes: List::new(&list(&lanes)),
                }])
            }
        });
        let place = |&(_, offset, bytes): &(&str, usize, usize)| {
            TensorRecord {
                offset: size(offset),
                bytes: size(bytes),
            }
            .to_bytes()
        };
        let sections = [
            (Section::Symbols, list(&self.symbols)),
            (Section::Expressions, list(&self.expressions)),
            (Section::Conditions, list(&self.conditions)),
            (Section::Inputs, list(&self.inputs)),
            (Section::Outputs, list(&self.outputs)),
            (
                Section::Tensors,
                self.tensors.iter().flat_map(place).collect(),
            ),
            (
                Section::TensorNames,
                list(self.tensors.iter().map(|tensor| tensor.0)),
            ),
            (Section::Blocks, blocks.collect()),
            (Section::Carried, list(&self.carried)),
        ];
        let mut bytes = vec![0; HEADER_BYTES + sections.len() * DIRECTORY_ENTRY_BYTES];
        for (index, (kind, contents)) in sections.iter().enumerate() {
            let entry = [*kind as usize, bytes.len(), contents.len()]
                .map(|word| (word as u32).to_le_bytes());
            bytes[HEADER_BYTES + index * DIRECTORY_ENTRY_BYTES..][..DIRECTORY_ENTRY_BYTES]
                .copy_from_slice(entry.as_flattened());
            bytes.extend(contents);
        }
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        let repeats = self.parts.iter().any(|part| matches!(part, Part::Repeat));
        let header = Header {
            target: Target::Host,
            program_bytes: bytes.len() as u32,
            features: if repeats { DYNAMIC } else { 0 },
            kernels,
            ram_bytes: self.arena_bytes as u64,
            weight_bytes: self.weights.len() as u64,
            arena_bytes: size(self.arena_bytes),
            workers: 1,
            scratch,
            values: (self.symbols.len() + self.expressions.len()) as u32,
            lanes: 0,
            sections: sections.len() as u16,
        };
        header.seal(&mut bytes);
        [bytes, self.weights.clone()].concat()
    }
}
