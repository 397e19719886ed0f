//! The compiler: import, passes, lowering, planning and writing, in that order.
//!
//! It knows nothing of sessions, and they know only the images that it writes.

mod appetite;
mod dim;
mod effort;
mod fold;
mod graph;
mod limits;
mod lower;
pub(crate) mod onnx;
mod passes;
mod planner;
mod program;
mod source;
pub(crate) mod tflite;
mod writer;

use tightfit_core::Image;

#[doc(hidden)]
pub use self::{
    effort::effort,
    planner::{Banding, Offer},
};
use self::{
    graph::Graph,
    planner::{Placed, Planner},
    program::Program,
};
pub(crate) use self::{source::Source, writer::WeightStore};
use crate::{
    Budget, CompileOptions, Error, OptLevel, Placement, Result, Target, checker, cuda,
    error::ensure,
};

/// A model whose steps are settled, and whose weights have not been packed yet.
pub(crate) struct Scheduled {
    graph: Graph,
    program: Program,
    /// Loops that a test asks for, in place of the planner's own choice.
    pub bandings: Vec<Banding>,
    options: CompileOptions,
}

impl Scheduled {
    pub(crate) fn new(source: &Source, options: &CompileOptions) -> Result<Self> {
        options.check()?;
        Self::of(source.import(options)?, options)
    }

    /// Has the model's inputs and outputs, and must never be run.
    pub(crate) fn interface(source: &onnx::Source, options: &CompileOptions) -> Result<Self> {
        Self::of(onnx::interface(source, options)?, options)
    }

    fn of(mut graph: Graph, options: &CompileOptions) -> Result<Self> {
        ensure!(
            graph.states.is_empty() || options.placement == Placement::Planned,
            Options,
            "the model keeps state in the planned arena, so it needs that arena"
        );
        for [outputs, inputs] in &options.carried {
            graph.carry(outputs, inputs)?;
        }
        passes::optimise(&mut graph, options.opt_level)?;
        let settings = lower::Settings {
            computes_constants: false,
            avoids_copies: options.opt_level > OptLevel::None,
            io_in_arena: options.io_in_arena,
        };
        appetite::to_lower(&graph)?;
        let program = lower::lower(&graph, &graph.results(), settings);
        Ok(Self {
            graph,
            program,
            bandings: Vec::new(),
            options: options.clone(),
        })
    }

    /// Whether other input shapes may call for another image.
    pub(crate) fn has_guessed(&self) -> bool {
        self.graph.flow.guesses.are_needed()
    }

    pub(crate) fn offers(self) -> Result<Vec<Offer>> {
        appetite::to_plan(&self.program, &self.options)?;
        Ok(Planner::new(&self.graph, self.program, &self.options, false)?.offers())
    }

    /// The most that its weights can add to a store.
    pub(crate) fn weight_capacity(&self) -> Result<usize> {
        WeightStore::capacity_for(&self.graph, &self.program)
    }

    /// Packs the weights into `store`, and plans the memory. `is_separate` says that the store will
    /// be a file of its own.
    pub(crate) fn plan(
        self,
        store: &mut WeightStore,
        is_separate: bool,
    ) -> Result<writer::Planned> {
        let Self {
            graph,
            program,
            bandings,
            options,
        } = self;
        appetite::to_plan(&program, &options)?;
        let planner = Planner::new(&graph, program, &options, is_separate)?;
        let placed = planner.plan(&bandings)?;
        let has_choice = options.target == Target::Cuda && options.budget.is_some();
        let choices = (has_choice && bandings.is_empty()).then(|| planner.for_device());
        appetite::to_write(&placed.arranged.program)?;
        let weights = store.add(&graph, &placed.arranged.program)?;
        let mut planned = writer::Planned {
            graph,
            options,
            placed,
            weights,
        };
        planned.choose_for_device(choices.unwrap_or_default(), store)?;
        Ok(planned)
    }
}

impl writer::Planned {
    /// Takes the first plan that meets a GPU's budget, or else the one that comes nearest. Only a
    /// written image shows what its weights need there.
    fn choose_for_device(&mut self, choices: Vec<Placed>, store: &WeightStore) -> Result<()> {
        let mut nearest = None;
        for choice in choices {
            let earlier = std::mem::replace(&mut self.placed, choice);
            let program = self.write(store, None, false)?;
            let image = Image::checked_program(&program)?.with_weights(store.bytes(), 0)?;
            let least = cuda::least_budget(&image)?;
            match self.options.budget {
                Some(Budget::Bytes(budget)) if least <= budget => break,
                _ if nearest.is_some_and(|nearest| nearest <= least) => self.placed = earlier,
                _ => nearest = Some(least),
            }
        }
        Ok(())
    }

    /// The program's bytes, which the checker has replayed, or else has left for the first run.
    pub(crate) fn finish(&self, store: &WeightStore, weight_file: Option<&str>) -> Result<Vec<u8>> {
        appetite::to_write(&self.placed.arranged.program)?;
        let program = self.write(store, weight_file, false)?;
        let blame = |cause: Error| {
            Error::new(crate::ErrorKind::Internal, cause).within("the compiler made a faulty plan")
        };
        let image =
            Image::checked_program(&program).and_then(|image| image.with_weights(store.bytes(), 0));
        let image = image.map_err(|cause| blame(cause.into()))?;
        if image.target() == Target::Cuda {
            cuda::check_layout(&image)?;
        }
        match checker::check_image(&image).map_err(blame)? {
            true => Ok(program),
            false => {
                checker::refuse_hopeless(&image)?;
                self.write(store, weight_file, true)
            }
        }
    }
}
