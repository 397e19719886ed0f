//! `tightfit bench`, which takes the flags of `onnxruntime_perf_test` and prints its lines.

mod inputs;
mod measure;
mod report;
mod trace;

use std::{
    fs::File,
    io::{self, Read},
    path::{self, Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use clap::{Args, ValueEnum, value_parser};
use tightfit::{
    Error, Model, Result, Session, ThreadPool,
    internal::{cores, is_image, printable, protect},
};

use self::{measure::Limit, trace::Trace};
use crate::{
    flags::{ModelFlags, refuse_repeats},
    print,
    provider::{Provider, ProviderFlags},
    usage,
};

const DEFAULT_SECONDS: u64 = 600;
const DEFAULT_REPEATS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Duration,
    Times,
}

#[derive(Args)]
#[command(
    mut_arg("opt_level", |flag| flag.short('o')),
    mut_arg("parallel", |flag| flag.short('P')),
    mut_arg("no_arena", |flag| flag.short('A')),
    mut_arg("no_plan", |flag| flag.short('M'))
)]
pub struct Bench {
    /// An .onnx or .tflite model, or a .fit image, with test_data_set_* folders beside it unless -I is given
    model: PathBuf,

    /// A CSV file that gains a row for each run: model folder, seconds, peak bytes, CPU %, index
    result_file: Option<PathBuf>,

    /// What ends the test; -t or -r implies it [default: duration]
    #[arg(short)]
    mode: Option<Mode>,

    /// How long to run [default: 600]
    #[arg(short = 't', value_name = "SECONDS", value_parser = seconds, conflicts_with = "repeats")]
    duration: Option<Duration>,

    /// How many runs to make [default: 1000]
    #[arg(short, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    repeats: Option<u64>,

    /// Runs at the same time, each with an arena and on a GPU a stream of its own [default: 1]
    #[arg(short, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    concurrent: Option<u16>,

    /// Generate the inputs, with free dimensions 1: random float32, and zeros for other types
    #[arg(short = 'I')]
    generate: bool,

    /// The seed of the generated inputs [default: 0]
    #[arg(short = 'S', requires = "generate")]
    seed: Option<u64>,

    /// Set a free dimension
    #[arg(short, value_name = "NAME:VALUE", value_parser = free_dimension)]
    free: Vec<(String, usize)>,

    /// Only load the model
    #[arg(short = 'n', conflicts_with_all =
        ["mode", "duration", "repeats", "concurrent", "seed",
         "statistics", "profile", "result_file"])]
    load_only: bool,

    /// Print latency percentiles even when there is a result file
    #[arg(short)]
    statistics: bool,

    /// Also print the memory bill and the time of each run
    #[arg(short)]
    verbose: bool,

    /// Save the compiled image
    #[arg(short = 'u', value_name = "FILE")]
    image: Option<PathBuf>,

    /// Write a Chrome trace with each step's time and the live bytes
    #[arg(short, value_name = "FILE")]
    profile: Option<PathBuf>,

    #[command(flatten)]
    provider: ProviderFlags,

    /// The back end, for scripts that name it
    #[arg(short = 'b', value_name = "ort", value_parser = back_end)]
    _back_end: Option<()>,

    #[command(flatten)]
    flags: ModelFlags,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a positive number".to_owned())
}

fn free_dimension(text: &str) -> Result<(String, usize), String> {
    let parsed = text
        .rsplit_once(':')
        .and_then(|(name, length)| Some((name.to_owned(), length.parse().ok()?)));
    parsed.ok_or_else(|| "write it as NAME:VALUE, such as batch:4".to_owned())
}

fn back_end(text: &str) -> Result<(), String> {
    match text {
        "ort" => Ok(()),
        _ => Err("tightfit stands in for one back end: ort".to_owned()),
    }
}

/// Finds out before a long test, and not after it, that its results could not be kept.
fn check_writable(file: &Path) -> Result<()> {
    let probe = match file.metadata() {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if !found.is_file() || file.starts_with("/dev") => return Ok(()),
        _ => path::absolute(file)
            .and_then(|file| tempfile::tempfile_in(file.parent().unwrap_or(&file))),
    };
    probe
        .map(drop)
        .map_err(|cause| Error::file("write", file, &cause))
}

/// A second model on the command line is taken for the result file, which rows would ruin.
fn check_is_text(file: &Path) -> Result<()> {
    let mut head = Vec::new();
    if file.is_file() && !file.starts_with("/dev") {
        let read = File::open(file).and_then(|opened| opened.take(512).read_to_end(&mut head));
        read.map_err(|cause| Error::file("read", file, &cause))?;
    }
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    if head.iter().any(is_binary) {
        return Err(usage(format_args!(
            "{} is not a CSV file of results; `bench` takes one model, and then a file to add rows to",
            file.display()
        )));
    }
    Ok(())
}

