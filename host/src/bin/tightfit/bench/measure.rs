//! The timed loop.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use cpu_time::ProcessTime;
use indicatif::{ProgressBar, ProgressStyle};
use tightfit::{Error, ErrorKind, Result, Session, internal::cores};

use super::{report::peak_bytes, trace::Trace};
use crate::data_sets::{self, Inputs};

/// The peak is read after at most this many runs, before their record starts to add to it.
const RUNS_IN_PEAK: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Limit {
    Runs(u64),
    Time(Duration),
}

pub struct Measured {
    pub first: Duration,
    /// In the order in which the runs began.
    pub runs: Vec<Duration>,
    pub wall: Duration,
    /// Of all the machine's cores.
    pub cpu_percent: u32,
    pub peak_bytes: usize,
}

/// Warms each session up with one run, and then times runs on all of them at once.
pub fn measure(
    sessions: &mut [Session],
    data_sets: &[Inputs],
    limit: Limit,
    traces: Option<&[Arc<Trace>]>,
) -> Result<Measured> {
    let data_sets: Vec<_> = data_sets.iter().map(data_sets::borrow).collect();
    let run = |index: usize, session: &mut Session, number: u64| {
        // Otherwise a cache would grow for as long as the test lasts.
        if session.model().carried().next().is_some() {
            session.reset();
        }
        let started = Instant::now();
        session.run(&data_sets[(number % data_sets.len() as u64) as usize])?;
        let took = started.elapsed();
        traces
            .iter()
            .try_for_each(|traces| traces[index].end_run(session, started, took))?;
        Ok::<_, Error>(took)
    };
    let warm_ups = sessions
        .iter_mut()
        .enumerate()
        .map(|(index, session)| run(index, session, 0));
    let first = warm_ups.collect::<Result<Vec<_>>>()?[0];

    let (progress, next, failed) = (
        progress_bar(limit),
        AtomicU64::new(0),
        AtomicBool::new(false),
    );
    let (started, cpu_started) = (Instant::now(), ProcessTime::try_now());
    let peak = OnceLock::new();
    let keep_running = |index: usize, session: &mut Session| {
        let mut runs = Vec::new();
        loop {
            let number = next.fetch_add(1, Relaxed);
            let (position, is_over) = match limit {
                Limit::Runs(count) => (number, number >= count),
                Limit::Time(time) => (
                    started.elapsed().as_millis() as u64,
                    number > 0 && started.elapsed() >= time,
                ),
            };
            if is_over || failed.load(Relaxed) {
                return Ok::<_, Error>(runs);
            }
            if number == RUNS_IN_PEAK.max(data_sets.len() as u64) {
                peak.get_or_init(peak_bytes);
            }
            progress.set_position(position);
            runs.push((
                number,
                run(index, session, number).inspect_err(|_| failed.store(true, Relaxed))?,
            ));
        }
    };
    let runs = thread::scope(|scope| {
        let (own, others) = sessions
            .split_first_mut()
            .expect("there is at least one session");
        let keep_running = &keep_running;
        let spawn = |(index, session)| {
            thread::Builder::new().spawn_scoped(scope, move || keep_running(index, session))
        };
        let threads: Result<Vec<_>, _> = (1..).zip(others).map(spawn).collect();
        failed.fetch_or(threads.is_err(), Relaxed);
        let threads = threads.map_err(|cause| {
            Error::new(
                ErrorKind::Io,
                format_args!("cannot start the concurrent runs: {cause}; ask for fewer with -c"),
            )
        })?;
        let mut runs = keep_running(0, own)?;
        for thread in threads {
            runs.extend(
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok::<_, Error>(runs)
    });
    let (wall, cpu) = (
        started.elapsed(),
        cpu_started.and_then(|started| started.try_elapsed()),
    );
    progress.finish_and_clear();
    let cpu = cpu.map_err(|cause| {
        Error::new(ErrorKind::Io, cause).within("cannot read the processor time")
    })?;
    let mut runs = runs?;
    runs.sort_unstable();
    Ok(Measured {
        first,
        runs: runs.into_iter().map(|(_, took)| took).collect(),
        wall,
        cpu_percent: ((100.0 * cpu.div_duration_f64(wall) / cores().get() as f64) as u32).min(100),
        peak_bytes: *peak.get_or_init(peak_bytes),
    })
}

/// Drawn on standard error, and only if that is a terminal.
fn progress_bar(limit: Limit) -> ProgressBar {
    let (length, template) = match limit {
        Limit::Runs(count) => (count, "{wide_bar} {pos}/{len} runs, {eta} left"),
        Limit::Time(time) => (time.as_millis() as u64, "{wide_bar} {percent}%, {eta} left"),
    };
    ProgressBar::new(length)
        .with_style(ProgressStyle::with_template(template).expect("a fixed template"))
}
