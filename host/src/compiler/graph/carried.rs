//! Outputs that become inputs of the next run.

use tightfit_core::Image;

use super::{Graph, Port};
use crate::{
    Result,
    compiler::dim::{Dim, show},
    error::{ensure, error},
};

/// The names listed in an error, before the rest are counted.
const MOST_LISTED: usize = 8;

impl Graph {
    /// Pairs each output that matches the first pattern with the input that the second then names.
    pub(crate) fn carry(&mut self, outputs: &str, inputs: &str) -> Result<()> {
        let stars = outputs.matches('*').count();
        ensure!(
            stars <= 1 && inputs.matches('*').count() == stars,
            Options,
            "`{outputs}` cannot be carried to `{inputs}`; give one `*` in each, or none"
        );
        let matches = self.outputs.iter().enumerate();
        let pairs: Vec<_> = matches
            .filter_map(|(output, port)| {
                Some((output, inputs.replace('*', starred(outputs, &port.name)?)))
            })
            .collect();
        ensure!(
            !pairs.is_empty(),
            Options,
            "there is no output `{outputs}` to carry; the model has {}",
            list(&self.outputs)
        );
        for (output, name) in pairs {
            let input = self.inputs.iter().position(|port| port.name == name);
            let input = input.ok_or_else(|| {
                error!(
                    Options,
                    "there is no input `{name}` to carry `{}` to; the model has {}",
                    self.outputs[output].name,
                    list(&self.inputs)
                )
            })?;
            self.carry_one(output, input)?;
        }
        Ok(())
    }

    fn carry_one(&mut self, output: usize, input: usize) -> Result<()> {
        ensure!(
            self.carried.len() < Image::MOST_CARRIED,
            Unsupported,
            "its carried outputs are over the limit of {}; join some of them in the model",
            Image::MOST_CARRIED
        );
        let (from, to) = (&self.outputs[output], &self.inputs[input]);
        let shares = |&[other_output, other_input]: &[usize; 2]| {
            other_output == output || other_input == input
        };
        ensure!(
            !self.carried.iter().any(shares),
            Options,
            "`{}` or `{}` is carried twice; carry each once",
            from.name,
            to.name
        );
        let (given, taken) = (&self[from.value], &self[to.value]);
        let can_agree = |(a, b): (&Dim, &Dim)| {
            let (a, b) = (a.bounds(), b.bounds());
            a.low <= b.high && b.low <= a.high
        };
        ensure!(
            (given.dtype, given.shape.len()) == (taken.dtype, taken.shape.len())
                && given.shape.iter().zip(&taken.shape).all(can_agree),
            Options,
            "`{}` is {} {}, and `{}` takes {} {}; carry it to an input that can take it, and leave a length that grows unfixed",
            from.name,
            given.dtype,
            show(&given.shape),
            to.name,
            taken.dtype,
            show(&taken.shape)
        );
        self.carried.push([output, input]);
        Ok(())
    }
}

/// What the `*` of `pattern` stands for in `name`, if they match.
fn starred<'n>(pattern: &str, name: &'n str) -> Option<&'n str> {
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before)?.strip_suffix(after),
        None => (pattern == name).then_some(""),
    }
}

fn list(ports: &[Port]) -> String {
    let names = ports.iter().take(MOST_LISTED);
    let names: Vec<_> = names.map(|port| format!("`{}`", port.name)).collect();
    match ports.len() - names.len() {
        _ if names.is_empty() => "none".to_owned(),
        0 => names.join(", "),
        rest => format!("{} and {rest} more", names.join(", ")),
    }
}
