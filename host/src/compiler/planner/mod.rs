//! The planner: decides the order of the steps, which of them run band by band, which tensors share
//! bytes, and where each lies in the arena.

mod bands;
mod budget;
mod device;
mod firmware;
mod fitting;
mod in_place;
mod lanes;
mod needs;
mod offsets;
mod order;
mod ports;
mod scratch;
mod slots;
mod stagger;

use tightfit_core::{Scratch, Target, internal::RoomRecord};

pub use self::bands::Banding;
use self::{
    bands::Prices,
    budget::{Outcome, Search, Variant},
    ports::Room,
    slots::{Setting, arrange},
};
pub(super) use self::{device::record as device_record, slots::Arranged, stagger::crowding};
use super::{
    dim::Dim,
    graph::Graph,
    program::{Program, Step},
    writer::{WeightStore, table_bound},
};
use crate::{CompileOptions, OptLevel, Placement, Result, error::error};

/// The length at which an unbounded symbol is taken when buffers are put in order.
const TYPICAL_LENGTH: i64 = 64;

pub(super) struct Placed {
    pub arranged: Arranged,
    pub scratch: Scratch,
    pub window_bytes: usize,
    /// The entries of the table of sizes that a budget was charged for.
    pub table_len: usize,
    pub room: Vec<RoomRecord>,
}

/// A budget that can be met.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer {
    /// What the plan needs.
    pub ram_bytes: u64,
    /// Its estimated time, as a multiple of the fastest plan's.
    pub slowdown: f64,
}

