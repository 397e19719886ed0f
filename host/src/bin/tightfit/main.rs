//! The `tightfit` program: parses the command line, and turns errors into exit statuses.

mod bench;
mod compile;
mod data_sets;
#[cfg(unix)]
mod exhaustion;
mod flags;
mod inputs;
mod page;
mod place;
mod plan;
mod provider;
mod run;
mod size;
mod stream;
mod summary;

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use tightfit::{Error, ErrorKind, Result, internal::printable};

/// An inference runtime that knows every byte before it runs.
#[derive(Parser)]
#[command(version, after_help = EXIT_STATUSES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUSES: &str = "Exit status: 0 done; 1 a bad file or input, or a failed run; 2 wrong usage; \
                             3 a valid model that is unsupported or over a limit; 4 does not fit the memory allowed.";

#[derive(Subcommand)]
enum Command {
    /// Run a model once; without one, run the built-in digit classifier
    Run(run::Run),
    /// Print the memory that a run will need
    Plan(plan::Plan),
    /// Write a .fit image, which opens at once and shares its weights
    Compile(compile::Compile),
    /// Measure latency and memory, with the flags and output of onnxruntime_perf_test
    Bench(Box<bench::Bench>),
    /// Give offsets to any list of buffers with known lifetimes
    Place(place::Place),
}

fn main() -> ExitCode {
    let done = match Arguments::parse().command {
        Command::Run(run) => run.execute(),
        Command::Plan(plan) => plan.execute(),
        Command::Compile(compile) => compile.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Place(place) => place.execute(),
    };
    let Err(error) = done else {
        return ExitCode::SUCCESS;
    };
    // With standard error gone too, only the status is left to tell.
    let _ = writeln!(io::stderr(), "error: {}", printable(&error.to_string()));
    ExitCode::from(match error.kind() {
        ErrorKind::Options => 2,
        ErrorKind::Unsupported => 3,
        ErrorKind::Budget => 4,
        _ => 1,
    })
}

fn usage(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Options, message)
}

/// Writes to standard output. A reader that has stopped listening is no error.
fn print(text: impl fmt::Display) -> Result<()> {
    match write!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::file("write", "standard output".as_ref(), &cause))
        }
        _ => Ok(()),
    }
}
