//! Constant folding: lowers a constant subgraph like any other, and runs it on the real kernels.

use tightfit_core::{
    Executor, Workers,
    internal::{Call, Input, Output, Primitive, Span, SpanMut, View},
};
use tightfit_kernels::Cpu;

use super::{
    dim::Dim,
    effort,
    graph::{Graph, Op, Value},
    lower::{Settings, lower},
    program::{Buffer, Operand, Program, Step},
};
use crate::{Allocation, Error, ErrorKind, Result, error::error};

/// The effort that a step counts for however small it is, since lowering it takes microseconds.
const LEAST_EFFORT: u64 = 4096;

/// Writes the elements of the constant `value` densely into `result`.
pub(crate) fn fold(graph: &Graph, value: Value, result: &mut [u8]) -> Result<()> {
    let program = recipe(graph, value);
    charge(graph, &program)?;
    run_all(graph, &program, result)
}

/// Refuses `value` if folding it is over the limits, so that many can be admitted before any is
/// folded.
pub(super) fn admit(graph: &Graph, value: Value) -> Result<Admitted> {
    charge(graph, &recipe(graph, value)).map(|()| Admitted(value))
}

/// A constant that has been charged for.
pub(super) struct Admitted(Value);

impl Admitted {
    pub(super) fn fold(self, graph: &Graph, result: &mut [u8]) -> Result<()> {
        run_all(graph, &recipe(graph, self.0), result)
    }
}

fn recipe(graph: &Graph, value: Value) -> Program {
    let settings = Settings {
        computes_constants: true,
        avoids_copies: true,
        io_in_arena: false,
    };
    let mut program = lower(graph, &[value], settings);
    program.steps_mut().for_each(Step::simplify);
    program
}

fn charge(graph: &Graph, program: &Program) -> Result<()> {
    let (lifetimes, mut alive) = (program.lifetimes(), 0u64);
    let mut held = vec![None; program.tensors.len()];
    for (time, step) in program.steps().enumerate() {
        if let Some(id) = step.output.tensor().filter(|id| held[id.index()].is_none()) {
            let bytes = length(&program.tensors[id.index()].bytes)? as u64;
            (held[id.index()], alive) = (Some(bytes), alive + bytes);
        }
        let views = step.operands().map(settle).collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = views.iter().map(|(view, _)| view).collect();
        let scratch = step.primitive.rules().scratch().bytes(Workers::ONE);
        let bytes = scratch.map_or(u64::MAX, |scratch| alive.saturating_add(scratch as u64));
        let effort = effort(&step.primitive, &views).max(LEAST_EFFORT);
        let allowed = graph
            .allowance
            .check_bytes(bytes)
            .and(graph.allowance.spend(effort));
        allowed.map_err(|cause| cause.within(format_args!("at `{}`", step.name)))?;
        for id in step.operands().filter_map(Operand::tensor) {
            let freed = held[id.index()].take_if(|_| lifetimes[id.index()][1] == time);
            alive -= freed.unwrap_or(0);
        }
    }
    Ok(())
}

fn run_all(graph: &Graph, program: &Program, result: &mut [u8]) -> Result<()> {
    let lifetimes = program.lifetimes();
    let mut tensors: Vec<Option<Allocation>> = program.tensors.iter().map(|_| None).collect();
    for (time, step) in program.steps().enumerate() {
        if let Some(id) = step
            .output
            .tensor()
            .filter(|id| tensors[id.index()].is_none())
        {
            let bytes = length(&program.tensors[id.index()].bytes)?;
            tensors[id.index()] = Some(graph.folding_arena.allocate(bytes)?);
        }
        // The tensor being written is set aside; the step may also read other parts of it.
        let mut written = step
            .output
            .tensor()
            .and_then(|id| tensors[id.index()].take());
        let target = SpanMut::new(written.as_deref_mut().unwrap_or_default());
        let result = SpanMut::new(&mut *result);
        let readable = |buffer: Buffer| match buffer {
            Buffer::Tensor(id) => tensors[id.index()].as_deref().map_or(*target, Span::new),
            Buffer::Weight(source) => Span::new(source_bytes(graph, source)),
            Buffer::Input(_) | Buffer::Output(_) => *result,
        };
        run(
            graph,
            step,
            readable,
            if step.output.tensor().is_some() {
                target
            } else {
                result
            },
        )?;
        if let Some(id) = step.output.tensor() {
            tensors[id.index()] = written;
        }
        for id in step.operands().filter_map(Operand::tensor) {
            tensors[id.index()].take_if(|_| lifetimes[id.index()][1] == time);
        }
        release_sources(graph, step);
    }
    Ok(())
}

