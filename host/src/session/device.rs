//! A run on a GPU: which tensors are bound there, and what is carried there.

use tightfit_core::{
    DType, LazyTensor, Plan,
    internal::{Axes, CarryRecord},
};

use super::{
    Outputs, Session,
    ports::{Contents, PortState, check_names, find},
    run::{Given, bind_outputs, describe_inputs, emptied, settle},
};
use crate::{
    Result, Tensor,
    checker::check_plan,
    cuda::{Input, Output, Run, Runner, Stream},
    error::{ensure, error},
    tensor::{AlignedBytes, measure},
};

/// What a session on a GPU has besides.
pub(super) struct OnDevice {
    pub runner: Runner,
    /// What the inputs that are bound to the device were before, to be put back after the run.
    displaced: Vec<(usize, DType, Axes, Contents)>,
    /// Always empty between runs; kept for their capacity.
    given: Vec<(&'static str, &'static Tensor<'static>)>,
    bound: Vec<(&'static str, &'static mut Tensor<'static>)>,
}

impl OnDevice {
    pub(super) fn new(runner: Runner) -> Box<Self> {
        Box::new(Self {
            runner,
            displaced: Vec::new(),
            given: Vec::new(),
            bound: Vec::new(),
        })
    }

    /// The bytes that the last run carried over, as they are stored.
    pub(super) fn carried(&self, inputs: &[PortState], carry: CarryRecord) -> Result<AlignedBytes> {
        let input = &inputs[carry.input as usize];
        let mut bytes = AlignedBytes::zeroed(measure(input.dtype, &input.shape)?.1)?;
        let port = match carry.growing_axis {
            Some(_) => inputs.len() + carry.output as usize,
            None => carry.input as usize,
        };
        self.runner.read_kept(port, &mut bytes)?;
        Ok(bytes)
    }
}

fn required(device: &mut Option<Box<OnDevice>>) -> Result<&mut OnDevice> {
    device.as_deref_mut().ok_or_else(|| {
        error!(
            Options,
            "the session runs on the CPU; build one with `SessionBuilder::device`"
        )
    })
}

impl Session {
    /// Like [`run_into`](Self::run_into) for a session on a GPU, in the order of `stream`. Each
    /// input and output can be in either memory, and in another in the next run.
    ///
    /// If all outputs are bound to the device, this returns once the work is queued. A bad value,
    /// such as an index out of range, is then reported by [`finish`](Self::finish) or by the next
    /// run that waits. A model that carries outputs and can meet such a value always waits.
    ///
    /// ```no_run
    /// # use tightfit::{Session, cuda::{DeviceTensor, Stream}};
    /// # fn f(session: &mut Session, stream: &Stream, x: DeviceTensor, mut y: DeviceTensor) -> tightfit::Result<()> {
    /// session.run_on(stream, &[("x", (&x).into())], &mut [("y", (&mut y).into())])?;
    /// # Ok(()) }
    /// ```
    pub fn run_on(
        &mut self,
        stream: &Stream,
        inputs: &[(&str, Input<'_>)],
        outputs: &mut [(&str, Output<'_, '_>)],
    ) -> Result<Outputs<'_>> {
        let device = required(&mut self.device)?;
        device.runner.begin(Some(stream))?;
        // Collecting in place keeps the allocations, under new lifetimes.
        let mut given = std::mem::take(&mut device.given);
        let spare = std::mem::take(&mut device.bound).into_iter();
        let mut bound: Vec<_> = spare.map_while(|_| None).collect();
        let result = self
            .displace(Some(stream), inputs, &mut given)
            .and_then(|()| {
                self.place_outputs(stream, outputs, &mut bound)?;
                self.run_on_device(Some(stream), &given, &mut bound)
            });
        self.put_back();
        let device = required(&mut self.device)?;
        device.given = given.into_iter().map_while(|_| None).collect();
        device.bound = bound.into_iter().map_while(|_| None).collect();
        self.conclude(result)
    }

    /// Like [`output_shape`](Self::output_shape), for the inputs of [`run_on`](Self::run_on).
    pub fn output_shape_on(
        &mut self,
        name: &str,
        inputs: &[(&str, Input<'_>)],
    ) -> Result<Vec<usize>> {
        let mut given = Vec::new();
        let displaced = self.displace(None, inputs, &mut given);
        let shape = displaced.and_then(|()| self.output_shape(name, &given));
        self.put_back();
        shape
    }

    /// Waits for the runs that [`run_on`](Self::run_on) only queued, and reports the first bad value
    /// that they met. On the CPU there are none.
    pub fn finish(&mut self) -> Result<()> {
        self.device.as_mut().map_or(Ok(()), |it| it.runner.finish())
    }

    /// Makes the ports stand for the inputs on the device, and lists the others in `given`.
    fn displace<'g>(
        &mut self,
        stream: Option<&Stream>,
        inputs: &[(&'g str, Input<'g>)],
        given: &mut Vec<(&'g str, &'g Tensor<'g>)>,
    ) -> Result<()> {
        let device = required(&mut self.device)?;
        check_names(&self.inputs, "input", inputs.iter().map(|(name, _)| *name))?;
        for &(name, input) in inputs {
            let tensor = match input {
                Input::Host(tensor) => {
                    given.push((name, tensor));
                    continue;
                }
                Input::Device(tensor) => tensor,
            };
            let index = find(&self.inputs, "input", name)?;
            let port = &mut self.inputs[index];
            port.refuse_carried("input", "give its first value in the host's memory")?;
            if let Some(stream) = stream {
                let address = tensor.read_on(stream);
                let address = address.map_err(|it| it.within(format_args!("input `{name}`")))?;
                device.runner.bind(index, address);
            }
            device.displaced.push((
                index,
                std::mem::replace(&mut port.dtype, tensor.dtype()),
                std::mem::replace(&mut port.shape, tensor.shape().iter().copied().collect()),
                std::mem::replace(&mut port.contents, Contents::OnDevice),
            ));
        }
        Ok(())
    }

    fn put_back(&mut self) {
        let displaced = self.device.iter_mut().flat_map(|it| it.displaced.drain(..));
        for (index, dtype, shape, contents) in displaced {
            let port = &mut self.inputs[index];
            (port.dtype, port.shape, port.contents) = (dtype, shape, contents);
        }
    }

    /// Notes the type and shape of each output on the device, and lists the others in `bound`.
    fn place_outputs<'b, 't>(
        &mut self,
        stream: &Stream,
        outputs: &'b mut [(&str, Output<'_, 't>)],
        bound: &mut Vec<(&'b str, &'b mut Tensor<'t>)>,
    ) -> Result<()> {
        self.forget_outputs();
        let device = required(&mut self.device)?;
        check_names(
            &self.outputs,
            "output",
            outputs.iter().map(|(name, _)| *name),
        )?;
        for (name, output) in outputs {
            let index = find(&self.outputs, "output", name)?;
            match output {
                Output::Host(tensor) => bound.push((name, tensor)),
                Output::Device(tensor) => {
                    let port = &mut self.outputs[index];
                    port.refuse_carried("output", "leave it unbound")?;
                    let address = tensor.write_on(stream);
                    let address =
                        address.map_err(|it| it.within(format_args!("output `{name}`")))?;
                    device.runner.bind(self.inputs.len() + index, address);
                    let shape = tensor.shape().iter().copied().collect();
                    port.contents = Contents::Bound(tensor.dtype(), shape);
                }
            }
        }
        Ok(())
    }

    /// `stream` is present if the run has been begun on it.
    pub(super) fn run_on_device(
        &mut self,
        stream: Option<&Stream>,
        given: Given<'_>,
        bound: &mut [(&str, &mut Tensor<'_>)],
    ) -> Result<()> {
        if stream.is_none() {
            required(&mut self.device)?.runner.begin(None)?;
        }
        check_names(&self.outputs, "output", bound.iter().map(|(name, _)| *name))?;
        self.follow_structure(given)?;
        self.start_carried(given)?;
        let (image, runner) = (self.model.image(), &mut required(&mut self.device)?.runner);
        runner.follow(&self.model)?;
        if std::mem::take(&mut self.activations.needs_reset) {
            runner.reset();
        }
        take_back_replaced(runner, &mut self.inputs, given)?;
        let mut descriptors = std::mem::take(&mut self.descriptors);
        describe_inputs(&self.inputs, given, &mut descriptors)?;
        settle(&image, self.runs, &descriptors, &mut self.table)?;
        let plan = Plan::new(image, &self.table);
        if self.needs_check {
            crate::headroom::to_trace(&image)?;
            check_plan(&plan)?;
            self.needs_check = false;
        }
        self.engine.executor().poll()?;
        place_carried(runner, &plan, &self.inputs, &mut self.outputs, &descriptors)?;
        bind_outputs(&plan, &mut self.outputs, bound, &mut descriptors)?;
        let run = Run {
            plan: &plan,
            table: &self.table,
            stream,
            executor: self.engine.executor(),
            host_scratch_bytes: self.engine.scratch_bytes(&plan)?,
            observer: self.engine.observer.as_deref().map(|it| it as _),
            ports: &mut descriptors,
        };
        let result = runner.run(run);
        self.descriptors = emptied(descriptors);
        result.map_err(|cause| runner.abandon(stream, cause))
    }

    /// Completes [`carry_over`](Self::carry_over), which has moved nothing on the device.
    pub(super) fn carry_over_on_device(&mut self) {
        let Some(device) = &mut self.device else {
            return;
        };
        for carry in self.model.image().carried() {
            self.inputs[carry.input as usize].contents = Contents::OnDevice;
            if carry.growing_axis.is_none() {
                let output = self.inputs.len() + carry.output as usize;
                device.runner.swap_kept(carry.input as usize, output);
            }
        }
    }
}

/// Moves to the host each carried value that `given` is about to overwrite. A run that fails then
/// leaves it as it was, and the device needs no room beyond the bill.
fn take_back_replaced(runner: &Runner, inputs: &mut [PortState], given: Given<'_>) -> Result<()> {
    for (index, port) in inputs.iter_mut().enumerate() {
        let is_there = port.contents == Contents::OnDevice && port.growing_axis().is_none();
        if !is_there || given.iter().all(|(name, _)| *name != port.name) {
            continue;
        }
        port.contents = if port.is_fresh {
            Contents::Nothing
        } else {
            let (_, bytes) = measure(port.dtype, &port.shape)?;
            port.make_room(bytes)?;
            runner.read_kept(index, &mut port.storage[..bytes])?;
            Contents::Stored(bytes)
        };
    }
    Ok(())
}

/// Gives each carried pair its room on the device, and uploads the values that the host has.
fn place_carried(
    runner: &mut Runner,
    plan: &Plan<'_>,
    inputs: &[PortState],
    outputs: &mut [PortState],
    described: &[LazyTensor<'_>],
) -> Result<()> {
    for carry in plan.image().carried() {
        let (from, to) = (inputs.len() + carry.output as usize, carry.input as usize);
        let (output, input) = (&mut outputs[carry.output as usize], &described[to]);
        output.contents = Contents::OnDevice;
        let bytes = input.dtype().bytes_for(input.shape()).unwrap_or(usize::MAX);
        if carry.growing_axis.is_some() {
            let is_there = inputs[to].contents == Contents::OnDevice;
            runner.keep(plan, from, if is_there { bytes } else { 0 })?;
            // No step reads the input itself.
            runner.bind(to, 0);
            if inputs[to].contents == Contents::InOutput {
                runner.write_kept(from, &output.storage[..bytes])?;
            }
            continue;
        }
        runner.keep(plan, from, 0)?;
        match input.bytes() {
            Some(first) => {
                runner.keep(plan, to, 0)?;
                runner.write_kept(to, first)?;
            }
            None => runner.keep(plan, to, bytes)?,
        }
    }
    Ok(())
}

/// Refuses a tensor on the device that the result does not fit.
pub(super) fn check_bound(port: &PortState) -> Result<()> {
    if let Contents::Bound(dtype, shape) = &port.contents {
        ensure!(
            (*dtype, shape) == (port.dtype, &port.shape),
            Input,
            "output `{}` is bound to {dtype} {:?}; the result is {} {:?}",
            port.name,
            &shape[..],
            port.dtype,
            &port.shape[..]
        );
    }
    Ok(())
}
