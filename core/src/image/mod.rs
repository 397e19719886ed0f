//! The checked view of a `.fit` image. docs/image-format.md describes the bytes.

#[allow(missing_docs, reason = "only reachable through `internal`")]
pub mod header;
#[allow(missing_docs, reason = "only reachable through `internal`")]
pub mod junction;
pub(crate) mod operand;
mod port;
#[allow(missing_docs, reason = "only reachable through `internal`")]
pub mod records;
pub(crate) mod wire;

use serde::Deserialize;

pub use self::port::{Dimension, Port, Symbol};
use self::{
    header::{DYNAMIC, Header, SEPARATE_WEIGHTS, STATEFUL, Section},
    junction::Junction,
    records::{
        Band, Block, CarryRecord, ConditionRecord, Expression, FirmwareRecord, List, Origin,
        PortRecord, StateRecord, StepRecord, SymbolRecord, TensorId, TensorRecord, decode,
    },
};
use crate::{
    ImageError, Scratch, Target, Workers, error::require, executor::Course, primitive::Primitive,
};

/// Each is checked by a walk from the first block, since there is no memory for an index. A loop takes
/// two symbols, so the compiler's limit on those keeps it within this one.
const MOST_REPEATS: usize = 2048;

/// A compiled model, read in place from flash or a mapped file.
///
/// ```
/// use tightfit_core::{Image, ImageError};
///
/// fn describe(bytes: &[u8]) -> Result<(), ImageError> {
///     for input in Image::open(bytes)?.inputs() {
///         println!("{}: {input}", input.name());
///     }
///     Ok(())
/// }
///
/// assert_eq!(describe(&[0; 256]), Err(ImageError::NotAnImage));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    header: Header,
    program: &'a [u8],
    weights: &'a [u8],
    /// Kept at hand because every operand looks here.
    tensors: &'a [[u8; TensorRecord::BYTES]],
}

impl<'a> Image<'a> {
    /// Checks the program in `bytes`. The weights after it are not read.
    pub fn open(bytes: &'a [u8]) -> Result<Self, ImageError> {
        Self::checked_program(bytes)?.with_own_weights(bytes)
    }

    /// The `ram_bytes` that the image was compiled for, at compile time if need be. `None` if
    /// `bytes` is no image or the figure depends on an unbounded dimension.
    pub const fn ram_bytes(bytes: &[u8]) -> Option<u64> {
        match Header::read(bytes) {
            Ok(header) if header.ram_bytes > 0 => Some(header.ram_bytes),
            _ => None,
        }
    }

    /// The kind of machine that it was compiled for.
    pub fn target(&self) -> Target {
        self.header.target
    }

    /// The model's inputs, in order.
    pub fn inputs(&self) -> impl Iterator<Item = Port<'a>> + Clone + use<'a> {
        self.ports(Section::Inputs)
    }

    /// The model's outputs, in order.
    pub fn outputs(&self) -> impl Iterator<Item = Port<'a>> + Clone + use<'a> {
        self.ports(Section::Outputs)
    }

