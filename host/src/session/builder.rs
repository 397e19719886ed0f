//! Setting up a session: its threads, and where its memory comes from.

use std::{fmt, sync::Arc};

use tightfit_core::{Pool, Serial, Tasks, Workers, internal::Observer};
use tightfit_kernels::Cpu;

use super::{Session, device::OnDevice, engine::Engine};
use crate::{
    Arena, Model, Placement, Result, ThreadPool,
    cuda::{DeviceOptions, Runner},
    error::ensure,
    options::cores,
};

/// The choices made for one [`Session`]. [`Model::session`] makes it, and a clone builds another alike.
///
/// ```no_run
/// use std::sync::Arc;
/// use tightfit::{Arena, Model, ThreadPool, Workers};
///
/// // Two models that take turns, with one set of threads and one arena.
/// let (pool, arena) = (Arc::new(ThreadPool::new(Workers::new(4))?), Arena::new());
/// let open = |path| Model::open(path)?.session().pool(pool.clone()).arena(&arena).build();
/// let (encoder, decoder) = (open("encoder.fit")?, open("decoder.fit")?);
/// # Ok::<(), tightfit::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct SessionBuilder {
    model: Model,
    workers: Option<Workers>,
    pool: Option<Arc<dyn Pool + Send>>,
    lanes: Option<Workers>,
    tasks_per_worker: Option<Tasks>,
    arena: Option<Arena>,
    placement: Option<Placement>,
    device: Option<DeviceOptions>,
    cpu: Cpu,
    observer: Option<Arc<dyn Observer + Send>>,
}

impl SessionBuilder {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            model,
            workers: None,
            pool: None,
            lanes: None,
            tasks_per_worker: None,
            arena: None,
            placement: None,
            device: None,
            cpu: Cpu::detect(),
            observer: None,
        }
    }

    /// How many threads share each step, and so how many scratch slots there are. The default is
    /// what the model was planned for, or fewer if the pool or the machine has fewer.
    pub fn workers(self, workers: Workers) -> Self {
        Self {
            workers: Some(workers),
            ..self
        }
    }

    /// Borrows threads from `pool` instead of starting any. However many it has, only
    /// [`workers`](Self::workers) of them get a scratch slot.
    pub fn pool(self, pool: Arc<dyn Pool + Send>) -> Self {
        Self {
            pool: Some(pool),
            ..self
        }
    }

    /// How many independent branches run at once, for a model compiled with
    /// [`parallel`](crate::CompileOptions::parallel). The default is the count given there, or
    /// fewer if the machine has fewer cores.
    pub fn lanes(self, lanes: Workers) -> Self {
        Self {
            lanes: Some(lanes),
            ..self
        }
    }

    /// How finely steps are cut. It changes neither the memory needed nor any result.
    pub fn tasks_per_worker(self, tasks: Tasks) -> Self {
        Self {
            tasks_per_worker: Some(tasks),
            ..self
        }
    }

    /// Takes activations and scratch from `arena`, for the length of each run. Sessions that take
    /// turns then need the largest of their bills, not the sum.
    pub fn arena(self, arena: &Arena) -> Self {
        Self {
            arena: Some(arena.clone()),
            ..self
        }
    }

    /// Where activations live. The default is what the model was compiled with.
    pub fn placement(self, placement: Placement) -> Self {
        Self {
            placement: Some(placement),
            ..self
        }
    }

    /// Runs on a GPU, with a stream of its own. The model must have been compiled for
    /// [`Target::Cuda`](crate::Target::Cuda). Steps without a kernel there use the session's threads.
    pub fn device(self, options: impl Into<DeviceOptions>) -> Self {
        Self {
            device: Some(options.into()),
            ..self
        }
    }

    /// Uses the plain Rust kernels whatever the processor offers, so that results are the same on
    /// every machine.
    pub fn portable(self) -> Self {
        Self {
            cpu: Cpu::portable(),
            ..self
        }
    }

    /// So that one machine can test both kinds of x86-64 kernel.
    #[doc(hidden)]
    pub fn without_avx512(self) -> Self {
        Self {
            cpu: self.cpu.without_avx512(),
            ..self
        }
    }

    #[doc(hidden)]
    pub fn observer(self, observer: Arc<dyn Observer + Send>) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Starts the threads, and puts the weights on the GPU if there is one. No memory is taken for
    /// any tensor until it is needed.
    pub fn build(self) -> Result<Session> {
        let image = self.model.image();
        let available = self.pool.as_ref().map_or_else(cores, |pool| pool.workers());
        let workers = self.workers.unwrap_or(image.workers().min(available));
        let planned_lanes = usize::from(image.header().lanes);
        ensure!(
            planned_lanes > 0 || self.lanes.is_none(),
            Options,
            "the model was not planned for parallel branches; compile it for them"
        );
        let placement = self.placement.unwrap_or(self.model.placement());
        ensure!(
            placement == Placement::Planned || !image.has_fixed_slots(),
            Options,
            "the model's inputs and outputs have slots in the planned arena, so it needs that arena"
        );
        ensure!(
            placement == Placement::Planned || !image.is_stateful(),
            Options,
            "the model keeps state in the planned arena, so it needs that arena"
        );
        ensure!(
            self.device.is_none() || (placement == Placement::Planned && self.arena.is_none()),
            Options,
            "a session on a GPU keeps its activations in a planned arena there; drop the options that say otherwise"
        );
        let runner = self.device.map(|options| Runner::new(&self.model, options));
        let device = runner.transpose()?.map(OnDevice::new);
        let engine = Engine {
            cpu: self.cpu,
            workers,
            pool: self.pool.map_or_else(|| start_pool(workers), Ok)?,
            lane_pool: start_pool(
                self.lanes
                    .unwrap_or(Workers::new(planned_lanes).min(cores())),
            )?,
            tasks_per_worker: self.tasks_per_worker,
            observer: self.observer,
            runs: Arc::default(),
        };
        let arena = self.arena.unwrap_or_default();
        Session::require_headroom(&image, placement)?;
        Ok(Session {
            device,
            ..Session::new(self.model, engine, arena, placement)
        })
    }
}

fn start_pool(workers: Workers) -> Result<Arc<dyn Pool + Send>> {
    if workers == Workers::ONE {
        return Ok(Arc::new(Serial));
    }
    Ok(Arc::new(ThreadPool::new(workers)?))
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SessionBuilder")
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}
