//! What a microcontroller asks of a program, and the window for weights in its external flash.

use tightfit_core::{
    Firmware, Target,
    internal::{FIRMWARE_RANK, View, WINDOW_ALIGNMENT},
};
use tightfit_kernels::Mcu;

use crate::{
    CompileOptions, Result,
    compiler::{
        fold::settle,
        graph::Graph,
        program::{Buffer, Program, Step},
    },
    error::{ensure, error},
};

/// Long enough that the command before each read costs little.
const USUAL_WINDOW: usize = 4096;

/// Without a cache, large tiles gain nothing.
const USUAL_SCRATCH: usize = 2048;

/// Returns the size of the window, and the least to which a budget may shrink it.
pub(super) fn prepare(
    graph: &Graph,
    program: &mut Program,
    options: &CompileOptions,
    streams_weights: bool,
) -> Result<[usize; 2]> {
    let (target, most_inputs) = (options.target, Firmware::<Mcu>::MOST_INPUTS);
    if let Some(symbol) = graph.symbols.first() {
        let name = &symbol.name;
        return Err(error!(
            Options,
            "{target} needs fixed shapes; give dimension `{name}` one length, as in --dim {name}=1"
        ));
    }
    ensure!(
        graph.inputs.len() <= most_inputs,
        Unsupported,
        "{target} takes at most {most_inputs} inputs; join some of them"
    );
    for step in program.steps_mut() {
        let rules = step.primitive.rules_mut();
        while rules.scratch().per_worker() > USUAL_SCRATCH && rules.shrink() {}
    }
    if !streams_weights && options.weight_window.is_none() {
        return Ok([0; 2]);
    }
    let needs = program
        .steps()
        .map(|step| Ok((window_needs(step)?, &step.name)));
    let needs = needs.collect::<Result<Vec<_>>>()?;
    let (least, name) = needs
        .iter()
        .map(|&([least, _], name)| (least, &**name))
        .max()
        .unwrap_or_default();
    let most = needs.iter().map(|([_, most], _)| *most).max().unwrap_or(0);
    let asked = options.weight_window.unwrap_or(USUAL_WINDOW.max(least));
    ensure!(
        asked >= least,
        Budget,
        "the window for weights needs {least} bytes and the limit is {asked}; `{name}` sets that. Widen it"
    );
    let window = asked.min(most) / WINDOW_ALIGNMENT * WINDOW_ALIGNMENT;
    Ok([window, options.weight_window.map_or(least, |_| window)])
}

pub(super) fn check_ranks(program: &Program, target: Target) -> Result<()> {
    for step in program.steps() {
        let rank = step
            .operands()
            .map(|operand| operand.layout.axes.len())
            .max()
            .unwrap_or(0);
        ensure!(
            rank <= FIRMWARE_RANK,
            Unsupported,
            "`{}` works on {rank} axes, and the limit on {target} is {FIRMWARE_RANK}; merge some in the model",
            step.name
        );
    }
    Ok(())
}

/// The least window in which a step can run, and the one that holds all its weights.
fn window_needs(step: &Step) -> Result<[usize; 2]> {
    let mut needs = [0; 2];
    for (index, input) in step.inputs.iter().enumerate() {
        if matches!(input.buffer, Buffer::Weight(_)) {
            let view: View = settle(input)?.0;
            let whole = view.extent().unwrap_or(0);
            let cut = step
                .primitive
                .rules()
                .cut(&view)
                .filter(|_| index == 1 && view.rank() > 0);
            let least = cut.map_or(whole, |cut| whole / view.dims[cut.axis].max(1));
            needs[0] += least.next_multiple_of(WINDOW_ALIGNMENT);
            needs[1] += whole.next_multiple_of(WINDOW_ALIGNMENT);
        }
    }
    Ok(needs)
}
