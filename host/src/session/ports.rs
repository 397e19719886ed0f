//! What a session keeps for each input and output. At first that is a name and a type.

use std::ops::Range;

use tightfit_core::{
    DType, Port, Quantisation,
    internal::{Axes, CarryRecord},
};

use crate::{
    Error, Result,
    error::{ensure, error},
    tensor::AlignedBytes,
};

/// Where the session has the elements of an input or output.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Contents {
    Nothing,
    /// This many bytes of its storage.
    Stored(usize),
    /// These bytes of the planned arena.
    InSlot(Range<usize>),
    /// The first bytes of the output that grows from it.
    InOutput,
    /// In a GPU's memory.
    OnDevice,
    /// For an output: in the caller's tensor on a GPU, of this type and shape.
    Bound(DType, Axes),
}

/// What a session had for a cache before it was given another, kept until that run has succeeded.
#[derive(Debug)]
pub(super) enum Displaced {
    Nothing,
    Cache(Axes, AlignedBytes),
}

#[derive(Debug)]
pub(super) struct PortState {
    pub name: String,
    pub dtype: DType,
    pub shape: Axes,
    pub contents: Contents,
    /// Empty until it is first needed, and then as large as the largest shape seen.
    pub storage: AlignedBytes,
    /// Its greatest size within the bounds; 0 if a dimension has none.
    pub most_bytes: usize,
    pub carry: Option<CarryRecord>,
    /// Whether it is a carried input that no run has left a value for.
    pub is_fresh: bool,
    pub displaced: Option<Displaced>,
}

impl PortState {
    pub(super) fn new(port: Port<'_>, most_bytes: usize) -> Self {
        Self {
            name: port.name().to_owned(),
            dtype: port.dtype(),
            shape: Axes::new(),
            contents: Contents::Nothing,
            storage: AlignedBytes::default(),
            most_bytes,
            carry: None,
            is_fresh: false,
            displaced: None,
        }
    }

    pub(super) fn growing_axis(&self) -> Option<usize> {
        self.carry?.growing_axis.map(usize::from)
    }

    /// Makes its storage hold `bytes`. Within bounds that allocates only once, unless the largest
    /// shape is more than the machine has. Only an output that grows keeps its contents.
    pub(super) fn make_room(&mut self, bytes: usize) -> Result<()> {
        if self.growing_axis().is_some() || bytes <= self.storage.len() {
            return self.grow(bytes);
        }
        let ample = self.storage.reserve(bytes.max(self.most_bytes));
        ample.or_else(|_| self.storage.reserve(bytes))
    }

    /// Likewise for what gets longer with every run, and keeps its contents.
    pub(super) fn grow(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.storage.len() {
            return Ok(());
        }
        let ample = match self.most_bytes {
            0 => bytes.saturating_mul(2),
            most => bytes.max(most),
        };
        let mut larger = AlignedBytes::paged(ample).or_else(|_| AlignedBytes::paged(bytes))?;
        larger[..self.storage.len()].copy_from_slice(&self.storage);
        self.storage = larger;
        Ok(())
    }

    pub(super) fn refuse_carried(&self, role: &str, remedy: &str) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.carry.is_none(),
            Input,
            "{role} `{name}` is carried from one run to the next; {remedy}"
        );
        Ok(())
    }

    pub(super) fn bytes<'a>(&'a self, arena: &'a [u8]) -> Option<&'a [u8]> {
        match &self.contents {
            Contents::Nothing | Contents::InOutput => None,
            Contents::OnDevice | Contents::Bound(..) => None,
            Contents::Stored(bytes) => self.storage.get(..*bytes),
            Contents::InSlot(place) => arena.get(place.clone()),
        }
    }

    /// Forgets what a run, or filling another slot, is about to overwrite.
    pub(super) fn vacate_slot(&mut self) {
        if matches!(self.contents, Contents::InSlot(_)) {
            self.contents = Contents::Nothing;
        }
    }
}

/// The position of `name` among the inputs or outputs, as `role` calls them.
pub(super) fn find(ports: &[PortState], role: &str, name: &str) -> Result<usize> {
    ports
        .iter()
        .position(|port| port.name == name)
        .ok_or_else(|| {
            let names: Vec<_> = ports
                .iter()
                .map(|port| format!("`{}`", port.name))
                .collect();
            let names = if names.is_empty() {
                "none".to_owned()
            } else {
                names.join(", ")
            };
            error!(Input, "the model has no {role} `{name}`; it has {names}")
        })
}

/// Checks that each name is that of a port, and is given once.
pub(super) fn check_names<'n>(
    ports: &[PortState],
    role: &str,
    names: impl Iterator<Item = &'n str> + Clone,
) -> Result<()> {
    for (position, name) in names.clone().enumerate() {
        find(ports, role, name)?;
        if names.clone().take(position).any(|earlier| earlier == name) {
            return Err(error!(
                Input,
                "{role} `{name}` is given twice; give it once"
            ));
        }
    }
    Ok(())
}

pub(super) fn mismatch(role: &str, port: &Port<'_>, dtype: DType, shape: &[usize]) -> Error {
    let (name, wanted) = (port.name(), port.dtype());
    let remedy = match port.quantisation() {
        _ if dtype == wanted => String::new(),
        // A cast would run, and give wrong answers.
        Some(Quantisation {
            scale, zero_point, ..
        }) if dtype.is_float() => format!(
            ", so quantise it: divide by {scale}, round, add {zero_point}, and clamp to {wanted}"
        ),
        _ => format!(", so convert its elements to {wanted}"),
    };
    error!(
        Input,
        "{role} `{name}` is {dtype} {shape:?}; the model takes {port}{remedy}"
    )
}