    /// The dimensions that the inputs decide, by their shapes or by their values.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> + Clone + use<'a> {
        let listed =
            |record: &SymbolRecord<'_>| matches!(record.origin, Origin::Inputs | Origin::Data);
        self.all_symbols().filter(listed).map(Symbol::from)
    }

    /// Whether its results depend on the number of the run.
    #[doc(hidden)]
    pub fn counts_runs(&self) -> bool {
        self.all_symbols()
            .any(|symbol| symbol.origin == Origin::Runs)
    }

    /// The scratch that the most demanding step needs.
    pub fn scratch(&self) -> Scratch {
        self.header.scratch
    }

    /// The worker count that [`ram_bytes`](Self::ram_bytes) covers. It runs with any other too.
    pub fn workers(&self) -> Workers {
        Workers::new(self.header.workers as usize)
    }

    /// How many numbers the table passed to [`plan`](Self::plan) must hold; 0 for fixed shapes.
    pub fn table_len(&self) -> usize {
        self.header.values as usize
    }

    /// Whether a run depends on the runs before it, until [`Plan::reset`](crate::Plan::reset).
    pub fn is_stateful(&self) -> bool {
        self.header.features & STATEFUL != 0
    }

    /// The packed weights.
    #[doc(hidden)]
    pub fn weights(&self) -> &'a [u8] {
        self.weights
    }

    fn ports(&self, section: Section) -> impl Iterator<Item = Port<'a>> + Clone + use<'a> {
        let symbols = self.list(Section::Symbols);
        let records = self.list(section).iter();
        records.map(move |record| Port { record, symbols })
    }

    fn validate(&self) -> Result<(), ImageError> {
        let mut values = 0;
        let mut count = || {
            values += 1;
            Ok(())
        };
        self.checked(Section::Symbols)?
            .validate(|_: SymbolRecord| count())?;
        self.checked(Section::Expressions)?
            .validate(|_: Expression| count())?;
        require(values == self.table_len(), "the values are miscounted")?;
        self.checked(Section::Conditions)?
            .validate(|_: ConditionRecord| Ok(()))?;
        self.checked(Section::TensorNames)?
            .validate(|_: &str| Ok(()))?;
        for section in [Section::Inputs, Section::Outputs] {
            self.checked(section)?.validate(|port: PortRecord| {
                port.slot.map_or(Ok(()), |slot| self.tensor(slot).map(drop))
            })?;
        }
        self.checked(Section::States)?
            .validate(|state: StateRecord| {
                require(self.is_stateful(), "it has state and does not say so")?;
                self.tensor(state.current)
                    .and(self.tensor(state.next))
                    .map(drop)
            })?;
        let carried = self.checked(Section::Carried)?;
        let is_short = carried.encoded().nth(Self::MOST_CARRIED).is_none();
        require(is_short, "it carries too many outputs")?;
        carried.validate(|carry| self.validate_carry(carry))?;
        self.checked(Section::Firmware)?
            .validate(|_: FirmwareRecord| Ok(()))?;
        let mut steps = 0;
        let mut check_step = |step: StepRecord| {
            require(step.number == steps, "the steps are misnumbered")?;
            steps += 1;
            let needed = decode::<Primitive>(step.primitive)?.rules().scratch();
            require(
                self.scratch().max(needed) == self.scratch(),
                "too little scratch",
            )?;
            step.inputs.validate(|_| Ok(()))?;
            step.outputs.validate(|_| Ok(()))
        };
        let (mut blocks, mut repeats) = (0, 0);
        self.checked(Section::Blocks)?.validate(|block| {
            blocks += 1;
            match block {
                Block::Loop { trips, steps } => {
                    let is_bounded = trips
                        .as_literal()
                        .is_some_and(|trips| trips <= Band::MOST_TRIPS);
                    require(is_bounded, "a loop has too many trips")?;
                    steps.validate(&mut check_step)
                }
                Block::Fork { lanes } => lanes.validate(|lane| lane.validate(&mut check_step)),
                Block::Junction(junction) => {
                    repeats += usize::from(matches!(junction, Junction::Repeat { .. }));
                    require(repeats <= MOST_REPEATS, "too many junctions repeat")?;
                    self.validate_junction(blocks - 1, &junction)
                }
            }
        })
    }

    fn validate_junction(&self, number: usize, junction: &Junction<'_>) -> Result<(), ImageError> {
        require(self.is_dynamic(), "it has junctions and does not say so")?;
        require(self.target() == Target::Host, "only a host runs junctions")?;
        match *junction {
            Junction::Skip { .. } => Ok(()),
            Junction::Repeat { block, byte } => {
                Course::new(self).check_repeat(number, [block, byte])
            }
            Junction::Assign(assignment) => assignment.validate(),
        }
    }

    fn validate_carry(&self, carry: CarryRecord) -> Result<(), ImageError> {
        let port = |section, index| {
            let (mut records, symbols) = (self.list(section), self.list(Section::Symbols));
            // No list is longer than its bytes, whatever the index says.
            records.skip(u32::min(index, records.byte_len() as u32));
            let record = records.take_first().ok();
            record.map(|record| Port { record, symbols })
        };
        let ports = port(Section::Inputs, carry.input).zip(port(Section::Outputs, carry.output));
        let suit = ports.is_some_and(|(input, output)| {
            let rank = input.shape().len();
            (input.dtype(), rank) == (output.dtype(), output.shape().len())
                && !input.is_in_arena()
                && (!output.is_in_arena() || self.is_dynamic() && carry.growing_axis.is_none())
                && (carry.growing_axis).is_none_or(|axis| usize::from(axis) < rank)
        });
        let sharing =
            |other: &CarryRecord| other.input == carry.input || other.output == carry.output;
        require(
            suit && self.carried().filter(sharing).count() == 1,
            "an output cannot be carried to its input",
        )
    }

    fn checked<T: Deserialize<'a>>(&self, section: Section) -> Result<List<'a, T>, ImageError> {
        Header::section(self.program, section).map(List::new)
    }
}

