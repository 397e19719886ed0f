//! The choices made when a model is compiled.

use std::{borrow::Borrow, collections::BTreeMap, ops::RangeInclusive};

use tightfit_core::{Target, Workers, internal::MOST_REGIONS};

use crate::{
    Error, Result,
    error::{ensure, error},
    files::Access,
};

/// How hard the compiler works. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OptLevel {
    /// Constants are folded and weights packed, and nothing else: a baseline to compare with.
    None,
    /// Fuses element-wise chains and epilogues, and writes results in place where it can.
    Basic,
    /// Recognises norms and attention, and uses faster forms of convolution, such as Winograd's.
    Extended,
    /// Also saves memory by the order of steps, and by bands of rows where they cost no time.
    #[default]
    All,
}

/// Where activations live during a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// At the offsets that the planner chose. Only this is bound by the bill.
    #[default]
    Planned,
    /// Allocated from the session's [`Arena`](crate::Arena) at first use, and freed after the last.
    Arena,
    /// Likewise from the system's allocator, where heap profilers can see each tensor.
    Heap,
}

impl Placement {
    /// In the order of their numbers in an image.
    pub(crate) const ALL: [Self; 3] = [Self::Planned, Self::Arena, Self::Heap];
}

/// How much RAM a run may take, counted as [`Bill::ram_bytes`](crate::Bill::ram_bytes) is. For
/// [`Target::Cuda`] it limits the GPU's memory instead, weights included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Budget {
    /// The fastest plan found that needs at most this much.
    Bytes(usize),
    /// The smallest plan found.
    Min,
}

/// Options for compiling a source model.
///
/// ```
/// use tightfit::{CompileOptions, Workers};
///
/// let options = CompileOptions::new()
///     .dim("batch", 1..=1)
///     .dim("sequence", 1..=512)
///     .workers(Workers::new(4));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct CompileOptions {
    pub(crate) target: Target,
    pub(crate) weight_window: Option<usize>,
    pub(crate) budget: Option<Budget>,
    pub(crate) regions: Vec<usize>,
    pub(crate) dims: BTreeMap<String, RangeInclusive<usize>>,
    pub(crate) opt_level: OptLevel,
    pub(crate) workers: Workers,
    pub(crate) lanes: Option<Workers>,
    pub(crate) scratch_limit: Option<usize>,
    pub(crate) io_in_arena: bool,
    pub(crate) placement: Placement,
    /// Patterns for an output and the input that it becomes.
    pub(crate) carried: Vec<[String; 2]>,
    pub(crate) access: Access,
    pub(crate) has_small_allowance: bool,
    /// Inputs that decide the model's structure, which are compiled in as constants.
    pub(crate) pinned: BTreeMap<String, Pinned>,
    /// Lengths of the dimensions, which choose between branches that differ in rank.
    pub(crate) witness: BTreeMap<String, usize>,
}

/// The value of an input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pinned {
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Pinned {
    /// Longer inputs are data, and compiling again for each would be far too slow.
    pub(crate) const MOST_ELEMENTS: usize = 64;
}

impl CompileOptions {
    /// Every optimisation, a worker for each core, no bounds, and inputs and outputs in the
    /// caller's memory.
    pub fn new() -> Self {
        Self {
            target: Target::Host,
            weight_window: None,
            budget: None,
            regions: Vec::new(),
            dims: BTreeMap::new(),
            opt_level: OptLevel::All,
            workers: cores(),
            lanes: None,
            scratch_limit: None,
            io_in_arena: false,
            placement: Placement::Planned,
            carried: Vec::new(),
            access: Access::Map,
            has_small_allowance: false,
            pinned: BTreeMap::new(),
            witness: BTreeMap::new(),
        }
    }

    /// The machine to compile for. A microcontroller has one worker, fixed shapes, and its inputs and
    /// outputs in the arena; its image also runs on a host, with the same plan and results.
    pub fn target(self, target: Target) -> Self {
        match target.is_microcontroller() {
            true => Self {
                target,
                workers: Workers::ONE,
                io_in_arena: true,
                ..self
            },
            false => Self { target, ..self },
        }
    }

    /// Plans `bytes` of a microcontroller's RAM as the window through which weights pass, when
    /// [they are in a file of their own](crate::Model::compile_sharing_weights) in external flash.
    /// The default is then 4 KiB, or the least that works if that is more.
    pub fn weight_window(self, bytes: usize) -> Self {
        Self {
            weight_window: Some(bytes),
            ..self
        }
    }

    /// Limits the RAM of a run, which may cost time. Every dimension must be bounded. Without a
    /// budget, the compiler takes only the savings that cost none.
    pub fn budget(self, budget: Budget) -> Self {
        Self {
            budget: Some(budget),
            ..self
        }
    }

