//! One run: describe the tensors, settle the plan, bind, execute.

use std::ops::Range;

use tightfit_core::{Dimension, Image, ImageError, LazyTensor, Plan, RunError};

use super::{
    Outputs, Session,
    activations::Run,
    device::check_bound,
    late_outputs::is_late,
    ports::{Contents, PortState, check_names, mismatch},
};
use crate::{
    Error, Result, Tensor,
    checker::check_plan,
    error::{ensure, error},
    headroom,
};

pub(super) type Given<'g> = &'g [(&'g str, &'g Tensor<'g>)];

impl Session {
    /// Like [`run`](Self::run), but writes the listed outputs straight into the caller's tensors,
    /// which must have the types and [shapes](Self::output_shape) of the results.
    ///
    /// ```no_run
    /// # use tightfit::{Session, Tensor};
    /// # fn classify(session: &mut Session, image: &Tensor<'_>) -> tightfit::Result<()> {
    /// let mut scores = [0.0f32; 10];
    /// let mut output = Tensor::borrowed_mut(&[1, 10], &mut scores)?;
    /// session.run_into(&[("image", image)], &mut [("probabilities", &mut output)])?;
    /// # Ok(()) }
    /// ```
    pub fn run_into(
        &mut self,
        inputs: &[(&str, &Tensor<'_>)],
        outputs: &mut [(&str, &mut Tensor<'_>)],
    ) -> Result<Outputs<'_>> {
        self.forget_outputs();
        let mut attempt = |session: &mut Self| match session.device {
            Some(_) => session.run_on_device(None, inputs, outputs),
            None => session.execute(inputs, outputs),
        };
        let mut result = attempt(self);
        if result.as_ref().is_err_and(|cause| cause.broke_condition) {
            result = match self.follow_shapes(inputs) {
                Ok(true) => attempt(self),
                other => other.and(result.map_err(|cause| self.blame_first_shape(cause, inputs))),
            };
        }
        self.conclude(result)
    }

    pub(super) fn forget_outputs(&mut self) {
        (self.outputs.iter_mut()).for_each(|output| output.contents = Contents::Nothing);
    }

    pub(super) fn conclude(&mut self, result: Result<()>) -> Result<Outputs<'_>> {
        self.engine.runs.finish_one();
        self.activations.end_run();
        if result.is_ok() {
            self.runs += 1;
            self.carry_over();
            self.carry_over_on_device();
        } else {
            self.forget_outputs();
            self.restore_carried();
        }
        let mut ports = self.inputs.iter().chain(&self.outputs);
        if !self.model.image().is_stateful()
            && !ports.any(|port| matches!(port.contents, Contents::InSlot(_)))
        {
            self.activations.release();
        }
        result.map(|()| Outputs {
            ports: &self.outputs,
            inputs: &self.inputs,
            arena: self.activations.held(),
            device: self.device.as_deref(),
        })
    }

    fn execute(
        &mut self,
        given: &[(&str, &Tensor<'_>)],
        bound: &mut [(&str, &mut Tensor<'_>)],
    ) -> Result<()> {
        check_names(&self.outputs, "output", bound.iter().map(|(name, _)| *name))?;
        self.follow_structure(given)?;
        if self.needs_check {
            headroom::to_trace(&self.model.image())?;
        }
        self.start_carried(given)?;
        let image = self.model.image();
        let mut descriptors = std::mem::take(&mut self.descriptors);
        describe_inputs(&self.inputs, given, &mut descriptors)?;
        let plan = settle(&image, self.runs, &descriptors, &mut self.table)?;
        if self.needs_check && !image.is_dynamic() {
            check_plan(&plan)?;
            self.needs_check = false;
        }
        bind_outputs(&plan, &mut self.outputs, bound, &mut descriptors)?;

        let (inputs, outputs) = descriptors.split_at_mut(self.inputs.len());
        for (port, input) in image.inputs().zip(&*inputs) {
            if let (Some(place), Some(bytes)) = (plan.slot(&port)?, input.bytes()) {
                slot_of(self.activations.planned(&plan)?, place)?.copy_from_slice(bytes);
            }
        }
        let run = Run {
            engine: &self.engine,
            image,
            table: &mut self.table,
            inputs,
            outputs,
        };
        let mut result = self.activations.run(run);
        let plan = Plan::new(image, &self.table);
        if result.is_ok() && !image.is_dynamic() {
            result = copy_out_of_slots(&plan, self.activations.held(), outputs);
        }
        self.descriptors = emptied(descriptors);
        self.inputs.iter_mut().for_each(PortState::vacate_slot);
        result?;
        if image.is_dynamic() {
            // Only now are there sizes that its junctions are known to accept.
            if self.needs_check {
                check_plan(&plan)?;
                self.needs_check = false;
            }
            self.collect_late_outputs(bound)?;
        }
        Ok(())
    }
}

/// Collecting in place keeps the allocation, under a new lifetime.
pub(super) fn emptied(descriptors: Vec<LazyTensor<'_>>) -> Vec<LazyTensor<'static>> {
    descriptors.into_iter().map_while(|_| None).collect()
}

/// Appends a descriptor for each input. One that already lies in its slot stays unbound.
pub(super) fn describe_inputs<'t>(
    ports: &'t [PortState],
    given: &'t [(&str, &Tensor<'_>)],
    descriptors: &mut Vec<LazyTensor<'t>>,
) -> Result<()> {
    check_names(ports, "input", given.iter().map(|(name, _)| *name))?;
    for port in ports {
        let (dtype, shape, bytes) = match given.iter().find(|(name, _)| *name == port.name) {
            Some((_, tensor)) => (tensor.dtype(), tensor.shape(), Some(tensor.bytes())),
            None if port.contents == Contents::Nothing && !port.is_fresh => {
                return Err(error!(
                    Input,
                    "input `{}` is not bound; give it a tensor", port.name
                ));
            }
            None => (port.dtype, &port.shape[..], port.bytes(&[])),
        };
        let mut descriptor = LazyTensor::new(dtype, shape);
        bytes.into_iter().for_each(|bytes| descriptor.bind(bytes));
        descriptors.push(descriptor);
    }
    Ok(())
}

/// The plan for these inputs, or an error that shows the whole of the one at fault.
pub(super) fn settle<'p>(
    image: &Image<'p>,
    runs: u64,
    inputs: &[LazyTensor<'_>],
    table: &'p mut [i64],
) -> Result<Plan<'p>> {
    image.plan_for_run(runs, inputs, table).map_err(|cause| {
        let (RunError::WrongType { name, .. }
        | RunError::WrongRank { name, .. }
        | RunError::WrongLength { name, .. }) = cause
        else {
            return cause.into();
        };
        let Some((port, input)) = image
            .inputs()
            .zip(inputs)
            .find(|(port, _)| port.name() == name)
        else {
            return cause.into();
        };
        let whole = mismatch("input", &port, input.dtype(), input.shape());
        if let RunError::WrongLength { axis, expected, .. } = cause
            && let Some(Dimension::Symbol(symbol)) = port.shape().nth(axis)
        {
            return error!(
                Input,
                "{whole}, and `{}` is already {expected}", symbol.name
            );
        }
        whole
    })
}

/// Appends a descriptor for each output: the caller's tensor, a slot, or the session's storage.
pub(super) fn bind_outputs<'t>(
    plan: &Plan<'_>,
    states: &'t mut [PortState],
    bound: &'t mut [(&str, &mut Tensor<'_>)],
    descriptors: &mut Vec<LazyTensor<'t>>,
) -> Result<()> {
    let first = descriptors.len();
    let position = |name: &str| plan.image().outputs().position(|port| port.name() == name);
    for (index, (port, state)) in plan.image().outputs().zip(states).enumerate() {
        let callers = bound
            .iter()
            .find(|(name, _)| *name == port.name() && position(name) == Some(index));
        if callers.is_some() {
            let remedy = "leave it unbound, and read it with `Outputs::copy`";
            state.refuse_carried("output", remedy)?;
        }
        if is_late(plan.image(), &port) {
            descriptors.push(LazyTensor::new(state.dtype, &[]));
            continue;
        }
        let (shape, bytes) = (plan.shape(&port)?, plan.bytes(&port)?);
        state.shape = shape.iter().copied().collect();
        if let Some((name, tensor)) = callers {
            require_fit(name, tensor, state)?;
        } else if let Contents::OnDevice | Contents::Bound(..) = state.contents {
            check_bound(state)?;
        } else if let Some(place) = plan.slot(&port)? {
            state.contents = Contents::InSlot(place);
        } else {
            state.make_room(bytes)?;
            state.contents = Contents::Stored(bytes);
        }
        let mut descriptor = LazyTensor::new(state.dtype, &state.shape);
        if let Contents::Stored(bytes) = state.contents {
            descriptor.bind_mut(&mut state.storage[..bytes]);
        }
        descriptors.push(descriptor);
    }
    for (name, tensor) in bound {
        let bytes = tensor
            .bytes_mut()
            .map_err(|cause| cause.within(format_args!("output `{name}`")))?;
        descriptors[first + position(name).expect("names were checked")].bind_mut(bytes);
    }
    Ok(())
}

pub(super) fn require_fit(name: &str, tensor: &Tensor<'_>, result: &PortState) -> Result<()> {
    ensure!(
        (tensor.dtype(), tensor.shape()) == (result.dtype, &result.shape[..]),
        Input,
        "output `{name}` is bound to {tensor}; the result is {} {:?}",
        result.dtype,
        &result.shape[..]
    );
    Ok(())
}

/// Serves callers who bound an output that the plan puts in the arena.
fn copy_out_of_slots(plan: &Plan<'_>, arena: &[u8], outputs: &mut [LazyTensor<'_>]) -> Result<()> {
    for (port, output) in plan.image().outputs().zip(outputs) {
        if let (Some(place), Some(bytes)) = (plan.slot(&port)?, output.bytes_mut()) {
            bytes.copy_from_slice(arena.get(place).ok_or_else(outside_arena)?);
        }
    }
    Ok(())
}

pub(super) fn slot_of(arena: &mut [u8], place: Range<usize>) -> Result<&mut [u8]> {
    arena.get_mut(place).ok_or_else(outside_arena)
}

fn outside_arena() -> Error {
    ImageError::Malformed("a slot lies outside the arena").into()
}
