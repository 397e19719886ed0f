//! A model's inputs, outputs and symbolic dimensions, as its users see them.

use core::fmt;

use super::records::{List, Origin, PortRecord, Size, SymbolRecord, TensorId};
use crate::{DType, Quantisation};

/// A named dimension whose length the inputs decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// Its name in the model.
    pub name: &'a str,
    /// The least length allowed.
    pub low: u64,
    /// The greatest length allowed, if it was compiled with one.
    pub high: Option<u64>,
    /// Whether it is found during a run, from the values of tensors.
    pub depends_on_data: bool,
}

#[doc(hidden)]
impl<'a> From<SymbolRecord<'a>> for Symbol<'a> {
    fn from(record: SymbolRecord<'a>) -> Self {
        Self {
            name: record.name,
            low: record.low,
            high: record.high,
            depends_on_data: record.origin != Origin::Inputs,
        }
    }
}

/// The length of one axis of a [`Port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension<'a> {
    /// Always this length.
    Fixed(usize),
    /// The length of a symbol.
    Symbol(Symbol<'a>),
    /// Worked out from the symbols, or else fixed at 2³¹ or more.
    Computed,
}

/// One input or output of a model. It displays as `float32 [batch, 10]`.
#[derive(Clone, Debug)]
pub struct Port<'a> {
    pub(crate) record: PortRecord<'a>,
    pub(crate) symbols: List<'a, SymbolRecord<'a>>,
}

impl<'a> Port<'a> {
    /// Its name in the model.
    pub fn name(&self) -> &'a str {
        self.record.name
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.record.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> impl ExactSizeIterator<Item = Dimension<'a>> + '_ {
        self.record.dims.iter().map(|&size| self.dimension(size))
    }

    /// What its integers stand for, if the model says.
    pub fn quantisation(&self) -> Option<Quantisation> {
        self.record.quantisation
    }

    /// Whether it has a slot in the arena, which a run may overwrite, instead of living in the
    /// caller's memory.
    pub fn is_in_arena(&self) -> bool {
        self.record.slot.is_some()
    }

    #[doc(hidden)]
    pub fn slot(&self) -> Option<TensorId> {
        self.record.slot
    }

    #[doc(hidden)]
    pub fn sizes(&self) -> &[Size] {
        &self.record.dims
    }

    fn dimension(&self, size: Size) -> Dimension<'a> {
        if let Some(length) = size.as_literal() {
            return Dimension::Fixed(length as usize);
        }
        let symbol = size.as_value().and_then(|n| self.symbols.iter().nth(n));
        symbol.map_or(Dimension::Computed, |found| Dimension::Symbol(found.into()))
    }
}

impl fmt::Display for Port<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} [", self.dtype())?;
        for (axis, dimension) in self.shape().enumerate() {
            formatter.write_str(if axis == 0 { "" } else { ", " })?;
            match dimension {
                Dimension::Fixed(length) => write!(formatter, "{length}")?,
                Dimension::Symbol(symbol) => formatter.write_str(symbol.name)?,
                Dimension::Computed => formatter.write_str("?")?,
            }
        }
        formatter.write_str("]")
    }
}
