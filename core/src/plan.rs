//! An image with its symbolic sizes settled: every shape, offset and byte count is now a number.

use core::ops::Range;

use crate::{
    Image, ImageError, LazyTensor, MAX_RANK, Port, RunError, Workers,
    error::require,
    image::{
        header::Section,
        operand,
        records::{
            Band, ConditionRecord, Expression, MAX_SCALARS, Origin, Size, Source, StepRecord,
            TensorId, copy_weights, decode,
        },
    },
    primitive::{MAX_INPUTS, Primitive, height},
    view::View,
};

/// An [`Image`] settled for particular input shapes.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    image: Image<'a>,
    values: &'a [i64],
}

/// Where one of a step's tensors lies.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Operand {
    pub source: Source,
    /// From the first element to the end of the last, counted from the start of the source.
    pub bytes: Range<usize>,
    pub view: View,
}

/// A step whose operands obey its primitive's shape rule.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Step<'a> {
    pub number: usize,
    pub name: &'a str,
    pub primitive: Primitive,
    pub scalars: heapless::Vec<i64, MAX_SCALARS>,
    pub inputs: heapless::Vec<Operand, MAX_INPUTS>,
    pub output: Operand,
    pub band: Option<Band>,
}

#[doc(hidden)]
impl Step<'_> {
    /// The rows that it works on in one trip of its loop.
    pub fn rows(&self, trip: usize) -> Range<usize> {
        let first = self.inputs.first().map(|input| &input.view);
        let height = height(self.primitive.rules(), first, &self.output.view);
        self.band.map_or(0..height, |band| band.rows(trip, height))
    }
}

impl<'a> Image<'a> {
    /// Settles every size for the types and shapes of `inputs`, which need not be bound yet.
    /// `table` holds the results, and needs [`table_len`](Self::table_len) entries.
    pub fn plan<'t>(
        &self,
        inputs: &[LazyTensor<'_>],
        table: &'t mut [i64],
    ) -> Result<Plan<'t>, RunError<'a>>
    where
        'a: 't,
    {
        self.plan_for_run(0, inputs, table)
    }

    /// Likewise after so many earlier `runs`, which decide the random numbers of a model that has any.
    #[doc(hidden)]
    pub fn plan_for_run<'t>(
        &self,
        runs: u64,
        inputs: &[LazyTensor<'_>],
        table: &'t mut [i64],
    ) -> Result<Plan<'t>, RunError<'a>>
    where
        'a: 't,
    {
        let table = self.sized_table(table)?;
        let symbols = &mut table[..self.all_symbols().count()];
        for (value, symbol) in symbols.iter_mut().zip(self.all_symbols()) {
            *value = match symbol.origin {
                Origin::Inputs => -1,
                Origin::Runs => runs as i64 & i64::MAX,
                Origin::Data | Origin::Internal => symbol.low as i64,
            };
        }
        let mut has_computed_axis = false;
        for (index, port) in self.inputs().enumerate() {
            let name = port.name();
            let tensor = inputs.get(index).ok_or(RunError::Unbound { name })?;
            check_type_and_rank(&port, tensor)?;
            for (axis, (size, &found)) in port.record.dims.iter().zip(tensor.shape()).enumerate() {
                let length = i64::try_from(found).map_err(|_| RunError::TooLarge)?;
                // The first axis that bears a symbol decides it, and the others must agree.
                match size.as_value().and_then(|symbol| symbols.get_mut(symbol)) {
                    Some(value) if *value < 0 => *value = length,
                    Some(value) => check_length(name, axis, found, *value as usize)?,
                    None => match size.as_literal() {
                        Some(expected) => check_length(name, axis, found, expected as usize)?,
                        None => has_computed_axis = true,
                    },
                }
            }
        }
        let plan = self.plan_for_symbols(table)?;
        // A fixed length of 2^31 or more is one, since only an expression can hold it.
        if has_computed_axis {
            for (port, tensor) in self.inputs().zip(inputs) {
                let expected = plan.shape(&port)?;
                for (axis, (&found, &expected)) in tensor.shape().iter().zip(&*expected).enumerate()
                {
                    check_length(port.name(), axis, found, expected)?;
                }
            }
        }
        Ok(plan)
    }

