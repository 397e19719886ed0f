//! Sessions: binding tensors to a model and running it.

mod activations;
mod builder;
mod canceller;
mod carried;
mod device;
mod engine;
mod late_outputs;
mod outputs;
mod ports;
mod recompile;
mod run;

use std::fmt;

use tightfit_core::{Dimension, Image, LazyTensor, Plan};

use self::{
    activations::Activations,
    device::OnDevice,
    engine::Engine,
    ports::{Contents, PortState, find, mismatch},
};
pub use self::{builder::SessionBuilder, canceller::Canceller, outputs::Outputs};
use crate::{
    Arena, Model, Placement, Result, Tensor,
    bill::{PortBytes, Timeline, worst_case_table},
    error::{ensure, error},
    headroom,
    tensor::measure,
};

const SET_CARRIED: &str = "to set it, pass a tensor to `run`";

/// One run of a [`Model`] at a time. For concurrent runs, make a session for each.
///
/// A new session holds no memory for any tensor. Inputs are read where the caller has them, and
/// never written. Once it has run at its largest shapes, a run allocates nothing.
///
/// The borrow checker refuses a run whose input is one of its outputs:
///
/// ```compile_fail,E0502
/// # fn misuse(session: &mut tightfit::Session, mut state: tightfit::Tensor<'_>) {
/// session.run_into(&[("x", &state)], &mut [("y", &mut state)]);
/// # }
/// ```
///
/// It refuses to feed a result back while the session might overwrite it
/// ([`feed_back`](Self::feed_back) does that safely):
///
/// ```compile_fail,E0499
/// # fn misuse(session: &mut tightfit::Session) -> tightfit::Result<()> {
/// let last = session.run(&[])?.get("y")?;
/// session.run(&[("x", &last)])?;
/// # Ok(()) }
/// ```
///
/// And it refuses to let a bound buffer change or go away:
///
/// ```compile_fail,E0505
/// # fn misuse(session: &mut tightfit::Session) -> tightfit::Result<()> {
/// let buffer = vec![0.0f32; 4];
/// let x = tightfit::Tensor::borrowed(&[4], &buffer)?;
/// drop(buffer);
/// session.run(&[("x", &x)])?;
/// # Ok(()) }
/// ```
pub struct Session {
    model: Model,
    engine: Engine,
    activations: Activations,
    inputs: Vec<PortState>,
    outputs: Vec<PortState>,
    /// The symbolic sizes of the last run.
    table: Vec<i64>,
    /// How many runs have succeeded since the last reset.
    runs: u64,
    /// Whether the checker has yet to replay the plan, at shapes that only a run can give it.
    needs_check: bool,
    /// Always empty between runs; kept for its capacity.
    descriptors: Vec<LazyTensor<'static>>,
    /// Present if it runs on a GPU.
    device: Option<Box<OnDevice>>,
}