    /// Splits a microcontroller's RAM into regions of at most these sizes, the fastest first. That
    /// one gets the scratch and the busiest buffers.
    pub fn regions(self, sizes: &[usize]) -> Self {
        Self {
            regions: sizes.to_vec(),
            ..self
        }
    }

    pub(crate) fn has_limit(&self) -> bool {
        self.budget.is_some() || !self.regions.is_empty()
    }

    /// Refuses options that contradict each other.
    pub(crate) fn check(&self) -> Result<()> {
        let (target, is_planned) = (self.target, self.placement == Placement::Planned);
        let suits_firmware =
            self.workers == Workers::ONE && self.lanes.is_none() && self.io_in_arena && is_planned;
        ensure!(
            suits_firmware || !target.is_microcontroller(),
            Options,
            "{target} runs on one thread, in planned memory; drop the options that say otherwise"
        );
        ensure!(
            target != Target::Cuda || (is_planned && self.lanes.is_none() && !self.io_in_arena),
            Options,
            "cuda runs one step at a time, in planned memory, with inputs and outputs outside the arena; \
             drop the options that say otherwise"
        );
        ensure!(
            is_planned || !self.io_in_arena,
            Options,
            "inputs and outputs can have slots only in a planned arena; drop one of the two options"
        );
        ensure!(
            self.carried.is_empty() || !self.io_in_arena,
            Options,
            "carried outputs live outside the arena; carry none, or compile for a host without slots for inputs and outputs"
        );
        ensure!(
            is_planned || self.budget.is_none(),
            Options,
            "only a planned arena keeps to a budget; drop one of the two options"
        );
        ensure!(
            self.weight_window.is_none() || target.is_microcontroller(),
            Options,
            "only a microcontroller reads weights through a window; choose such a target"
        );
        ensure!(
            self.regions.is_empty() || target.is_microcontroller(),
            Options,
            "only a microcontroller has regions; choose such a target"
        );
        ensure!(
            self.regions.len() <= MOST_REGIONS,
            Options,
            "there can be {MOST_REGIONS} regions; leave out the smallest"
        );
        Ok(())
    }

    /// Bounds a symbolic dimension, so that memory is planned once, for the worst case. A range of
    /// one length fixes it. Those that depend on data are among a model's
    /// [`symbols`](crate::Model::symbols) too.
    pub fn dim(mut self, name: impl Into<String>, lengths: RangeInclusive<usize>) -> Self {
        self.dims.insert(name.into(), lengths);
        self
    }

    /// Makes `output` the next run's `input`, which the session then keeps. A `*` in both stands
    /// for the same text in each, as in `carry("present.*", "past_key_values.*")`.
    ///
    /// An output that only appends to its input, as a key/value cache does, is held once and grows
    /// in place.
    pub fn carry(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.carried.push([output.into(), input.into()]);
        self
    }

    /// How hard the compiler works.
    pub fn opt_level(self, opt_level: OptLevel) -> Self {
        Self { opt_level, ..self }
    }

    /// The worker count that the bill and the scratch limit cover, and that sessions default to.
    pub fn workers(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    /// Plans for independent branches to run at once, `lanes` of them at a time.
    pub fn parallel(self, lanes: Workers) -> Self {
        Self {
            lanes: Some(lanes),
            ..self
        }
    }

    /// Makes kernels take smaller tiles until the scratch of all workers fits `bytes`. For
    /// [`Target::Cuda`] it limits the GPU's scratch instead.
    pub fn scratch_limit(self, bytes: usize) -> Self {
        Self {
            scratch_limit: Some(bytes),
            ..self
        }
    }

    /// Gives inputs and outputs slots in the arena, which a run reuses once it has read them.
    /// Every dimension must be bounded.
    pub fn io_in_arena(self, io_in_arena: bool) -> Self {
        Self {
            io_in_arena,
            ..self
        }
    }

    /// Where the model's sessions keep activations, unless they are told otherwise.
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Reads the model and its external data into memory instead of mapping them, as
    /// [`Model::open_copied`](crate::Model::open_copied) does.
    pub fn copy_files(self, copies: bool) -> Self {
        let access = if copies { Access::Copy } else { Access::Map };
        Self { access, ..self }
    }

    /// Scales down what a small file may ask of the compiler, so that a fuzzer reaches the limits
    /// in milliseconds.
    #[doc(hidden)]
    pub fn small_allowance(self) -> Self {
        Self {
            has_small_allowance: true,
            ..self
        }
    }
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// One worker for each core that this process may use.
pub fn cores() -> Workers {
    Workers::new(std::thread::available_parallelism().map_or(1, usize::from))
}

pub(crate) fn unknown_dimension(name: &str, known: &[impl Borrow<str>]) -> Error {
    match known {
        [] => error!(
            Options,
            "there is no dimension `{name}`: all of the model's are fixed"
        ),
        _ => error!(
            Options,
            "there is no dimension `{name}`; the model has `{}`",
            known.join("`, `")
        ),
    }
}