    /// Settles every size for the symbol values at the start of `table`.
    #[doc(hidden)]
    pub fn plan_for_symbols<'t>(&self, table: &'t mut [i64]) -> Result<Plan<'t>, RunError<'a>>
    where
        'a: 't,
    {
        let table = self.sized_table(table)?;
        let mut settled = 0;
        for (symbol, &value) in self.all_symbols().zip(&*table) {
            require(value >= 0, "no input decides a symbol")?;
            let (low, high) = (symbol.low, symbol.high.unwrap_or(u64::MAX));
            if !(low..=high).contains(&(value as u64)) {
                let (name, found) = (symbol.name, value as usize);
                return Err(RunError::OutOfBounds {
                    name,
                    found,
                    low,
                    high,
                });
            }
            settled += 1;
        }
        for expression in self.list::<Expression>(Section::Expressions).iter() {
            require(settled < table.len(), "the values are miscounted")?;
            table[settled] = expression
                .evaluate(&table[..settled])?
                .ok_or(RunError::TooLarge)?;
            settled += 1;
        }
        for condition in self.list::<ConditionRecord>(Section::Conditions).iter() {
            if condition.must_be_zero.get(table)? != 0 {
                let requirement = condition.requirement;
                return Err(RunError::Unsuitable { requirement });
            }
        }
        Ok(Plan::new(*self, table))
    }

    fn sized_table<'t>(&self, table: &'t mut [i64]) -> Result<&'t mut [i64], RunError<'a>> {
        let too_small = RunError::TooSmall {
            what: "the table of sizes",
            needed: self.table_len().saturating_mul(size_of::<i64>()),
            found: size_of_val(table),
        };
        table.get_mut(..self.table_len()).ok_or(too_small)
    }
}

impl<'a> Plan<'a> {
    /// The image that this is a plan of.
    pub fn image(&self) -> &Image<'a> {
        &self.image
    }

    /// The size of the arena in which all activations are placed.
    pub fn arena_bytes(&self) -> Result<usize, RunError<'static>> {
        self.size(self.image.header().arena_bytes)
    }

    /// The scratch that `workers` need, on one lane.
    pub fn scratch_bytes(&self, workers: Workers) -> Result<usize, RunError<'static>> {
        self.image
            .scratch()
            .bytes(workers)
            .ok_or(RunError::TooLarge)
    }

    /// The shape of an input or output.
    pub fn shape(
        &self,
        port: &Port<'_>,
    ) -> Result<impl core::ops::Deref<Target = [usize]> + use<>, RunError<'static>> {
        self.sizes(&port.record.dims)
    }

    /// The size of an input or output.
    pub fn bytes(&self, port: &Port<'_>) -> Result<usize, RunError<'static>> {
        let bytes = port.dtype().bytes_for(&self.shape(port)?);
        bytes.ok_or(RunError::TooLarge)
    }

    /// Where in the arena an input or output lies; `None` if it is in the caller's memory.
    pub fn slot(&self, port: &Port<'_>) -> Result<Option<Range<usize>>, RunError<'static>> {
        let Some(id) = port.slot() else {
            return Ok(None);
        };
        let (place, bytes) = (self.tensor(id)?, self.bytes(port)?);
        require(bytes <= place.len(), "a slot is too small")?;
        Ok(Some(place.start..place.start + bytes))
    }

    /// Gives a stateful model's state, in `arena`, the values that it starts from. Do this before
    /// the first run, and keep the arena between runs.
    pub fn reset(&self, arena: &mut [u8]) -> Result<(), RunError<'static>> {
        for state in self.image.states() {
            let (what, found, place) = ("the arena", arena.len(), self.tensor(state.current)?);
            let needed = place.end;
            let slot = arena.get_mut(place).ok_or(RunError::TooSmall {
                what,
                needed,
                found,
            })?;
            state.fill(slot, |start, pattern| {
                copy_weights(self.image.weights(), start, pattern)
            })?;
        }
        Ok(())
    }

    /// Checks that an input or output in the caller's memory is what the plan was made for.
    pub(crate) fn check_bound(
        &self,
        port: &Port<'a>,
        tensor: Option<&LazyTensor<'_>>,
    ) -> Result<(), RunError<'a>> {
        let name = port.name();
        let tensor = tensor.ok_or(RunError::Unbound { name })?;
        let found = tensor.bytes().ok_or(RunError::Unbound { name })?.len();
        check_type_and_rank(port, tensor)?;
        let shape = self.shape(port)?;
        for (axis, (&found, &expected)) in tensor.shape().iter().zip(shape.iter()).enumerate() {
            check_length(name, axis, found, expected)?;
        }
        match self.bytes(port)? {
            needed if needed > found => Err(RunError::TooSmall {
                what: name,
                needed,
                found,
            }),
            _ => Ok(()),
        }
    }

    fn sizes(&self, sizes: &[Size]) -> Result<heapless::Vec<usize, MAX_RANK>, RunError<'static>> {
        sizes.iter().map(|&size| self.size(size)).collect()
    }

    /// Settles an encoded [`OperandRecord`](crate::internal::OperandRecord).
    pub(crate) fn operand(&self, record: &[u8]) -> Result<Operand, RunError<'static>> {
        let mut view = View::EMPTY;
        let (source, offset) = operand::read(record, self.values, &mut view)?;
        let bytes = operand::measure(&mut view, offset, self.values)?;
        Ok(Operand {
            source,
            bytes,
            view,
        })
    }
}