/// What the compiler and sessions need beyond the public view.
#[doc(hidden)]
impl<'a> Image<'a> {
    /// Of carried outputs. Each is compared with the others, since there is no memory for an index.
    pub const MOST_CARRIED: usize = 4096;

    /// Checks the program at the start of `bytes`, and leaves the weights empty.
    pub fn checked_program(bytes: &'a [u8]) -> Result<Self, ImageError> {
        let header = Header::read(bytes)?;
        let image = Self::reopen(header, header.verified(bytes)?, &[]);
        image.validate()?;
        Ok(image)
    }

    /// Attaches the weights that follow the program in `bytes`.
    pub fn with_own_weights(self, bytes: &'a [u8]) -> Result<Self, ImageError> {
        if self.header.features & SEPARATE_WEIGHTS != 0 {
            return Err(ImageError::WeightsElsewhere);
        }
        let start = self.program.len();
        self.with_weights(bytes.get(start..).unwrap_or_default(), start)
    }

    /// Attaches the weights, which begin `position` bytes into their file.
    pub fn with_weights(self, weights: &'a [u8], position: usize) -> Result<Self, ImageError> {
        let weights = self.header.whole(weights, position)?;
        Ok(Self { weights, ..self })
    }

    /// Views again what was checked before. Memory safety never rests on those checks.
    pub fn reopen(header: Header, program: &'a [u8], weights: &'a [u8]) -> Self {
        let tensors = Header::section(program, Section::Tensors).unwrap_or_default();
        Self {
            header,
            program,
            weights,
            tensors: tensors.as_chunks().0,
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn program(&self) -> &'a [u8] {
        self.program
    }

    pub fn list<T: Deserialize<'a>>(&self, section: Section) -> List<'a, T> {
        self.checked(section).unwrap_or(List::new(&[]))
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block<'a>> + Clone + use<'a> {
        self.list(Section::Blocks).iter()
    }

    /// Whether it has junctions, and so has to be run along its [`Course`].
    pub fn is_dynamic(&self) -> bool {
        self.header.features & DYNAMIC != 0
    }

    /// One for each of the first entries in the table.
    pub fn all_symbols(&self) -> impl Iterator<Item = SymbolRecord<'a>> + Clone + use<'a> {
        self.list(Section::Symbols).iter()
    }

    /// Whether it was compiled for inputs and outputs in the arena. An output whose shape depends on
    /// data has a slot in any case.
    pub fn has_fixed_slots(&self) -> bool {
        let mut outputs = self.outputs().filter(|_| !self.is_dynamic());
        self.inputs().any(|port| port.is_in_arena()) || outputs.any(|port| port.is_in_arena())
    }

    pub fn states(&self) -> impl Iterator<Item = StateRecord> + use<'a> {
        self.list(Section::States).iter()
    }

    pub fn carried(&self) -> impl Iterator<Item = CarryRecord> + Clone + use<'a> {
        self.list(Section::Carried).iter()
    }

    /// The inputs that need a buffer of their own, with their positions.
    pub fn external_inputs(&self) -> impl Iterator<Item = (usize, Port<'a>)> + use<'a> {
        let growing = self.carried().filter(|carry| carry.growing_axis.is_some());
        self.inputs().enumerate().filter(move |(index, port)| {
            !port.is_in_arena() && (growing.clone()).all(|carry| carry.input as usize != *index)
        })
    }

    pub fn firmware(&self) -> Option<FirmwareRecord> {
        self.list(Section::Firmware).iter().next()
    }

    pub fn tensor_count(&self) -> usize {
        self.tensors.len()
    }

    pub fn tensor(&self, id: TensorId) -> Result<TensorRecord, ImageError> {
        let bytes = self.tensors.get(id.index());
        let bytes = bytes.ok_or(ImageError::Malformed("a tensor does not exist"))?;
        Ok(TensorRecord::from_bytes(*bytes))
    }
}
