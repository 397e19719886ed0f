//! The flags that the commands share, and what they mean for a source model and for an image.

use std::{collections::HashSet, ops::RangeInclusive, path::Path};

use clap::Args;
use tightfit::{
    Budget, CompileOptions, Error, ErrorKind, Model, OptLevel, Placement, Result, SessionBuilder,
    Target, Workers,
    cuda::DeviceBill,
    internal::{cores, is_image},
};

use crate::{size::size, usage};

/// More threads than this is a slip of the finger.
const MOST_THREADS: u64 = 4096;

#[derive(Args, Clone, Default)]
pub struct ModelFlags {
    /// The machine to compile for: host, cuda, cortex-m4, cortex-m55 or riscv32 [default: host]
    #[arg(long, value_parser = target)]
    pub target: Option<Target>,

    /// The most RAM that a run may take, or for cuda the GPU's memory with the weights, as in 64K or
    /// 1.5MiB (K, M and G are powers of two, however spelt); or `min` for the smallest plan
    #[arg(long, value_name = "SIZE|min", value_parser = budget)]
    pub budget: Option<Budget>,

    /// Split a microcontroller's RAM into regions of at most these sizes, the fastest first
    #[arg(long, value_name = "SIZE,SIZE", value_parser = size, value_delimiter = ',')]
    pub regions: Vec<usize>,

    /// The RAM through which a microcontroller reads weights in external flash [default with compile --weights: 4K]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub weight_window: Option<usize>,

    /// Threads within a step; 0 is one for each core [default: that, or what an image was planned for]
    #[arg(short = 'x', long, value_name = "N", value_parser = thread_count)]
    pub threads: Option<Workers>,

    /// Fix a symbolic dimension, or bound it
    #[arg(long = "dim", value_name = "NAME=N|LO..HI", value_parser = dimension)]
    pub dims: Vec<(String, RangeInclusive<usize>)>,

    /// Make an output an input of the next run, as in 'present.*=past_key_values.*'
    #[arg(long = "carry", value_name = "OUTPUT=INPUT", value_parser = carry)]
    pub carried: Vec<(String, String)>,

    /// 0 none; 1 chains, epilogues and in-place reuse; 2 norms, attention and faster convolutions; 3 or more all [default: 99]
    #[arg(long, value_name = "LEVEL")]
    pub opt_level: Option<u64>,

    /// Run independent branches at once, under a plan that is safe for that
    #[arg(long)]
    pub parallel: bool,

    /// Branches at once, with --parallel; 0 is one for each core [default: that, or what an image was planned for]
    #[arg(short = 'y', long, value_name = "N", value_parser = thread_count, requires = "parallel")]
    pub lanes: Option<Workers>,

    /// Take each activation from the system's allocator
    #[arg(long)]
    pub no_arena: bool,

    /// Take each activation from the run-time arena, not from its planned offset
    #[arg(long)]
    pub no_plan: bool,

    /// Use smaller tiles until the scratch of all threads fits, as in 65536, 64K or 1.5MiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub scratch_limit: Option<usize>,

    /// Give inputs and outputs slots in the arena, which a run reuses
    #[arg(long, conflicts_with_all = ["no_arena", "no_plan"])]
    pub io_in_arena: bool,

    /// Copy the model's files into memory, so that editing or truncating them cannot affect it
    #[arg(long)]
    pub no_mmap: bool,
}

pub fn thread_count(text: &str) -> Result<Workers, String> {
    match text.parse::<u64>() {
        Ok(0) => Ok(cores()),
        Ok(count @ 1..=MOST_THREADS) => Ok(Workers::new(count as usize)),
        _ => Err(format!("give a whole number from 0 to {MOST_THREADS}")),
    }
}

fn target(text: &str) -> Result<Target, String> {
    let all = [
        Target::Host,
        Target::Cuda,
        Target::CortexM4,
        Target::CortexM55,
        Target::Riscv32,
    ];
    let found = all.into_iter().find(|target| target.to_string() == text);
    found.ok_or_else(|| {
        format!(
            "the targets are {}",
            all.map(|target| target.to_string()).join(", ")
        )
    })
}

fn budget(text: &str) -> Result<Budget, String> {
    match text.trim().eq_ignore_ascii_case("min") {
        true => Ok(Budget::Min),
        false => size(text)
            .map(Budget::Bytes)
            .map_err(|advice| advice + "; or give min, for the smallest plan"),
    }
}

fn dimension(text: &str) -> Result<(String, RangeInclusive<usize>), String> {
    let text = text.replace("..=", "..");
    let (name, lengths) = text
        .rsplit_once('=')
        .ok_or("write it as NAME=N or NAME=LO..HI")?;
    let (low, high) = lengths.split_once("..").unwrap_or((lengths, lengths));
    match (low.trim().parse(), high.trim().parse()) {
        (Ok(low), Ok(high)) if low <= high => Ok((name.trim().to_owned(), low..=high)),
        _ => Err("write the length as 128, or its bounds as 1..512, the lower first".to_owned()),
    }
}

fn carry(text: &str) -> Result<(String, String), String> {
    let names = text.split_once('=').ok_or("write it as OUTPUT=INPUT")?;
    Ok((names.0.trim().to_owned(), names.1.trim().to_owned()))
}

/// A dimension that is set twice would have one of its settings ignored.
pub fn refuse_repeats<'n>(mut names: impl Iterator<Item = &'n String>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|&name| !seen.insert(name)) {
        Some(name) => Err(usage(format_args!(
            "dimension `{name}` is set twice; set it once"
        ))),
        None => Ok(()),
    }
}

