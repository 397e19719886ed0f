//! Runs a model that came from an untrusted file.
//!
//! A valid model may ask for any amount of memory and arithmetic, and says so beforehand. Those that
//! ask for much are only opened.

use std::{sync::mpsc, thread, time::Duration};

use tightfit::{
    Dimension, Model, Placement, Pool, Port, Result, Tensor, Workers, internal::effort,
};
use tightfit_core::{
    Firmware, Image, Plan, WeightSource,
    internal::{Block, Header, SEPARATE_WEIGHTS, StepRecord, TensorId},
};
use tightfit_kernels::Mcu;

use super::accepted;

const MOST_BYTES: usize = 1 << 20;
const MOST_SET_ASIDE: usize = 64 << 20;
const MOST_EFFORT: u64 = 1 << 21;
/// What it takes to decode and check a step, in the same unit.
const STEP_EFFORT: u64 = 256;
/// Of a symbolic dimension, where its bounds allow.
const LENGTH: u64 = 2;
const PATIENCE: Duration = Duration::from_millis(100);

/// Has steps cut up as for several threads, and runs the pieces in turn.
struct Turns;

impl Pool for Turns {
    fn workers(&self) -> Workers {
        Workers::new(2)
    }

    fn fork(&self, workers: Workers, job: &(dyn Fn(usize) + Sync)) {
        (0..workers.get()).for_each(job);
    }
}

fn length_of(symbol: tightfit::Symbol<'_>) -> usize {
    let length = LENGTH.max(symbol.low).min(symbol.high.unwrap_or(u64::MAX));
    length.try_into().unwrap_or(usize::MAX)
}

/// Bytes that are small as integers and ordinary as floats.
fn input(port: Port<'_>) -> Result<Tensor<'static>> {
    let shape = port.shape().map(|dimension| match dimension {
        Dimension::Fixed(length) => length,
        Dimension::Symbol(symbol) => length_of(symbol),
        _ => 1,
    });
    let mut tensor = Tensor::zeros(port.dtype(), &shape.collect::<Vec<_>>())?;
    let (size, is_float) = (port.dtype().size(), port.dtype().is_float());
    for (index, element) in tensor.bytes_mut()?.chunks_mut(size).enumerate().take(4096) {
        match is_float {
            true => element[size - 1] = [0x3f, 0xbf, 0x40][index % 3],
            false => element[0] = index as u8 % 2,
        }
    }
    Ok(tensor)
}

fn is_quick(image: &Image<'_>) -> bool {
    // In an image that has not been validated, it may be any number.
    if image.table_len() > MOST_BYTES / size_of::<i64>() {
        return false;
    }
    let table_at = |length: fn(tightfit::Symbol<'_>) -> i64| {
        let mut table: Vec<_> = image.symbols().map(length).collect();
        table.resize(image.table_len(), 0);
        table
    };
    // A session tries to set aside its outputs at their largest.
    let mut largest = table_at(|symbol| symbol.high.map_or(-1, |high| high as i64));
    let sets_much_aside = image.plan_for_symbols(&mut largest).is_ok_and(|plan| {
        let mut ports = image.inputs().chain(image.outputs());
        ports.any(|port| plan.bytes(&port).is_ok_and(|bytes| bytes > MOST_SET_ASIDE))
    });
    let mut table = table_at(|symbol| length_of(symbol) as i64);
    image.plan_for_symbols(&mut table).is_ok_and(|plan| {
        let is_small = bytes(&plan).is_some_and(|bytes| bytes <= MOST_BYTES);
        is_small && !sets_much_aside && work(&plan) <= MOST_EFFORT
    })
}

fn bytes(plan: &Plan<'_>) -> Option<usize> {
    let image = plan.image();
    let ports = image
        .inputs()
        .chain(image.outputs())
        .map(|port| plan.bytes(&port));
    let tensors = (0..image.tensor_count() as u32).map(|id| Ok(plan.tensor(TensorId(id))?.len()));
    let mut sizes = ports
        .chain(tensors)
        .chain([plan.arena_bytes(), plan.scratch_bytes(Turns.workers())]);
    sizes.try_fold(0usize, |sum, bytes| sum.checked_add(bytes.ok()?))
}

fn work(plan: &Plan<'_>) -> u64 {
    let mut total = 0u64;
    for block in plan.image().blocks() {
        let trips = match block {
            Block::Loop { trips, .. } => plan.size(trips).unwrap_or(0) as u64,
            _ => 1,
        };
        for (_, step) in block.steps() {
            let whole = step_effort(plan, &step).unwrap_or(0);
            let repeats = if step.band.is_some() { 1 } else { trips };
            total = total
                .saturating_add(whole.saturating_mul(repeats))
                .saturating_add(trips * STEP_EFFORT);
        }
    }
    total
}

/// `None` for a step that will be refused, by the firmware runner too.
fn step_effort(plan: &Plan<'_>, record: &StepRecord<'_>) -> Option<u64> {
    let step = plan.step(record).ok()?;
    let operands = step.inputs.iter().chain([&step.output]);
    let views: Vec<_> = operands.map(|operand| &operand.view).collect();
    Some(effort(&step.primitive, &views))
}

pub fn on_host(model: &Model) {
    if !is_quick(&model.image()) {
        return;
    }
    let lengths: Vec<_> = model
        .symbols()
        .map(|symbol| (symbol.name, length_of(symbol)))
        .collect();
    let bill = model.bill(&lengths, Workers::ONE);
    // What such a model will cost is not known until its inputs have been compiled in.
    let is_deferred = bill
        .as_ref()
        .is_err_and(|error| error.kind() == tightfit::ErrorKind::Unsupported);
    accepted(bill);
    let Some(tensors) = accepted(model.inputs().map(input).collect::<Result<Vec<_>>>()) else {
        return;
    };
    let inputs: Vec<_> = model
        .inputs()
        .map(|port| port.name())
        .zip(&tensors)
        .collect();
    // On the heap, a sanitizer sees the ends of each tensor.
    for placement in [Placement::Planned, Placement::Heap] {
        let mut builder = model
            .session()
            .pool(std::sync::Arc::new(Turns))
            .workers(Turns.workers());
        if model.image().is_dynamic() {
            // Its sizes are not known beforehand, and only an arena can limit them.
            if placement == Placement::Heap {
                return;
            }
            builder = builder.arena(&tightfit::Arena::with_limit(MOST_BYTES));
        }
        if model.image().header().lanes > 0 {
            builder = builder.lanes(Workers::ONE);
        }
        let Some(mut session) = accepted(builder.placement(placement).build()) else {
            continue;
        };
        if let Some(port) = model.outputs().next().filter(|_| is_deferred) {
            accepted(session.output_shape(port.name(), &inputs));
            return;
        }
        run_briefly(&mut session, &inputs);
    }
}

/// A valid loop may never end, so its run is cancelled.
fn run_briefly(session: &mut tightfit::Session, inputs: &[(&str, &Tensor<'_>)]) {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        if session.model().image().is_dynamic() {
            let canceller = session.canceller();
            scope.spawn(move || {
                let _ = ended.recv_timeout(PATIENCE);
                canceller.cancel();
            });
        }
        accepted(session.run(inputs));
        drop(running);
    });
}