impl Bench {
    pub fn execute(&self) -> Result<()> {
        let limit = self.limit()?;
        let written = [&self.result_file, &self.image, &self.profile];
        protect(
            &[&self.model],
            written.into_iter().flatten().map(PathBuf::as_path),
        )?;
        written
            .into_iter()
            .flatten()
            .try_for_each(|file| check_writable(file))?;
        self.result_file.as_deref().map_or(Ok(()), check_is_text)?;
        let (mut flags, lengths) = self.split_dimensions()?;

        let started = Instant::now();
        let provider = self.provider.open(&mut flags)?;
        let model = flags.load(&self.model)?;
        let traces: Vec<_> = (0..self.concurrent.unwrap_or(1))
            .map(|_| Arc::new(Trace::new(started)))
            .collect();
        let mut sessions = self.sessions(&model, &provider, &traces)?;
        print(format_args!(
            "Session creation time cost: {:.6} s\n",
            started.elapsed().as_secs_f64()
        ))?;
        self.image.iter().try_for_each(|path| model.save(path))?;

        let data_sets = match (self.load_only, self.generate) {
            (true, _) => Vec::new(),
            (false, true) => vec![inputs::generate(&model, &lengths, self.seed.unwrap_or(0))?],
            (false, false) => inputs::read(&model, &self.model)?,
        };
        if self.verbose {
            let lengths = data_sets
                .first()
                .map_or(lengths, |inputs| inputs::lengths(&model, inputs));
            let workers = flags.threads.unwrap_or(model.workers().min(cores()));
            print(format_args!(
                "Model: {}\n{}\n",
                printable(&self.model.to_string_lossy()),
                model.bill(&lengths, workers)?
            ))?;
        }
        if self.load_only {
            return print(format_args!(
                "Peak working set size: {} bytes\n",
                report::peak_bytes()
            ));
        }

        let tracing = self.profile.is_some().then_some(&traces[..]);
        let measured = measure::measure(&mut sessions, &data_sets, limit, tracing)?;
        print(report::lines(
            &measured,
            self.verbose,
            self.statistics || self.result_file.is_none(),
        ))?;
        self.result_file
            .iter()
            .try_for_each(|path| report::append_rows(path, &self.model, &measured))?;
        self.profile
            .iter()
            .try_for_each(|path| trace::write(path, &traces))
    }

    fn limit(&self) -> Result<Limit> {
        match (self.mode, self.duration, self.repeats) {
            (Some(Mode::Times), Some(_), _) => {
                Err(usage("-m times counts runs; give -r instead of -t"))
            }
            (Some(Mode::Duration), _, Some(_)) => {
                Err(usage("-m duration counts seconds; give -t instead of -r"))
            }
            (Some(Mode::Times), _, repeats) | (_, _, repeats @ Some(_)) => {
                Ok(Limit::Runs(repeats.unwrap_or(DEFAULT_REPEATS)))
            }
            (_, duration, None) => Ok(Limit::Time(
                duration.unwrap_or(Duration::from_secs(DEFAULT_SECONDS)),
            )),
        }
    }

    /// `-f` fixes a source model's dimension, unless `--dim` bounds it. Otherwise it can only give
    /// the generated inputs their length.
    fn split_dimensions(&self) -> Result<(ModelFlags, Vec<(&str, usize)>)> {
        refuse_repeats(self.free.iter().map(|(name, _)| name))?;
        let (mut flags, mut lengths, is_image) =
            (self.flags.clone(), Vec::new(), is_image(&self.model)?);
        for (name, length) in &self.free {
            if !is_image && self.flags.dims.iter().all(|(bounded, _)| bounded != name) {
                flags.dims.push((name.clone(), *length..=*length));
            } else if self.generate && !self.load_only {
                lengths.push((name.as_str(), *length));
            } else {
                return Err(usage(format_args!(
                    "`{name}` cannot be fixed any more; -f can size it only in generated inputs, with -I"
                )));
            }
        }
        Ok((flags, lengths))
    }

    /// Concurrent runs share the threads within a step, as they do in ONNX Runtime.
    fn sessions(
        &self,
        model: &Model,
        provider: &Provider,
        traces: &[Arc<Trace>],
    ) -> Result<Vec<Session>> {
        let workers = self.flags.threads.unwrap_or(model.workers().min(cores()));
        let pool = ThreadPool::new(workers)?;
        let builder = provider.configure(self.flags.session(model).pool(Arc::new(pool)));
        let build = |trace: &Arc<Trace>| match self.profile {
            Some(_) => builder.clone().observer(trace.clone()).build(),
            None => builder.clone().build(),
        };
        traces.iter().map(build).collect()
    }
}