impl ModelFlags {
    /// Without an arena there is no plan either, so that flag covers both.
    pub fn placement(&self) -> Option<Placement> {
        match (self.no_arena, self.no_plan) {
            (true, _) => Some(Placement::Heap),
            (false, true) => Some(Placement::Arena),
            (false, false) => None,
        }
    }

    pub fn compile_options(&self) -> Result<CompileOptions> {
        refuse_repeats(self.dims.iter().map(|(name, _)| name))?;
        let level = match self.opt_level {
            Some(0) => OptLevel::None,
            Some(1) => OptLevel::Basic,
            Some(2) => OptLevel::Extended,
            _ => OptLevel::All,
        };
        let mut options = CompileOptions::new()
            .opt_level(level)
            .io_in_arena(self.io_in_arena)
            .copy_files(self.no_mmap)
            .placement(self.placement().unwrap_or_default())
            .regions(&self.regions)
            .target(self.target.unwrap_or_default());
        options = self
            .budget
            .into_iter()
            .fold(options, CompileOptions::budget);
        options = self
            .threads
            .into_iter()
            .fold(options, CompileOptions::workers);
        options = self
            .weight_window
            .into_iter()
            .fold(options, CompileOptions::weight_window);
        for (name, lengths) in &self.dims {
            options = options.dim(name, lengths.clone());
        }
        for (output, input) in &self.carried {
            options = options.carry(output, input);
        }
        if self.parallel {
            options = options.parallel(self.lanes.unwrap_or_else(cores));
        }
        Ok(self
            .scratch_limit
            .into_iter()
            .fold(options, CompileOptions::scratch_limit))
    }

    /// Compiles a source model with these flags, or opens an image that can honour them.
    pub fn load(&self, path: &Path) -> Result<Model> {
        if !is_image(path)? {
            // The host's threads may still share the steps of a microcontroller's plan, but not within
            // its budget.
            let is_firmware = self.target.is_some_and(Target::is_microcontroller);
            let flags = Self {
                threads: self
                    .threads
                    .filter(|_| !is_firmware || self.budget.is_some()),
                ..self.clone()
            };
            return Model::compile(path, &flags.compile_options()?);
        }
        let model = match self.no_mmap {
            true => Model::open_copied(path)?,
            false => Model::open(path)?,
        };
        // `-e cuda` asks for a target too, so the flag may not have been given.
        if let Some(target) = self.target.filter(|&target| target != model.target()) {
            return Err(usage(format_args!(
                "{} is compiled already, for {}; compile its source model with --target {target}",
                path.display(),
                model.target()
            )));
        }
        let has_slots = model.image().has_fixed_slots();
        let needed = match self.budget {
            Some(Budget::Bytes(_)) => self.sure_bytes(&model),
            _ => None,
        };
        let refused = [
            ("--weight-window", self.weight_window.is_some()),
            ("--budget", self.budget.is_some() && needed.is_none()),
            ("--regions", !self.regions.is_empty()),
            ("--dim", !self.dims.is_empty()),
            ("--carry", !self.carried.is_empty()),
            ("--opt-level", self.opt_level.is_some()),
            ("--scratch-limit", self.scratch_limit.is_some()),
            (
                "--parallel",
                self.parallel && model.image().header().lanes == 0,
            ),
            ("--io-in-arena", self.io_in_arena && !has_slots),
            ("--no-arena", self.no_arena && has_slots),
            ("--no-plan", self.no_plan && has_slots),
        ];
        if let Some((flag, _)) = refused.iter().find(|(_, given)| *given) {
            return Err(usage(format_args!(
                "{} is compiled already and cannot honour {flag}; compile its source model with that flag",
                path.display()
            )));
        }
        match (needed, self.budget) {
            (Some(needed), Some(Budget::Bytes(budget))) if needed > budget => Err(Error::new(
                ErrorKind::Budget,
                format_args!(
                    "{} needs {needed} bytes and the budget is {budget}; compile its source model with that budget",
                    path.display()
                ),
            )),
            _ => Ok(model),
        }
    }

    /// What a budget must cover for an image to run with these flags, if that can be known.
    fn sure_bytes(&self, model: &Model) -> Option<usize> {
        let workers = self.threads.unwrap_or(model.workers());
        let bill = model.bill(&[], workers).ok()?;
        let is_sure = bill.dimensions.iter().all(|used| !used.is_assumed)
            && self.lanes.is_none_or(|lanes| lanes <= bill.lanes)
            && self.placement().unwrap_or(model.placement()) == Placement::Planned;
        let on_device = bill.device.as_ref().map(DeviceBill::rounded_bytes);
        is_sure.then(|| on_device.unwrap_or(bill.ram_bytes))
    }

    pub fn session(&self, model: &Model) -> SessionBuilder {
        let builder = self
            .threads
            .into_iter()
            .fold(model.session(), SessionBuilder::workers);
        let builder = self.lanes.into_iter().fold(builder, SessionBuilder::lanes);
        self.placement()
            .into_iter()
            .fold(builder, SessionBuilder::placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dimensions_name_may_hold_anything() {
        assert_eq!(dimension("a=b c=1..5"), Ok(("a=b c".to_owned(), 1..=5)));
        assert_eq!(dimension("n=7"), Ok(("n".to_owned(), 7..=7)));
        for text in ["n", "n=", "n=5..1", "n=-1", "n=1..", "n=1.5"] {
            assert!(dimension(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spaces_and_line_ends_around_a_name_do_not_count() {
        assert_eq!(carry(" a.* = b.*\r"), Ok(("a.*".into(), "b.*".into())));
        assert_eq!(dimension(" n + 1 = 1 ..= 4\r"), Ok(("n + 1".into(), 1..=4)));
    }
}