/// A weight file in external flash.
pub struct Flash<'a>(pub &'a [u8]);

impl WeightSource for Flash<'_> {
    type Error = ();

    fn read(&mut self, offset: u32, into: &mut [u8]) -> Result<(), ()> {
        let rest = self.0.get(offset as usize..).ok_or(())?;
        into.copy_from_slice(rest.get(..into.len()).ok_or(())?);
        Ok(())
    }
}

/// With the runner that microcontrollers use, in a buffer of exactly the size that the image asks for.
/// If it has a weight file, that follows it in `file`.
pub fn as_firmware(file: &[u8]) {
    let (Ok(header), Some(bytes)) = (Header::read(file), Image::ram_bytes(file)) else {
        return;
    };
    let Some(program) = file.get(..header.program_bytes as usize) else {
        return;
    };
    // That runner checks each step as it comes to it, so it also gets images that a host refuses.
    let image = Image::reopen(header, program, &[]);
    if bytes > MOST_BYTES as u64 || !is_quick(&image) {
        return;
    }
    let words: Vec<u64> = bytemuck::pod_collect_to_vec(file);
    let mut ram = vec![0u64; (bytes as usize).div_ceil(size_of::<u64>())];
    let (aligned, ram) = (
        bytemuck::cast_slice(&words),
        bytemuck::cast_slice_mut(&mut ram),
    );
    if image.header().features & SEPARATE_WEIGHTS == 0 {
        let _ = Firmware::open(aligned, ram).map(run_firmware);
    } else {
        let flash = Flash(&file[image.program().len()..]);
        let _ = Firmware::open_with_flash(aligned, ram, flash).map(run_firmware);
    }
}

fn run_firmware<W: WeightSource>(mut firmware: Firmware<'_, Mcu, W>) {
    for index in 0..Firmware::<Mcu>::MOST_INPUTS {
        let _ = firmware.input_mut::<i8>(index).map(|input| input.fill(1));
        let _ = firmware.input_mut::<u8>(index).map(|input| input.fill(1));
        let _ = firmware.input_mut::<i32>(index).map(|input| input.fill(1));
        let _ = firmware
            .input_mut::<f32>(index)
            .map(|input| input.fill(1.0));
    }
    let _ = firmware.run();
    let _ = firmware.output::<i8>(0);
}