fn source_bytes(graph: &Graph, source: Value) -> &[u8] {
    match &graph[source].op {
        Op::Constant(bytes) => bytes,
        _ => unreachable!("when folding, only stored constants are weights"),
    }
}

/// Keeps a model's file from becoming resident beside its packed weights.
fn release_sources(graph: &Graph, step: &Step) {
    /// Below a page, a release costs a system call and would only drop the neighbours too.
    const WORTH_RELEASING: usize = 4096;
    for operand in &step.inputs {
        if let Buffer::Weight(source) = operand.buffer {
            let bytes = source_bytes(graph, source);
            if bytes.len() >= WORTH_RELEASING {
                let later = graph
                    .files
                    .partition_point(|file| file.as_ptr() <= bytes.as_ptr());
                if let Some(file) = graph.files[..later].last() {
                    file.release(bytes);
                }
            }
        }
    }
}

fn length(dim: &Dim) -> Result<usize> {
    dim.length()
        .ok_or_else(|| error!(Unsupported, "a constant of size {dim} is too large"))
}

/// The view, and the byte at which it starts.
pub(super) fn settle(operand: &Operand) -> Result<(View, usize)> {
    let axes = &operand.layout.axes;
    let mut view = View {
        dtype: operand.dtype,
        dims: axes
            .iter()
            .map(|axis| length(&axis.length))
            .collect::<Result<_>>()?,
        strides: axes
            .iter()
            .map(|axis| length(&axis.stride))
            .collect::<Result<_>>()?,
        ring: None,
    };
    if view.dims.contains(&0) {
        view.strides.fill(0);
        return Ok((view, 0));
    }
    Ok((
        view,
        length(&(&operand.layout.offset * operand.dtype.size() as i64))?,
    ))
}

fn run<'a>(
    graph: &Graph,
    step: &Step,
    readable: impl Fn(Buffer) -> Span<'a, u8>,
    target: SpanMut<'a, u8>,
) -> Result<()> {
    let views = step.operands().map(settle).collect::<Result<Vec<_>>>()?;
    let inputs = step
        .inputs
        .iter()
        .zip(&views)
        .map(|(operand, (view, start))| Input {
            view,
            bytes: readable(operand.buffer).skip(*start),
        });
    let (view, start) = &views[step.inputs.len()];
    let scalars: Vec<_> = step.scalars.iter().filter_map(Dim::known).collect();
    let call = Call {
        scalars: &scalars,
        inputs: &inputs.collect::<Vec<_>>(),
        output: Output {
            view,
            bytes: target.skip(*start),
        },
        rows: view.rows(),
    };
    let scratch = step.primitive.rules().scratch().bytes(Workers::ONE);
    let mut scratch = graph
        .folding_arena
        .allocate(scratch.unwrap_or(usize::MAX))?;
    // The portable kernels, so that an image does not depend on the machine that compiled it. Every
    // machine copies and packs alike.
    let cpu = match step.primitive {
        Primitive::Copy(_) | Primitive::Pack(_) => Cpu::detect(),
        _ => Cpu::portable(),
    };
    let ran = Executor::new(&cpu).run_alone(&step.name, &step.primitive, call, &mut scratch);
    ran.map_err(|cause| Error::new(ErrorKind::Invalid, cause).within("folding constants"))
}