/// A program that is ready to be planned.
#[derive(Clone)]
pub(super) struct Planner<'a> {
    options: &'a CompileOptions,
    orders: Vec<Program>,
    lengths: Vec<i64>,
    /// The first symbol without an upper bound.
    unbounded: Option<&'a str>,
    prices: Prices,
    window_bytes: usize,
    least_window: usize,
    table_len: usize,
    room: Vec<RoomRecord>,
    /// The RAM beside the arena, the scratch and the window.
    other_bytes: u64,
    /// Those that share a GPU's budget.
    weight_bytes: u64,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        graph: &'a Graph,
        mut program: Program,
        options: &'a CompileOptions,
        streams_weights: bool,
    ) -> Result<Self> {
        let unbounded = graph
            .symbols
            .iter()
            .filter(|symbol| symbol.high.is_none())
            .find(|symbol| !symbol.depends_on_data || program.is_sized_by(symbol))
            .map(|symbol| &*symbol.name);
        program.steps_mut().for_each(Step::expose_rows);
        let [window_bytes, least_window] = match options.target.is_microcontroller() {
            true => firmware::prepare(graph, &mut program, options, streams_weights)?,
            false => [0; 2],
        };
        if let Some(name) = unbounded.filter(|_| options.io_in_arena) {
            return Err(error!(
                Options,
                "slots in the arena need fixed places; give dimension `{name}` bounds"
            ));
        }
        let is_for_gpu = options.target == Target::Cuda;
        let scratch_limit = options.scratch_limit.filter(|_| !is_for_gpu);
        scratch::fit(
            &mut program,
            options,
            scratch_limit.unwrap_or(isize::MAX as usize),
        )?;
        let weight_bytes = match is_for_gpu {
            true => WeightStore::capacity_for(graph, &program)? as u64,
            false => 0,
        };
        let lengths: Vec<_> = graph
            .symbols
            .iter()
            .map(|symbol| symbol.high.unwrap_or(TYPICAL_LENGTH))
            .collect();
        let room = match unbounded {
            None if !options.io_in_arena => Room::of(graph, &program, &lengths),
            _ => Room::default(),
        };
        let table_len = match options.has_limit() && !lengths.is_empty() {
            true => table_bound(graph, &program)?,
            false => 0,
        };
        let other_bytes = (room.bytes).saturating_add((table_len * size_of::<i64>()) as u64);
        let orders = match options.opt_level == OptLevel::All || options.has_limit() {
            true => budget::orders(
                program,
                Setting {
                    options,
                    lengths: &lengths,
                    borders: &[],
                    capacity: u64::MAX,
                },
            ),
            false => vec![program],
        };
        let prices = Prices::new(options, window_bytes > 0);
        Ok(Self {
            least_window,
            table_len,
            room: room.records,
            options,
            orders,
            lengths,
            unbounded,
            prices,
            window_bytes,
            other_bytes,
            weight_bytes,
        })
    }

    pub(super) fn plan(&self, forced: &[Banding]) -> Result<Placed> {
        let placed = match forced {
            [] if self.options.has_limit() => self.within_limits()?,
            [] => self.placed(self.unhurried(&[])),
            _ => {
                let outcome = self
                    .variants(true)
                    .and_then(|variants| self.search(&variants, &[]).forced(forced));
                self.placed(
                    outcome
                        .ok_or_else(|| error!(Options, "those steps cannot run band by band"))?
                        .arranged,
                )
            }
        };
        if self.options.target.is_microcontroller() {
            firmware::check_ranks(&placed.arranged.program, self.options.target)?;
        }
        Ok(placed)
    }

    /// From the fastest to the smallest, each smaller and slower than the last.
    pub(super) fn offers(&self) -> Vec<Offer> {
        let Some(variants) = self.variants(false) else {
            return Vec::new();
        };
        let smallest = self.with_least_scratch();
        let least = smallest
            .variants(false)
            .and_then(|variants| smallest.search(&variants, &[]).smallest());
        let sampled = self
            .search(&variants, &[])
            .samples()
            .into_iter()
            .map(|outcome| self.offer(&outcome));
        let mut offers: Vec<_> = sampled
            .chain(least.map(|outcome| smallest.offer(&outcome)))
            .collect();
        offers.sort_by(|a, b| {
            a.slowdown
                .total_cmp(&b.slowdown)
                .then(a.ram_bytes.cmp(&b.ram_bytes))
        });
        offers.dedup_by(|slower, faster| slower.ram_bytes >= faster.ram_bytes);
        offers
    }

    fn offer(&self, outcome: &Outcome) -> Offer {
        Offer {
            ram_bytes: self.beside_arena().saturating_add(outcome.arranged.bytes()),
            slowdown: outcome.slowdown,
        }
    }

    fn beside_arena(&self) -> u64 {
        let (_, scratch) = scratch::needed(&self.orders[0], self.options);
        self.other_bytes
            .saturating_add(scratch as u64)
            .saturating_add(self.window_bytes as u64)
    }

    /// `ends` are those of the regions within the arena, if there are any.
    fn setting<'s>(&'s self, ends: &'s [u64]) -> Setting<'s> {
        let (&capacity, borders) = ends.split_last().unwrap_or((&u64::MAX, &[]));
        Setting {
            options: self.options,
            lengths: &self.lengths,
            borders,
            capacity,
        }
    }

    fn variants(&self, is_free: bool) -> Option<Vec<Variant<'_>>> {
        self.unbounded.is_none().then_some(())?;
        let orders = self.orders.iter();
        orders
            .map(|program| Variant::of(program, self.prices, is_free))
            .collect()
    }

    fn search<'s>(&'s self, variants: &'s [Variant<'s>], ends: &'s [u64]) -> Search<'s> {
        Search {
            setting: self.setting(ends),
            variants,
        }
    }

    /// With the savings that cost no time.
    fn unhurried(&self, ends: &[u64]) -> Arranged {
        // With symbolic shapes, most runs are smaller than the one that the estimates are for.
        let may_band = self.options.opt_level == OptLevel::All
            && self.options.placement == Placement::Planned
            && self.options.target != Target::Cuda
            && self.lengths.is_empty();
        let free = may_band
            .then(|| self.search(&self.variants(true)?, ends).free())
            .flatten();
        free.map_or_else(
            || arrange(self.orders[0].clone(), &[], self.setting(ends), 0),
            |outcome| outcome.arranged,
        )
    }

    /// With the smallest tiles, and the narrowest window unless one was asked for.
    fn with_least_scratch(&self) -> Self {
        let mut smaller = Self {
            window_bytes: self.least_window,
            ..self.clone()
        };
        for program in &mut smaller.orders {
            // Failing to reach nothing is how it finds the least.
            let _ = scratch::fit(program, self.options, 0);
        }
        smaller
    }

    fn placed(&self, arranged: Arranged) -> Placed {
        let (scratch, _) = scratch::needed(&arranged.program, self.options);
        Placed {
            arranged,
            scratch,
            window_bytes: self.window_bytes,
            table_len: self.table_len,
            room: self.room.clone(),
        }
    }
}

/// Aligned, and for the worst case if there is one.
fn reserved(bytes: &Dim, target: Target) -> Dim {
    let worst = bytes.worst_case().map_or_else(|| bytes.clone(), Dim::Known);
    aligned(&worst, target)
}

fn aligned(bytes: &Dim, target: Target) -> Dim {
    let alignment = target.alignment() as i64;
    bytes.over_rounding_up(alignment) * alignment
}
