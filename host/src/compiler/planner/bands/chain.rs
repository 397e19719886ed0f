//! The schedule of one loop, built from its last step backwards.
//!
//! Each step advances at a steady pace, just fast enough and just far enough ahead for its readers.

use std::ops::Range;

use tightfit_core::internal::{Band, TensorId};

use super::{
    Overlap,
    survey::{Access, Layer, Rows, Survey},
};
use crate::compiler::program::Buffer;

const ROW: i64 = Band::ROW as i64;

/// After trip `t`, which may be negative here, a step has done `(phase + t * advance) / ROW` rows.
#[derive(Clone, Copy)]
struct Paced<'s> {
    layer: &'s Layer<'s>,
    time: usize,
    phase: i64,
    advance: i64,
}

impl Paced<'_> {
    fn done(&self, trip: i64) -> usize {
        (self.phase + trip * self.advance)
            .div_euclid(ROW)
            .clamp(0, self.layer.height as i64) as usize
    }

    fn trip_that_finishes(&self, rows: usize) -> i64 {
        (rows as i64 * ROW - self.phase + self.advance - 1).div_euclid(self.advance)
    }

    /// The trips on which it has rows to do.
    fn bands(&self) -> impl Iterator<Item = (i64, Range<usize>)> {
        let after = |done: usize| {
            let trip = self.trip_that_finishes(done + 1);
            (done < self.layer.height).then(|| (trip, done..self.done(trip)))
        };
        std::iter::successors(after(0), move |(_, rows)| after(rows.end))
    }

    /// The pace at which it goes through an input.
    fn appetite(&self, read: &Access, height: usize) -> i64 {
        let end = |row: usize| self.layer.needs(read.position, row..row + 1).end as i64;
        // Over a span that the usual strides divide, and away from the padding at either end.
        let span = [24, 4, 2, 1]
            .into_iter()
            .find(|&span| 2 * span < self.layer.height)
            .unwrap_or(1);
        let first = (self.layer.height - span).saturating_sub(1) / 2;
        let (gained, span) = match end(first + span) - end(first) {
            gained @ 1.. if end(first + span) < height as i64 => (gained, span),
            _ => (height as i64, self.layer.height),
        };
        (self.advance * gained + span as i64 - 1) / span as i64
    }
}

/// The memory in use while a loop runs, without and with its overlap.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    apart: u64,
    pub overlapped: u64,
    gap: u64,
}

impl Footprint {
    pub(super) fn apart(bytes: u64) -> Self {
        Self {
            apart: bytes,
            overlapped: bytes,
            gap: 0,
        }
    }

    /// With room for the gaps of `caution` more overlaps like its own.
    pub(super) fn bytes(self, caution: u64) -> u64 {
        self.apart.min(self.overlapped + caution * self.gap)
    }
}

pub(super) struct Chain<'s> {
    survey: &'s Survey<'s>,
    pub steps: Range<usize>,
    last_advance: i64,
    /// The last step first.
    paced: Vec<Paced<'s>>,
    /// The tensors that are rolling buffers, with their slots.
    pub rings: Vec<(TensorId, u16)>,
    /// Of all that is alive at some time in the loop.
    bytes: u64,
    further_bands: f64,
    saved: f64,
    calls: usize,
    trips: Range<i64>,
}

impl<'s> Chain<'s> {
    /// A chain with no steps yet, that will end before block `end`.
    pub(super) fn new(survey: &'s Survey<'s>, end: usize, advance: u32) -> Self {
        Self {
            survey,
            steps: end..end,
            last_advance: advance.max(1).into(),
            paced: Vec::new(),
            rings: Vec::new(),
            bytes: 0,
            further_bands: 0.0,
            saved: 0.0,
            calls: 0,
            trips: 0..0,
        }
    }