impl Session {
    /// For what [`new`](Self::new) allocates.
    fn require_headroom(image: &Image<'_>, placement: Placement) -> Result<()> {
        if placement != Placement::Planned {
            headroom::to_trace(image)?;
        }
        let ports = image.inputs().count() + image.outputs().count();
        let states = ports.saturating_mul(2 * size_of::<(PortState, LazyTensor<'_>)>());
        let table = image.table_len().saturating_mul(size_of::<i64>());
        headroom::require(states.saturating_add(table), "start a session")
    }

    fn new(model: Model, engine: Engine, arena: Arena, placement: Placement) -> Self {
        let image = model.image();
        let table = worst_case_table(&image);
        let most = (table.as_ref()).map(|table| PortBytes::at_most(&Plan::new(image, table)));
        let most_bytes = |port| most.as_ref().and_then(|most| most.port(port).ok());
        let mut states = (image.inputs().chain(image.outputs()).enumerate())
            .map(|(index, port)| PortState::new(port, most_bytes(index).unwrap_or(0)));
        let mut inputs: Vec<_> = states.by_ref().take(image.inputs().count()).collect();
        let mut outputs: Vec<_> = states.collect();
        carried::link(&image, &mut inputs, &mut outputs);
        Self {
            engine,
            activations: Activations::new(arena, placement, || Timeline::of(&image)),
            // Slots can then be found before the first run.
            table: table.unwrap_or_else(|| vec![0; image.table_len()]),
            needs_check: model
                .settings()
                .is_some_and(|settings| settings.needs_check),
            runs: 0,
            descriptors: Vec::with_capacity(inputs.len() + outputs.len()),
            device: None,
            inputs,
            outputs,
            model,
        }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Runs the model, and keeps the outputs in storage that the session takes when first needed.
    ///
    /// An input that `inputs` leaves out must have been given to [`input_mut`](Self::input_mut) or
    /// [`feed_back`](Self::feed_back), or be [carried](crate::CompileOptions::carry). A carried one
    /// starts empty or as zeros, and a tensor given for it replaces what the session holds.
    pub fn run(&mut self, inputs: &[(&str, &Tensor<'_>)]) -> Result<Outputs<'_>> {
        self.run_into(inputs, &mut [])
    }

    /// A handle by which any thread can stop the next run, however many trips its loops would make.
    pub fn canceller(&self) -> Canceller {
        self.engine.runs.canceller()
    }

    /// The shape that an output will have, so that the caller can bind memory to it. It is an error
    /// if only the run can tell.
    pub fn output_shape(&self, name: &str, inputs: &[(&str, &Tensor<'_>)]) -> Result<Vec<usize>> {
        let (index, mut descriptors) = (find(&self.outputs, "output", name)?, Vec::new());
        let first_shapes = self.first_shapes(inputs);
        run::describe_inputs(&self.inputs, inputs, &mut descriptors)?;
        for (input, shape) in &first_shapes {
            descriptors[*input] = LazyTensor::new(self.inputs[*input].dtype, shape);
        }
        let recompiled = self.model.for_inputs(&descriptors)?;
        let model = recompiled.as_ref().unwrap_or(&self.model);
        let shape_in = |model: &Model| {
            let (image, mut table) = (model.image(), vec![0; model.image().table_len()]);
            let plan = run::settle(&image, self.runs, &descriptors, &mut table)?;
            let port = image.outputs().nth(index).expect("it was found");
            late_outputs::require_foreseeable(&image, &port)?;
            Ok::<_, crate::Error>(plan.shape(&port)?.to_vec())
        };
        match shape_in(model) {
            Err(cause) if cause.broke_condition => {
                shape_in(&model.for_shapes(&descriptors)?.ok_or(cause)?)
            }
            shape => shape,
        }
    }

    /// Storage for an input, to be filled in place. It stays bound for later runs.
    ///
    /// The session takes the memory now, and again only for a larger shape; what it holds at first
    /// is unspecified. An input with a slot in the arena is filled there, and each run consumes it.
    pub fn input_mut(&mut self, name: &str, shape: &[usize]) -> Result<Tensor<'_>> {
        let (image, index) = (self.model.image(), find(&self.inputs, "input", name)?);
        self.inputs[index].refuse_carried("input", SET_CARRIED)?;
        let port = image.inputs().nth(index).expect("it was found");
        let allows = |(dimension, &length): (Dimension<'_>, &usize)| match dimension {
            Dimension::Fixed(fixed) => length == fixed,
            Dimension::Symbol(symbol) => {
                (symbol.low..=symbol.high.unwrap_or(u64::MAX)).contains(&(length as u64))
            }
            _ => true,
        };
        if port.shape().len() != shape.len() || !port.shape().zip(shape).all(allows) {
            return Err(mismatch("input", &port, port.dtype(), shape));
        }
        let (state, (axes, bytes)) = (&mut self.inputs[index], measure(port.dtype(), shape)?);
        (state.shape, state.contents) = (axes, Contents::Nothing);
        let Some(id) = port.slot() else {
            state.make_room(bytes)?;
            state.contents = Contents::Stored(bytes);
            return Tensor::from_bytes_mut(state.dtype, shape, &mut state.storage[..bytes]);
        };
        self.outputs.iter_mut().for_each(PortState::vacate_slot);
        let plan = Plan::new(image, &self.table);
        let start = plan.tensor(id)?.start;
        let slot = run::slot_of(self.activations.planned(&plan)?, start..start + bytes)?;
        state.contents = Contents::InSlot(start..start + bytes);
        Tensor::from_bytes_mut(state.dtype, shape, slot)
    }

    /// Makes an output of the last run an input of the next.
    ///
    /// The two exchange their storage, so nothing is copied, and no step can overwrite what is
    /// still to be read. An output in the arena is copied out of it for the same reason, so
    /// call this before [`input_mut`](Self::input_mut), whose slot may lie over that output.
    pub fn feed_back(&mut self, output: &str, input: &str) -> Result<()> {
        let (from, to) = (
            find(&self.outputs, "output", output)?,
            find(&self.inputs, "input", input)?,
        );
        let (from, to) = (&mut self.outputs[from], &mut self.inputs[to]);
        from.refuse_carried("output", "it needs no feeding back")?;
        to.refuse_carried("input", SET_CARRIED)?;
        ensure!(
            from.dtype == to.dtype,
            Input,
            "`{output}` is {}, and `{input}` takes {}",
            from.dtype,
            to.dtype
        );
        let result = from.bytes(self.activations.held()).ok_or_else(|| {
            error!(
                Input,
                "the session does not hold output `{output}`; run without binding it, and feed it \
                 back once, before filling any slot in the arena"
            )
        })?;
        let bytes = result.len();
        to.contents = Contents::Nothing;
        if matches!(from.contents, Contents::InSlot(_)) {
            to.make_room(bytes)?;
            to.storage[..bytes].copy_from_slice(result);
        } else {
            std::mem::swap(&mut from.storage, &mut to.storage);
        }
        (to.shape, to.contents, from.contents) = (
            from.shape.clone(),
            Contents::Stored(bytes),
            Contents::Nothing,
        );
        Ok(())
    }

    /// Makes a [stateful](Model::is_stateful) model forget its earlier runs. A run that fails leaves
    /// the state as it was.
    pub fn reset(&mut self) {
        (self.activations.needs_reset, self.runs) = (true, 0);
        for input in &mut self.inputs {
            input.is_fresh = input.carry.is_some();
        }
    }

    pub(crate) fn last_plan(&self) -> Plan<'_> {
        Plan::new(self.model.image(), &self.table)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Session")
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}