/// What the checker and sessions need beyond the public view.
#[doc(hidden)]
impl<'a> Plan<'a> {
    /// Takes up again a table that [`Image::plan`] filled.
    pub fn new(image: Image<'a>, values: &'a [i64]) -> Self {
        Self { image, values }
    }

    pub fn values(&self) -> &'a [i64] {
        self.values
    }

    pub fn size(&self, size: Size) -> Result<usize, RunError<'static>> {
        let number = size.get(self.values)?;
        require(number >= 0, "a size is negative")?;
        let number = isize::try_from(number).map_err(|_| RunError::TooLarge)?;
        Ok(number as usize)
    }

    /// The bytes of the arena that a tensor was given.
    pub fn tensor(&self, id: TensorId) -> Result<Range<usize>, RunError<'static>> {
        let record = self.image.tensor(id)?;
        let start = self.size(record.offset)?;
        Ok(start..start + self.size(record.bytes)?)
    }

    pub fn step<'r>(&self, record: &StepRecord<'r>) -> Result<Step<'r>, RunError<'r>> {
        let mut inputs = heapless::Vec::<Operand, MAX_INPUTS>::new();
        for input in record.inputs.encoded() {
            require(inputs.push(self.operand(input)?).is_ok(), "too many inputs")?;
        }
        let mut outputs = record.outputs.encoded();
        let (Some(output), None) = (outputs.next(), outputs.next()) else {
            return Err(ImageError::Malformed("a step must have one output").into());
        };
        let scalars = record.scalars.iter().map(|size| size.get(self.values));
        let step = Step {
            number: record.number as usize,
            name: record.name,
            primitive: decode(record.primitive)?,
            scalars: scalars.collect::<Result<_, _>>()?,
            inputs,
            output: self.operand(output)?,
            band: record.band,
        };
        let views = step.inputs.iter().map(|input| &input.view);
        step.primitive
            .check(step.name, views, &step.output.view, &step.scalars)?;
        Ok(step)
    }
}

fn check_type_and_rank<'a>(port: &Port<'a>, tensor: &LazyTensor<'_>) -> Result<(), RunError<'a>> {
    let name = port.name();
    let (found, expected) = (tensor.dtype(), port.dtype());
    if found != expected {
        return Err(RunError::WrongType {
            name,
            found,
            expected,
        });
    }
    let (found, expected) = (tensor.shape().len(), port.record.dims.len());
    if found != expected {
        return Err(RunError::WrongRank {
            name,
            found,
            expected,
        });
    }
    Ok(())
}

fn check_length(
    name: &str,
    axis: usize,
    found: usize,
    expected: usize,
) -> Result<(), RunError<'_>> {
    if found == expected {
        return Ok(());
    }
    Err(RunError::WrongLength {
        name,
        axis,
        found,
        expected,
    })
}