    /// Takes in the step before its first; `None` if that step cannot join.
    pub(super) fn extend(&mut self) -> Option<()> {
        let (survey, time) = (self.survey, self.steps.start.checked_sub(1)?);
        let step = self.pace(survey.layers.get(time)?.as_ref()?, time)?;
        let own = step.trip_that_finishes(1)..step.trip_that_finishes(step.layer.height) + 1;
        // Each of its trips finishes some rows, or else no trip finishes more than one.
        let calls = step.layer.height.min((own.end - own.start) as usize);
        if self.paced.is_empty() {
            (self.bytes, self.trips) = (survey.alive[time], own);
        } else {
            self.bytes += survey.sum(&survey.dying[time]);
            self.trips = self.trips.start.min(own.start)..self.trips.end.max(own.end);
        }
        (self.trips.end - self.trips.start <= Band::MOST_TRIPS.into()).then_some(())?;
        self.further_bands += step.layer.cost.of_bands(calls);
        self.calls += calls;
        self.paced.push(step);
        self.steps.start = time;
        for &id in &survey.born[time] {
            if let Some(slots) = self.slots(id) {
                let ring_bytes = survey.ring_bytes(id, slots);
                self.bytes = self.bytes - survey.bytes[id.index()] + ring_bytes;
                if ring_bytes <= survey.prices.cache_bytes / 4 * 3 {
                    self.saved += survey.savings[id.index()];
                }
                self.rings.push((id, slots));
            }
        }
        Some(())
    }

    fn pace(&self, layer: &'s Layer<'s>, time: usize) -> Option<Paced<'s>> {
        let readers: Vec<_> = layer
            .write
            .iter()
            .flat_map(|write| self.readers_of(write.buffer))
            .collect();
        let rows = layer.write.as_ref().and_then(|write| write.rows);
        if readers
            .iter()
            .any(|(_, read)| read.rows.is_none() || read.rows != rows)
        {
            return None;
        }
        let appetites = readers
            .iter()
            .map(|(reader, read)| reader.appetite(read, layer.height));
        let Some(advance) = appetites.max() else {
            // Nothing here waits for it, so it keeps abreast of its neighbour.
            let (phase, advance) = self.paced.last().map_or((0, self.last_advance), |next| {
                let scaled = |number: i64| number * layer.height as i64 / next.layer.height as i64;
                (scaled(next.phase), scaled(next.advance).max(1))
            });
            return Some(Paced {
                layer,
                time,
                phase,
                advance,
            });
        };
        let leads = readers.iter().flat_map(|(reader, read)| {
            reader.bands().map(|(trip, rows)| {
                reader.layer.needs(read.position, rows).end as i64 * ROW - trip * advance
            })
        });
        let phase = leads.max()?;
        (advance.max(phase.abs()) < 1 << 30).then_some(Paced {
            layer,
            time,
            phase,
            advance,
        })
    }

    fn readers(&self, id: TensorId) -> impl Iterator<Item = (&Paced<'s>, &'s Access)> + Clone {
        self.readers_of(Buffer::Tensor(id))
    }

    fn readers_of(&self, buffer: Buffer) -> impl Iterator<Item = (&Paced<'s>, &'s Access)> + Clone {
        let all = self
            .paced
            .iter()
            .flat_map(|step| step.layer.reads.iter().map(move |read| (step, read)));
        all.filter(move |(_, read)| read.buffer == buffer)
    }

    fn writers(&self, id: TensorId) -> impl Iterator<Item = (&Paced<'s>, &'s Access)> + Clone {
        let all = self
            .paced
            .iter()
            .filter_map(|step| Some((step, step.layer.write.as_ref()?)));
        all.filter(move |(_, write)| write.buffer == Buffer::Tensor(id))
    }

    /// Each band written to `written`, with the first row of `read` that is then still to be read.
    fn races(
        &self,
        written: TensorId,
        read: TensorId,
    ) -> impl Iterator<Item = (Range<usize>, Option<usize>)> {
        let readers: Vec<_> = self.readers(read).collect();
        let bands = self
            .writers(written)
            .flat_map(|(writer, _)| writer.bands().map(|band| (writer.time, band)));
        bands.map(move |(time, (trip, rows))| {
            let wanted = readers.iter().filter_map(|(reader, read)| {
                let next = reader.done(if reader.time < time { trip } else { trip - 1 });
                (next < reader.layer.height)
                    .then(|| reader.layer.needs(read.position, next..next + 1).start)
            });
            (rows, wanted.min())
        })
    }

    /// The rows that all of `accesses` agree on.
    fn rows(mut accesses: impl Iterator<Item = &'s Access>) -> Option<Rows> {
        let rows = accesses.next()?.rows?;
        accesses
            .all(|access| access.rows == Some(rows))
            .then_some(rows)
    }

    /// How many rows of a tensor must be held, if that is fewer than all.
    fn slots(&self, id: TensorId) -> Option<u16> {
        let accesses = self
            .writers(id)
            .chain(self.readers(id))
            .map(|(_, access)| access);
        let is_private =
            self.survey.lifetimes[id.index()][1] < self.steps.end && !self.survey.is_port(id);
        (is_private && accesses.clone().all(|access| access.can_roll)).then_some(())?;
        let held = self
            .races(id, id)
            .map(|(rows, wanted)| rows.end - wanted.unwrap_or(rows.start).min(rows.start));
        let slots = held.max()?;
        (slots < Self::rows(accesses)?.height).then_some(slots.try_into().ok()?)
    }

    /// Lets the largest result take the place of the largest input that the loop uses up.
    pub(super) fn overlap(&self) -> Option<Overlap> {
        let (survey, steps) = (self.survey, &self.steps);
        let is_written = |id: TensorId| self.writers(id).next().is_some();
        let largest = |lists: &[Vec<TensorId>], suits: &dyn Fn(TensorId) -> bool| {
            let is_fixed =
                |id: TensorId| survey.program.tensors[id.index()].bytes.known().is_some();
            let suitable = lists[steps.clone()]
                .iter()
                .flatten()
                .copied()
                .filter(|&id| is_fixed(id) && suits(id));
            suitable.max_by_key(|id| survey.bytes[id.index()])
        };
        let is_input =
            |id: TensorId| survey.lifetimes[id.index()][0] < steps.start || survey.is_port(id);
        let over = largest(&survey.dying, &|id| is_input(id) && !is_written(id))?;
        let outlives = |id: TensorId| survey.lifetimes[id.index()][1] >= steps.end;
        let under = largest(&survey.born, &|id| outlives(id) && is_written(id))?;
        let single = |rows: &Rows| rows.images == 1;
        let old = Self::rows(self.readers(over).map(|(_, read)| read)).filter(single)?;
        let new = Self::rows(self.writers(under).map(|(_, write)| write)).filter(single)?;
        let leads = self.races(under, over).filter_map(|(rows, wanted)| {
            Some((rows.end as u64 * new.row_bytes).saturating_sub(wanted? as u64 * old.row_bytes))
        });
        let gap = leads
            .max()
            .unwrap_or(0)
            .next_multiple_of(survey.prices.target.alignment() as u64);
        (gap < survey.bytes[under.index()]).then_some(Overlap { under, over, gap })
    }

    pub(super) fn footprint(&self) -> Footprint {
        let Some(Overlap { under, over, gap }) = self.overlap() else {
            return Footprint::apart(self.bytes);
        };
        let shared = (self.survey.bytes[under.index()] - gap).min(self.survey.bytes[over.index()]);
        Footprint {
            apart: self.bytes,
            overlapped: self.bytes - shared,
            gap,
        }
    }

    /// What it costs beyond running its steps whole.
    pub(super) fn extra_cost(&self) -> f64 {
        let visits = (self.trips.end - self.trips.start) as usize * self.paced.len();
        self.further_bands + (visits - self.calls) as f64 * self.survey.prices.idle - self.saved
    }

    /// The most that taking in one more step could save.
    pub(super) fn next_saving(&self) -> f64 {
        let born = self
            .steps
            .start
            .checked_sub(1)
            .map(|time| &self.survey.born[time]);
        let savings = born.into_iter().flatten();
        savings.map(|id| self.survey.savings[id.index()]).sum()
    }

    /// Whether some trips would do nothing at all, so that a faster pace is the same schedule.
    pub(super) fn dawdles(&self) -> bool {
        self.paced.iter().all(|step| 2 * step.advance <= ROW)
    }

    /// The number of trips, and each step's bands.
    pub(super) fn schedule(&self) -> Option<(u32, Vec<Band>)> {
        let band = |step: &Paced<'_>| {
            let first_end = (step.phase + self.trips.start * step.advance)
                .try_into()
                .ok()?;
            Some(Band {
                first_end,
                advance: step.advance.try_into().ok()?,
            })
        };
        let bands = self.paced.iter().rev().map(band).collect::<Option<_>>()?;
        Some(((self.trips.end - self.trips.start) as u32, bands))
    }
}
